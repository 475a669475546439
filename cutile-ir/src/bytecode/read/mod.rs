//! Reads bytecode that may be damaged or hostile.
//!
//! It cuts the file into sections, and the tables into items, without decoding any. An item is
//! decoded each time that the code refers to it. No input makes it panic, and a [`Budget`] bounds
//! the work.

mod code;
mod cursor;
mod debug;
mod tables;

use super::format::{self, MAGIC, attr, hint, section};
use crate::{EntryHints, Function, Global, Module, Version};
use cursor::Cursor;
use debug::DebugSection;
use std::cell::Cell;
use tables::Tables;

/// The largest file that [`read`] accepts.
pub const MAX_BYTES: usize = 64 << 20;

/// Where and why bytecode could not be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot read the bytecode at offset {offset}: {message}")]
pub struct ReadError {
    /// In bytes from the start of the file.
    pub offset: usize,
    /// What is wrong there.
    pub message: String,
}

type Result<T> = std::result::Result<T, ReadError>;

/// Bounds time and memory. Items of tables can be used many times each, so the size of the file
/// alone bounds neither: every use is charged here before it is decoded.
struct Budget {
    limit: usize,
    spent: Cell<usize>,
}

impl Budget {
    fn for_file(length: usize) -> Self {
        let limit = length.saturating_mul(256).clamp(16 << 20, 1 << 30);
        Self { limit, spent: Cell::new(0) }
    }

    fn spend(&self, at: Cursor, bytes: usize) -> Result<()> {
        self.spent.set(self.spent.get().saturating_add(bytes));
        if self.spent.get() > self.limit {
            return at.fail(format!("it unpacks beyond the limit of {} bytes", self.limit));
        }
        Ok(())
    }
}

/// Reads a module and the version that it was written in, from any front end.
///
/// The module is not verified, so that IR which `tileiras` refuses can still be shown.
///
/// # Limits
///
/// A file has at most [`MAX_BYTES`], and unpacks to at most 256 times its size (but 16 MiB are
/// always allowed, and 1 GiB never exceeded). [`MAX_NESTING`](crate::MAX_NESTING),
/// [`MAX_RANK`](crate::MAX_RANK) and [`MAX_CALL_DEPTH`](crate::MAX_CALL_DEPTH) apply. Functions other
/// than entries, multicast memory and preview features are errors.
pub fn read(bytes: &[u8]) -> std::result::Result<(Module, Version), ReadError> {
    let file = Cursor::new(bytes);
    if bytes.len() > MAX_BYTES {
        return file.fail(format!("the file is larger than the limit of {MAX_BYTES} bytes"));
    }
    let mut at = file;
    let version = header(&mut at)?;
    let sections = sections(at, file)?;
    let section = |id: u8| sections[usize::from(id)].unwrap_or_default();
    let table = |id, width| section(id).table(section(id), width);
    let tables = Tables {
        version,
        budget: Budget::for_file(bytes.len()),
        strings: table(section::STRINGS, 4)?,
        types: table(section::TYPES, 4)?,
        constants: table(section::CONSTANTS, 8)?,
    };
    let debug = DebugSection::new(section(section::DEBUG))?;
    let functions = list(section(section::FUNCTIONS), |at| function(at, &tables, &debug))?;
    let globals = list(section(section::GLOBALS), |at| global(at, &tables))?;
    Ok((Module { functions, globals }, version))
}

/// The major and minor version that a file's header gives, even if it is none that we read.
pub fn version_numbers(bytes: &[u8]) -> Option<(u8, u8)> {
    let &[major, minor] = bytes.strip_prefix(MAGIC)?.first_chunk()?;
    Some((major, minor))
}

fn header(at: &mut Cursor) -> Result<Version> {
    if !at.rest().starts_with(MAGIC) {
        return at.fail("this is not Tile IR bytecode");
    }
    at.take(MAGIC.len() as u64)?;
    let start = *at;
    let major = at.byte()?;
    let minor = at.byte()?;
    let Some(version) = Version::new(major, minor) else {
        let oldest = Version::ALL[0];
        let newest = Version::LATEST;
        return start.fail(format!("version {major}.{minor} is not one of {oldest} to {newest}"));
    };
    let start = *at;
    let preview_tag = at.fixed(2)?;
    if preview_tag != 0 {
        return start.fail("preview features are not supported");
    }
    Ok(version)
}

/// The content of each section, by its number.
fn sections<'a>(mut at: Cursor<'a>, file: Cursor<'a>) -> Result<[Option<Cursor<'a>>; 8]> {
    let mut sections = [None; section::PRODUCER as usize + 1];
    loop {
        let start = at;
        let byte = at.byte()?;
        if byte == section::END {
            return at.finish("the last section").map(|()| sections);
        }
        let id = byte & !section::ALIGNED;
        let slot = sections.get_mut(usize::from(id)).filter(|_| id != section::END);
        let Some(slot @ None) = slot else {
            return start.fail(format!("section {id} is unknown, or occurs twice"));
        };
        let length = at.varint()?;
        if byte & section::ALIGNED != 0 {
            let alignment = at.coded("alignment", |n| n.is_power_of_two().then_some(n))?;
            at.align(file, alignment)?;
        }
        *slot = Some(at.take(length)?);
    }
}

/// The items of a section that starts with their count. A missing section has none.
fn list<'a, T>(
    mut at: Cursor<'a>,
    mut item: impl FnMut(&mut Cursor<'a>) -> Result<T>,
) -> Result<Vec<T>> {
    let section = at;
    let count = if at.rest().is_empty() { 0 } else { at.count()? };
    let items = (0..count).map(|_| item(&mut at)).collect::<Result<_>>()?;
    at.skip_final_filler(section);
    at.finish("a section's last item").map(|()| items)
}

/// One item of the section of functions.
fn function<'a>(
    at: &mut Cursor<'a>,
    tables: &'a Tables<'a>,
    debug: &'a DebugSection<'a>,
) -> Result<Function> {
    use format::function::{ENTRY, HINTS, PRIVATE};
    tables.budget.spend(*at, size_of::<Function>())?;
    let mut function = Function { name: tables.string(at)?.into(), ..Function::default() };
    let parameters = tables.signature(at)?;
    let start = *at;
    let flags = at.byte()?;
    if flags & !(HINTS | PRIVATE) != ENTRY {
        return start.fail("functions other than entries are not supported");
    }
    let locator = debug.function(at, tables)?;
    if flags & HINTS != 0 || tables.version >= Version::V13_5 {
        function.hints = entry_hints(at, tables)?;
    }
    if tables.version >= Version::V13_5 {
        skip_parameter_attributes(at)?;
    }
    code::decode(function, parameters, at.sized()?, tables, locator)
}

fn entry_hints(at: &mut Cursor, tables: &Tables) -> Result<Vec<EntryHints>> {
    at.expect("tag of hints", attr::HINTS)?;
    let sets = tables.hints(at, [hint::CTAS, hint::OCCUPANCY, hint::WORKER_WARPS])?;
    let hints = sets.into_iter().map(|(arch, [ctas, occupancy, worker_warps])| EntryHints {
        arch,
        ctas,
        occupancy,
        worker_warps,
    });
    Ok(hints.collect())
}

/// Reads an array of dictionaries, each of which must be empty.
fn skip_parameter_attributes(at: &mut Cursor) -> Result<()> {
    at.expect("tag of an array", attr::ARRAY)?;
    for _ in 0..at.count()? {
        at.expect("tag of a dictionary", attr::DICTIONARY)?;
        let start = *at;
        if at.varint()? != 0 {
            return start.fail("attributes of parameters are not supported");
        }
    }
    Ok(())
}

/// One item of the section of globals.
fn global(at: &mut Cursor, tables: &Tables) -> Result<Global> {
    tables.budget.spend(*at, size_of::<Global>())?;
    let name = tables.string(at)?.into();
    let start = *at;
    let ty = tables.ty(at)?;
    let Some((elem, &[len])) = ty.as_tile().map(|tile| (tile.lane.elem(), &tile.shape[..])) else {
        return start.fail(format!("a global cannot be a {ty}"));
    };
    let lanes = tables.constant(at, &ty)?;
    let alignment = at.varint()?;
    let has_flags = tables.version >= Version::V13_3;
    let private = has_flags && at.bool()?;
    let constant = has_flags && at.bool()?;
    Ok(Global { name, elem, len, lanes, alignment, constant, private })
}
