//! Removes the checks that hold in every launch: by the ranges of their operands, by an earlier
//! check, or by the `if` or `for` around them.
//!
//! ```text
//! for i in 0..n {                for i in 0..n {
//!     assert i < n
//!     assert j < n        =>         assert j < n
//!     assert j < n
//! }                              }
//! ```

use crate::{
    Block, Function, Inst, Opcode, Predicate, Signedness, Value,
    analysis::{Ranges, ends_in_jump},
};
use rustc_hash::{FxHashMap, FxHashSet};

/// Walks the code in order, with the set of claims that are true at each place.
pub fn remove_implied(function: &mut Function) {
    let mut implied = Implied {
        ranges: Ranges::of(function),
        holding: FxHashSet::default(),
        comparisons: FxHashMap::default(),
    };
    implied.block(&mut function.body, None);
}

/// What a condition says. Equal comparisons may be different values.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Claim {
    /// This `i1` value is true.
    Holds(Value),
    /// `left < right`.
    Less { left: Value, right: Value, sign: Signedness },
}

struct Implied {
    ranges: Ranges,
    /// The claims that are true at the instruction being visited.
    holding: FxHashSet<Claim>,
    /// The claim of each `<` so far.
    comparisons: FxHashMap<Value, Claim>,
}

impl Implied {
    /// `given` holds throughout `block`.
    fn block(&mut self, block: &mut Block, given: Option<Claim>) {
        let mut learned = Vec::new();
        self.learn(given, &mut learned);
        block.insts.retain_mut(|inst| {
            if self.is_implied_check(inst) {
                return false;
            }
            self.note_comparison(inst);
            let mut given = self.true_in_first_region(inst);
            for region in &mut inst.regions {
                self.block(region, given.take());
            }
            self.learn(self.true_after(inst), &mut learned);
            true
        });
        for claim in &learned {
            self.holding.remove(claim);
        }
    }

    /// Adds a claim that is new to `learned` too, so that it can be forgotten at its block's end.
    fn learn(&mut self, claim: Option<Claim>, learned: &mut Vec<Claim>) {
        if let Some(claim) = claim
            && self.holding.insert(claim)
        {
            learned.push(claim);
        }
    }

    fn claim(&self, condition: Value) -> Claim {
        self.comparisons.get(&condition).copied().unwrap_or(Claim::Holds(condition))
    }

    fn note_comparison(&mut self, inst: &Inst) {
        if inst.op == Opcode::CmpI
            && inst.attrs.predicate == Some(Predicate::Lt)
            && let Some([left, right]) = inst.binary()
        {
            let sign = Signedness::of(inst.attrs.signed);
            self.comparisons.insert(inst.result(), Claim::Less { left, right, sign });
        }
    }

    fn is_implied_check(&self, inst: &Inst) -> bool {
        if inst.op != Opcode::Assert {
            return false;
        }
        let Some(condition) = inst.condition() else { return false };
        self.ranges.get(condition).is_some_and(|range| range.min == 1)
            || self.holding.contains(&self.claim(condition))
    }

    /// In a `for` the counter is below the end, and on the first side of an `if` the condition holds.
    fn true_in_first_region(&self, inst: &Inst) -> Option<Claim> {
        if let Some(counted) = inst.as_for() {
            let right = counted.bounds.end;
            return Some(Claim::Less { left: counted.counter, right, sign: counted.sign });
        }
        Some(self.claim(inst.as_branch()?.condition))
    }

    /// Control gets past a check, or past an `if` whose `else` jumps away, only if the condition holds.
    fn true_after(&self, inst: &Inst) -> Option<Claim> {
        let guards = (inst.op == Opcode::Assert && !inst.attrs.notes.deferrable)
            || inst.as_branch().is_some_and(|branch| ends_in_jump(branch.otherwise));
        inst.condition().filter(|_| guards).map(|condition| self.claim(condition))
    }
}
