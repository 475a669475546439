//! Values that `tileiras` cannot see through, for the workarounds that keep one of its rewrites off.

use crate::{Builder, Elem, Opcode, Predicate, Signedness::Signed, Type, Value};
use smallvec::smallvec;

/// A scalar that is always false: whether the block's number is the number of blocks.
///
/// `tileiras` sees through what follows from the range of one number, such as `block_id < 0`.
pub(super) fn never(b: &mut Builder<'_>) -> Value {
    let [block_id, block_count] = [Opcode::BlockId, Opcode::BlockCount]
        .map(|op| b.emit(b.inst(op, &[]), [Elem::I32; 3].map(Type::scalar))[0]);
    b.compare(Predicate::Eq, block_id, block_count, Signed)
}

/// `first`, though the compiler cannot tell that it is never `second`.
pub(super) fn first_of(b: &mut Builder<'_>, first: Value, second: Value) -> Value {
    let never = never(b);
    // Unlike `select`, an `if` takes every element type. `tileiras` makes the one of the other.
    b.if_else(never, |_| smallvec![second], |_| smallvec![first])[0]
}
