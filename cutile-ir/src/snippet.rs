//! Shows a location as rustc does: the source line, a caret, and the calls that led there.
//!
//! ```text
//!  --> src/kernels.rs:7:5
//!   |
//! 7 |     x / y
//!   |     ^
//!   = in `ratio`, called from src/kernels.rs:12:14
//! ```

use crate::Frame;
use std::{
    fmt,
    fs::File,
    io::{BufRead, BufReader, Read},
};

/// Source files are read no further than this, whatever a location names.
const MAX_SOURCE_BYTES: u64 = 16 << 20;

/// Displays frames, innermost first. Each line starts with a newline, so it can follow a message.
/// The source line is left out where its file cannot be read.
#[derive(Clone, Copy, Debug)]
pub struct Snippet<'a>(pub &'a [Frame]);

impl fmt::Display for Snippet<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(first) = self.0.first() else { return Ok(()) };
        let gutter = " ".repeat(first.line.to_string().len());
        write!(f, "\n{gutter}--> {first}")?;
        if let Some(text) = source_line(first) {
            // Tabs stay, so that the caret lines up however wide they are shown.
            let before = text.chars().take((first.column as usize).saturating_sub(1));
            let indent: String = before.map(|c| if c == '\t' { c } else { ' ' }).collect();
            write!(f, "\n{gutter} |\n{} | {text}\n{gutter} | {indent}^", first.line)?;
        }
        for pair in self.0.windows(2) {
            write!(f, "\n{gutter} = in `{}`, called from {}", pair[0].function, pair[1])?;
        }
        Ok(())
    }
}

fn source_line(frame: &Frame) -> Option<String> {
    let path = Some(frame.path()).filter(|path| path.is_file())?;
    let reader = BufReader::new(File::open(path).ok()?.take(MAX_SOURCE_BYTES));
    let lines_before = (frame.line as usize).checked_sub(1)?;
    reader.lines().nth(lines_before)?.ok()
}
