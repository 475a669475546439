//! Values that `tileiras` cannot see through, for the workarounds that keep one of its rewrites off.

use super::bits::{from_bits, to_bits};
use crate::{
    Builder, Elem, Inst, Opcode, Predicate,
    Signedness::{Signed, Unsigned},
    Type, Value, Values,
};
use smallvec::smallvec;

/// Two numbers of which the first is always the less, though the compiler cannot tell.
///
/// It knows the range of each block index and count, but not that an index is below its count. That alone
/// is no secret in a branch such as `if block == 0`. So each gets a term that depends on another count,
/// `layers`. It is below 2¹⁶, so `layers² >> 16` is less than it.
fn lesser_and_greater(b: &mut Builder<'_>) -> [Value; 2] {
    let [index, counts] = [Opcode::BlockId, Opcode::BlockCount]
        .map(|op| b.emit(b.inst(op, &[]), [Elem::I32; 3].map(Type::scalar)));
    let layers = counts[2];
    let square = b.mul(layers, layers);
    let sixteen = b.number_like(16, square);
    let fewer = b.shr(square, sixteen, Unsigned);
    [b.add(index[0], fewer), b.add(counts[0], layers)]
}

/// A scalar that is always false.
pub(super) fn never(b: &mut Builder<'_>) -> Value {
    let [lesser, greater] = lesser_and_greater(b);
    b.compare(Predicate::Eq, lesser, greater, Signed)
}

/// A tile of integers that are all zero, though the compiler cannot tell.
///
/// They come from no comparison. Short of registers, `ptxas` may compute a comparison's 0 or 1 again
/// later, from a predicate register that it has overwritten by then.
pub(super) fn zeros(b: &mut Builder<'_>, elem: Elem, shape: &[u32]) -> Value {
    let [lesser, greater] = lesser_and_greater(b);
    let same = b.min(lesser, greater, Unsigned);
    let zero = b.xor(lesser, same);
    let zero = b.convert(zero, elem, Unsigned);
    b.spread(zero, shape)
}

/// `tile`, though the compiler can tell none of its bits.
pub(super) fn same_bits(b: &mut Builder<'_>, tile: Value) -> Value {
    let bits = to_bits(b, tile);
    let zeros = zeros(b, b.elem(bits), &b.shape(bits));
    let same = b.xor(bits, zeros);
    from_bits(b, same, b.lane(tile))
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
