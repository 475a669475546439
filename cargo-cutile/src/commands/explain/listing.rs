//! A kernel's source, with each remark under the place that it is about.

use super::remarks::Remark;
use crate::input;
use cutile_ir::{Frame, Function, Subprogram};
use std::path::{Path, PathBuf};

/// The kernel, and each helper that has a remark, from its `fn` to its last op.
pub fn render(function: &Function, remarks: &[Remark]) -> String {
    let mut frames = function.locations.frames(function.loc);
    function.body.walk(&mut |inst| frames.extend(function.locations.frames(inst.loc)));
    let kernel = function.locations.get(function.loc).map(|at| at.subprogram.0 as usize);
    let mut subprograms: Vec<_> = function.locations.subprograms.iter().enumerate().collect();
    subprograms.sort_by_key(|&(index, _)| Some(index) != kernel);

    let (mut text, mut left) = (String::new(), remarks.iter().collect::<Vec<_>>());
    for (index, subprogram) in subprograms {
        let own =
            |frame: &&Frame| frame.function == subprogram.name && frame.file == subprogram.file;
        let own: Vec<_> = frames.iter().filter(own).collect();
        let is_here = |remark: &mut &Remark| {
            remark.position.as_ref().is_some_and(|at| own.iter().any(|frame| at.is_at(frame)))
        };
        let here: Vec<_> = left.extract_if(.., is_here).collect();
        if Some(index) == kernel || !here.is_empty() {
            let last = own.iter().map(|frame| frame.line).max().unwrap_or(subprogram.line);
            text += &render_one(subprogram, last, &here);
        }
    }
    for remark in left {
        let at = remark.position.as_ref().map(|at| format!("{}:{}: ", at.file, at.line));
        text += &format!("\n{}{remark}", at.unwrap_or_default());
    }
    text
}

pub fn path_of(subprogram: &Subprogram) -> PathBuf {
    Path::new(&subprogram.directory).join(&subprogram.file)
}

fn render_one(subprogram: &Subprogram, last: u32, remarks: &[&Remark]) -> String {
    let path = path_of(subprogram);
    let bytes = path.is_file().then(|| input::read(&path).ok()).flatten().unwrap_or_default();
    let source = String::from_utf8_lossy(&bytes);
    let lines: Vec<_> = source.lines().collect();
    let mut text = format!("\n{}:{}: {}\n", path.display(), subprogram.line, subprogram.name);
    let positions =
        || remarks.iter().filter_map(|remark| Some((remark.position.as_ref()?, remark)));
    if lines.len() < last as usize {
        text += "  (the source has moved or changed)\n";
        text.extend(positions().map(|(at, remark)| format!("  line {}: {remark}\n", at.line)));
        return text;
    }

    let first = positions().map(|(at, _)| at.line).fold(subprogram.line, u32::min).max(1);
    let closes = |line: &&&str| line.trim_start().starts_with(['}', ')', ']']);
    let mut closers = lines[last as usize..].iter().take_while(closes);
    // The function ends at the first closing line that is as little indented as its start.
    let depth = |line: &str| line.len() - line.trim_start().len();
    let start = lines.get(first as usize - 1).map_or(0, |line| depth(line));
    let last = last as usize + closers.position(|line| depth(line) <= start).map_or(0, |n| n + 1);
    let width = last.to_string().len();
    for number in first as usize..=last {
        let line = lines[number - 1];
        text += &format!("{number:>width$} | {line}\n");
        for (at, remark) in positions().filter(|(at, _)| at.line as usize == number) {
            let before = line.chars().take((at.column as usize).saturating_sub(1));
            let indent: String = before.map(|c| if c == '\t' { c } else { ' ' }).collect();
            text += &format!("{:width$} | {indent}^ {remark}\n", "");
        }
    }
    text
}
