//! Moves in front of a `for` the checks that every iteration makes, where they are the same in each,
//! or test an index that rises with the counter.
//!
//! ```text
//!                                      assert start >= end || (start + k <= last + k && last + k < n)
//! for i in start..end {                for i in start..end {
//!     assert i + k < n          =>         ..
//!     ..                               }
//! }
//! ```
//!
//! The code of a moved check is a copy, which runs even if the loop is empty. So it must give the
//! very value that the loop computes, and be harmless whatever its operands are. A loop that prints
//! keeps its checks, so that what comes before a fault is still printed.

use crate::{
    Attrs, Bounds, Builder, Effect, Elem, ForLoop, Function, Inst, Opcode, Predicate,
    Signedness::Unsigned, Value, analysis::may_jump,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// The deepest expression that is moved out of a loop with a check.
const MAX_HOISTED_DEPTH: u32 = 8;

/// Moves each check out of as many loops as it can leave.
pub fn hoist(function: &mut Function) {
    if !function.body.any(|inst| inst.op == Opcode::Assert) {
        return;
    }
    let mut nonzero = FxHashSet::default();
    function.body.walk(&mut |inst| {
        if inst.splat().is_some_and(|bits| bits != 0) {
            nonzero.insert(inst.result());
        }
    });
    // Inner loops come first, so a check can move out of several.
    function.rewrite_op(Opcode::For, |b, mut inst| {
        if let Some(counted) = inst.as_for().filter(has_checks_and_no_print) {
            let moved = Hoister::new(counted, &mut nonzero).move_checks(b);
            let body = &mut inst.regions[0].insts;
            for &position in moved.iter().rev() {
                body.remove(position);
            }
        }
        b.push(inst);
    });
}

fn has_checks_and_no_print(ForLoop { body, .. }: &ForLoop<'_>) -> bool {
    body.insts.iter().any(|inst| inst.op == Opcode::Assert)
        && !body.any(|inst| inst.op == Opcode::Print)
}

/// Copies code out of one loop. The builder that its methods take stands in front of that loop.
struct Hoister<'a> {
    counted: ForLoop<'a>,
    /// What defines each value at the top level of the body.
    inside: FxHashMap<Value, &'a Inst>,
    /// The copy in front of the loop of each invariant that has one.
    copies: FxHashMap<Value, Value>,
    /// The function's constants that are not zero. A division by one of them is harmless.
    nonzero: &'a mut FxHashSet<Value>,
}

impl<'a> Hoister<'a> {
    fn new(counted: ForLoop<'a>, nonzero: &'a mut FxHashSet<Value>) -> Self {
        let mut inside = FxHashMap::default();
        for inst in &counted.body.insts {
            inside.extend(inst.results.iter().map(|&result| (result, inst)));
        }
        Self { counted, inside, copies: FxHashMap::default(), nonzero }
    }

    /// Returns the positions in the body of the checks that it has copied, in order.
    fn move_checks(mut self, b: &mut Builder<'_>) -> Vec<usize> {
        let mut moved = Vec::new();
        let always_run = self.counted.body.insts.iter().take_while(|inst| !may_jump(inst));
        for (position, check) in always_run.enumerate() {
            if check.op == Opcode::Assert
                && let Some(condition) = check.condition()
                && let Some(holds) = self.in_every_iteration(b, condition)
            {
                let Bounds { start, end, .. } = self.counted.bounds;
                let is_empty = b.compare(Predicate::Ge, start, end, self.counted.sign);
                let is_empty = b.spread(is_empty, &b.shape(holds));
                let passes = b.or(is_empty, holds);
                b.push(Inst { operands: [passes][..].into(), ..check.clone() });
                moved.push(position);
            }
        }
        moved
    }

    /// Whether `condition` holds throughout a loop that is not empty, if that can be told before it.
    fn in_every_iteration(&mut self, b: &mut Builder<'_>, condition: Value) -> Option<Value> {
        self.invariant(b, condition, 0).or_else(|| self.at_both_ends(b, condition))
    }

    /// Builds `inst` again with other operands. The copy may wrap where the loop would never have run
    /// the op, which is no overflow of the user's.
    fn copy(&mut self, b: &mut Builder<'_>, inst: &Inst, operands: &[Value]) -> Value {
        let attrs = Attrs { overflow: None, notes: Attrs::wrapping().notes, ..inst.attrs.clone() };
        let copy = b.op(inst.op, operands, attrs, b.ty(inst.result()).clone());
        if self.nonzero.contains(&inst.result()) {
            self.nonzero.insert(copy);
        }
        copy
    }

    /// Whether a copy of `inst` is harmless, and gives the same value.
    fn can_copy(&self, b: &Builder<'_>, inst: &Inst) -> bool {
        let &[result] = &inst.results[..] else { return false };
        match (inst.op, inst.binary()) {
            (Opcode::Constant, _) => true,
            (Opcode::DivI | Opcode::RemI, Some([_, divisor])) => {
                !inst.attrs.signed && self.nonzero.contains(&divisor)
            }
            // A copy of float arithmetic may be fused where the original is not, and round otherwise.
            _ if b.ty(result).elem().is_some_and(Elem::is_float) => false,
            (op, _) => op.info().effect == Effect::Pure,
        }
    }

    /// `value` as computed in front of the loop, if it is the same in every iteration.
    fn invariant(&mut self, b: &mut Builder<'_>, value: Value, depth: u32) -> Option<Value> {
        let Some(&inst) = self.inside.get(&value) else {
            // It is the counter or a carried value, or else it comes from outside the loop.
            let varies = self.counted.body.args.contains(&value);
            return (!varies).then_some(value);
        };
        if let Some(&copy) = self.copies.get(&value) {
            return Some(copy);
        }
        if !self.can_copy(b, inst) || depth == MAX_HOISTED_DEPTH {
            return None;
        }
        let operands = inst.operands.iter().map(|&operand| self.invariant(b, operand, depth + 1));
        let operands: Vec<Value> = operands.collect::<Option<_>>()?;
        let copy = self.copy(b, inst, &operands);
        self.copies.insert(value, copy);
        Some(copy)
    }

    /// `value` where the counter is `count`, if it is the counter widened or plus invariants.
    fn rising(
        &mut self,
        b: &mut Builder<'_>,
        value: Value,
        count: Value,
        depth: u32,
    ) -> Option<Value> {
        if value == self.counted.counter {
            return Some(count);
        }
        let inst = *self.inside.get(&value).filter(|_| depth < MAX_HOISTED_DEPTH)?;
        let operands = match inst.op {
            // With the other signedness it would jump where the counter's top bit changes.
            Opcode::ExtI if inst.attrs.signed == self.counted.sign.is_signed() => {
                vec![self.rising(b, inst.unary()?, count, depth + 1)?]
            }
            Opcode::AddI if b.ty(value).as_int_scalar() == Some(Elem::I64) => {
                let [left, right] = inst.binary()?;
                [(left, right), (right, left)].into_iter().find_map(|(moving, fixed)| {
                    let fixed = self.invariant(b, fixed, 0)?;
                    Some(vec![fixed, self.rising(b, moving, count, depth + 1)?])
                })?
            }
            _ => return None,
        };
        Some(self.copy(b, inst, &operands))
    }

    /// For `index < limit` with a rising index: that it does not wrap, and ends below the limit.
    fn at_both_ends(&mut self, b: &mut Builder<'_>, condition: Value) -> Option<Value> {
        let test = *self.inside.get(&condition)?;
        if test.op != Opcode::CmpI || test.attrs != Attrs::compare(Predicate::Lt, false) {
            return None;
        }
        let [index, limit] = test.binary()?;
        let limit = self.invariant(b, limit, 0)?;
        let first = self.rising(b, index, self.counted.bounds.start, 0)?;
        let last_count = last_count(b, self.counted.bounds);
        let last = self.rising(b, index, last_count, 0)?;
        let does_not_wrap = b.compare(Predicate::Le, first, last, Unsigned);
        let ends_inside = self.copy(b, test, &[last, limit]);
        Some(b.and(does_not_wrap, ends_inside))
    }
}

/// The counter in the last iteration of a loop that is not empty.
fn last_count(b: &mut Builder<'_>, Bounds { start, end, step }: Bounds) -> Value {
    // That is `(end - 1) - (end - 1 - start) % step`, which cannot overflow.
    let one = b.number_like(1, start);
    let before_end = b.sub(end, one);
    let span = b.sub(before_end, start);
    let excess = b.rem(span, step, Unsigned);
    b.sub(before_end, excess)
}
