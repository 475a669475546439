//! Moves checks in front of loops.
//!
//! The code of a moved check is a copy, which runs even if the loop is empty. So it must give the
//! very value that the loop computes, and be harmless whatever its operands are.

use crate::{
    Attrs, Effect, Elem, Function, Inst, Opcode, Predicate, Type, Value,
    analysis::may_jump,
    passes::{rebuild, with_body},
};
use rustc_hash::{FxHashMap, FxHashSet};

/// The deepest expression that is moved out of a loop with a check.
const MAX_HOISTED_DEPTH: u32 = 8;

/// Moves in front of each `for` the checks that every iteration makes, where they are the same in
/// each, or test an index that rises with the counter. A loop that prints keeps its checks, so that
/// what comes before a fault is still printed.
pub fn hoist(function: &mut Function) {
    if !function.body.any(|inst| inst.op == Opcode::Assert) {
        return;
    }
    let mut nonzero = FxHashSet::default();
    function.body.walk(&mut |inst| {
        nonzero.extend(inst.splat().filter(|&bits| bits != 0).map(|_| inst.results[0]))
    });
    with_body(function, |function, body| {
        rebuild(body, &mut |mut inst, out| {
            if inst.op == Opcode::For
                && inst.regions[0].insts.iter().any(|inner| inner.op == Opcode::Assert)
                && !prints(&inst)
            {
                let moved = Hoist::new(function, &inst, out, &mut nonzero).run();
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
    /// The copy in front of the loop of each invariant that has one.
    copies: FxHashMap<Value, Value>,
    /// The function's constants that are not zero.
    nonzero: &'a mut FxHashSet<Value>,
}

impl<'a> Hoist<'a> {
    fn new(
        function: &'a mut Function,
        counted: &'a Inst,
        out: &'a mut Vec<Inst>,
        nonzero: &'a mut FxHashSet<Value>,
    ) -> Self {
        let inside = counted.regions[0]
            .insts
            .iter()
            .flat_map(|inst| inst.results.iter().map(move |&result| (result, inst)));
        Self {
            function,
            counted,
            out,
            inside: inside.collect(),
            copies: FxHashMap::default(),
            nonzero,
        }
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

    /// A copy may wrap where the loop would never have run the op, which is no overflow of the user's.
    fn copy(&mut self, inst: &Inst, operands: &[Value]) -> Value {
        let attrs = Attrs { overflow: None, notes: Attrs::wrapping().notes, ..inst.attrs.clone() };
        let copy = self.emit(inst.op, operands, attrs, self.function.ty(inst.results[0]).clone());
        if self.nonzero.contains(&inst.results[0]) {
            self.nonzero.insert(copy);
        }
        copy
    }

    fn can_copy(&self, inst: &Inst) -> bool {
        let &[result] = &inst.results[..] else { return false };
        match inst.op {
            Opcode::Constant => true,
            Opcode::DivI => !inst.attrs.signed && self.nonzero.contains(&inst.operands[1]),
            // A copy of float arithmetic may be fused where the original is not, and round otherwise.
            _ if self.function.ty(result).elem().is_some_and(Elem::is_float) => false,
            op => op.info().effect == Effect::Pure,
        }
    }

    /// `value` as computed in front of the loop, if it is the same in every iteration.
    fn invariant(&mut self, value: Value, depth: u32) -> Option<Value> {
        let Some(&inst) = self.inside.get(&value) else {
            return (!self.counted.regions[0].args.contains(&value)).then_some(value);
        };
        if let Some(&copy) = self.copies.get(&value) {
            return Some(copy);
        }
        if !self.can_copy(inst) || depth == MAX_HOISTED_DEPTH {
            return None;
        }
        let operands: Option<Vec<Value>> =
            inst.operands.iter().map(|&operand| self.invariant(operand, depth + 1)).collect();
        let copy = self.copy(inst, &operands?);
        self.copies.insert(value, copy);
        Some(copy)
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
        let mut binary = |op, a, b| self.emit(op, &[a, b], Attrs::wrapping(), ty.clone());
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
