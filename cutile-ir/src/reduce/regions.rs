//! Edits that take control flow apart.
//!
//! ```text
//! last = for i in a..b carrying x = first {
//!     next = f i, x                              =>    next = f a, first
//!     continue next
//! }
//! store last                                           store next
//! ```

use super::stand_in::{Source, stand_in_for};
use super::{Places, Replacements, substitute, used_values};
use crate::{Block, Builder, Function, Inst, Opcode, Value, Values, analysis::ends_in_jump};
use rustc_hash::FxHashSet;

/// Replaces ops by the code of their region number `side`, run once.
pub fn flatten(function: &mut Function, places: &mut Places, side: usize) {
    let mut replacements = Replacements::default();
    function.rewrite(|b, mut inst| {
        if side >= inst.regions.len() || !places.pick() {
            return b.push(inst);
        }
        let arguments = first_arguments(b, &inst, side);
        let mut region = inst.regions.swap_remove(side);
        replacements.extend(region.args.iter().copied().zip(arguments));

        let exit = region.insts.pop().filter(|exit| gives_results(inst.op, exit.op));
        if inst.op != Opcode::If {
            fall_through_jumps(b, &mut region);
        }
        region.insts.into_iter().for_each(|inner| b.push(inner));
        let results = exit.map_or_else(|| constants_for(b, &inst.results), |exit| exit.operands);
        replacements.extend(inst.results.iter().copied().zip(results));
    });
    substitute(&mut function.body, &replacements);
}

fn constants_for(b: &mut Builder<'_>, values: &[Value]) -> Values {
    values.iter().map(|&value| stand_in_for(b, value, Source::Constants)).collect()
}

/// What region number `side` of `inst` is entered with the first time, or else stand-ins.
fn first_arguments(b: &mut Builder<'_>, inst: &Inst, side: usize) -> Values {
    let Some(repeat) = inst.as_loop() else { return constants_for(b, &inst.regions[side].args) };
    let start = inst.as_for().map(|counted| counted.bounds.start);
    start.into_iter().chain(repeat.initial.iter().copied()).collect()
}

/// Without its loop a jump has nowhere to go, so its branch yields stand-ins instead.
fn fall_through_jumps(b: &mut Builder<'_>, body: &mut Block) {
    for_each_jump(body, &mut |results, branch| {
        let Some(jump) = branch.insts.pop() else { return };
        branch.insts.extend(b.collect(|b| {
            let values = constants_for(b, results);
            b.set_loc(jump.loc);
            b.end(Opcode::Yield, &values);
        }));
    });
}

/// Whether the operands of `terminator` can serve as the results of `owner`.
fn gives_results(owner: Opcode, terminator: Opcode) -> bool {
    use Opcode::*;
    matches!((owner, terminator), (If, Yield) | (For, Continue) | (Loop, Break))
}

/// Visits each branch that ends in a jump out of `body`, with the results of the branch's `if`.
fn for_each_jump(body: &mut Block, visit: &mut impl FnMut(&[Value], &mut Block)) {
    for inst in body.insts.iter_mut().filter(|inst| inst.op == Opcode::If) {
        for branch in &mut inst.regions {
            for_each_jump(branch, visit);
            if ends_in_jump(branch) {
                visit(&inst.results, branch);
            }
        }
    }
}

/// Removes operand `index` of each `terminator` that leaves a region of `owner`.
fn remove_from_exits(owner: &mut Inst, terminator: Opcode, index: usize) {
    for region in &mut owner.regions {
        region.for_each_exit(terminator, &mut |operands| {
            operands.remove(index);
        });
    }
}

/// Drops values that go round a loop, which keep their first value, and results of `if` and `loop`.
pub fn drop_carried(function: &mut Function, places: &mut Places) {
    let used = used_values(&function.body);
    let mut replacements = Replacements::default();
    function.body.walk_mut(&mut |inst| {
        let carried = inst.as_loop().map_or(0, |repeat| repeat.carried.len());
        for position in (0..carried).rev().filter(|_| places.pick()) {
            stop_carrying(inst, position, &mut replacements);
        }
        drop_unused_results(inst, &used, places);
    });
    substitute(&mut function.body, &replacements);
}

/// Takes one carried value out of a loop, and lets its first value stand in for it.
fn stop_carrying(inst: &mut Inst, position: usize, replacements: &mut Replacements) {
    let Some(repeat) = inst.as_loop() else { return };
    let initial = repeat.initial[position];
    replacements.insert(repeat.carried[position], initial);
    inst.retain_carried(|other| other != position);
    if inst.op == Opcode::For {
        replacements.insert(inst.results.remove(position), initial);
    }
    remove_from_exits(inst, Opcode::Continue, position);
}

fn drop_unused_results(inst: &mut Inst, used: &FxHashSet<Value>, places: &mut Places) {
    let exit = match inst.op {
        Opcode::If => Opcode::Yield,
        Opcode::Loop => Opcode::Break,
        _ => return,
    };
    for position in (0..inst.results.len()).rev() {
        if !used.contains(&inst.results[position]) && places.pick() {
            inst.results.remove(position);
            remove_from_exits(inst, exit, position);
        }
    }
}
