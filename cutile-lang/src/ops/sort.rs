//! Sorts the [lines](super::lines) of a tile with Batcher's bitonic network.
//!
//! A *run* is a part of a line that is in order. An ascending run and a descending one merge into
//! one of twice the length, by ordering the pairs of lanes at half that length, then at a quarter,
//! and so on:
//!
//! ```text
//! two runs of 2        1 7 | 5 3
//! pairs 2 apart        1 3   5 7
//! pairs 1 apart        1 3   5 7
//! ```
//!
//! To find only the first `k`, runs grow no longer than `k`: each merge then drops its upper half.
//!
//! A network is not stable by itself, and floats have no total order. So what is sorted is a *record*
//! for each lane: an unsigned integer that no other lane has, and from which the element can be read.
//!
//! ```text
//! highest bits     key        ordered as the elements are; all ones for NaN and for padding
//!                  padding    puts padding last
//!                  position   keeps equal elements in order
//! lowest bit       sign       of a float, since its key is the same for both zeros
//! ```

use super::lines::{has_bit, paired, partners, with_derivative_of_take};
use crate::trace::{Binary, Counter, Dims, Exit, Reduction, Tracer, Ty, Val};
use cutile_ir::Predicate;

/// Longer runs are made in a loop. Written out, the 66 steps that sort 2,048 lanes take `tileiras`
/// over ten times as long to compile as the 11 of a loop.
const MAX_UNROLLED_RUN: u32 = 16;

/// The order of the numbers. NaN is last in both.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Ascending,
    Descending,
}

/// The first lanes of each sorted line.
pub(crate) struct Sorted {
    pub(crate) values: Val,
    /// Where each was along the axis, as an `i32`.
    pub(crate) positions: Val,
}

/// A record in each lane: one tile of unsigned integers, or the high and the low part in two.
type Records = Vec<Val>;

/// Sorts each line along `axis`, and keeps its first `wanted` lanes.
pub(crate) fn sort(
    t: &mut Tracer,
    tile: Val,
    axis: usize,
    direction: Direction,
    wanted: u32,
) -> Sorted {
    let dims = tile.ty.dims;
    t.check_shape(dims);
    if t.halted() {
        return Sorted { values: tile.ty.unset(), positions: Ty::I32.unset() };
    }
    let presence = t.presence(tile, axis);
    let key = key_of(t, tile, direction);
    let key = t.select(presence.present, key, key.ty.int(-1));

    // The tag is all of the record but its key.
    let padding_bit = i128::from(2 * dims[axis]);
    let tag_bits = padding_bit.ilog2() + 1;
    let positions = t.positions(Ty::U32.shaped(dims), axis);
    let padding = t.select(presence.present, Ty::U32.int(0), Ty::U32.int(padding_bit));
    let sign = sign_bit(t, tile);
    let shifted = t.by(Binary::Shl, positions, 1);
    let tag = t.binary(Binary::Or, sign, shifted);
    let tag = t.binary(Binary::Or, tag, padding);

    let records = join(t, key, tag, tag_bits);
    let records = least(t, records, axis, wanted);
    let (key, tag) = split(t, &records, key.ty, tag_bits);

    let values = element_of(t, key, tag, tile.ty, direction);
    let shifted = t.by(Binary::Shr, tag, 1);
    let positions = t.by(Binary::And, shifted, (dims[axis] - 1).into()).with_sign(true);
    let values = t.with_padding_last(presence, values, values.ty.int(0));
    let positions = t.with_padding_last(presence, positions, positions);
    let positions = t.held(positions);
    let values = with_derivative_of_take(t, values, tile, axis, positions.with_sign(false));
    Sorted { values, positions }
}

/// The values of an ascending [`sort`]. Equal integers cannot be told apart, so their keys suffice.
pub(crate) fn sort_values(t: &mut Tracer, tile: Val, axis: usize) -> Val {
    let extent = tile.ty.dims[axis];
    t.check_shape(tile.ty.dims);
    if tile.ty.elem().is_float() || t.halted() {
        return sort(t, tile, axis, Direction::Ascending, extent).values;
    }
    let presence = t.presence(tile, axis);
    let key = key_of(t, tile, Direction::Ascending);
    let key = t.select(presence.present, key, key.ty.int(-1));
    let key = least(t, vec![key], axis, extent)[0];
    let values = toggled(t, key, tile.ty, Direction::Ascending).with_sign(tile.ty.signed);
    t.with_padding_last(presence, values, values.ty.int(0))
}

/// The highest bit of the type `ty`.
fn top_bit(ty: Ty) -> i128 {
    1 << (ty.elem().bits() - 1)
}

/// Turns the bits of an integer of type `ty` into its key, and back.
fn toggled(t: &mut Tracer, bits: Val, ty: Ty, direction: Direction) -> Val {
    let ascending = if ty.signed { top_bit(ty) } else { 0 };
    t.by(Binary::Xor, bits, if direction == Direction::Ascending { ascending } else { !ascending })
}

/// Unsigned integers as wide as the elements, which ascend as those go in `direction`.
fn key_of(t: &mut Tracer, tile: Val, direction: Direction) -> Val {
    let bits = t.unsigned_bits(tile);
    if tile.ty.elem().is_int() {
        return toggled(t, bits, tile.ty, direction);
    }
    // A float's bits are a sign and a magnitude, so those of negative numbers run backwards.
    let top = top_bit(tile.ty);
    let is_below_zero = t.compare_to(Predicate::Gt, bits, top);
    let from_zero_up = t.by(Binary::Or, bits, top);
    let below_zero = t.not(bits);
    let ascending = t.select(is_below_zero, below_zero, from_zero_up);
    let key = if direction == Direction::Ascending { ascending } else { t.not(ascending) };
    let is_nan = t.compare(Predicate::Ne, tile, tile);
    t.select(is_nan, key.ty.int(-1), key)
}

/// The lowest bit of the records, as a `u32`.
fn sign_bit(t: &mut Tracer, tile: Val) -> Val {
    if tile.ty.elem().is_int() {
        return Ty::U32.int(0);
    }
    let bits = t.unsigned_bits(tile);
    let sign = t.by(Binary::Shr, bits, (tile.ty.elem().bits() - 1).into());
    t.cast(sign, Ty::U32)
}

/// The elements of type `ty` that have these keys and tags. Of a NaN, only the sign is left.
fn element_of(t: &mut Tracer, key: Val, tag: Val, ty: Ty, direction: Direction) -> Val {
    if ty.elem().is_int() {
        return toggled(t, key, ty, direction).with_sign(ty.signed);
    }
    // In either direction, a key whose top bit is clear holds the magnitude inverted.
    let top = top_bit(ty);
    let is_inverted = t.compare_to(Predicate::Lt, key, top);
    let restored = t.not(key);
    let restored = t.select(is_inverted, restored, key);
    let magnitude = t.by(Binary::And, restored, top - 1);
    // The shift leaves only the tag's lowest bit.
    let sign = t.cast(tag, key.ty);
    let sign = t.by(Binary::Shl, sign, top.ilog2().into());
    let bits = t.binary(Binary::Or, magnitude, sign);
    t.bitcast(bits, ty)
}

/// The records of these keys and tags, in the narrowest integers that hold them.
fn join(t: &mut Tracer, key: Val, tag: Val, tag_bits: u32) -> Records {
    let [key, tag] = t.align([key, tag]);
    let ty = match key.ty.elem().bits() + tag_bits {
        ..=32 => Ty::U32,
        33..=64 => Ty::of::<u64>(),
        _ => return vec![key, tag],
    };
    let [key, tag] = [key, tag].map(|part| t.cast(part, ty));
    let high = t.by(Binary::Shl, key, tag_bits.into());
    vec![t.binary(Binary::Or, high, tag)]
}

/// Undoes [`join`], except that the tag may have bits of the key above its own.
fn split(t: &mut Tracer, records: &[Val], key_ty: Ty, tag_bits: u32) -> (Val, Val) {
    if let [key, tag] = *records {
        return (key, tag);
    }
    let high = t.by(Binary::Shr, records[0], tag_bits.into());
    (t.cast(high, key_ty), t.cast(records[0], Ty::U32))
}

/// The `wanted` least records of each line, in ascending order.
fn least(t: &mut Tracer, mut records: Records, axis: usize, wanted: u32) -> Records {
    if wanted > MAX_UNROLLED_RUN {
        records = make_runs_in_a_loop(t, records, axis, wanted);
    } else {
        for doublings in 1..=wanted.ilog2() {
            records = merge(t, &records, axis, Ty::I32.int(1 << doublings), wanted);
        }
    }
    while records[0].ty.dims[axis] > wanted && !t.halted() {
        let halved = lower_halves(t, &records, axis, wanted);
        records = merge(t, &halved, axis, Ty::I32.int(wanted.into()), wanted);
    }
    records
}

/// Merges runs of one lane into runs of `longest`, with the code of only one merge.
fn make_runs_in_a_loop(t: &mut Tracer, records: Records, axis: usize, longest: u32) -> Records {
    let [start, end, step] = [1, longest.ilog2() + 1, 1].map(|n| Ty::I32.int(n.into()));
    let open = t.open_loop(&records, Some(Counter { start, end, step }));
    let doublings = open.counter.map_or(start, |(_, counter)| counter);
    let length = t.binary(Binary::Shl, Ty::I32.int(1), doublings);
    let merged = merge(t, &open.state, axis, length, longest);
    t.jump(Exit::Continue(open.target), merged);
    t.close_loop(open).unwrap_or(records)
}

/// Makes a run of each `length` lanes that rise and then fall, or the reverse. The first run
/// ascends, the next descends, and so on. `length` is an `i32`, and at most `longest`.
fn merge(t: &mut Tracer, records: &[Val], axis: usize, length: Val, longest: u32) -> Records {
    let mut records = invert_odd_runs(t, records, axis, length);
    for distance in (0..longest.ilog2()).rev().map(|bit| 1u32 << bit) {
        let is_within_run = t.compare_to(Predicate::Gt, length, distance.into());
        records = match is_within_run.as_int() {
            Some(0) => records,
            Some(_) => order_pairs(t, &records, axis, distance),
            None => {
                t.open();
                let ordered = order_pairs(t, &records, axis, distance);
                let then = t.close_arm(Some(ordered));
                t.open();
                let otherwise = t.close_arm(Some(records.clone()));
                t.branch(is_within_run, vec![then, otherwise]).unwrap_or(records)
            }
        };
    }
    invert_odd_runs(t, &records, axis, length)
}

/// Puts the lesser record first, in each pair of lanes that are `distance` apart.
fn order_pairs(t: &mut Tracer, records: &[Val], axis: usize, distance: u32) -> Records {
    let dims = records[0].ty.dims;
    let pairs = reshaped(t, records, paired(dims, axis, distance));
    let members = t.positions(Ty::I32.shaped(pairs[0].ty.dims), 1);
    let is_second = t.compare_to(Predicate::Eq, members, 1);
    let ordered = lesser_of_pairs(t, &pairs, is_second);
    reshaped(t, &ordered, dims)
}

/// Inverts the bits of every second run. To sort a run between two of these makes it descend.
fn invert_odd_runs(t: &mut Tracer, records: &[Val], axis: usize, length: Val) -> Records {
    let dims = records[0].ty.dims;
    if length.as_int().is_some_and(|length| length == 1 || length == dims[axis].into()) {
        return records.to_vec();
    }
    let positions = t.positions(Ty::I32.shaped(dims), axis);
    let is_odd = has_bit(t, positions, length);
    let invert = |&part: &Val| {
        let number = part.ty.shaped(Dims::NONE);
        let ones = t.select(is_odd, number.int(-1), number.int(0));
        t.binary(Binary::Xor, part, ones)
    };
    records.iter().map(invert).collect()
}

/// The lower half of the records of each two runs of `length`, so that lines get half as long.
fn lower_halves(t: &mut Tracer, records: &[Val], axis: usize, length: u32) -> Records {
    let dims = records[0].ty.dims;
    let pairs = reshaped(t, records, paired(dims, axis, length));
    let lower: Records = match pairs[..] {
        [whole] => vec![t.reduce_with(Reduction::Pick, Binary::Min, whole, 1)],
        _ => {
            let twice = lesser_of_pairs(t, &pairs, Ty::BOOL.int(0));
            twice.iter().map(|&part| t.reduce_with(Reduction::Pick, Binary::Or, part, 1)).collect()
        }
    };
    reshaped(t, &lower, dims.with(axis, dims[axis] / 2))
}

/// Gives each lane the lesser record of its pair, or the greater where `wants_greater` holds.
fn lesser_of_pairs(t: &mut Tracer, pairs: &[Val], wants_greater: Val) -> Records {
    let others: Records = pairs.iter().map(|&part| partners(t, part)).collect();
    let parts: Vec<(Val, Val)> = pairs.iter().copied().zip(others).collect();
    let is_lesser = super::compare::lexicographic(t, Predicate::Lt, &parts);
    let stays = t.binary(Binary::Xor, is_lesser, wants_greater);
    parts.iter().map(|&(own, other)| t.select(stays, own, other)).collect()
}

fn reshaped(t: &mut Tracer, records: &[Val], dims: Dims) -> Records {
    records.iter().map(|&part| t.reshape(part, dims)).collect()
}
