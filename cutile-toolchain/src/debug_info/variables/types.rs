//! The DWARF of a variable's type, as it lies in a frame.
//!
//! A tile is a typedef of nested arrays. So `whatis` gives `Tile<f32, S![4, 8]>`, `ptype` gives
//! `[[f32; 8]; 4]`, and `tile[3][7]` is a lane.

use cutile_ir::{
    Elem, Lane,
    variables::{Field, Lanes, VariableType},
};
use gimli::{
    DwAte, DwTag,
    write::{AttributeValue, Unit, UnitEntryId},
};
use std::collections::HashMap;

/// The entries of a unit's types, each made on its first use.
#[derive(Default)]
pub(super) struct Types {
    known: HashMap<VariableType, UnitEntryId>,
    numbers: HashMap<(String, Elem), UnitEntryId>,
}

impl Types {
    pub fn entry(&mut self, unit: &mut Unit, ty: &VariableType) -> UnitEntryId {
        if let Some(&entry) = self.known.get(ty) {
            return entry;
        }
        let entry = match ty {
            VariableType::Lanes(lanes) => self.lanes(unit, lanes),
            VariableType::Array { item, len } => {
                let item_entry = self.entry(unit, item);
                let entry = array(unit, item_entry, *len as u64);
                // Each leaf is aligned, so there may be gaps between the items.
                unit.get_mut(entry)
                    .set(gimli::DW_AT_byte_stride, AttributeValue::Udata(item.bytes()));
                entry
            }
            VariableType::Struct { name, fields } => self.structure(unit, name, fields),
        };
        self.known.insert(ty.clone(), entry);
        entry
    }

    fn lanes(&mut self, unit: &mut Unit, lanes: &Lanes) -> UnitEntryId {
        let lane = match lanes.lane {
            Lane::Num(Elem::I1) => self.number(unit, &lanes.element, Elem::I1, false),
            Lane::Num(_) => self.number(unit, &lanes.element, lanes.stored_elem(), lanes.signed),
            Lane::Ptr(elem) => self.pointer(unit, lanes, elem),
        };
        if lanes.shape.is_empty() {
            return lane;
        }
        let rows = lanes.shape.iter().rfold(lane, |row, &extent| array(unit, row, extent.into()));
        let tile = named(unit, gimli::DW_TAG_typedef, &lanes.to_string());
        unit.get_mut(tile).set(gimli::DW_AT_type, AttributeValue::UnitRef(rows));
        tile
    }

    /// What a pointer leads to is not in the frame, so a narrow float there shows as its bits.
    fn pointer(&mut self, unit: &mut Unit, lanes: &Lanes, elem: Elem) -> UnitEntryId {
        let pointee = Lanes { lane: Lane::Num(elem), ..lanes.clone() };
        let target = match (elem.bytes(), elem.is_int() || pointee.stored_elem() == elem) {
            (_, true) => self.number(unit, &lanes.element, elem, lanes.element.starts_with('i')),
            (4, false) => self.number(unit, &lanes.element, Elem::F32, true),
            (2, false) => self.number(unit, "u16", Elem::I16, false),
            (_, false) => self.number(unit, "u8", Elem::I8, false),
        };
        let id = named(unit, gimli::DW_TAG_pointer_type, &format!("*mut {}", lanes.element));
        unit.get_mut(id).set(gimli::DW_AT_type, AttributeValue::UnitRef(target));
        id
    }

    /// A number that Rust calls `name`, and that lies in memory as an `elem`.
    fn number(&mut self, unit: &mut Unit, name: &str, elem: Elem, signed: bool) -> UnitEntryId {
        *self.numbers.entry((name.to_owned(), elem)).or_insert_with(|| {
            let id = named(unit, gimli::DW_TAG_base_type, name);
            let entry = unit.get_mut(id);
            entry.set(gimli::DW_AT_encoding, AttributeValue::Encoding(encoding(elem, signed)));
            entry.set(gimli::DW_AT_byte_size, AttributeValue::Udata(elem.bytes() as u64));
            id
        })
    }

    fn structure(&mut self, unit: &mut Unit, name: &str, fields: &[Field]) -> UnitEntryId {
        let id = named(unit, gimli::DW_TAG_structure_type, name);
        let mut offset = 0;
        for Field { name, ty } in fields {
            let field_type = self.entry(unit, ty);
            let member = unit.add(id, gimli::DW_TAG_member);
            let member = unit.get_mut(member);
            // This is how rustc names the fields of a tuple, which a debugger then takes as `.0`.
            let prefix = if name.starts_with(|c: char| c.is_ascii_digit()) { "__" } else { "" };
            member.set(gimli::DW_AT_name, text(&format!("{prefix}{name}")));
            member.set(gimli::DW_AT_type, AttributeValue::UnitRef(field_type));
            member.set(gimli::DW_AT_data_member_location, AttributeValue::Udata(offset));
            offset += ty.bytes();
        }
        unit.get_mut(id).set(gimli::DW_AT_byte_size, AttributeValue::Udata(offset));
        id
    }
}

fn encoding(elem: Elem, signed: bool) -> DwAte {
    match elem {
        Elem::I1 => gimli::DW_ATE_boolean,
        _ if !elem.is_int() => gimli::DW_ATE_float,
        _ if signed => gimli::DW_ATE_signed,
        _ => gimli::DW_ATE_unsigned,
    }
}

fn array(unit: &mut Unit, item: UnitEntryId, len: u64) -> UnitEntryId {
    let id = unit.add(unit.root(), gimli::DW_TAG_array_type);
    unit.get_mut(id).set(gimli::DW_AT_type, AttributeValue::UnitRef(item));
    let range = unit.add(id, gimli::DW_TAG_subrange_type);
    unit.get_mut(range).set(gimli::DW_AT_count, AttributeValue::Udata(len));
    id
}

/// A new entry at the top of the unit.
pub(super) fn named(unit: &mut Unit, tag: DwTag, name: &str) -> UnitEntryId {
    let id = unit.add(unit.root(), tag);
    unit.get_mut(id).set(gimli::DW_AT_name, text(name));
    id
}

/// Text is kept in its entry, since a cubin need not have a section of strings.
pub(super) fn text(text: &str) -> AttributeValue {
    AttributeValue::String(text.into())
}
