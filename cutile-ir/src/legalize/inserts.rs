//! Builds every `insert` from broadcasts and a `select`.
//!
//! `tileiras` inserts a part by writing it over the whole tile where that lies, and goes wrong in three ways.
//! If the whole comes from an `extract`, it may drop the whole, and leave the part in all places. If TMA
//! brings the whole, it writes the part before it waits for the load, so the part is lost now and then. And it
//! writes code for each place that a part could take, which times out if they are a thousand.
//!
//! ```text
//! y = insert part, whole, 1 : 64    =>    copies = part, repeated to 64
//!                                         y = select (iota / 16 == 1), copies, whole
//! ```

use super::{EVERY_ARCH, Refusal, Release, Target, Workaround};
use crate::{Builder, Elem, Function, Opcode, Predicate, Signedness::Unsigned, Slice, Type, Value};

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "inserts",
    fault: "loses the whole or the part of an `insert`, or times out",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

fn apply(function: &mut Function, _: &Target) -> Result<(), Refusal> {
    function.rewrite_op(Opcode::Insert, |b, insert| match insert.as_slice() {
        Some(slice) => {
            let selected = select_part(b, slice);
            b.define(insert.result(), selected);
        }
        None => b.push(insert),
    });
    Ok(())
}

/// Repeats the part in every place of the whole, and takes the copy that is in the right one.
fn select_part(b: &mut Builder<'_>, Slice { whole, part, index }: Slice<'_>) -> Value {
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
