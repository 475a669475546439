//! The DWARF line table, with NVIDIA's extension that records inlined calls in it.
//!
//! A row says that the code from some address on comes from some line. With the extension, a row of
//! inlined code also names an earlier row, which is its call site:
//!
//! ```text
//! row 1   0x00   main.rs:12
//! row 2   0x40   main.rs:13
//! row 3   0x40   helper.rs:3    inlined at row 2
//! ```
//!
//! So the frames of the instruction at 0x40 are `helper.rs:3`, and then `main.rs:13`.

use super::{CubinError, SourceFrame, elf::File};
use gimli::{
    AttributeValue, DebugLine, DebugLineOffset, DebugStr, DebugStrOffset, DwLne, EndianSlice,
    IncompleteLineProgram, LineInstruction, LineProgramHeader, LineRow, LittleEndian, Reader,
};
use std::{
    ffi::OsString,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::PathBuf,
};

pub(super) type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// Takes the number, from 1 within its sequence, of the row that is the call site of the rows that
/// follow (0 for none), and the offset of the callee's name in `.debug_str`.
const INLINED_CALL: DwLne = DwLne(0x90);
/// Takes the offset of the callee's name.
const SET_FUNCTION_NAME: DwLne = DwLne(0x91);

#[derive(Debug)]
struct Row {
    address: u64,
    /// Where the next row of its sequence starts.
    end: u64,
    /// An index of `files`.
    file: Option<usize>,
    line: u32,
    inlined: Option<Inlined>,
}

/// What a row of inlined code adds.
#[derive(Clone, Copy, Debug)]
struct Inlined {
    /// An index of `rows`.
    call_site: usize,
    /// Where its function's name is in `.debug_str`.
    name_offset: usize,
}

#[derive(Debug, Default)]
pub(super) struct LineTable {
    rows: Vec<Row>,
    files: Vec<PathBuf>,
    strings: Vec<u8>,
}

impl LineTable {
    /// Reads the table in the section `name`. That of the source is `.debug_line`.
    pub fn parse(file: &File<'_>, name: &str) -> Result<Self, CubinError> {
        let bytes = file.relocated(name)?;
        let section = DebugLine::new(&bytes, LittleEndian);
        let mut table = Self { strings: file.section(".debug_str")?.to_vec(), ..Self::default() };
        let mut offset = 0;
        while offset < bytes.len() {
            let damaged = |error| CubinError::new(format!("its line table is damaged: {error}"));
            let program =
                section.program(DebugLineOffset(offset), 8, None, None).map_err(damaged)?;
            let header = program.header();
            offset += header.unit_length() + usize::from(header.format().initial_length_size());
            table.run(program).map_err(damaged)?;
        }
        Ok(table)
    }

    /// gimli's own iterator over rows skips the instructions that it does not know.
    fn run(&mut self, mut program: IncompleteLineProgram<Bytes<'_>>) -> gimli::Result<()> {
        let header = program.header().clone();
        // Files are counted from 1, so entry 0 is an empty path.
        let first_file = self.files.len();
        let file_count = header.file_names().len() + 1;
        let paths = (0..file_count).map(|index| file_path(&header, index as u64));
        self.files.extend(paths.map(Option::unwrap_or_default));

        // The standard registers of DWARF's state machine, and the two that NVIDIA adds.
        let mut state = LineRow::new(&header);
        let mut call_site = 0;
        let mut name_offset = 0;

        let mut sequence_start = self.rows.len();
        let mut instructions = header.instructions();
        while let Some(instruction) = instructions.next_instruction(&header)? {
            match instruction {
                LineInstruction::UnknownExtended(INLINED_CALL, mut operands) => {
                    call_site = operands.read_uleb128()? as usize;
                    name_offset = operands.read_uleb128()? as usize;
                }
                LineInstruction::UnknownExtended(SET_FUNCTION_NAME, mut operands) => {
                    name_offset = operands.read_uleb128()? as usize;
                }
                _ => {}
            }
            let emits_row = state.execute(instruction, &mut program)?;
            if !emits_row {
                continue;
            }
            let sequence = &mut self.rows[sequence_start..];
            if let Some(previous) = sequence.last_mut() {
                previous.end = state.address();
            }
            // Only an earlier row can be a call site, so damage cannot make a cycle.
            let is_inlined = (1..=sequence.len()).contains(&call_site);
            let file = state.file_index() as usize;
            self.rows.push(Row {
                address: state.address(),
                end: state.address(),
                file: (file < file_count).then(|| first_file + file),
                line: state.line().and_then(|line| line.get().try_into().ok()).unwrap_or(0),
                inlined: is_inlined
                    .then(|| Inlined { call_site: sequence_start + call_site - 1, name_offset }),
            });
            if state.end_sequence() {
                call_site = 0;
                sequence_start = self.rows.len();
            }
            state.reset(&header);
        }
        Ok(())
    }

    /// The row that covers the instruction at `address`.
    pub fn row_at(&self, address: u64) -> Option<usize> {
        self.rows.iter().position(|row| (row.address..row.end).contains(&address))
    }

    /// The first row of the function at `address` that is in the user's source.
    pub fn first_row(&self, address: u64, size: u64) -> Option<usize> {
        let code = address..address.saturating_add(size);
        self.rows.iter().position(|row| code.contains(&row.address) && self.frame(row).is_some())
    }

    /// Each row that has code of the function at `address`: its offset there, and its line.
    pub fn lines_of(&self, address: u64, size: u64) -> impl Iterator<Item = (u64, u32)> {
        let code = address..address.saturating_add(size);
        let rows = self.rows.iter().filter(move |row| code.contains(&row.address));
        let rows = rows.filter(|row| row.address < row.end);
        rows.map(move |row| (row.address - address, row.line))
    }

    /// The row's own frame, then those of its callers.
    pub fn frames(&self, row: usize) -> Vec<SourceFrame> {
        let rows =
            std::iter::successors(self.rows.get(row), |row| self.rows.get(row.inlined?.call_site));
        rows.filter_map(|row| self.frame(row)).collect()
    }

    fn frame(&self, row: &Row) -> Option<SourceFrame> {
        let file = &self.files[row.file?];
        // Code with no source is located in a listing of the IR that the cubin carries.
        if row.line == 0 || file.file_name()?.as_bytes().starts_with(b".nv.tileir.") {
            return None;
        }
        let strings = DebugStr::new(&self.strings, LittleEndian);
        let name = row.inlined.and_then(|it| strings.get_str(DebugStrOffset(it.name_offset)).ok());
        let function = name.map(|name| name.to_string_lossy().into_owned());
        Some(SourceFrame { function, file: file.clone(), line: row.line })
    }
}

pub(super) fn file_path(header: &LineProgramHeader<Bytes<'_>>, index: u64) -> Option<PathBuf> {
    let text = |value| match value {
        AttributeValue::<Bytes<'_>>::String(text) => Some(unescape(text.slice())),
        _ => None,
    };
    let file = header.file(index)?;
    let directory = file.directory(header).and_then(text).unwrap_or_default();
    Some(directory.join(text(file.path_name())?))
}

/// `ptxas` copies a path as PTX spells it, with `\` and three octal digits for each byte that is
/// not printable ASCII.
fn unescape(mut text: &[u8]) -> PathBuf {
    let mut bytes = Vec::new();
    loop {
        let (byte, rest) = match text {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                ((a & 3) << 6 | (b & 7) << 3 | c & 7, rest)
            }
            [b'\\', byte @ (b'\\' | b'"'), rest @ ..] | [byte, rest @ ..] => (*byte, rest),
            [] => return OsString::from_vec(bytes).into(),
        };
        bytes.push(byte);
        text = rest;
    }
}
