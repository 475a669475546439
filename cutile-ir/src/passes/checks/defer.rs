//! Moves the check of a gather's positions behind the loop of products that follows it.
//!
//! To decide a check of a tile, all threads must meet. In front of such a loop, `tileiras` spends a further
//! group of warps on that, and then runs out of registers. A gather leaves out the lanes that are out of
//! bounds, so its check is [deferrable](crate::Notes::deferrable): it need only come before the block has
//! an effect.
//!
//! ```text
//! assert rows < n                          for k { mma (gather rows), .. }
//! for k { mma (gather rows), .. }    =>    assert rows < n
//! store                                    store
//! ```
//!
//! What is loaded on the way may be such a gather's zeros. So nothing may be passed that could fail for them.

use crate::{Block, Effect, Function, Inst, Opcode, Value, analysis::may_jump};
use rustc_hash::FxHashSet;

/// Moves each such check behind the last loop of products that it can pass.
pub fn defer(function: &mut Function) {
    if function.body.any(|inst| inst.attrs.notes.deferrable) {
        defer_in(&mut function.body);
    }
}

fn defer_in(block: &mut Block) {
    block.insts.iter_mut().flat_map(|inst| &mut inst.regions).for_each(defer_in);
    // From the last to the first, so that checks which end up in one place keep their order.
    for position in (0..block.insts.len()).rev() {
        if !block.insts[position].attrs.notes.deferrable {
            continue;
        }
        let mut doubtful = FxHashSet::default();
        let passable = block.insts[position + 1..]
            .iter()
            .take_while(|inst| !may_jump(inst) && can_pass(inst, &mut doubtful));
        let loops = passable.enumerate().filter(|(_, inst)| is_loop_of_products(inst));
        if let Some((passed, _)) = loops.last() {
            block.insts[position..=position + 1 + passed].rotate_left(1);
        }
    }
}

fn is_loop_of_products(inst: &Inst) -> bool {
    inst.as_for().is_some_and(|counted| counted.body.any(|inner| inner.op.is_mma()))
}

/// Whether `inst` is harmless even if the check fails. `doubtful` has the values that would then be wrong.
fn can_pass(inst: &Inst, doubtful: &mut FxHashSet<Value>) -> bool {
    let uses_doubtful = inst.uses().any(|used| doubtful.contains(&used));
    let effect = inst.op.info().effect;
    if uses_doubtful || effect == Effect::Read || !inst.regions.is_empty() {
        doubtful.extend(&inst.results);
    }
    if let Some(counted) = inst.as_for() {
        doubtful.extend(counted.body.args.iter().filter(|&&arg| arg != counted.counter));
        let has_sure_bounds =
            counted.bounds.to_array().iter().all(|bound| !doubtful.contains(bound));
        return has_sure_bounds && counted.body.insts.iter().all(|inner| can_pass(inner, doubtful));
    }
    match (inst.op, effect) {
        (Opcode::Continue, _) => true,
        (Opcode::Assume, _) | (_, Effect::Read | Effect::Partial | Effect::Pinned) => {
            !uses_doubtful
        }
        (_, effect) => effect == Effect::Pure,
    }
}
