//! The subprograms of `.debug_info`, which only a full debug build has.

use super::{
    CubinError, SourceFrame,
    elf::File,
    lines::{Bytes, file_path},
};
use gimli::{AttributeValue, Dwarf, EndianSlice, LittleEndian, SectionId};
use std::collections::HashMap;

/// The name and position of each subprogram, by linkage name.
pub(super) fn parse(file: &File<'_>) -> Result<HashMap<String, SourceFrame>, CubinError> {
    let dwarf = Dwarf::load(|id: SectionId| {
        file.section(id.name()).map(|bytes| EndianSlice::new(bytes, LittleEndian))
    })?;
    read(&dwarf).map_err(|error| CubinError::new(format!("its debug info is damaged: {error}")))
}

fn read(dwarf: &Dwarf<Bytes<'_>>) -> gimli::Result<HashMap<String, SourceFrame>> {
    let mut found = HashMap::new();
    let mut headers = dwarf.units();
    while let Some(header) = headers.next()? {
        let unit = dwarf.unit(header)?;
        let mut entries = unit.entries();
        while let Some(entry) = entries.next_dfs()? {
            let text = |name| {
                let text = dwarf.attr_string(&unit, entry.attr_value(name)?).ok()?;
                Some(text.to_string_lossy().into_owned())
            };
            let subprogram = || {
                let AttributeValue::FileIndex(file) = entry.attr_value(gimli::DW_AT_decl_file)?
                else {
                    return None;
                };
                let frame = SourceFrame {
                    function: text(gimli::DW_AT_name),
                    file: file_path(unit.line_program.as_ref()?.header(), file)?,
                    line: entry
                        .attr_value(gimli::DW_AT_decl_line)?
                        .udata_value()?
                        .try_into()
                        .ok()?,
                };
                let linkage = [gimli::DW_AT_linkage_name, gimli::DW_AT_MIPS_linkage_name];
                Some((linkage.into_iter().find_map(text)?, frame))
            };
            if entry.tag() == gimli::DW_TAG_subprogram {
                found.extend(subprogram());
            }
        }
    }
    Ok(found)
}
