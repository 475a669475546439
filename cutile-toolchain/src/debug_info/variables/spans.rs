//! Finds the marks in the machine code, and cuts it at each.
//!
//! A mark's line alone is not enough, since the compiler lends it to code that it puts nearby. So the
//! mark's atomic swap is looked for in the PTX, and the mark begins at the branch by which the other threads
//! skip that:
//!
//! ```text
//! 0x120  mark 3     and.b32 %r2, %r9, 3           made by unrolling: it runs once
//! 0x1e0  mark 3     @%p1 bra $L__BB0_17           every thread comes here, in every turn
//! 0x200  mark 3     atom.global.exch.b32 %r19, [%rd3], 3
//! ```

use crate::debug_info::{
    CubinError,
    elf::{Entry, File},
    lines::LineTable,
};
use cutile_ir::variables::Mark;
use std::ops::Range;

/// The machine code from one copy of a mark to the next mark.
pub(super) struct Span<'a> {
    /// Offsets in the kernel.
    pub code: Range<u64>,
    pub mark: Mark,
    /// The PTX register that the mark writes through, which holds the address of the frame.
    pub register: &'a str,
}

/// The spans of the kernel `entry`, in order. The last one reaches its end.
pub(super) fn find<'a>(
    file: &File<'a>,
    entry: &Entry,
    marks: &[Mark],
) -> Result<Vec<Span<'a>>, CubinError> {
    let ptx = ptx_lines(file)?;
    let source_lines = rows(file, ".debug_line", entry)?;
    let mark_at = |offset: u64| {
        let rows_so_far = source_lines.partition_point(|&(start, _)| start <= offset);
        source_lines[..rows_so_far].last()?.1.checked_sub(Mark::FIRST_LINE)
    };

    let mut spans: Vec<Span<'_>> = Vec::new();
    let mut branch = None;
    for (offset, line) in rows(file, ".nv_debug_line_sass", entry)? {
        let Some(instruction) = ptx.get(line as usize) else { continue };
        if instruction.starts_with('@') && instruction.contains(" bra") {
            branch = Some(offset);
        }
        if let Some(register) = swapped_through(instruction)
            && let Some(number) = mark_at(offset)
            && let Some(&mark) = marks.get(number as usize)
        {
            let is_guard = |&at: &u64| !instruction.starts_with('@') && mark_at(at) == Some(number);
            let start = branch.take().filter(is_guard).unwrap_or(offset);
            if let Some(previous) = spans.last_mut() {
                previous.code.end = start;
            }
            spans.push(Span { code: start..entry.code_bytes, mark, register });
        }
    }
    if spans.is_empty() && !marks.is_empty() {
        return Err(CubinError::new("its line tables have none of the kernel's statements"));
    }
    Ok(spans)
}

/// The offset in the kernel, and the line, of each row in one of the cubin's line tables.
fn rows(file: &File<'_>, section: &str, entry: &Entry) -> Result<Vec<(u64, u32)>, CubinError> {
    let table = LineTable::parse(file, section)?;
    let mut rows = Vec::from_iter(table.lines_of(entry.address, entry.code_bytes));
    rows.sort_by_key(|&(offset, _)| offset);
    Ok(rows)
}

/// The PTX that the machine code was made from, by the numbers of its lines, which count from 1.
fn ptx_lines<'a>(file: &File<'a>) -> Result<Vec<&'a str>, CubinError> {
    let lines = file.section(".nv_debug_ptx_txt")?.split(|&byte| byte == 0);
    let lines = lines.map(|line| str::from_utf8(line).unwrap_or("").trim());
    Ok([""].into_iter().chain(lines).collect())
}

/// What an atomic swap has between its brackets.
fn swapped_through(instruction: &str) -> Option<&str> {
    let (_, operands) = instruction.split_once(".exch.")?;
    Some(operands.split_once('[')?.1.split_once(']')?.0)
}
