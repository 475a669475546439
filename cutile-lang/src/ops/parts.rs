//! Takes a part out of a tile, or puts one in.
//!
//! For an index that is no constant, `tileiras` gives every thread the whole tile, which is slow. So
//! those parts are moved with masks. So is one element that is put in: `insert` needs bytecode 13.4,
//! and setting an element should work with every compiler.

use crate::trace::{Binary, Dims, Fold, Tracer, Ty, Val};
use cutile_ir::{Attrs, Opcode, Predicate};

pub(crate) fn extract(t: &mut Tracer, whole: Val, part: Dims, index: &[Val]) -> Val {
    let index = checked(t, whole.ty.dims, part, index);
    if whole.ty.dims == part || t.halted() {
        return Val { ty: whole.ty.shaped(part), ..whole };
    }
    if is_constant(&index) {
        let operands = [&[whole][..], &index].concat();
        return t.op(Opcode::Extract, &operands, Attrs::default(), whole.ty.shaped(part));
    }
    let carried = t.in_carrier(whole);
    let mut bits = t.bitcast(carried, carried.ty.unsigned());
    for (axis, &number) in index.iter().enumerate() {
        let dims = bits.ty.dims;
        if dims[axis] != part[axis] {
            let parts = t.reshape(bits, around(dims, axis, dims[axis] / part[axis]));
            let chosen = is_number(t, parts.ty.dims, number);
            let alone = t.select(chosen, parts, parts.ty.int(0));
            let picked = t.fold(Fold::Pick, Binary::Or, alone, 1);
            bits = t.reshape(picked, dims.with(axis, part[axis]));
        }
    }
    let picked = t.bitcast(bits, carried.ty);
    t.unwrap(picked, whole.ty)
}

pub(crate) fn insert(t: &mut Tracer, whole: Val, part: Val, index: &[Val]) -> Val {
    let index = checked(t, whole.ty.dims, part.ty.dims, index);
    if whole.ty.dims == part.ty.dims || t.halted() {
        return Val { ty: whole.ty, ..part };
    }
    if is_constant(&index) && part.ty.dims.elements() > 1 {
        let operands = [&[part, whole][..], &index].concat();
        return t.op(Opcode::Insert, &operands, Attrs::default(), whole.ty);
    }
    let (mut repeated, mut chosen) = (part, Ty::BOOL.int(1));
    for (axis, &number) in index.iter().enumerate() {
        let (from, to) = (repeated.ty.dims, repeated.ty.dims.with(axis, whole.ty.dims[axis]));
        let single = t.reshape(repeated, around(from, axis, 1));
        let copies = t.broadcast(single, around(to, axis, to[axis] / from[axis]));
        repeated = t.reshape(copies, to);

        let positions = t.positions(Ty::I32.shaped(to), axis);
        let numbers = t.by(Binary::Shr, positions, from[axis].ilog2().into());
        let along = t.compare(Predicate::Eq, numbers, number);
        chosen = t.binary(Binary::And, chosen, along);
    }
    t.select(chosen, repeated, whole)
}

/// Checks that `whole` has a part number `index`, and gives that as Tile IR wants it.
fn checked(t: &mut Tracer, whole: Dims, part: Dims, index: &[Val]) -> Vec<Val> {
    let divides = whole.len() == part.len()
        && whole.iter().zip(part.iter()).all(|(whole, part)| part <= whole);
    t.require_shape(divides, "cut", whole, part, "a part has the same rank, and no greater extent");
    t.check_shape(part);
    let checked = |((&index, whole), part): ((&Val, &u32), &u32)| {
        let inside = t.compare_to(Predicate::Lt, index, (whole / part.max(&1)).into());
        t.check(inside, "index out of bounds for the tile");
        t.cast(index, Ty::I32)
    };
    index.iter().zip(whole.iter()).zip(part.iter()).map(checked).collect()
}

fn is_constant(index: &[Val]) -> bool {
    index.iter().all(|number| number.as_int().is_some())
}

/// `dims` as three axes, of which the second counts `count` equal parts of `axis`.
fn around(dims: Dims, axis: usize, count: u32) -> Dims {
    let (before, rest) = dims.split_at(axis);
    [before.iter().product(), count, rest.iter().product::<u32>() / count].into_iter().collect()
}

/// Which lanes of a shape from [`around`] are in part `number`.
fn is_number(t: &mut Tracer, dims: Dims, number: Val) -> Val {
    let numbers = t.positions(Ty::I32.shaped(dims), 1);
    t.compare(Predicate::Eq, numbers, number)
}
