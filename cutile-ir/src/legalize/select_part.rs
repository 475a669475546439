//! Builds what an `insert` gives from broadcasts and a `select`. This is no workaround itself.

use crate::{Builder, Elem, Predicate, Signedness::Unsigned, Slice, Type, Value};

/// Repeats the part in every place of the whole, and takes the copy that is in the right one.
pub(super) fn select_part(b: &mut Builder<'_>, Slice { whole, part, index }: Slice<'_>) -> Value {
    let whole_shape = b.shape(whole);
    let part_shape = b.shape(part);
    let mut copies = part;
    let mut chosen = b.splat(1, Type::tile(Elem::I1, &whole_shape));
    for (axis, &wanted) in index.iter().enumerate() {
        let count = whole_shape[axis] / part_shape[axis];
        if count == 1 {
            continue;
        }
        copies = repeat(b, copies, axis, count);

        let positions = b.positions(Elem::I32, &whole_shape, axis);
        let shift = b.number_like(part_shape[axis].ilog2().into(), positions);
        let places = b.shr(positions, shift, Unsigned);
        let wanted = b.spread(wanted, &whole_shape);
        let is_wanted = b.compare(Predicate::Eq, places, wanted, Unsigned);
        chosen = b.and(chosen, is_wanted);
    }
    b.select(chosen, copies, whole)
}

/// `count` copies of `tile`, one after another along `axis`.
fn repeat(b: &mut Builder<'_>, tile: Value, axis: usize, count: u32) -> Value {
    let mut shape = b.shape(tile);
    let outer = shape[..axis].iter().product();
    let inner = shape[axis..].iter().product();
    let single = b.reshape(tile, &[outer, 1, inner]);
    let copies = b.broadcast(single, &[outer, count, inner]);
    shape[axis] *= count;
    b.reshape(copies, &shape)
}
