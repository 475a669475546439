//! The debug section: a location for each function and op, and the records behind them.
//!
//! `tileiras` insists that the entry's subprogram has the entry's symbol as its linkage name, and
//! that every chain of calls starts in that subprogram. So the symbol overrides the linkage name, a
//! chain that starts elsewhere counts as called from the entry, and an entry without a location has
//! none in its body.

use super::buffer::{Item, Sink, Table, align, write_section};
use super::tables::Tables;
use crate::bytecode::format::{debug, section};
use crate::{Function, Loc, Location, SubprogramId, Version};
use smallvec::SmallVec;

/// The debug section, as it grows with the code.
#[derive(Default)]
pub struct DebugInfo {
    records: Table,
    /// The record of each function, followed by those of its ops.
    uses: Vec<u64>,
    /// Where each function starts in `uses`.
    starts: Vec<u32>,
    /// The records of the current function's locations and subprograms, or 0 before their first use.
    locations: Vec<u64>,
    subprograms: Vec<u64>,
}

impl DebugInfo {
    /// Starts a function, and gives the number by which it refers to its locations.
    pub fn begin(&mut self, tables: &mut Tables, function: &Function) -> usize {
        self.starts.push(self.uses.len() as u32);
        self.locations = vec![0; function.locations.entries().len() + 1];
        self.subprograms = vec![0; function.locations.subprograms.len()];
        self.push(tables, function, function.loc);
        self.starts.len()
    }

    /// Locates the next op.
    pub fn push(&mut self, tables: &mut Tables, function: &Function, loc: Loc) {
        if let Some(entry) = function.locations.get(function.loc) {
            // Callers come first, without recursion.
            let mut pending = SmallVec::<[_; 8]>::new();
            let mut next = loc;
            while self.locations[next.index()] == 0
                && let Some(at) = function.locations.get(next)
            {
                pending.push((next, at));
                next = at.caller;
            }
            for (loc, at) in pending.into_iter().rev() {
                self.locations[loc.index()] = self.location(tables, function, entry, at);
            }
        }
        self.uses.push(self.locations[loc.index()]);
    }

    /// The number of the record with these fields. Records count from 1.
    fn record(&mut self, tag: u8, fields: &[u64]) -> u64 {
        let mut item = Item::new();
        item.byte(tag);
        fields.iter().for_each(|&field| item.varint(field));
        self.records.intern(&item) + 1
    }

    /// The record of `at`, whose caller has one. `entry` is the function's own location.
    fn location(
        &mut self,
        tables: &mut Tables,
        function: &Function,
        entry: &Location,
        at: &Location,
    ) -> u64 {
        let scope = self.subprogram(tables, function, entry, at.subprogram);
        let file = tables.string(&function.locations.subprograms[at.subprogram.0 as usize].file);
        let position =
            self.record(debug::LOCATION, &[scope, file, at.line.into(), at.column.into()]);
        let caller = match at.caller {
            Loc::UNKNOWN if scope == self.subprograms[entry.subprogram.0 as usize] => {
                return position;
            }
            Loc::UNKNOWN => function.loc,
            caller => caller,
        };
        self.record(debug::CALL_SITE, &[position, self.locations[caller.index()]])
    }

    /// The record of a subprogram, which is made on its first use.
    fn subprogram(
        &mut self,
        tables: &mut Tables,
        function: &Function,
        entry: &Location,
        id: SubprogramId,
    ) -> u64 {
        let index = id.0 as usize;
        if self.subprograms[index] == 0 {
            let subprogram = &function.locations.subprograms[index];
            let path = [tables.string(&subprogram.file), tables.string(&subprogram.directory)];
            let file = self.record(debug::FILE, &path);
            let unit = self.record(debug::COMPILE_UNIT, &[file]);
            let symbol =
                if id == entry.subprogram { &function.name } else { &subprogram.linkage_name };
            let name = tables.string(&subprogram.name);
            let symbol = tables.string(symbol);
            let line = subprogram.line.into();
            // The last two are the line where its scope starts, and from 13.5 its flags.
            let fields = [file, line, name, symbol, unit, line, 0];
            let count = if tables.version >= Version::V13_5 { 7 } else { 6 };
            self.subprograms[index] = self.record(debug::SUBPROGRAM, &fields[..count]);
        }
        self.subprograms[index]
    }

    pub fn write_section(mut self, out: &mut Vec<u8>) {
        // `tileiras` cannot read an empty table of records.
        if self.records.is_empty() {
            self.record(debug::UNKNOWN, &[]);
        }
        let mut content = Vec::new();
        content.count(self.starts.len());
        align(&mut content, 4);
        self.starts.iter().for_each(|start| content.extend_from_slice(&start.to_le_bytes()));
        content.count(self.uses.len());
        align(&mut content, 8);
        self.uses.iter().for_each(|record| content.extend_from_slice(&record.to_le_bytes()));
        self.records.write(&mut content, 4);
        write_section(out, section::DEBUG, 8, &content);
    }
}
