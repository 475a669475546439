//! Values that `tileiras` cannot see through, for the workarounds that keep one of its rewrites off.

use crate::{
    Builder, Elem, Inst, Opcode, Predicate,
    Signedness::{Signed, Unsigned},
    Type, Value, Values,
};
use smallvec::smallvec;

/// A scalar that is always false: whether the block's number is the number of blocks.
///
/// `tileiras` sees through what follows from the range of one number, such as `block_id < 0`.
pub(super) fn never(b: &mut Builder<'_>) -> Value {
    let [block_id, block_count] = id_and_count(b);
    b.compare(Predicate::Eq, block_id, block_count, Signed)
}

fn id_and_count(b: &mut Builder<'_>) -> [Value; 2] {
    [Opcode::BlockId, Opcode::BlockCount]
        .map(|op| b.emit(b.inst(op, &[]), [Elem::I32; 3].map(Type::scalar))[0])
}

/// A tile of integers that are all zero, though the compiler cannot tell.
///
/// They come from no comparison. Short of registers, `ptxas` may compute a comparison's 0 or 1 again
/// later, from a predicate register that it has overwritten by then.
pub(super) fn zeros(b: &mut Builder<'_>, elem: Elem, shape: &[u32]) -> Value {
    let [block_id, block_count] = id_and_count(b);
    let same_id = b.min(block_id, block_count, Unsigned);
    let zero = b.xor(block_id, same_id);
    let zero = b.convert(zero, elem, Unsigned);
    b.spread(zero, shape)
}

/// `first`, though the compiler cannot tell that it is never `second`.
pub(super) fn first_of(b: &mut Builder<'_>, first: Value, second: Value) -> Value {
    let never = never(b);
    // Unlike `select`, an `if` takes every element type. `tileiras` makes the one of the other.
    b.if_else(never, |_| smallvec![second], |_| smallvec![first])[0]
}

/// `value`, though the compiler cannot tell that it is never zero.
pub(super) fn selected(b: &mut Builder<'_>, value: Value) -> Value {
    let zero = b.zero(b.ty(value).clone());
    first_of(b, value, zero)
}

/// What `body` gives, from a `loop` that runs it once, though the compiler cannot tell.
pub(super) fn once(b: &mut Builder<'_>, body: impl FnOnce(&mut Builder<'_>) -> Values) -> Values {
    let never = never(b);
    let mut types = Vec::new();
    let body = b.block([], |b, _| {
        let values = body(b);
        types = b.types_of(&values);
        let again = b.block([], |b, _| b.end(Opcode::Yield, &[]));
        let done = b.block([], |b, _| b.end(Opcode::Break, &values));
        b.push(Inst { regions: vec![again, done], ..b.inst(Opcode::If, &[never]) });
        b.end(Opcode::Continue, &[]);
    });
    b.emit(Inst { regions: vec![body], ..b.inst(Opcode::Loop, &[]) }, types)
}
