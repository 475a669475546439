//! What a pullback must know of padding.
//!
//! The forward code leaves padding out of its folds, by masks that a pass adds once the launch is
//! known. The pullback must leave out just the same lanes. So it asks that pass where they are, and
//! makes them [not live](super::adjoint). From the values that it reads it takes the padding off, so
//! that the pass adds no masks of its own to the pullback:
//!
//! ```text
//! s = reduce + e        =>        d_e = broadcast d_s, live where (data of e)
//! ```
//!
//! The ops here only carry notes. `passes/padding/gradients.rs` gives the answers.

use super::adjoint::{all_lanes, wide};
use crate::{Builder, Notes, Opcode, Predicate, Signedness::Signed, Value};

/// Stands for every axis of a tile.
pub(super) const ALL_AXES: u32 = u32::MAX;

/// A tile of `i1` that has the padding of the float `tile`. What it holds is never read.
fn model(b: &mut Builder<'_>, tile: Value) -> Value {
    let elem = b.elem(tile);
    let comparable =
        if elem.is_arithmetic_float() { tile } else { b.convert(tile, wide(elem), Signed) };
    b.compare(Predicate::Eq, comparable, comparable, Signed)
}

fn ask(b: &mut Builder<'_>, tile: Value, question: Notes) -> Value {
    let model = model(b, tile);
    let all = all_lanes(b, tile);
    b.binary(Opcode::AndI, model, all, question.into())
}

/// The lanes of `tile` that are not padding along any of `axes`, which has a bit for each.
pub(super) fn data(b: &mut Builder<'_>, tile: Value, axes: u32) -> Value {
    ask(b, tile, Notes { finds_data: Some(axes), ..Notes::default() })
}

/// The lanes in which the op that gave `result` took in its left (0) or its right (1) `side`. The
/// product in an `fma` or an `mma` is the left one.
///
/// To ask also keeps the op alive until that pass, which decides by later folds what it masks.
pub(super) fn combined(b: &mut Builder<'_>, result: Value, side: u32) -> Value {
    ask(b, result, Notes { finds_combined: Some(side), ..Notes::default() })
}

fn padded_as_condition(b: &mut Builder<'_>, condition: Value, tile: Value) -> Value {
    let notes = Notes { pads_as_condition: true, ..Notes::default() };
    b.op(Opcode::Select, &[condition, tile, tile], notes.into(), b.ty(tile).clone())
}

/// `tile`, in which no lane counts as padding.
pub(super) fn without_padding(b: &mut Builder<'_>, tile: Value) -> Value {
    let all = all_lanes(b, tile);
    padded_as_condition(b, all, tile)
}

/// `tile`, with the padding of the float `other`.
pub(super) fn padded_as(b: &mut Builder<'_>, other: Value, tile: Value) -> Value {
    let model = model(b, other);
    padded_as_condition(b, model, tile)
}
