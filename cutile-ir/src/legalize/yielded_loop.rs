//! Puts an op between a `for` that reads no large tile, and the branch or loop that its result is handed to.
//!
//! If a tile is needed in another layout and is cheap to compute, `tileiras` computes it again in that layout.
//! It does so through a whole `for`. But where the result of the `for` is at once what an `if` yields, or what
//! an outer loop carries, it loses track of that result and crashes. A `select` that it cannot decide prevents
//! that, and costs one instruction a lane, once.
//!
//! ```text
//! if .. {                                if .. {
//!     x = for .. from zeros { .. }           x = for .. from zeros { .. }
//!     yield x                      =>        yield select(never, zeros, x)
//! } else { yield product }               } else { yield product }
//! ```
//!
//! It does not repeat a product or a large load, so a tile that comes from one needs no care.

use super::{
    EVERY_ARCH, Refusal, Release, Target, Workaround,
    layouts::{lanes, most_threads},
    opaque::first_of,
};
use crate::{
    Effect, Function, Inst, Opcode, Value,
    analysis::{Definitions, for_each_transfer},
};
use rustc_hash::{FxHashMap, FxHashSet};

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "yielded-loop",
    fault: "crashes when it repeats a `for` whose result a branch or another loop hands on",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

fn apply(function: &mut Function, _: &Target) -> Result<(), Refusal> {
    let exposed = exposed_results(function);
    if exposed.is_empty() {
        return Ok(());
    }
    function.rewrite_op(Opcode::For, |b, inst| match inst.as_loop() {
        Some(repeated) if inst.results.iter().any(|result| exposed.contains(result)) => {
            let copies = b.copy(&inst);
            for ((&result, copy), &initial) in inst.results.iter().zip(copies).zip(repeated.initial)
            {
                let value =
                    if exposed.contains(&result) { first_of(b, copy, initial) } else { copy };
                b.define(result, value);
            }
        }
        _ => b.push(inst),
    });
    Ok(())
}

/// The tiles that a `for` gives, that are cheap, and that may be handed on unchanged.
fn exposed_results(function: &Function) -> FxHashSet<Value> {
    let mut results = FxHashSet::default();
    function.body.walk(&mut |inst| {
        if inst.op == Opcode::For {
            results.extend(inst.results.iter().filter(|&&it| !function.shape(it).is_empty()));
        }
    });
    if results.is_empty() {
        return results;
    }

    // It first removes ops that change nothing, so all that leads to a transfer counts.
    let mut transferred = Vec::new();
    for_each_transfer(&function.body, |source, _| transferred.push(source));
    let handed_on = Definitions::of(function).sources(transferred);
    let costly = costly_tiles(function);
    results.retain(|result| handed_on.contains(result) && !costly.contains(result));
    results
}

/// The results of products and large loads, and the tiles that are computed from them.
fn costly_tiles(function: &Function) -> FxHashSet<Value> {
    let threads = most_threads(function);
    let is_costly = |inst: &Inst| {
        let is_load = inst.op.info().effect == Effect::Read;
        inst.as_mma().is_some() || is_load && lanes(function.shape(inst.result())) > threads
    };

    // For each value, those that are computed from it in one step.
    let mut dependents = FxHashMap::<Value, Vec<Value>>::default();
    let mut pending = Vec::new();
    for_each_transfer(&function.body, |from, to| dependents.entry(from).or_default().push(to));
    function.body.walk(&mut |inst| {
        if is_costly(inst) {
            pending.push(inst.result());
        } else if inst.as_loop().is_none() {
            inst.uses().for_each(|used| dependents.entry(used).or_default().extend(&inst.results));
        }
    });

    // A scalar has no layout, so what comes before one is not repeated.
    let mut costly = FxHashSet::default();
    while let Some(value) = pending.pop() {
        if !function.shape(value).is_empty() && costly.insert(value) {
            pending.extend(dependents.remove(&value).unwrap_or_default());
        }
    }
    costly
}
