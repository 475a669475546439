//! Keeps checks out of hot loops, where they would defeat pipelining.

use super::{rebuild, with_body};
use crate::{
    Attrs, Block, Effect, Elem, Function, Inst, Note, Opcode, Predicate, Type, Value,
    analysis::{Ranges, ends_in_jump, may_jump},
};
use rustc_hash::{FxHashMap, FxHashSet};

/// The deepest expression that is moved out of a loop with a check.
const MAX_HOISTED_DEPTH: u32 = 8;

/// Removes the checks with these numbers.
pub(super) fn remove(function: &mut Function, numbers: &[u32]) {
    rebuild(&mut function.body, &mut |inst, out| {
        if !matches!(inst.attrs.note, Note::Check(number) if numbers.contains(&number)) {
            out.push(inst);
        }
    });
}

/// Removes the checks that hold in every launch: by the ranges of their operands, by an earlier
/// check, or by the `if` or `for` around them.
pub(super) fn remove_implied(function: &mut Function) {
    let mut implied = Implied {
        ranges: Ranges::of(function),
        holding: FxHashSet::default(),
        claims: FxHashMap::default(),
    };
    implied.block(&mut function.body, None);
}

/// What a condition says. Equal comparisons may be different values.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Claim {
    Holds(Value),
    Less { left: Value, right: Value, signed: bool },
}

struct Implied {
    ranges: Ranges,
    holding: FxHashSet<Claim>,
    claims: FxHashMap<Value, Claim>,
}

impl Implied {
    fn claim(&self, condition: Value) -> Claim {
        self.claims.get(&condition).copied().unwrap_or(Claim::Holds(condition))
    }

    /// `given` holds throughout `block`.
    fn block(&mut self, block: &mut Block, given: Option<Claim>) {
        let mut learned: Vec<Claim> =
            given.into_iter().filter(|&claim| self.holding.insert(claim)).collect();
        block.insts.retain_mut(|inst| {
            let (mut inside, mut after) = (None, None);
            match inst.op {
                Opcode::Assert => {
                    let (range, claim) =
                        (self.ranges.get(inst.operands[0]), self.claim(inst.operands[0]));
                    if range.is_some_and(|range| range.min == 1) || self.holding.contains(&claim) {
                        return false;
                    }
                    after = Some(claim);
                }
                Opcode::CmpI if inst.attrs.predicate == Some(Predicate::Lt) => {
                    let (left, right, signed) =
                        (inst.operands[0], inst.operands[1], inst.attrs.signed);
                    self.claims.insert(inst.results[0], Claim::Less { left, right, signed });
                }
                Opcode::For => {
                    let (left, right) = (inst.regions[0].args[0], inst.operands[1]);
                    inside = Some(Claim::Less { left, right, signed: !inst.attrs.unsigned_bounds });
                }
                Opcode::If => {
                    inside = Some(self.claim(inst.operands[0]));
                    after = inside.filter(|_| ends_in_jump(&inst.regions[1]));
                }
                _ => {}
            }
            inst.regions.iter_mut().for_each(|region| self.block(region, inside.take()));
            learned.extend(after.filter(|&claim| self.holding.insert(claim)));
            true
        });
        learned.iter().for_each(|claim| _ = self.holding.remove(claim));
    }
}

/// Moves in front of each `for` the checks that every iteration makes, where they are the same in
/// each, or test an index that rises with the counter. A loop that prints keeps its checks, so that
/// what comes before a fault is still printed.
pub(super) fn hoist(function: &mut Function) {
    with_body(function, |function, body| {
        rebuild(body, &mut |mut inst, out| {
            if inst.op == Opcode::For
                && inst.regions[0].insts.iter().any(|inner| inner.op == Opcode::Assert)
                && !prints(&inst)
            {
                let moved = Hoist::new(function, &inst, out).run();
                let mut position = 0..;
                inst.regions[0]
                    .insts
                    .retain(|_| !position.next().is_some_and(|position| moved.contains(&position)));
            }
            out.push(inst);
        });
    });
}

fn prints(inst: &Inst) -> bool {
    inst.op == Opcode::Print || inst.regions.iter().any(|region| region.insts.iter().any(prints))
}

struct Hoist<'a> {
    function: &'a mut Function,
    counted: &'a Inst,
    /// Where the ops in front of the loop go.
    out: &'a mut Vec<Inst>,
    /// What defines each value at the top level of the body.
    inside: FxHashMap<Value, &'a Inst>,
}

impl<'a> Hoist<'a> {
    fn new(function: &'a mut Function, counted: &'a Inst, out: &'a mut Vec<Inst>) -> Self {
        let inside = counted.regions[0]
            .insts
            .iter()
            .flat_map(|inst| inst.results.iter().map(move |&result| (result, inst)));
        Self { function, counted, out, inside: inside.collect() }
    }

    /// Returns the positions of the checks that it moved.
    fn run(mut self) -> FxHashSet<usize> {
        let mut moved = FxHashSet::default();
        let always_run = self.counted.regions[0].insts.iter().take_while(|inst| !may_jump(inst));
        for (position, check) in
            always_run.enumerate().filter(|(_, inst)| inst.op == Opcode::Assert)
        {
            let condition = check.operands[0];
            let scalar = self.function.ty(condition).as_int_scalar().is_some();
            let Some(holds) = self
                .invariant(condition, 0)
                .or_else(|| self.at_both_ends(condition))
                .filter(|_| scalar)
            else {
                continue;
            };
            let (bounds, signed) =
                (&self.counted.operands[..2], !self.counted.attrs.unsigned_bounds);
            let skipped = self.emit(
                Opcode::CmpI,
                bounds,
                Attrs::compare(Predicate::Ge, signed),
                Type::scalar(Elem::I1),
            );
            let fine =
                self.emit(Opcode::OrI, &[skipped, holds], Attrs::default(), Type::scalar(Elem::I1));
            self.out.push(Inst { operands: [fine][..].into(), ..check.clone() });
            moved.insert(position);
        }
        moved
    }

    fn emit(&mut self, op: Opcode, operands: &[Value], attrs: Attrs, ty: Type) -> Value {
        self.function.append(self.out, op, operands, attrs, ty, self.counted.loc)
    }

    fn copy(&mut self, inst: &Inst, operands: &[Value]) -> Value {
        self.emit(inst.op, operands, inst.attrs.clone(), self.function.ty(inst.results[0]).clone())
    }

    /// `value` as computed in front of the loop, if it is the same in every iteration.
    fn invariant(&mut self, value: Value, depth: u32) -> Option<Value> {
        let Some(&inst) = self.inside.get(&value) else {
            return (!self.counted.regions[0].args.contains(&value)).then_some(value);
        };
        let nonzero = |divisor| {
            self.inside.get(divisor).and_then(|inst| inst.splat()).is_some_and(|bits| bits != 0)
        };
        let safe = inst.op.info().effect == Effect::Pure
            || (inst.op == Opcode::DivI && !inst.attrs.signed && nonzero(&inst.operands[1]));
        if !safe || inst.results.len() != 1 || depth == MAX_HOISTED_DEPTH {
            return None;
        }
        let operands: Option<Vec<Value>> =
            inst.operands.iter().map(|&operand| self.invariant(operand, depth + 1)).collect();
        Some(self.copy(inst, &operands?))
    }

    /// `value` where the counter is `count`, if it is the counter widened or plus invariants.
    fn rising(&mut self, value: Value, count: Value, depth: u32) -> Option<Value> {
        if value == self.counted.regions[0].args[0] {
            return Some(count);
        }
        let inst = *self.inside.get(&value).filter(|_| depth < MAX_HOISTED_DEPTH)?;
        let operands = match (inst.op, &inst.operands[..]) {
            // With the other signedness it would jump where the counter's top bit changes.
            (Opcode::ExtI, &[narrow])
                if inst.attrs.signed != self.counted.attrs.unsigned_bounds =>
            {
                vec![self.rising(narrow, count, depth + 1)?]
            }
            (Opcode::AddI, &[a, b])
                if self.function.ty(value).as_int_scalar() == Some(Elem::I64) =>
            {
                let mut sides = [(a, b), (b, a)].into_iter();
                sides.find_map(|(a, b)| {
                    Some(vec![self.invariant(b, 0)?, self.rising(a, count, depth + 1)?])
                })?
            }
            _ => return None,
        };
        Some(self.copy(inst, &operands))
    }

    /// For `index < limit` with a rising index: that it does not wrap, and ends below the limit.
    fn at_both_ends(&mut self, condition: Value) -> Option<Value> {
        let test = *self.inside.get(&condition)?;
        if test.op != Opcode::CmpI || test.attrs != Attrs::compare(Predicate::Lt, false) {
            return None;
        }
        let (limit, &[start, end, step]) =
            (self.invariant(test.operands[1], 0)?, &self.counted.operands[..3])
        else {
            return None;
        };
        let first = self.rising(test.operands[0], start, 0)?;
        let ty = self.function.ty(start).clone();
        let one = self.function.append_splat(self.out, 1, ty.clone(), self.counted.loc);
        let mut binary = |op, a, b| {
            self.emit(op, &[a, b], Attrs { note: Note::Wraps, ..Attrs::default() }, ty.clone())
        };
        let before_end = binary(Opcode::SubI, end, one);
        let span = binary(Opcode::SubI, before_end, start);
        let excess = binary(Opcode::RemI, span, step);
        let last_count = binary(Opcode::SubI, before_end, excess);
        let last = self.rising(test.operands[0], last_count, 0)?;
        let ordered = self.emit(
            Opcode::CmpI,
            &[first, last],
            Attrs::compare(Predicate::Le, false),
            Type::scalar(Elem::I1),
        );
        let inside = self.copy(test, &[last, limit]);
        Some(self.emit(Opcode::AndI, &[ordered, inside], Attrs::default(), Type::scalar(Elem::I1)))
    }
}
