//! Keeps TMA away from an access that a token orders with another.
//!
//! TMA works apart from the threads. One of its copies follows their stores only after a special fence,
//! and `tileiras` can leave that out. And after a TMA store it waits only until the source has been read,
//! not until the tensor has been written. Either way, a load may find what was there before a store.
//!
//! It also fails to compile three kinds of ordered access:
//!
//! - Those of a loop of products that loads and stores one tensor, when it pipelines the loop.
//! - On `sm_90`, a gather for an `mma` whose token is used. Asynchronous copies stand in for TMA there.
//! - On `sm_120`, a TMA store that the TMA loads of a loop wait for, if shared memory is short.
//!
//! ```text
//! t = store c[i]           =>    t = store c[i], no TMA
//! load c[i] after t              load c[i] after t, no TMA
//! ```
//!
//! A tensor that is only read has no tokens, and the stores of a loop do not wait for each other if
//! each has a tile of its own. So a plain product keeps TMA. So do atomic additions to a view that are
//! ordered only among themselves, since any order will do for them.

use super::{
    EVERY_ARCH, Refusal, Release, Target, Workaround,
    without_tma::{may_get_tma, take_tma_from},
};
use crate::{AtomicMode, Function, Inst, Opcode, analysis::OrderedAccesses};

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "ordered-tma",
    fault: "lets a TMA copy overtake an access that it must follow, or crashes on the two",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

fn apply(function: &mut Function, target: &Target) -> Result<(), Refusal> {
    if !function.body.any(may_get_tma) {
        return Ok(());
    }
    let with_any = OrderedAccesses::with(function, |_| true);
    let with_other_than_additions = OrderedAccesses::with(function, |inst| !is_addition(inst));
    take_tma_from(function, target.arch, |inst| {
        let ordered = if is_addition(inst) { &with_other_than_additions } else { &with_any };
        ordered.contains(inst)
    });
    Ok(())
}

/// Whether `inst` adds a tile to a view. Any order will do for two of these.
pub(super) fn is_addition(inst: &Inst) -> bool {
    inst.op == Opcode::AtomicView
        && matches!(inst.attrs.mode, Some(AtomicMode::Add | AtomicMode::AddF))
}
