//! Keeps the lanes that a load padded out of results and checks.
//!
//! A tile that hangs over its tensor's edge has lanes that hold no data. One analysis
//! ([`follow`]) finds them in every value, through arithmetic, changes of shape, branches and loops.
//! It describes them by [`masks`], which are only formulas until something needs one. Two
//! passes use it:
//!
//! - [`spare_checks`] lets padded lanes through the checks of a division or a position, and makes
//!   it an error to store what was made up for them.
//! - [`mask_folds`] keeps padding that the user did not ask for out of reductions, scans, products
//!   of matrices and atomics.
//!
//! ```text
//! x = load view[i]                x = load view[i]
//! e = exp x                 =>    e = exp x
//!                                 inside = iota < extent - i * 64
//! s = reduce + e                  s = reduce + (select inside, e, 0)
//! ```
//!
//! Nothing is added where it would change nothing: for whole tiles, for padding that is known to
//! hold the fold's identity, and behind a mask that the user wrote from the tensor's extent.

mod bits;
mod checks;
mod combine;
mod destinations;
mod edge;
mod fill;
mod flows;
mod folds;
mod follow;
mod limits;
mod masks;
mod mend;
mod rearrange;

use super::Specialization;
use crate::{Function, Inst, Opcode};
use destinations::Destinations;
use follow::Purpose;

pub(super) fn spare_checks(function: &mut Function, launch: &Specialization<'_>) {
    if !function.body.any(|inst| inst.attrs.notes.spares_padding) {
        return;
    }
    if function.body.any(may_pad) {
        let proven = launch.checks.numbers(launch.proven);
        let destinations = Destinations::of(function);
        follow::follow(function, Purpose::Checks { proven, destinations }).apply(function);
    }
    // A `select` that still has the note stands in for no lane in this launch.
    function.rewrite_op(Opcode::Select, |b, inst| match inst.operands[..] {
        [_, checked, _] if inst.attrs.notes.spares_padding => b.define(inst.result(), checked),
        _ => b.push(inst),
    });
}

pub(super) fn mask_folds(function: &mut Function) {
    let pads_unasked = |inst: &Inst| inst.attrs.notes.unasked_padding && may_pad(inst);
    if function.body.any(pads_unasked) && function.body.any(folds::combines_lanes) {
        follow::follow(function, Purpose::Folds).apply(function);
    }
}

/// Whether `inst` accesses a tile that is not known to be whole.
fn may_pad(inst: &Inst) -> bool {
    let whole_axes = inst.attrs.in_bounds.count_ones() as usize;
    inst.view_access().is_some_and(|access| whole_axes < access.index.len())
}

/// The extents of a tile. A value of another kind has none.
fn shape_of(function: &Function, value: crate::Value) -> &[u32] {
    function.ty(value).as_tile().map_or(&[], |tile| &tile.shape)
}
