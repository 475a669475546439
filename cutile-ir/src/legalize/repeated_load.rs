//! Puts in a `loop` each load of a small tile that a later write must wait for.
//!
//! Where a tile of fewer lanes than threads is needed in two layouts, `tileiras` loads it twice, to spare a
//! trip through shared memory. Nothing waits for the token of the second load. So a store to the same place
//! may come first, and the tile then has its new values in one use and its old ones in the other.
//!
//! It repeats whole branches too, and may give the copies to different warps, but it never repeats a `loop`.
//! A [web](crate::analysis::Webs) whose tiles all have one axis, of one length, has one layout and needs no
//! such care.
//!
//! ```text
//! x, t = load view                    x, t = loop { x, t = load view; if !never { break x, t } }
//! store x + 1, view after t    =>     store x + 1, view after t
//! y = broadcast x                     y = broadcast x
//! ```

use super::{EVERY_ARCH, Refusal, Release, Target, Workaround, opaque};
use crate::{Effect, Function, Inst, Value, analysis::Webs};
use rustc_hash::{FxHashMap, FxHashSet};

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "repeated-load",
    fault: "loads a small tile again after a store has changed it",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

/// The most threads of a thread block: 8 worker warps, and 4 that copy for them.
const MOST_THREADS: u32 = 12 * 32;

fn apply(function: &mut Function, _: &Target) -> Result<(), Refusal> {
    let is_small_load = |inst: &Inst| {
        let is_small =
            |shape: &[u32]| !shape.is_empty() && shape.iter().product::<u32>() < MOST_THREADS;
        inst.op.info().effect == Effect::Read && is_small(function.shape(inst.result()))
    };
    let mut tokens = FxHashSet::<Value>::default();
    let mut awaited = FxHashSet::<Value>::default();
    function.body.walk(&mut |inst| {
        awaited.extend(inst.uses().filter(|used| tokens.contains(used)));
        tokens.extend(inst.results.last().filter(|_| is_small_load(inst)));
    });
    if awaited.is_empty() {
        return Ok(());
    }
    spare_plain_lines(function, &mut awaited);
    function.rewrite(|b, inst| {
        if !inst.results.last().is_some_and(|token| awaited.contains(token)) {
            return b.push(inst);
        }
        let results = opaque::once(b, |b| b.copy(&inst));
        b.define_all(&inst.results, &results);
    });
    Ok(())
}

/// Takes out of `tokens` those of the loads whose web has no shape but theirs, and single lanes.
fn spare_plain_lines(function: &Function, tokens: &mut FxHashSet<Value>) {
    let webs = Webs::of(function);
    let mut shapes = FxHashMap::<_, FxHashSet<&[u32]>>::default();
    function.body.walk(&mut |inst| {
        for &tile in &inst.results {
            let shape = function.shape(tile);
            if let Some(web) = webs.get(tile).filter(|_| shape.iter().any(|&extent| extent > 1)) {
                shapes.entry(web).or_default().insert(shape);
            }
        }
    });
    function.body.walk(&mut |inst| {
        if let &[tile, token] = &inst.results[..]
            && let own @ [_] = function.shape(tile)
            && let Some(all) = webs.get(tile).and_then(|web| shapes.get(&web))
            && all.iter().all(|&shape| shape == own)
        {
            tokens.remove(&token);
        }
    });
}
