//! Puts an op between two carried values of a loop, where one is handed on to the other.
//!
//! To reorder the work of a loop, `tileiras` asks which op computes each value for the next iteration. Where that
//! is no op but another carried value, as in `(a, b) = (b, a + b)`, it gives the value of the wrong
//! iteration. A `select` that it cannot decide is such an op, and costs one instruction a lane.
//!
//! ```text
//! for .. (a, b) {                  for .. (a, b) {
//!     continue b, a + b      =>        continue select(never, a, b), a + b
//! }                                }
//! ```
//!
//! It first removes ops that change nothing, such as two reshapes or `x + 0`. So a value counts as
//! handed on if it is made from another carried value of its type, and not from its own last value.
//!
//! A `permute` is no op to it either, only another layout of the same registers. A loop such as
//! `for .. { x = permute x }` is wrong after two iterations, so a carried tile that is permuted counts too.

use super::{
    EVERY_ARCH, Refusal, Release, Target, Workaround,
    next_values::{hide_next_values, next_values},
};
use crate::{Block, Effect, Function, Inst, LoopParts, Opcode, Value};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "handed-on",
    fault: "mixes up iterations in a loop that hands one carried value on to another",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

fn apply(function: &mut Function, _: &Target) -> Result<(), Refusal> {
    let mut exposed = FxHashSet::default();
    function.body.walk(&mut |inst| {
        if let Some(repeated) = inst.as_loop().filter(|&repeated| is_at_risk(repeated)) {
            exposed.extend(exposed_next_values(function, repeated));
        }
    });
    hide_next_values(function, &exposed);
    Ok(())
}

fn is_at_risk(repeated: LoopParts<'_>) -> bool {
    repeated.carried.len() > 1 || repeated.body.any(|inst| inst.op == Opcode::Permute)
}

/// Each carried value with a next value that may be another carried value, or itself permuted.
fn exposed_next_values(function: &Function, repeated: LoopParts<'_>) -> Vec<(Value, Value)> {
    let mut sources: Sources =
        repeated.carried.iter().map(|&value| (value, smallvec![value])).collect();
    follow(repeated.body, &mut sources);
    let permuted = permuted(repeated.body, &sources);

    let mut pairs = next_values(repeated);
    pairs.retain(|(own, next)| {
        let from = sources.get(next).map_or(&[][..], |from| from);
        if from.contains(own) {
            permuted.contains(own)
        } else {
            from.iter().any(|&other| function.ty(other) == function.ty(*own))
        }
    });
    pairs
}

/// The carried values that may be the operand of a `permute`.
fn permuted(body: &Block, sources: &Sources) -> Vec<Value> {
    let mut found = Vec::new();
    body.walk(&mut |inst| {
        let operand = inst.unary().filter(|_| inst.op == Opcode::Permute);
        found.extend(operand.and_then(|tile| sources.get(&tile)).into_iter().flatten());
    });
    found
}

/// For each value in a loop's body, the carried values that it might turn out to be.
type Sources = FxHashMap<Value, SmallVec<[Value; 2]>>;

fn follow(block: &Block, sources: &mut Sources) {
    for inst in &block.insts {
        let mut inputs: Vec<Value> = inst.uses().collect();
        for region in &inst.regions {
            follow(region, sources);
            region.walk(&mut |inner| inputs.extend(inner.uses()));
        }
        let mut found: SmallVec<_> =
            inputs.iter().filter_map(|it| sources.get(it)).flatten().copied().collect();
        found.sort_unstable();
        found.dedup();
        if !found.is_empty() && may_vanish(inst) {
            sources.extend(inst.results.iter().map(|&result| (result, found.clone())));
        }
    }
}

/// Whether a compiler might find that the result of `inst` is one of its inputs.
fn may_vanish(inst: &Inst) -> bool {
    !matches!(inst.op.info().effect, Effect::Read | Effect::Write)
}
