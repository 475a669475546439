//! Turns the locations in the compiler's output into snippets of the user's source.
//!
//! The compiler prints a position as `"src/main.rs":12:5`, and an inlined one as
//! `loc(callsite("helper.rs":3:9 at "src/main.rs":12:5))`. The op at that position tells us the
//! file's folder and any calls that the compiler left out, and [`Snippet`] quotes the lines.

use cutile_ir::{Frame, Function, Snippet, bytecode};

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
        // Split at quotes, a file's name is one part, and its line and column start the next.
        let parts: Vec<_> = text.split('"').skip(1).collect();
        parts.windows(2).filter_map(|pair| Self::parse(pair[0], pair[1])).collect()
    }

    /// Reads the position in `file` that `after` starts with, as `:12:5`.
    fn parse(file: &str, after: &str) -> Option<Self> {
        let (line, rest) = after.strip_prefix(':')?.split_once(':')?;
        let column = rest.split(|c: char| !c.is_ascii_digit()).next()?;
        Some(Self { file: unescape(file), line: line.parse().ok()?, column: column.parse().ok()? })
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
    let mut bytes = Vec::new();
    let mut rest = text;
    while let Some((plain, escape)) = rest.split_once('\\') {
        bytes.extend(plain.bytes());
        match escape.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte) => {
                bytes.push(byte);
                rest = &escape[2..];
            }
            // A backslash itself is doubled.
            None => {
                bytes.push(b'\\');
                rest = escape.strip_prefix('\\').unwrap_or(escape);
            }
        }
    }
    bytes.extend(rest.bytes());
    String::from_utf8_lossy(&bytes).into()
}

/// The frames of the op that lies at `positions`. Calls that the compiler did not print are added
/// as far as every op at that position agrees on them.
fn frames_at(positions: &[Position], function: &Function) -> Vec<Frame> {
    let Some(innermost) = positions.first() else { return Vec::new() };
    let locations = &function.locations;
    let mut locs = vec![function.loc];
    function.body.walk(&mut |inst| locs.push(inst.loc));
    // The line is compared first, because that is much cheaper than building an op's frames.
    locs.retain(|&loc| locations.get(loc).is_some_and(|at| at.line == innermost.line));

    let mut stacks: Vec<_> = locs.into_iter().map(|loc| locations.frames(loc)).collect();
    stacks.retain(|frames| frames.iter().zip(positions).all(|(frame, at)| at.is_at(frame)));
    let agreed = stacks.into_iter().reduce(common_prefix);
    agreed.unwrap_or_else(|| vec![frame_of_no_op(innermost, function)])
}

fn common_prefix(mut first: Vec<Frame>, second: Vec<Frame>) -> Vec<Frame> {
    let length = first.iter().zip(&second).take_while(|(a, b)| a == b).count();
    first.truncate(length);
    first
}

/// A frame for a position at which the kernel has no op.
fn frame_of_no_op(position: &Position, function: &Function) -> Frame {
    let mut subprograms = function.locations.subprograms.iter();
    let in_same_file = subprograms.find(|subprogram| subprogram.file == position.file);
    Frame {
        function: String::new(),
        file: position.file.clone(),
        directory: in_same_file.map(|subprogram| subprogram.directory.clone()).unwrap_or_default(),
        line: position.line,
        column: position.column,
    }
}

/// The output, with a snippet for each location in it. If it has none, the kernel's own comes
/// first. Each line starts with a newline, so that the result can follow a message.
pub(crate) fn render(output: &str, function: &Function) -> String {
    let is_blank = |line: &str| line.is_empty() || line == "|";
    let lines: Vec<_> = output.lines().map(str::trim).filter(|line| !is_blank(line)).collect();
    let mut text = String::new();
    let mut has_location = false;
    for line in lines.iter().take(MAX_LINES) {
        let frames = frames_at(&Position::all_in(line), function);
        has_location |= !frames.is_empty();
        // A snippet starts with an arrow of its own.
        let is_replaced = line.starts_with("-->") && !frames.is_empty();
        if !is_replaced {
            let is_note = line.starts_with('=');
            text += if is_note { "\n   " } else { "\n" };
            text += &line.replacen("warning[]:", "warning:", 1);
        }
        text += &Snippet(&frames).to_string();
    }
    if lines.len() > MAX_LINES {
        text += &format!("\n... and {} more lines", lines.len() - MAX_LINES);
    }
    if has_location {
        return text;
    }
    format!("{}{text}", Snippet(&function.locations.frames(function.loc)))
}

/// The text form of bytecode.
pub(crate) fn disassemble(bytes: &[u8]) -> Result<String, bytecode::ReadError> {
    let (module, _version) = bytecode::read(bytes)?;
    Ok(module.to_string())
}
