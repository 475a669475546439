//! Stores the operands of an update, in the [layout](super::VariableType::leaves) of their variable.

use super::{Leaf, Update, Variables};
use crate::{Builder, Elem, Inst, Lane, Opcode, Type, Value};

impl Variables {
    /// The leaves that `update` changes.
    pub fn leaves_of(&self, update: &Update) -> Vec<Leaf<'_>> {
        self.get(update.variable).ty.leaves().drain(update.leaves.clone()).collect()
    }
}

/// Stores each of `values` at `variable`, an `i64` address, plus the offset of its leaf. The stores
/// wait for the token `after`. Returns a token that follows them all.
pub(crate) fn store_leaves(
    b: &mut Builder<'_>,
    variable: Value,
    leaves: &[Leaf<'_>],
    values: &[Value],
    after: Option<Value>,
) -> Value {
    let store = |(leaf, &value): (&Leaf<'_>, &Value)| {
        let offset = b.number_like(leaf.offset as i64, variable);
        let address = b.add(variable, offset);
        store_tile(b, address, value, after)
    };
    let tokens: Vec<Value> = leaves.iter().zip(values).map(store).collect();
    b.join_tokens(&tokens)
}

/// Stores `tile` in row-major order at `address`, which is an `i64`, and gives the store's token.
pub(crate) fn store_tile(
    b: &mut Builder<'_>,
    address: Value,
    tile: Value,
    after: Option<Value>,
) -> Value {
    let first = b.bitcast(address, Lane::Ptr(b.elem(tile)));
    let shape = b.shape(tile);
    let mut pointers = b.spread(first, &shape);
    let mut stride = 1;
    for (axis, &extent) in shape.iter().enumerate().rev() {
        let positions = b.positions(Elem::I32, &shape, axis);
        let step = b.number_like(stride, positions);
        let distances = b.mul(positions, step);
        pointers = b.offset(pointers, distances);
        stride *= i64::from(extent);
    }
    let store = Inst { token: after, ..b.inst(Opcode::StorePtr, &[pointers, tile]) };
    b.emit(store, [Type::Token])[0]
}
