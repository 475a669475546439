//! Reads what `tileiras --remarks=all` prints.

use cutile_toolchain::diagnostics::Position;
use std::fmt;

/// One thing that the compiler said.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remark {
    /// `passed`, `missed`, `failed`, `analysis` or `warning`.
    pub kind: String,
    pub message: String,
    /// The op that it is about.
    pub position: Option<Position>,
    /// Such as `Instruction = TMA Load instruction`.
    pub notes: Vec<String>,
}

/// Each remark once. Unrolling makes the compiler repeat itself.
pub fn parse(output: &str) -> Vec<Remark> {
    let mut remarks: Vec<Remark> = Vec::new();
    for line in output.lines().map(str::trim) {
        if let Some((kind, message)) = heading(line) {
            let kind = kind.to_owned();
            let message = message.to_owned();
            remarks.push(Remark { kind, message, position: None, notes: Vec::new() });
        } else if let Some(remark) = remarks.last_mut() {
            match line.strip_prefix("= ").and_then(|note| note.split_once(": ")) {
                Some(("name", _)) => {}
                Some((_, note)) => remark.notes.push(note.to_owned()),
                None if remark.position.is_none() => {
                    remark.position = Position::all_in(line).into_iter().next();
                }
                None => {}
            }
        }
    }
    let mut distinct = Vec::new();
    for remark in remarks {
        if !distinct.contains(&remark) {
            distinct.push(remark);
        }
    }
    distinct
}

/// Splits `remark[passed]: message` or `warning[]: message`.
fn heading(line: &str) -> Option<(&str, &str)> {
    let (head, message) = line.split_once("]: ")?;
    match head.split_once('[')? {
        ("remark", kind) => Some((kind, message)),
        ("warning", _) => Some(("warning", message)),
        _ => None,
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.kind, self.message)?;
        match self.notes.is_empty() {
            true => Ok(()),
            false => write!(f, " ({})", self.notes.join("; ")),
        }
    }
}
