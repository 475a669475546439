//! Moves lanes within their *lines*: the lanes of a tile that differ only along one axis.
//!
//! Tile IR has no shuffle. But a reshape can make an axis of the two lanes whose positions differ in
//! one bit, and the `xor` of such a pair turns each of them into the other:
//!
//! ```text
//! lanes                  a    b    c    d
//! pairs at distance 2    a^c  b^d  a^c  b^d       a reduction, broadcast back
//! partners               c    d    a    b         lanes ^ pairs
//! ```
//!
//! Reductions and broadcasts are also the ops that `tileiras` gets right in any layout.
//!
//! Bits have no derivative. So for [`vjp`](crate::vjp) the same moves are made on floats, with masks and sums.

use super::{
    float::wide,
    parts::{self, join},
};
use crate::trace::{Binary, Counter, Dims, Exit, Reduction, Tracer, Ty, Val};
use cutile_ir::Predicate;

/// The most pairs of a position and a lane that `take` compares in one tile. A larger tile would
/// be slow to compile, so the rest go round a loop.
const MAX_COMPARISONS: u64 = 1 << 12;

/// The shape `[before, extent, after]` of a tile whose lines lie along `axis`.
fn around(dims: Dims, axis: usize) -> [u32; 3] {
    [dims[..axis].iter().product(), dims[axis], dims[axis + 1..].iter().product()]
}

/// The shape whose axis 1 holds the two lanes that are `distance` apart along `axis` of `dims`.
pub(super) fn paired(dims: Dims, axis: usize, distance: u32) -> Dims {
    let [before, extent, after] = around(dims, axis);
    Dims::of(&[before * extent / (2 * distance), 2, distance * after])
}

/// For each lane of a [`paired`] tile, the other one of its pair.
pub(super) fn partners(t: &mut Tracer, pairs: Val) -> Val {
    if pairs.ty.elem().is_float() {
        let members = t.positions(Ty::I32.shaped(pairs.ty.dims), 1);
        let is_member = [0, 1].map(|member| t.compare_to(Predicate::Eq, members, member));
        let [first, second] = is_member.map(|is_member| {
            let alone = t.select(is_member, pairs, pairs.ty.int(0));
            t.reduce_with(Reduction::Pick, Binary::Add, alone, 1)
        });
        return t.select(is_member[0], second, first);
    }
    let both = t.reduce_with(Reduction::Pick, Binary::Xor, pairs, 1);
    t.binary(Binary::Xor, pairs, both)
}

/// Whether each of `numbers` has `bit` set.
pub(super) fn has_bit(t: &mut Tracer, numbers: Val, bit: Val) -> Val {
    let masked = t.binary(Binary::And, numbers, bit);
    t.compare_to(Predicate::Ne, masked, 0)
}

/// Reverses the elements of each line, and leaves its padding at the end.
///
/// Lane `i` is to get lane `count - 1 - i`. Whether those two differ in a bit depends only on the
/// bits of `i` below it. So from the lowest bit up, both lanes of each pair agree on whether to
/// change places. In a line without padding they always do.
pub(crate) fn flip(t: &mut Tracer, tile: Val, axis: usize) -> Val {
    let dims = tile.ty.dims;
    t.check_shape(dims);
    if t.halted() {
        return tile;
    }
    let presence = t.presence(tile, axis);
    let positions = t.positions(Ty::I32.shaped(dims), axis);
    let is_past_count = t.compare(Predicate::Ge, positions, presence.count);
    let is_in_place = t.binary(Binary::Or, presence.present, is_past_count);
    t.check(
        is_in_place,
        "`flip` needs all padding at the end of its axis, but here data follows padding: flip before \
         the `reshape` or `concat`, or say what the padding means with `pad(..)`",
    );

    let last = t.by(Binary::Sub, presence.count, 1);
    let sources = t.binary(Binary::Sub, last, positions);
    let differences = t.binary(Binary::Xor, sources, positions);
    let exchange = |t: &mut Tracer, mut lanes: Val| {
        for distance in (0..dims[axis].ilog2()).map(|bit| 1 << bit) {
            let shape = paired(dims, axis, distance);
            let differs = has_bit(t, differences, Ty::I32.int(distance.into()));
            let swaps = t.binary(Binary::Or, presence.is_full, differs);
            let swaps = t.reshape(swaps, shape);
            let pairs = t.reshape(lanes, shape);
            let others = partners(t, pairs);
            lanes = t.select(swaps, others, pairs);
        }
        t.reshape(lanes, dims)
    };
    let bits = t.unsigned_bits(tile);
    let bits = exchange(t, bits);
    let bits = t.with_padding_last(presence, bits, bits.ty.int(0));
    let flipped = t.with_element_type(bits, tile.ty);
    t.differentiated_as(flipped, &|t| {
        let floats = wide(t, tile);
        exchange(t, floats)
    })
}

/// The lanes of `tile` that `positions` name along `axis`, in the shape of `positions`.
pub(crate) fn take(t: &mut Tracer, tile: Val, axis: usize, positions: Val) -> Val {
    if t.halted() {
        return tile.ty.shaped(positions.ty.dims).unset();
    }
    // Read as unsigned, a negative position is a huge one.
    let wide = if positions.ty.elem().bits() == 64 { Ty::USIZE } else { Ty::U32 };
    let unsigned = t.cast(positions, wide);
    let is_in_tile = t.compare_to(Predicate::Lt, unsigned, tile.ty.dims[axis].into());
    t.check_data(is_in_tile, "a position of `take` is out of bounds for the tile");

    let presence = t.presence(tile, axis);
    let numbers = t.cast(positions, Ty::U32);
    let with_padding = |t: &mut Tracer, picked: Val| {
        let picked = t.with_padded_lines(presence, picked);
        t.with_padding_of(positions, picked)
    };
    let is_present = pick(t, presence.present, axis, numbers);
    let is_element = t.binary(Binary::Or, presence.is_full, is_present);
    let is_element = with_padding(t, is_element);
    t.check_data(
        is_element,
        "a position of `take` lies past the edge of the tensor that the tile is from: keep the \
         positions below its extent, or say what the padding means with `pad(..)`",
    );

    let bits = t.unsigned_bits(tile);
    let picked = pick(t, bits, axis, numbers);
    let mut found = with_padding(t, picked);
    for check in [is_in_tile, is_element] {
        found = t.checked_by(check, found, found);
    }
    let taken = t.with_element_type(found, tile.ty);
    with_derivative_of_take(t, taken, tile, axis, numbers)
}

/// `moved`, which holds the lanes of `tile` that the `u32`s of `positions` name along `axis`.
pub(super) fn with_derivative_of_take(
    t: &mut Tracer,
    moved: Val,
    tile: Val,
    axis: usize,
    positions: Val,
) -> Val {
    t.differentiated_as(moved, &|t| {
        let floats = wide(t, tile);
        pick(t, floats, axis, positions)
    })
}

/// The lanes at `positions`, or zero where there is none. A long line is searched part by part.
fn pick(t: &mut Tracer, bits: Val, axis: usize, positions: Val) -> Val {
    let dims = bits.ty.dims;
    let lanes = positions.ty.dims.elements();
    let part_extent = (MAX_COMPARISONS / lanes).clamp(1, dims[axis].into()) as u32;
    if part_extent == dims[axis] {
        return pick_from_part(t, bits, axis, positions);
    }

    let nothing = bits.ty.shaped(positions.ty.dims).int(0);
    let [start, end, step] = [0, dims[axis] / part_extent, 1].map(|n| Ty::I32.int(n.into()));
    let open = t.open_loop(&[nothing], Some(Counter { start, end, step }));
    let number = open.counter.map_or(start, |(_, number)| number);
    let mut index = vec![start; dims.len()];
    index[axis] = number;
    let part = parts::extract(t, bits, dims.with(axis, part_extent), &index);
    let first = t.by(Binary::Mul, number.with_sign(false), part_extent.into());
    let within_part = t.binary(Binary::Sub, positions, first);
    let found = pick_from_part(t, part, axis, within_part);
    let so_far = t.binary(join(bits.ty), open.state[0], found);
    t.jump(Exit::Continue(open.target), vec![so_far]);
    t.close_loop(open).map_or(nothing, |state| state[0])
}

/// Compares each position with each lane of its line, and [joins](join) what is chosen.
fn pick_from_part(t: &mut Tracer, bits: Val, axis: usize, positions: Val) -> Val {
    let [before, extent, after] = around(bits.ty.dims, axis);
    let candidates = t.reshape(bits, Dims::of(&[before, extent, 1, after]));
    let wanted = t.reshape(positions, Dims::of(&[before, 1, positions.ty.dims[axis], after]));
    let numbers = t.positions(Ty::U32.shaped(candidates.ty.dims), 1);
    let is_chosen = t.compare(Predicate::Eq, numbers, wanted);
    let alone = t.select(is_chosen, candidates, candidates.ty.int(0));
    let picked = t.reduce_with(Reduction::Pick, join(bits.ty), alone, 1);
    t.reshape(picked, positions.ty.dims)
}
