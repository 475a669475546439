//! Decodes strings, types, constants and the attributes that refer to them.

use super::cursor::Cursor;
use super::{Budget, Result};
use crate::bytecode::format::{DYNAMIC, attr, hint, ty};
use crate::bytecode::lanes;
use crate::{
    Arch, Elem, Lane, MAX_TILE_ELEMENTS, Padding, Shape, TensorType, TileType, Type, Version,
    ViewKind, ViewType,
};
use std::sync::Arc;

/// The tables of a file. Each method reads the number of an item at `at`, and decodes that item.
///
/// A type refers only to types of a simpler kind, and each kind has its own method, so a cycle in
/// the table is an error and no recursion.
pub struct Tables<'a> {
    pub version: Version,
    pub budget: Budget,
    pub strings: Vec<Cursor<'a>>,
    pub types: Vec<Cursor<'a>>,
    pub constants: Vec<Cursor<'a>>,
}

/// The hints for one architecture, in the order of the keys asked for.
pub type HintSet<const N: usize> = (Option<Arch>, [Option<u32>; N]);

fn shape(at: &mut Cursor) -> Result<Shape> {
    at.axes(4, |number| Some(number as u32))
}

impl<'a> Tables<'a> {
    pub fn string(&self, at: &mut Cursor) -> Result<&'a str> {
        let item = *at.index("string number", &self.strings)?;
        self.budget.spend(*at, item.rest().len())?;
        str::from_utf8(item.rest()).map_err(|_| item.error("a string is not UTF-8"))
    }

    pub fn constant(&self, at: &mut Cursor, ty: &Type) -> Result<Vec<u64>> {
        let start = *at;
        let bytes = at.index("constant number", &self.constants)?.clone().sized()?;
        let tile = ty.as_tile().filter(|tile| (1..=MAX_TILE_ELEMENTS).contains(&tile.elements()));
        let Some((Lane::Num(elem), elements)) = tile.map(|tile| (tile.lane, tile.elements()))
        else {
            return start.fail(format!("a constant cannot be a {ty}"));
        };
        // No type has more than eight lanes to a byte.
        let most_lanes = (elements as usize).min(8 * bytes.rest().len());
        self.budget.spend(start, most_lanes * size_of::<u64>())?;
        lanes::decode(elem, elements, bytes.rest())
            .ok_or_else(|| bytes.error(format!("these bytes are no constant of {ty}")))
    }

    /// The bytes of a type.
    fn item(&self, at: &mut Cursor) -> Result<Cursor<'a>> {
        at.index("type number", &self.types).copied()
    }

    pub fn elem(&self, at: &mut Cursor) -> Result<Elem> {
        let known = |code| Elem::from_code(code).filter(|elem| elem.since() <= self.version);
        self.item(at)?.coded("tag of a number type", known)
    }

    /// Reads the element type of a pointer or a tensor, then what `between` reads, then its kind of
    /// address.
    fn addressed<T>(
        &self,
        mut item: Cursor,
        between: impl FnOnce(&mut Cursor) -> Result<T>,
    ) -> Result<(Elem, T)> {
        let has_kind = self.version >= Version::V13_4 && item.bool()?;
        let parts = (self.elem(&mut item)?, between(&mut item)?);
        if has_kind && item.clone().byte()? != 0 {
            return item.fail("unicast and multicast pointers are not supported");
        }
        Ok(parts)
    }

    fn lane(&self, at: &mut Cursor) -> Result<Lane> {
        let mut start = *at;
        let mut item = self.item(at)?;
        if item.varint()? != ty::POINTER {
            return self.elem(&mut start).map(Lane::Num);
        }
        let (pointee, ()) = self.addressed(item, |_| Ok(()))?;
        Ok(Lane::Ptr(pointee))
    }

    pub fn ty(&self, at: &mut Cursor) -> Result<Type> {
        let start = self.item(at)?;
        self.budget.spend(*at, size_of::<Type>() + 2 * start.rest().len())?;
        let mut item = start;
        match item.varint()? {
            ty::TOKEN => Ok(Type::Token),
            ty::TILE => Ok(Type::Tile(TileType {
                lane: self.lane(&mut item)?,
                shape: item.axes(8, |extent| extent.try_into().ok())?,
            })),
            ty::TENSOR => self.tensor(start).map(Type::Tensor),
            ty::PARTITION => self.view(ty::PARTITION, item),
            tag @ (ty::STRIDED | ty::GATHER_SCATTER) if self.version >= Version::V13_3 => {
                self.view(tag, item)
            }
            tag => start.fail(format!("{tag} is not the tag of a value's type")),
        }
    }

    fn tensor(&self, mut item: Cursor) -> Result<Arc<TensorType>> {
        self.budget.spend(item, size_of::<TensorType>() + 2 * item.rest().len())?;
        item.expect("tag of a tensor type", ty::TENSOR as u8)?;
        let known = |bits: u64| Some(bits as i64).filter(|&number| number != DYNAMIC);
        let numbers = |at: &mut Cursor| at.axes(8, |bits| Some(known(bits)));
        let (elem, (shape, strides)) =
            self.addressed(item, |at| Ok((numbers(at)?, numbers(at)?)))?;
        Ok(Arc::new(TensorType { elem, shape, strides }))
    }

    /// What follows the `tag` of a view.
    fn view(&self, tag: u64, mut item: Cursor) -> Result<Type> {
        self.budget.spend(item, size_of::<ViewType>())?;
        // Whether it has padding is said first from 13.3, and before that just ahead of the value.
        let flags_first = self.version >= Version::V13_3;
        let mut padded = flags_first && item.bool()?;
        let tile = shape(&mut item)?;
        let mut kind = match tag {
            ty::STRIDED => ViewKind::Strided(shape(&mut item)?),
            _ => ViewKind::Partition,
        };
        let tensor = self.tensor(self.item(&mut item)?)?;
        let axes = if tag == ty::GATHER_SCATTER {
            kind = ViewKind::GatherScatter(item.u32("axis")?);
            (0..tile.len() as u32).collect()
        } else {
            shape(&mut item)?
        };
        if !flags_first {
            padded = item.bool()?;
        }
        let padding = padded.then(|| item.coded("padding", Padding::from_code)).transpose()?;
        Ok(Type::View(Arc::new(ViewType { kind, tile, tensor, axes, padding })))
    }

    /// The parameters of an entry.
    pub fn signature(&self, at: &mut Cursor) -> Result<Vec<Type>> {
        let mut item = self.item(at)?;
        item.expect("tag of a function type", ty::FUNCTION as u8)?;
        let parameters = (0..item.count()?).map(|_| self.ty(&mut item)).collect::<Result<_>>()?;
        item.expect("number of results for an entry", 0)?;
        Ok(parameters)
    }

    /// Reads a number that is an attribute.
    pub fn number(&self, at: &mut Cursor) -> Result<(Elem, u64)> {
        let start = *at;
        let (elem, bits) = match at.byte()? {
            attr::BOOL => (Elem::I1, at.bool()?.into()),
            tag @ (attr::INTEGER | attr::FLOAT) => match self.elem(at)? {
                elem if elem.is_int() != (tag == attr::INTEGER) => {
                    return start.fail(format!("this kind of number cannot be {elem}"));
                }
                elem if elem.is_int() => (elem, at.varint()?),
                elem if elem.bits() <= 8 => (elem, at.byte()?.into()),
                elem => (elem, at.signed()? as u64),
            },
            tag => return start.fail(format!("{tag} is not the tag of a number")),
        };
        let lane = lanes::from_stored_bits(elem, bits);
        Ok((elem, lane.ok_or_else(|| start.error(format!("{bits:#x} does not fit in {elem}")))?))
    }

    /// Reads a dictionary, by architecture, of dictionaries of hints with these keys.
    pub fn hints<const N: usize>(
        &self,
        at: &mut Cursor,
        keys: [&str; N],
    ) -> Result<Vec<HintSet<N>>> {
        let mut sets = Vec::new();
        for _ in 0..at.count()? {
            let start = *at;
            self.budget.spend(start, 2 * size_of::<HintSet<N>>())?;
            let arch = match self.string(at)? {
                hint::ANY_ARCH => None,
                name => Some(name.parse().map_err(|_| start.error("unknown architecture"))?),
            };
            at.expect("tag of a dictionary", attr::DICTIONARY)?;
            let mut values = [None; N];
            for _ in 0..at.count()? {
                let start = *at;
                let key = self.string(at)?;
                let Some(slot) = keys.iter().position(|&known| known == key) else {
                    return start.fail(format!("expected one of the hints {keys:?}"));
                };
                let (elem, value) = self.number(at)?;
                let value = u32::try_from(value).ok().filter(|_| elem.is_int());
                values[slot] = Some(value.ok_or_else(|| start.error("a hint is out of range"))?);
            }
            sets.push((arch, values));
        }
        Ok(sets)
    }
}
