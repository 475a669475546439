//! One instruction with the types of its values, as the type rules see it.

use super::Check;
use crate::{Elem, Inst, Lane, TileType, Type, Value};

/// Every value of `inst` has a row in `types`, and `inst` has the counts that its fields fix.
#[derive(Clone, Copy)]
pub(super) struct TypedInst<'a> {
    pub inst: &'a Inst,
    pub types: &'a [Type],
}

impl<'a> TypedInst<'a> {
    pub fn ty(self, value: Value) -> &'a Type {
        &self.types[value.index()]
    }

    /// The type of an operand that must be there.
    pub fn operand(self, index: usize) -> Check<&'a Type> {
        let value = self.inst.operands.get(index);
        value.map(|&value| self.ty(value)).ok_or_else(|| "has too few operands".into())
    }

    /// The types of the results, of which there must be `N`.
    pub fn results<const N: usize>(self) -> Check<[&'a Type; N]> {
        match <[Value; N]>::try_from(&self.inst.results[..]) {
            Ok(values) => Ok(values.map(|value| self.ty(value))),
            Err(_) => Err(format!("needs {N} result(s)")),
        }
    }

    /// The type of an operand that must be a tile.
    pub fn operand_tile(self, index: usize) -> Check<&'a TileType> {
        let tile = self.operand(index)?.as_tile();
        tile.ok_or_else(|| format!("needs a tile as operand {index}"))
    }

    /// The type of the only result, which must be a tile.
    pub fn result_tile(self) -> Check<&'a TileType> {
        self.results::<1>()?[0].as_tile().ok_or_else(|| "needs a tile as its result".into())
    }

    /// Whether two lists of values have the same types.
    pub fn same_types(self, left: &[Value], right: &[Value]) -> bool {
        left.len() == right.len() && left.iter().zip(right).all(|(&l, &r)| self.ty(l) == self.ty(r))
    }

    /// Whether `values` are integer scalars of one type.
    pub fn uniform_ints(self, values: &[Value]) -> bool {
        values.iter().all(|&value| {
            self.ty(value).as_int_scalar().is_some_and(is_arithmetic_int)
                && self.ty(value) == self.ty(values[0])
        })
    }

    /// The types of `values`, for a message.
    pub fn list(self, values: impl IntoIterator<Item = Value>) -> String {
        let types: Vec<_> = values.into_iter().map(|value| self.ty(value).to_string()).collect();
        format!("({})", types.join(", "))
    }

    /// The types of all that the op reads and gives, for a message.
    pub fn signature(self) -> String {
        let results = self.inst.results.iter().copied();
        format!("{} -> {}", self.list(self.inst.uses()), self.list(results))
    }
}

/// Whether `elem` is an integer type with arithmetic. `i4` only converts and packs.
pub(super) fn is_arithmetic_int(elem: Elem) -> bool {
    elem.is_int() && elem != Elem::I4
}

/// Whether `tile` holds numbers, not pointers, of a type that passes `test`.
pub(super) fn holds(tile: &TileType, test: impl Fn(Elem) -> bool) -> bool {
    matches!(tile.lane, Lane::Num(elem) if test(elem))
}

/// Whether `ty` is the tile type with these parts.
pub(super) fn is_tile(ty: &Type, lane: impl Into<Lane>, shape: &[u32]) -> bool {
    ty.as_tile().is_some_and(|tile| tile.lane == lane.into() && tile.shape[..] == *shape)
}
