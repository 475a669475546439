//! Keeps the lanes that a load padded out of results and checks.
//!
//! A tile that hangs over its tensor's edge has lanes that hold no data. One forward analysis
//! ([`dataflow`]) finds them in every value, through arithmetic, changes of shape, branches and
//! loops. It describes them by [`masks`], which are only formulas until something needs one. Two
//! passes use it:
//!
//! - [`spare_checks`] lets padded lanes through the checks of a division or a position, and makes
//!   it an error to store what was made up for them.
//! - [`mask_folds`] keeps padding that the user did not ask for out of the ops that combine
//!   lanes, which are called *folds* here: reductions, scans, products of matrices and atomics.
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
//!
//! Read the files in this order:
//!
//! | Files | What they hold |
//! |---|---|
//! | [`bits`], [`masks`], [`edge`] | what is known of one value |
//! | [`limits`], [`flows`], [`destinations`] | facts that are gathered before the analysis |
//! | [`dataflow`] | the walk, with the rule for each op in [`combine`], [`rearrange`] or [`fill`] |
//! | [`checks`], [`folds`], [`moves`], [`gradients`] | the rules that ask for a change to the code |
//! | [`fixups`] | the rewrite that makes those changes |

mod bits;
mod checks;
mod combine;
mod dataflow;
mod destinations;
mod edge;
mod fill;
mod fixups;
mod flows;
mod folds;
mod gradients;
mod limits;
mod masks;
mod moves;
mod rearrange;

use super::Specialization;
use crate::{Function, Inst, Opcode};
use dataflow::Purpose;
use destinations::Destinations;

/// The pass `padding-in-checks`: see [`checks`].
pub(super) fn spare_checks(function: &mut Function, launch: &Specialization<'_>) {
    if !function.body.any(|inst| inst.attrs.notes.spares_padding) {
        return;
    }
    if function.body.any(may_pad) {
        let proven = launch.checks.numbers(launch.proven);
        let destinations = Destinations::of(function);
        dataflow::analyze(function, Purpose::Checks { proven, destinations }).apply(function);
    }
    // A `select` that still has the note stands in for no lane in this launch.
    function.rewrite_op(Opcode::Select, |b, inst| match inst.operands[..] {
        [_, checked, _] if inst.attrs.notes.spares_padding => b.define(inst.result(), checked),
        _ => b.push(inst),
    });
}

/// The pass `padding-in-folds`: see [`folds`].
pub(super) fn mask_folds(function: &mut Function) {
    let pads_unasked = |inst: &Inst| inst.attrs.notes.unasked_padding && may_pad(inst);
    if function.body.any(pads_unasked) && function.body.any(folds::combines_lanes) {
        dataflow::analyze(function, Purpose::Folds).apply(function);
    }
    moves::settle(function);
}

/// Whether `inst` accesses a tile that is not known to be whole.
fn may_pad(inst: &Inst) -> bool {
    let whole_axes = inst.attrs.in_bounds.count_ones() as usize;
    inst.view_access().is_some_and(|access| whole_axes < access.index.len())
}
