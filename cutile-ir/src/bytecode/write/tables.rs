//! Encodes strings, types, constants and the attributes that refer to them.

use super::buffer::{Item, Sink, Table};
use crate::bytecode::format::{DYNAMIC, attr, hint, ty};
use crate::bytecode::lanes;
use crate::{Arch, Elem, Lane, TensorType, Type, Version, ViewKind, ViewType};

/// The tables that all functions of a module share. Each method gives its item's number.
pub struct Tables {
    pub version: Version,
    pub strings: Table,
    pub types: Table,
    pub constants: Table,
}

/// The value of one hint.
#[derive(Clone, Copy)]
pub enum Hint {
    Bool(bool),
    Number(u32),
}

/// The hints for one architecture, by key.
pub type HintSet<const N: usize> = (Option<Arch>, [(&'static str, Option<Hint>); N]);

impl Tables {
    pub fn new(version: Version) -> Self {
        Self {
            version,
            strings: Table::default(),
            types: Table::default(),
            constants: Table::default(),
        }
    }

    pub fn string(&mut self, text: &str) -> u64 {
        self.strings.intern(text.as_bytes())
    }

    pub fn constant(&mut self, elem: Elem, lanes: &[u64]) -> u64 {
        let bytes = lanes::encode(elem, lanes);
        let mut item = Item::new();
        item.count(bytes.len());
        item.extend_from_slice(&bytes);
        self.constants.intern(&item)
    }

    /// The type that is `tag`, and then what `content` writes. Types that it refers to come earlier.
    fn tagged(&mut self, tag: u64, content: impl FnOnce(&mut Self, &mut Item)) -> u64 {
        let mut item = Item::new();
        item.varint(tag);
        content(self, &mut item);
        self.types.intern(&item)
    }

    pub fn elem(&mut self, elem: Elem) -> u64 {
        self.tagged(elem.code().into(), |_, _| {})
    }

    /// From 13.4, pointers and tensors start with flags for a kind of address that we do not use.
    fn pointee(&mut self, item: &mut Item, elem: Elem) {
        if self.version >= Version::V13_4 {
            item.varint(0);
        }
        item.varint(self.elem(elem));
    }

    fn lane(&mut self, lane: Lane) -> u64 {
        match lane {
            Lane::Num(elem) => self.elem(elem),
            Lane::Ptr(elem) => self.tagged(ty::POINTER, |this, item| this.pointee(item, elem)),
        }
    }

    pub fn ty(&mut self, ty: &Type) -> u64 {
        match ty {
            Type::Token => self.tagged(ty::TOKEN, |_, _| {}),
            Type::Tile(tile) => self.tagged(ty::TILE, |this, item| {
                item.varint(this.lane(tile.lane));
                item.list64(tile.shape.iter().map(|&extent| extent.into()));
            }),
            Type::Tensor(tensor) => self.tensor(tensor),
            Type::View(view) => self.view(view),
        }
    }

    fn tensor(&mut self, tensor: &TensorType) -> u64 {
        self.tagged(ty::TENSOR, |this, item| {
            this.pointee(item, tensor.elem);
            for numbers in [&tensor.shape, &tensor.strides] {
                item.list64(numbers.iter().map(|number| number.unwrap_or(DYNAMIC)));
            }
        })
    }

    fn view(&mut self, view: &ViewType) -> u64 {
        let tag = match view.kind {
            ViewKind::Partition => ty::PARTITION,
            ViewKind::Strided(_) => ty::STRIDED,
            ViewKind::GatherScatter(_) => ty::GATHER_SCATTER,
        };
        self.tagged(tag, |this, item| {
            // Whether it has padding is said first from 13.3, and before that just ahead of the value.
            let flags_first = this.version >= Version::V13_3;
            if flags_first {
                item.byte(view.padding.is_some().into());
            }
            item.list32(&view.tile);
            if let ViewKind::Strided(steps) = &view.kind {
                item.list32(steps);
            }
            item.varint(this.tensor(&view.tensor));
            match view.kind {
                ViewKind::GatherScatter(axis) => item.varint(axis.into()),
                _ => item.list32(&view.axes),
            }
            if !flags_first {
                item.byte(view.padding.is_some().into());
            }
            item.extend(view.padding.map(|padding| padding.code()));
        })
    }

    /// The type of an entry.
    pub fn signature<'a>(&mut self, parameters: impl ExactSizeIterator<Item = &'a Type>) -> u64 {
        self.tagged(ty::FUNCTION, |this, item| {
            item.count(parameters.len());
            parameters.for_each(|ty| item.varint(this.ty(ty)));
            // An entry has no results.
            item.count(0);
        })
    }

    /// Appends a number as an attribute.
    pub fn number(&mut self, out: &mut Vec<u8>, elem: Elem, lane: u64) {
        out.byte(if elem.is_int() { attr::INTEGER } else { attr::FLOAT });
        out.varint(self.elem(elem));
        match elem.bits() {
            _ if elem.is_int() => out.varint(lane),
            ..=8 => out.byte(lane as u8),
            _ => out.signed(lanes::stored_bits(elem, lane) as i64),
        }
    }

    /// Those of `sets` that say something, and that this version can express.
    pub fn expressible<const N: usize>(
        &self,
        sets: impl Iterator<Item = HintSet<N>>,
    ) -> Vec<HintSet<N>> {
        sets.filter(|(arch, _)| arch.is_some() || self.version >= Version::V13_3)
            .filter(|(_, hints)| hints.iter().any(|(_, value)| value.is_some()))
            .collect()
    }

    /// Appends a dictionary, by architecture, of dictionaries of hints.
    pub fn hints<const N: usize>(&mut self, out: &mut Vec<u8>, sets: &[HintSet<N>]) {
        out.count(sets.len());
        for (arch, hints) in sets {
            out.varint(match arch {
                Some(arch) => self.string(&arch.to_string()),
                None => self.string(hint::ANY_ARCH),
            });
            let given = hints.iter().filter_map(|&(key, value)| Some((key, value?)));
            out.byte(attr::DICTIONARY);
            out.count(given.clone().count());
            for (key, value) in given {
                out.varint(self.string(key));
                match value {
                    Hint::Bool(value) => out.extend([attr::BOOL, value.into()]),
                    Hint::Number(value) => self.number(out, Elem::I32, value.into()),
                }
            }
        }
    }
}
