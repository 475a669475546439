//! Takes the jumps out of branches, so that each block can be walked back from its one end.
//!
//! The code after a branch that jumps moves into a branch itself, and what the jump would have passed
//! on is yielded. A path gives zeros for what it does not have:
//!
//! ```text
//! loop carrying x {                      loop carrying x {
//!     if c { break x }                       done, next, last = if c { yield true, 0, x }
//!     y = sin x                  =>                             else { y = sin x; yield false, y, 0 }
//!     continue y                             if done { break last }
//! }                                          continue next
//!                                        }
//! ```
//!
//! The body of a `for` then ends in its only `continue`. A `loop` that never continues, which is what
//! an early `return` becomes, ends in its only `break`. Any other `loop` ends as above.

use crate::{
    Block, Builder, Elem, Function, Inst, Opcode, Type, Value, Values,
    analysis::{ends_in_jump, may_jump},
};

/// Rewrites each loop in `code`. The results of the loops keep their names.
pub(super) fn remove(function: &mut Function, code: &mut Block) {
    for inst in &mut code.insts {
        inst.regions.iter_mut().for_each(|region| remove(function, region));
        if inst.as_loop().is_some() {
            remove_from_loop(function, inst);
        }
    }
}

fn remove_from_loop(function: &mut Function, owner: &mut Inst) {
    let mut b = Builder::new(function, owner.loc);
    let carried = b.types_of(owner.as_loop().map_or(&[], |parts| parts.carried));
    let results = if owner.op == Opcode::Loop { b.types_of(&owner.results) } else { Vec::new() };
    let runs_once = owner.op == Opcode::Loop && !continues(&owner.regions[0]);
    let passed = Passed { carried, results };

    let body = std::mem::take(&mut owner.regions[0].insts);
    let ending = passed.without_jumps(&mut b, body, &[]);
    let is_done = ending[IS_DONE];
    let (next, last) = ending[FLAGS..].split_at(passed.carried.len());
    if runs_once {
        b.end(Opcode::Break, last);
    } else {
        if owner.op == Opcode::Loop {
            break_if(&mut b, is_done, last);
        }
        b.end(Opcode::Continue, next);
    }
    owner.regions[0].insts = b.finish();
}

/// `if condition { break results }`
pub(super) fn break_if(b: &mut Builder<'_>, condition: Value, results: &[Value]) {
    let leave = b.block([], |b, _| b.end(Opcode::Break, results));
    let stay = b.block([], |b, _| b.end(Opcode::Yield, &[]));
    b.push(Inst { regions: vec![leave, stay], ..b.inst(Opcode::If, &[condition]) });
}

/// How many jumps in `block` leave an iteration of the loop around it.
pub(super) fn count(block: &Block) -> usize {
    let in_inst = |inst: &Inst| match inst.op {
        Opcode::Break | Opcode::Continue => 1,
        Opcode::If => inst.regions.iter().map(count).sum(),
        _ => 0,
    };
    block.insts.iter().map(in_inst).sum()
}

/// Whether `block` has a `continue` of the loop around it.
fn continues(block: &Block) -> bool {
    block.insts.iter().any(|inst| {
        inst.op == Opcode::Continue || inst.op == Opcode::If && inst.regions.iter().any(continues)
    })
}

/// The types that the jumps of one loop pass on.
struct Passed {
    carried: Vec<Type>,
    results: Vec<Type>,
}

// How a block ends is a list of values: two flags, what a `continue` passes on, what a `break` passes
// on, and what the block yields.
const HAS_JUMPED: usize = 0;
const IS_DONE: usize = 1;
const FLAGS: usize = 2;

impl Passed {
    /// Builds `insts`, which end a block that yields the types `yielded`, and gives how they end.
    fn without_jumps(&self, b: &mut Builder<'_>, mut insts: Vec<Inst>, yielded: &[Type]) -> Values {
        let end = insts.iter().position(may_jump).unwrap_or(insts.len() - 1);
        let rest = insts.split_off(end + 1);
        let last = insts.remove(end);
        insts.into_iter().for_each(|inst| b.push(inst));
        b.set_loc(last.loc);
        if last.op != Opcode::If {
            return self.ending(b, &last, yielded);
        }

        let mut branch = last;
        let jumps = Vec::from_iter(branch.regions.iter().map(ends_in_jump));
        if branch.results.is_empty() && jumps.contains(&true) {
            // At most one side reaches the rest, which can simply go there.
            if let Some(side) = jumps.iter().position(|jumps| !jumps) {
                branch.regions[side].insts.pop();
                branch.regions[side].insts.extend(rest);
            }
            return self.branch(b, branch, yielded);
        }

        // Otherwise the rest goes into a second branch, which the paths that have jumped skip.
        let results = branch.results.clone();
        let result_types = b.types_of(&results);
        let first = self.branch(b, branch, &result_types);
        let (passed, fresh_results) = first.split_at(first.len() - results.len());
        for (&result, &fresh) in results.iter().zip(fresh_results) {
            b.define(result, fresh);
        }
        b.if_else(
            passed[HAS_JUMPED],
            |b| passed.iter().copied().chain(zeros(b, yielded)).collect(),
            |b| self.without_jumps(b, rest, yielded),
        )
    }

    /// Builds `branch`, whose sides yield the types `yielded`, and gives how they end.
    fn branch(&self, b: &mut Builder<'_>, mut branch: Inst, yielded: &[Type]) -> Values {
        let [then, otherwise] = [0, 1].map(|side| std::mem::take(&mut branch.regions[side].insts));
        b.if_else(
            branch.operands[0],
            |b| self.without_jumps(b, then, yielded),
            |b| self.without_jumps(b, otherwise, yielded),
        )
    }

    /// How a block ends whose last instruction is `terminator`.
    fn ending(&self, b: &mut Builder<'_>, terminator: &Inst, yielded: &[Type]) -> Values {
        let flags = [terminator.op != Opcode::Yield, terminator.op == Opcode::Break];
        let mut values: Values =
            flags.iter().map(|&flag| b.number(flag.into(), Type::scalar(Elem::I1))).collect();
        let parts = [
            (Opcode::Continue, &self.carried[..]),
            (Opcode::Break, &self.results[..]),
            (Opcode::Yield, yielded),
        ];
        for (op, types) in parts {
            let is_taken = terminator.op == op;
            values.extend(if is_taken { terminator.operands.clone() } else { zeros(b, types) });
        }
        values
    }
}

fn zeros(b: &mut Builder<'_>, types: &[Type]) -> Values {
    types.iter().map(|ty| b.zero(ty.clone())).collect()
}
