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

use super::{EVERY_ARCH, Refusal, Release, Target, Workaround, opaque::first_of};
use crate::{Block, Builder, Effect, Function, Inst, LoopParts, Opcode, Type, Value};
use rustc_hash::FxHashMap;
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
    if !function.body.any(|inst| inst.as_loop().is_some_and(is_at_risk)) {
        return Ok(());
    }
    function.rewrite(|b, mut inst| {
        if let Some(repeated) = inst.as_loop().filter(|&repeated| is_at_risk(repeated)) {
            let carried = repeated.carried.to_vec();
            let mut sources: Sources =
                carried.iter().map(|&value| (value, smallvec![value])).collect();
            follow(repeated.body, &mut sources);
            let permuted = permuted(repeated.body, &sources);
            separate(b, &mut inst.regions[0], &Carried { all: carried, permuted, sources });
        }
        b.push(inst);
    });
    Ok(())
}

fn is_at_risk(repeated: LoopParts<'_>) -> bool {
    repeated.carried.len() > 1 || repeated.body.any(|inst| inst.op == Opcode::Permute)
}

/// The values that a loop carries, and what its body does with them.
struct Carried {
    all: Vec<Value>,
    permuted: Vec<Value>,
    sources: Sources,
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

/// Mends each `continue` of the loop whose body, or a branch in whose body, is `block`.
fn separate(b: &mut Builder<'_>, block: &mut Block, carried: &Carried) {
    b.rewrite_list(&mut block.insts, |b, mut inst| {
        match inst.op {
            Opcode::If => inst.regions.iter_mut().for_each(|arm| separate(b, arm, carried)),
            Opcode::Continue => {
                for (next, &own) in inst.operands.iter_mut().zip(&carried.all) {
                    let from = carried.sources.get(next).map_or(&[][..], |from| from);
                    let is_alike = |&other: &Value| b.ty(other) == b.ty(own);
                    let is_handed_on = !from.contains(&own) && from.iter().any(is_alike);
                    let is_permuted = from.contains(&own) && carried.permuted.contains(&own);
                    if *b.ty(own) != Type::Token && (is_handed_on || is_permuted) {
                        *next = first_of(b, *next, own);
                    }
                }
            }
            _ => {}
        }
        b.push(inst);
    });
}
