//! Puts an op between a gather and the loop that carries its tile.
//!
//! In a kernel with a product, `tileiras` pipelines each gather in a loop, and so wants its rows an iteration
//! early. It crashes if they come from a carried value that is the gathered tile itself, as when a loop follows
//! links. Any op between the two prevents that. A `select` that it cannot decide is one that it will not remove.
//!
//! ```text
//! for .. (x) {                       for .. (x) {
//!     y = load table[x]        =>        y = load table[x]
//!     continue y                         continue select(never, x, y)
//! }                                  }
//! ```
//!
//! It first removes ops that change nothing. So a value counts as the gathered tile if it is made from that
//! tile, and not from its own last value as a sum is.

use super::{
    EVERY_ARCH, Refusal, Release, Target, Workaround,
    next_values::{hide_next_values, next_values},
};
use crate::{Function, Inst, LoopParts, Opcode, Type, Value, ViewKind, analysis::Definitions};
use rustc_hash::FxHashSet;

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "carried-gather",
    fault: "crashes on a loop that gathers rows by the tile that it gathered last",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

fn apply(function: &mut Function, _: &Target) -> Result<(), Refusal> {
    let has_product = function.body.any(|inst| inst.op.is_mma());
    let gathers = |inst: &Inst| {
        inst.op == Opcode::MakeGatherScatter || (has_product && is_gather(function, inst))
    };
    if !function.body.any(gathers) {
        return Ok(());
    }
    let definitions = Definitions::of(function);
    let mut exposed = FxHashSet::default();
    function.body.walk(&mut |inst| {
        if let Some(repeated) = inst.as_loop() {
            exposed.extend(gathered_next_values(function, &definitions, repeated));
        }
    });
    hide_next_values(function, &exposed);
    Ok(())
}

/// Each carried value of a loop with a next value that may be a tile which the loop gathers.
fn gathered_next_values(
    function: &Function,
    definitions: &Definitions<'_>,
    repeated: LoopParts<'_>,
) -> Vec<(Value, Value)> {
    let mut gathered = FxHashSet::default();
    repeated.body.walk(&mut |inst| {
        if is_gather(function, inst) {
            gathered.insert(inst.result());
        }
    });
    let mut pairs = next_values(repeated);
    pairs.retain(|&(own, next)| {
        let sources = definitions.sources(vec![next]);
        !sources.is_disjoint(&gathered) && !sources.contains(&own)
    });
    pairs
}

/// Whether `inst` loads a tile through pointers, or through a gather view.
fn is_gather(function: &Function, inst: &Inst) -> bool {
    if inst.op == Opcode::LoadPtr {
        return !function.shape(inst.result()).is_empty();
    }
    let Some(access) = inst.view_access().filter(|_| inst.op == Opcode::LoadView) else {
        return false;
    };
    matches!(function.ty(access.view), Type::View(view) if matches!(view.kind, ViewKind::GatherScatter(_)))
}
