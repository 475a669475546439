//! Turns debug records into the locations of one function.
//!
//! Our locations lie directly in subprograms, so a lexical block dissolves into its subprogram, and
//! a location in another file than its subprogram's gets a copy of that subprogram.

use super::Result;
use super::cursor::Cursor;
use super::tables::Tables;
use crate::bytecode::format::debug;
use crate::{Loc, Location, Locations, MAX_CALL_DEPTH, Subprogram, SubprogramId};
use rustc_hash::FxHashMap;

/// A frame's names are stored once, but printed with every op in it. At their full length, honest
/// files with long paths and deep calls would pass the budget.
const NAME_DISCOUNT: usize = 16;

/// The debug section, cut into its parts.
#[derive(Default)]
pub struct DebugSection<'a> {
    /// For each function, the numbers of its record and of its ops' records.
    functions: Vec<Cursor<'a>>,
    records: Vec<Cursor<'a>>,
}

impl<'a> DebugSection<'a> {
    pub fn new(section: Cursor<'a>) -> Result<Self> {
        if section.rest().is_empty() {
            return Ok(Self::default());
        }
        let mut at = section;
        let starts = at.array(section, 4)?;
        let functions = at.array(section, 8)?.split(starts, 4, 8)?;
        Ok(Self { functions, records: at.table(section, 4)? })
    }

    /// Reads the number by which a function refers to its locations.
    pub fn function(&'a self, at: &mut Cursor, tables: &'a Tables<'a>) -> Result<Locator<'a>> {
        let uses = at.coded("number of a list of locations", |number| match number {
            _ if number == 0 || self.functions.is_empty() => Some(None),
            _ => self.functions.get(usize::try_from(number - 1).ok()?).copied().map(Some),
        })?;
        Ok(Locator {
            tables,
            records: &self.records,
            uses,
            locations: Locations::default(),
            known: FxHashMap::default(),
            subprograms: FxHashMap::default(),
        })
    }
}

/// Gives out the locations of one function and its ops, in order.
pub struct Locator<'a> {
    tables: &'a Tables<'a>,
    records: &'a [Cursor<'a>],
    /// The numbers of the records that are yet to be given out, unless the function has none.
    uses: Option<Cursor<'a>>,
    pub locations: Locations,
    /// The location of each record seen so far.
    known: FxHashMap<u64, Loc>,
    /// By the number of the subprogram's record, and the file.
    subprograms: FxHashMap<(u64, &'a str), SubprogramId>,
}

impl<'a> Locator<'a> {
    /// The location of the function, or of its next op.
    pub fn next(&mut self) -> Result<Loc> {
        let Some(uses) = &mut self.uses else { return Ok(Loc::UNKNOWN) };
        let at = *uses;
        let number = uses.fixed(8)?;
        let loc = self.resolve(at, number)?;
        self.known.insert(number, loc);
        Ok(loc)
    }

    /// The tag and the fields of the record that `at` refers to.
    fn record(&self, at: Cursor, number: u64) -> Result<(u8, Cursor<'a>)> {
        self.tables.budget.spend(at, size_of::<Location>())?;
        let Some(index) = number.checked_sub(1) else {
            return Ok((debug::UNKNOWN, Cursor::default()));
        };
        let record = usize::try_from(index).ok().and_then(|index| self.records.get(index));
        let mut record = *record.ok_or_else(|| at.error(format!("no debug record {number}")))?;
        Ok((record.byte()?, record))
    }

    /// Flattens a tree of call sites into a chain, outermost call first.
    fn resolve(&mut self, at: Cursor<'a>, number: u64) -> Result<Loc> {
        let mut pending = vec![(at, number)];
        let mut loc = Loc::UNKNOWN;
        let mut calls = 0;
        while let Some((at, number)) = pending.pop() {
            if let (Loc::UNKNOWN, Some(&known)) = (loc, self.known.get(&number)) {
                loc = known;
                continue;
            }
            match self.record(at, number)? {
                (debug::UNKNOWN, _) => {}
                (debug::LOCATION, fields) => loc = self.location(fields, loc)?,
                (debug::CALL_SITE, mut fields) if calls < MAX_CALL_DEPTH => {
                    calls += 1;
                    // The caller goes on the stack last, so that it comes off first.
                    let callee = (fields, fields.varint()?);
                    let caller = (fields, fields.varint()?);
                    pending.extend([callee, caller]);
                }
                (debug::CALL_SITE, _) => {
                    return at.fail(format!("calls nest beyond the limit of {MAX_CALL_DEPTH}"));
                }
                _ => return at.fail(format!("debug record {number} is no location")),
            }
        }
        self.charge_for_chain(at, loc)?;
        Ok(loc)
    }

    /// Chains that build on known ones are as long as both, and printing walks them in full.
    fn charge_for_chain(&self, at: Cursor, loc: Loc) -> Result<()> {
        let frames = self.locations.chain(loc).map(|location| {
            let Subprogram { name, file, directory, .. } =
                &self.locations.subprograms[location.subprogram.0 as usize];
            size_of::<Location>() + (name.len() + file.len() + directory.len()) / NAME_DISCOUNT
        });
        self.tables.budget.spend(at, frames.sum())
    }

    fn location(&mut self, mut fields: Cursor<'a>, caller: Loc) -> Result<Loc> {
        let at = fields;
        let scope = fields.varint()?;
        let file = self.tables.string(&mut fields)?;
        let line = fields.u32("line")?;
        let column = fields.u32("column")?;
        let subprogram = self.subprogram(at, scope, file)?;
        Ok(self.locations.intern(Location::new(subprogram, line, column, caller)))
    }

    /// The subprogram that the record `scope` lies in, through any lexical blocks.
    fn subprogram(
        &mut self,
        mut at: Cursor<'a>,
        mut scope: u64,
        file: &'a str,
    ) -> Result<SubprogramId> {
        for _ in 0..=MAX_CALL_DEPTH {
            if let Some(&id) = self.subprograms.get(&(scope, file)) {
                return Ok(id);
            }
            match self.record(at, scope)? {
                (debug::LEXICAL_BLOCK, mut fields) => {
                    at = fields;
                    scope = fields.varint()?;
                }
                (debug::SUBPROGRAM, fields) => {
                    let id = self.locations.add_subprogram(self.decode_subprogram(fields, file)?);
                    self.subprograms.insert((scope, file), id);
                    return Ok(id);
                }
                _ => return at.fail(format!("debug record {scope} is no scope")),
            }
        }
        at.fail(format!("scopes nest beyond the limit of {MAX_CALL_DEPTH}"))
    }

    fn decode_subprogram(&self, mut fields: Cursor, file: &str) -> Result<Subprogram> {
        let tables = self.tables;
        tables.budget.spend(fields, size_of::<Subprogram>())?;
        let at = fields;
        let number = fields.varint()?;
        let (debug::FILE, mut path) = self.record(at, number)? else {
            return at.fail(format!("debug record {number} is no file"));
        };
        let own_file = tables.string(&mut path)?;
        let directory = tables.string(&mut path)?;
        // Some front ends split a path here, and join it again in each location.
        let joined = file.strip_prefix(directory).and_then(|rest| rest.strip_prefix('/'));
        Ok(Subprogram {
            line: fields.u32("line")?,
            name: tables.string(&mut fields)?.into(),
            linkage_name: tables.string(&mut fields)?.into(),
            file: joined.filter(|&name| name == own_file).unwrap_or(file).into(),
            directory: directory.into(),
        })
    }
}
