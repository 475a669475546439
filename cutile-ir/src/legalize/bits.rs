//! Sees a tile of any type as integers, for the workarounds that mask and shift its lanes.

use crate::{Builder, Elem, Lane, Signedness::Unsigned, Value};

/// The number type that holds each value of `lane` unchanged, and that `bitcast` takes. To that op a
/// `tf32` has 19 bits, and it has no 4-bit types.
fn carrier(lane: Lane) -> Option<Elem> {
    match lane {
        Lane::Num(Elem::TF32 | Elem::F4E2M1) => Some(Elem::F32),
        Lane::Num(Elem::I4) => Some(Elem::I8),
        _ => None,
    }
}

/// The type of the integers that [`to_bits`] gives for a tile of `lane`.
pub(super) fn integer_for(lane: Lane) -> Elem {
    match carrier(lane).map_or(lane, Lane::Num) {
        Lane::Ptr(_) => Elem::I64,
        Lane::Num(elem) => match elem.bits() {
            1 => Elem::I1,
            8 => Elem::I8,
            16 => Elem::I16,
            32 => Elem::I32,
            _ => Elem::I64,
        },
    }
}

/// Integers with all the bits of `tile`. Those of a `tf32` are those of the equal `f32`.
pub(super) fn to_bits(b: &mut Builder<'_>, tile: Value) -> Value {
    let lane = b.lane(tile);
    let carried = carrier(lane).map_or(tile, |elem| b.convert(tile, elem, Unsigned));
    b.bitcast(carried, integer_for(lane))
}

/// Undoes [`to_bits`], for a tile of `lane`.
pub(super) fn from_bits(b: &mut Builder<'_>, bits: Value, lane: Lane) -> Value {
    let Some(elem) = carrier(lane) else { return b.bitcast(bits, lane) };
    let carried = b.bitcast(bits, elem);
    b.convert(carried, lane.elem(), Unsigned)
}
