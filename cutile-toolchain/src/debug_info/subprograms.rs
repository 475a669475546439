//! The subprograms and inlined calls of `.debug_info`, which only a full debug build has.

use super::{
    CubinError, SourceFrame,
    elf::File,
    lines::{Bytes, file_path},
};
use gimli::{
    AttributeValue, DebuggingInformationEntry, DwAt, Dwarf, DwarfSections, EndianSlice,
    LittleEndian, SectionId, Unit,
};
use std::{collections::HashMap, ops::Range};

type Entry<'a> = DebuggingInformationEntry<Bytes<'a>>;

#[derive(Debug, Default)]
pub(super) struct Subprograms {
    /// The name and position of each, by linkage name.
    pub declared: HashMap<String, SourceFrame>,
    /// A call comes before those inlined into its callee.
    calls: Vec<Call>,
}

#[derive(Debug)]
struct Call {
    code: Vec<Range<u64>>,
    /// The callee's linkage name, or else its bare one.
    callee: Option<String>,
    site: SourceFrame,
}

impl Subprograms {
    #[inline]
    pub fn parse(file: &File<'_>) -> Result<Self, CubinError> {
        let sections = DwarfSections::load(|id: SectionId| file.relocated(id.name()))?;
        let dwarf = sections.borrow(|bytes| EndianSlice::new(bytes, LittleEndian));
        Self::read(&dwarf).map_err(|e| CubinError::new(format!("its debug info is damaged: {e}")))
    }

    #[inline]
    fn read(dwarf: &Dwarf<Bytes<'_>>) -> gimli::Result<Self> {
        let mut found = Self::default();
        let mut headers = dwarf.units();
        while let Some(header) = headers.next()? {
            let unit = dwarf.unit(header)?;
            let reader = Reader { dwarf, unit: &unit };
            let mut entries = unit.entries();
            while let Some(entry) = entries.next_dfs()? {
                match entry.tag() {
                    gimli::DW_TAG_subprogram => found.declared.extend(reader.subprogram(entry)),
                    gimli::DW_TAG_inlined_subroutine => found.calls.extend(reader.call(entry)),
                    _ => {}
                }
            }
        }
        Ok(found)
    }

    /// Adds to the frame of the instruction at `address` those of the calls that inlined it.
    pub fn add_callers(&self, address: u64, frames: &mut Vec<SourceFrame>) {
        let contains = |call: &&Call| call.code.iter().any(|range| range.contains(&address));
        for call in self.calls.iter().rev().filter(contains) {
            let Some(callee) = frames.last_mut() else { return };
            callee.function.clone_from(&call.callee);
            frames.push(call.site.clone());
        }
    }
}

struct Reader<'a, 'b> {
    dwarf: &'b Dwarf<Bytes<'a>>,
    unit: &'b Unit<Bytes<'a>>,
}

impl<'a> Reader<'a, '_> {
    #[inline]
    fn subprogram(&self, entry: &Entry<'a>) -> Option<(String, SourceFrame)> {
        let position = self.position(entry, gimli::DW_AT_decl_file, gimli::DW_AT_decl_line)?;
        let function = self.text(entry, gimli::DW_AT_name);
        Some((self.linkage_name(entry)?, SourceFrame { function, ..position }))
    }

    #[inline]
    fn call(&self, entry: &Entry<'a>) -> Option<Call> {
        let callee = match entry.attr_value(gimli::DW_AT_abstract_origin) {
            Some(AttributeValue::UnitRef(offset)) => self.unit.entry(offset).ok(),
            _ => None,
        };
        let mut ranges = self.dwarf.die_ranges(self.unit, entry).ok()?;
        Some(Call {
            code: std::iter::from_fn(|| ranges.next().ok()?).map(|r| r.begin..r.end).collect(),
            callee: callee.and_then(|it| {
                self.linkage_name(&it).or_else(|| self.text(&it, gimli::DW_AT_name))
            }),
            site: self.position(entry, gimli::DW_AT_call_file, gimli::DW_AT_call_line)?,
        })
    }

    #[inline]
    fn position(&self, entry: &Entry<'a>, file: DwAt, line: DwAt) -> Option<SourceFrame> {
        let AttributeValue::FileIndex(file) = entry.attr_value(file)? else { return None };
        Some(SourceFrame {
            function: None,
            file: file_path(self.unit.line_program.as_ref()?.header(), file)?,
            line: entry.attr_value(line)?.udata_value()?.try_into().ok()?,
        })
    }

    #[inline]
    fn linkage_name(&self, entry: &Entry<'a>) -> Option<String> {
        let names = [gimli::DW_AT_linkage_name, gimli::DW_AT_MIPS_linkage_name];
        names.into_iter().find_map(|name| self.text(entry, name))
    }

    #[inline]
    fn text(&self, entry: &Entry<'a>, name: DwAt) -> Option<String> {
        let text = self.dwarf.attr_string(self.unit, entry.attr_value(name)?).ok()?;
        Some(text.to_string_lossy().into_owned())
    }
}
