//! Turns the locations in the compiler's output into snippets of the user's source.

use cutile_ir::{Frame, Function, Snippet};

/// An error message quotes no more lines of output than this.
const MAX_LINES: usize = 60;

/// A position as the compiler prints it: `"file":line:column`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    /// The file, as the bytecode names it.
    pub file: String,
    /// Counted from 1.
    pub line: u32,
    /// Counted from 1.
    pub column: u32,
}

impl Position {
    /// The positions in one line of output. Of a call site, the innermost comes first.
    pub fn all_in(text: &str) -> Vec<Self> {
        let parts: Vec<_> = text.split('"').collect();
        let positions = parts.windows(2).skip(1).filter_map(|pair| {
            let (line, rest) = pair[1].strip_prefix(':')?.split_once(':')?;
            let column = rest.split(|c: char| !c.is_ascii_digit()).next()?;
            let (line, column) = (line.parse().ok()?, column.parse().ok()?);
            Some(Self { file: unescape(pair[0]), line, column })
        });
        positions.collect()
    }

    /// Whether this is where `frame` is.
    pub fn is_at(&self, frame: &Frame) -> bool {
        // The compiler may have been given the whole path, or only its end.
        (self.line, self.column) == (frame.line, frame.column)
            && (self.file == frame.file || frame.path().ends_with(&self.file))
    }
}

/// The compiler writes each byte that is not printable ASCII as `\` and two hexadecimal digits.
fn unescape(text: &str) -> String {
    let (mut bytes, mut rest) = (Vec::new(), text);
    while let Some((plain, escape)) = rest.split_once('\\') {
        bytes.extend(plain.bytes());
        let code = escape.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok());
        bytes.push(code.unwrap_or(b'\\'));
        rest =
            if code.is_some() { &escape[2..] } else { escape.strip_prefix('\\').unwrap_or(escape) };
    }
    bytes.extend(rest.bytes());
    String::from_utf8_lossy(&bytes).into()
}

/// The frames of the op that lies at `positions`. Calls that the compiler did not print are added
/// as far as every op at that position agrees on them.
fn frames_at(positions: &[Position], function: &Function) -> Vec<Frame> {
    let mut locs = vec![function.loc];
    function.body.walk(&mut |inst| locs.push(inst.loc));
    let Some(first) = positions.first() else { return Vec::new() };
    let on_line = |&loc: &_| function.locations.get(loc).is_some_and(|at| at.line == first.line);
    let candidates = (locs.into_iter().filter(on_line).map(|loc| function.locations.frames(loc)))
        .filter(|frames| frames.iter().zip(positions).all(|(frame, at)| at.is_at(frame)));
    let agreed = candidates.reduce(|mut common, frames| {
        common.truncate(common.iter().zip(&frames).take_while(|(a, b)| a == b).count());
        common
    });
    agreed.unwrap_or_else(|| {
        let mut subprograms = function.locations.subprograms.iter();
        let known = subprograms.find(|subprogram| subprogram.file == first.file);
        vec![Frame {
            function: String::new(),
            file: first.file.clone(),
            directory: known.map(|subprogram| subprogram.directory.clone()).unwrap_or_default(),
            line: first.line,
            column: first.column,
        }]
    })
}

/// The output, with a snippet for each location in it. If it has none, the kernel's own comes
/// first. Each line starts with a newline, so that the result can follow a message.
pub(super) fn render(output: &str, function: &Function) -> String {
    let lines: Vec<_> = output.lines().map(str::trim).filter(|l| !["", "|"].contains(l)).collect();
    let (mut text, mut located) = (String::new(), false);
    for line in lines.iter().take(MAX_LINES) {
        let frames = frames_at(&Position::all_in(line), function);
        located |= !frames.is_empty();
        if frames.is_empty() || !line.starts_with("-->") {
            text += if line.starts_with('=') { "\n   " } else { "\n" };
            text += &line.replacen("warning[]:", "warning:", 1);
        }
        text += &Snippet(&frames).to_string();
    }
    if lines.len() > MAX_LINES {
        text += &format!("\n... and {} more lines", lines.len() - MAX_LINES);
    }
    match located {
        true => text,
        false => format!("{}{text}", Snippet(&function.locations.frames(function.loc))),
    }
}
