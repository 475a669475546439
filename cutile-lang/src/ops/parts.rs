//! Takes a part out of a tile, or puts one in.
//!
//! For an index that is no constant, `tileiras` gives every thread the whole tile, which is slow. So
//! those parts are moved with masks. So is one element that is put in: `insert` needs bytecode 13.4,
//! and setting an element should work with every compiler.
//!
//! To take a part out, the others are made zero, and all are joined with `or`. For part `i` of 2
//! elements, from a tile of 8 integers:
//!
//! ```text
//! parts = reshape whole : 1x4x2
//! alone = select (position along axis 1 == i), parts, 0
//! part = reshape (reduce alone along axis 1 with `or`) : 2
//! ```
//!
//! To put one in, it is repeated to the shape of the whole, and a `select` picks one of the copies.

use super::float::wide;
use crate::trace::{Binary, Dims, Reduction, Tracer, Ty, Val};
use cutile_ir::{Attrs, Opcode, Predicate};

/// Part number `index` of `whole`, which is cut into parts of shape `part`.
pub(crate) fn extract(t: &mut Tracer, whole: Val, part: Dims, index: &[Val]) -> Val {
    let index = checked_index(t, whole.ty.dims, part, index);
    if whole.ty.dims == part || t.halted() {
        return Val { ty: whole.ty.shaped(part), ..whole };
    }
    if is_constant(&index) {
        let operands = [&[whole][..], &index].concat();
        return t.op(Opcode::Extract, &operands, Attrs::default(), whole.ty.shaped(part));
    }

    // Only integers have `or`, and it keeps every bit of a float.
    let bits = t.unsigned_bits(whole);
    let picked = pick_part(t, bits, part, &index);
    let found = t.with_element_type(picked, whole.ty);
    t.differentiated_as(found, &|t| {
        let floats = wide(t, whole);
        pick_part(t, floats, part, &index)
    })
}

/// What joins a lane of the type `ty` with zeros. A sum of floats would lose the sign of a zero, so
/// it is only for a derivative to follow.
pub(super) fn join(ty: Ty) -> Binary {
    if ty.elem().is_int() { Binary::Or } else { Binary::Add }
}

/// Part number `index` of `lanes`, by masks.
fn pick_part(t: &mut Tracer, mut lanes: Val, part: Dims, index: &[Val]) -> Val {
    for (axis, &number) in index.iter().enumerate() {
        let dims = lanes.ty.dims;
        if dims[axis] != part[axis] {
            let parts = t.reshape(lanes, split_axis(dims, axis, dims[axis] / part[axis]));
            let numbers = t.positions(Ty::I32.shaped(parts.ty.dims), 1);
            let chosen = t.compare(Predicate::Eq, numbers, number);
            let alone = t.select(chosen, parts, parts.ty.int(0));
            let picked = t.reduce_with(Reduction::Pick, join(lanes.ty), alone, 1);
            lanes = t.reshape(picked, dims.with(axis, part[axis]));
        }
    }
    lanes
}

/// `whole`, with `part` in place of its part number `index`.
pub(crate) fn insert(t: &mut Tracer, whole: Val, part: Val, index: &[Val]) -> Val {
    let index = checked_index(t, whole.ty.dims, part.ty.dims, index);
    if whole.ty.dims == part.ty.dims || t.halted() {
        return Val { ty: whole.ty, ..part };
    }
    if is_constant(&index) && part.ty.dims.elements() > 1 {
        let operands = [&[part, whole][..], &index].concat();
        return t.op(Opcode::Insert, &operands, Attrs::default(), whole.ty);
    }

    let mut repeated = part;
    let mut chosen = Ty::BOOL.int(1);
    for (axis, &number) in index.iter().enumerate() {
        // Repeat the part along this axis.
        let from = repeated.ty.dims;
        let to = from.with(axis, whole.ty.dims[axis]);
        let single = t.reshape(repeated, split_axis(from, axis, 1));
        let copies = t.broadcast(single, split_axis(to, axis, to[axis] / from[axis]));
        repeated = t.reshape(copies, to);

        // Keep the lanes of copy `number`.
        let positions = t.positions(Ty::I32.shaped(to), axis);
        let numbers = t.by(Binary::Shr, positions, from[axis].ilog2().into());
        let along = t.compare(Predicate::Eq, numbers, number);
        chosen = t.binary(Binary::And, chosen, along);
    }
    t.select(chosen, repeated, whole)
}

/// Checks that `whole` has a part number `index`, and gives that as Tile IR wants it.
fn checked_index(t: &mut Tracer, whole: Dims, part: Dims, index: &[Val]) -> Vec<Val> {
    let divides = whole.len() == part.len()
        && whole.iter().zip(part.iter()).all(|(whole, part)| part <= whole);
    t.require_shape(divides, "cut", whole, part, "a part has the same rank, and no greater extent");
    t.check_shape(part);

    let mut numbers = Vec::with_capacity(index.len());
    for ((&number, &whole), &part) in index.iter().zip(whole.iter()).zip(part.iter()) {
        let count = whole / part.max(1);
        let inside = t.compare_to(Predicate::Lt, number, count.into());
        t.check(inside, "index out of bounds for the tile");
        numbers.push(t.cast(number, Ty::I32));
    }
    numbers
}

fn is_constant(index: &[Val]) -> bool {
    index.iter().all(|number| number.as_int().is_some())
}

/// `dims` as three axes, of which the second counts `count` equal parts of `axis`.
fn split_axis(dims: Dims, axis: usize, count: u32) -> Dims {
    let (before, rest) = dims.split_at(axis);
    let outer = before.iter().product();
    let inner = rest.iter().product::<u32>() / count;
    Dims::of(&[outer, count, inner])
}
