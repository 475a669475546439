//! Values that `tileiras` cannot see through, for the workarounds that keep one of its rewrites off.

use crate::{
    Builder, Elem, Opcode, Predicate,
    Signedness::{Signed, Unsigned},
    Type, Value,
};
use smallvec::smallvec;

/// A scalar that is always false: whether the block's number is the number of blocks.
///
/// `tileiras` sees through what follows from the range of one number, such as `block_id < 0`.
pub(super) fn never(b: &mut Builder<'_>) -> Value {
    let mut along_x = |op| b.emit(b.inst(op, &[]), [Elem::I32; 3].map(Type::scalar))[0];
    let block_id = along_x(Opcode::BlockId);
    let block_count = along_x(Opcode::BlockCount);
    b.compare(Predicate::Eq, block_id, block_count, Signed)
}

/// A tile of integers that are all zero, though the compiler cannot tell.
pub(super) fn zeros(b: &mut Builder<'_>, elem: Elem, shape: &[u32]) -> Value {
    let never = never(b);
    let zero = b.convert(never, elem, Unsigned);
    b.spread(zero, shape)
}

/// `first`, though the compiler cannot tell that it is never `second`.
pub(super) fn first_of(b: &mut Builder<'_>, first: Value, second: Value) -> Value {
    let never = never(b);
    // Unlike `select`, an `if` takes every element type. `tileiras` makes the one of the other.
    b.if_else(never, |_| smallvec![second], |_| smallvec![first])[0]
}
