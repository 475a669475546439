//! A kernel's source, with each remark under the place that it is about.
//!
//! ```text
//! 12 |     let a = a.load([i, k]);
//!    |               ^ passed: Load operation successfully optimized to use TMA
//! ```

use super::remarks::Remark;
use crate::input;
use cutile_ir::{Frame, Function, Subprogram};
use cutile_toolchain::diagnostics::Position;
use std::path::{Path, PathBuf};

/// The kernel, and each helper that has a remark, from its `fn` to its last op.
pub fn render(function: &Function, remarks: &[Remark]) -> String {
    let mut frames = function.locations.frames(function.loc);
    function.body.walk(&mut |inst| frames.extend(function.locations.frames(inst.loc)));
    let kernel = function.locations.get(function.loc).map(|at| at.subprogram.0 as usize);
    let mut subprograms: Vec<_> = function.locations.subprograms.iter().enumerate().collect();
    // The kernel comes first.
    subprograms.sort_by_key(|&(index, _)| Some(index) != kernel);

    let mut text = String::new();
    let mut unplaced: Vec<&Remark> = remarks.iter().collect();
    for (index, subprogram) in subprograms {
        let is_own =
            |frame: &&Frame| frame.function == subprogram.name && frame.file == subprogram.file;
        let own_frames: Vec<_> = frames.iter().filter(is_own).collect();
        let is_here = |remark: &mut &Remark| {
            remark.position.as_ref().is_some_and(|at| own_frames.iter().any(|it| at.is_at(it)))
        };
        let here: Vec<_> = unplaced.extract_if(.., is_here).collect();
        if Some(index) == kernel || !here.is_empty() {
            let last_op = own_frames.iter().map(|frame| frame.line).max();
            text += &render_one(subprogram, last_op.unwrap_or(subprogram.line), &here);
        }
    }
    for remark in unplaced {
        let at = remark.position.as_ref().map(|at| format!("{}:{}: ", at.file, at.line));
        text += &format!("\n{}{remark}", at.unwrap_or_default());
    }
    text
}

pub fn path_of(subprogram: &Subprogram) -> PathBuf {
    Path::new(&subprogram.directory).join(&subprogram.file)
}

/// One function, whose last op is on line `last_op`. Lines are counted from 1.
fn render_one(subprogram: &Subprogram, last_op: u32, remarks: &[&Remark]) -> String {
    let path = path_of(subprogram);
    // The bytecode may name anything, such as a FIFO that would never end.
    let bytes = if path.is_file() { input::read(&path).unwrap_or_default() } else { Vec::new() };
    let source = String::from_utf8_lossy(&bytes);
    let lines: Vec<_> = source.lines().collect();
    let placed: Vec<(&Position, &Remark)> =
        remarks.iter().filter_map(|&remark| Some((remark.position.as_ref()?, remark))).collect();

    let mut text = format!("\n{}:{}: {}\n", path.display(), subprogram.line, subprogram.name);
    if lines.len() < last_op as usize {
        text += "  (the source has moved or changed)\n";
        text.extend(placed.iter().map(|(at, remark)| format!("  line {}: {remark}\n", at.line)));
        return text;
    }

    let first =
        placed.iter().map(|(at, _)| at.line).fold(subprogram.line, u32::min).max(1) as usize;
    let last = end_of_function(&lines, first, last_op as usize);
    let width = last.to_string().len();
    for number in first..=last {
        let line = lines[number - 1];
        text += &format!("{number:>width$} | {line}\n");
        for (at, remark) in placed.iter().filter(|(at, _)| at.line as usize == number) {
            // Tabs are kept, so that the caret lines up however wide they are shown.
            let before = line.chars().take((at.column as usize).saturating_sub(1));
            let indent: String = before.map(|c| if c == '\t' { c } else { ' ' }).collect();
            text += &format!("{:width$} | {indent}^ {remark}\n", "");
        }
    }
    text
}

/// The last line of the function that starts on line `first`. Of the closing brackets that follow its
/// last op, that is the first which is as little indented as its start.
fn end_of_function(lines: &[&str], first: usize, last_op: usize) -> usize {
    let indentation = |line: &str| line.len() - line.trim_start().len();
    let of_start = lines.get(first - 1).map_or(0, |line| indentation(line));
    let is_closing = |line: &&&str| line.trim_start().starts_with(['}', ')', ']']);
    let mut closing_lines = lines[last_op..].iter().take_while(is_closing);
    match closing_lines.position(|line| indentation(line) <= of_start) {
        Some(lines_between) => last_op + lines_between + 1,
        None => last_op,
    }
}
