//! The range of every integer value, as a small program over the kernel's arguments.
//!
//! Run with nothing known, it gives bounds that hold for every launch. Run with one launch's
//! arguments and grid, it gives much tighter ones.
//!
//! ```text
//!                           any launch      n = 1000, 4 blocks
//! block = block id          below 2^24      0 to 3
//! first = block * 256       below 2^32      0 to 768
//! inside = first < n        0 or 1          1
//! ```
//!
//! This file translates the kernel, and [`range_program`](super::range_program) evaluates the result.
//! Control flow becomes data: an `i1` node says whether control *reaches* each place. A value that
//! a loop carries, or that comes from memory, may be anything.

use super::{
    ends_in_jump,
    interval::{Interval, WideInterval},
    may_jump,
    range_program::{ALWAYS, Check, Kind, Node, NodeId},
};
use crate::{
    Assumption, Block, Branch, Elem, ForLoop, Function, Inst, Lane, Opcode, Payload, Predicate,
    Rule, Value,
};

/// The ranges of one function's integers.
pub(crate) struct Ranges {
    pub(super) nodes: Vec<Node>,
    /// The `assert`s that have a number, in source order.
    pub(super) checks: Vec<Check>,
    /// Each node's value with nothing known of the launch.
    pub(super) intervals: Vec<Interval>,
    /// The node of each value of which something is known.
    by_value: Vec<Option<NodeId>>,
}

impl Ranges {
    pub(crate) fn of(function: &Function) -> Self {
        let by_value = vec![None; function.types.len()];
        let mut ranges =
            Self { nodes: Vec::new(), checks: Vec::new(), intervals: Vec::new(), by_value };
        ranges.add(Kind::Fixed(Interval::point(1)), &[]);
        for (position, &parameter) in function.body.args.iter().enumerate() {
            if let Some(elem) = function.ty(parameter).as_int_scalar() {
                let node = ranges.add(Kind::Parameter(position, elem), &[]);
                ranges.by_value[parameter.index()] = Some(node);
            }
        }
        ranges.block(function, &function.body, ALWAYS);
        ranges
    }

    /// The bounds of an integer value that hold for every launch, if any are known.
    pub(crate) fn get(&self, value: Value) -> Option<Interval> {
        // A value that a pass has made since the analysis has no row.
        let node = self.by_value.get(value.index()).copied().flatten()?;
        Some(self.intervals[node as usize])
    }

    /// Appends a node, and evaluates it for any launch.
    fn add(&mut self, kind: Kind, given: &[NodeId]) -> NodeId {
        let mut inputs = [ALWAYS; 3];
        for (input, &id) in inputs.iter_mut().zip(given) {
            *input = id;
        }
        let node = Node { kind, inputs };
        self.intervals.push(node.evaluate(&self.intervals, None));
        self.nodes.push(node);
        self.nodes.len() as NodeId - 1
    }

    /// The node of `value`, or else a new one that allows every value of its type.
    fn node(&mut self, function: &Function, value: Value) -> NodeId {
        let elem = int_elem(function, value).unwrap_or(Elem::I64);
        self.by_value[value.index()]
            .unwrap_or_else(|| self.add(Kind::Fixed(Interval::any(elem)), &[]))
    }

    /// A bitwise op on two `i1` nodes.
    fn logic(&mut self, op: Opcode, left: NodeId, right: NodeId) -> NodeId {
        self.add(Kind::Binary { op, elem: Elem::I1, signed: false }, &[left, right])
    }

    /// Whether control gets from a place that is `reached` to one behind `condition`.
    fn and(&mut self, reached: NodeId, condition: NodeId) -> NodeId {
        if reached == ALWAYS { condition } else { self.logic(Opcode::AndI, reached, condition) }
    }

    /// As [`and`](Self::and), for a condition of which nothing is known.
    fn perhaps(&mut self, reached: NodeId) -> NodeId {
        let unknown = self.add(Kind::Fixed(Interval::any(Elem::I1)), &[]);
        self.and(reached, unknown)
    }

    /// `reached` is whether control gets to `block`.
    fn block(&mut self, function: &Function, block: &Block, mut reached: NodeId) {
        for inst in &block.insts {
            if let Some(branch) = inst.as_branch() {
                reached = self.branch(function, inst, branch, reached);
            } else if let Some(counted) = inst.as_for() {
                self.counted_loop(function, counted, reached);
            } else if let Some(region) = inst.regions.first() {
                let inside = self.perhaps(reached);
                self.block(function, region, inside);
            } else {
                self.plain_inst(function, inst, reached);
            }
        }
    }

    /// An instruction without regions.
    fn plain_inst(&mut self, function: &Function, inst: &Inst, reached: NodeId) {
        match (inst.op, inst.attrs.notes.check, inst.condition()) {
            (Opcode::Assert, Some(number), Some(condition)) => {
                let condition = self.node(function, condition);
                self.checks.push(Check { number, condition, reached });
            }
            (Opcode::BlockId, ..) => self.for_each_axis(inst, Kind::BlockId),
            (Opcode::BlockCount, ..) => self.for_each_axis(inst, Kind::BlockCount),
            _ => {
                if let Some(&result) = inst.results.first() {
                    self.by_value[result.index()] = self.transfer(function, inst, result);
                }
            }
        }
    }

    /// An op that gives one result for each axis of the grid.
    fn for_each_axis(&mut self, inst: &Inst, kind: fn(usize) -> Kind) {
        for (axis, result) in inst.results.iter().enumerate() {
            self.by_value[result.index()] = Some(self.add(kind(axis), &[]));
        }
    }

    /// Returns whether control gets past the `if`.
    fn branch(
        &mut self,
        function: &Function,
        inst: &Inst,
        branch: Branch<'_>,
        reached: NodeId,
    ) -> NodeId {
        let Branch { condition, then, otherwise } = branch;
        let holds = self.node(function, condition);
        let fails = self.logic(Opcode::XorI, holds, ALWAYS);
        let then_reached = self.and(reached, holds);
        let otherwise_reached = self.and(reached, fails);
        self.block(function, then, then_reached);
        self.block(function, otherwise, otherwise_reached);

        let falls_through = |side: &Block| !ends_in_jump(side) && !side.insts.iter().any(may_jump);
        match (falls_through(then), falls_through(otherwise)) {
            (true, true) => {
                self.select_results(function, inst, holds, [then, otherwise]);
                reached
            }
            // One side always leaves, so what follows belongs to the other.
            (true, false) if ends_in_jump(otherwise) => then_reached,
            (false, true) if ends_in_jump(then) => otherwise_reached,
            _ => self.perhaps(reached),
        }
    }

    /// Each integer that an `if` gives is a `select` of what its two sides yield.
    fn select_results(
        &mut self,
        function: &Function,
        inst: &Inst,
        holds: NodeId,
        sides: [&Block; 2],
    ) {
        let [Some(then), Some(otherwise)] = sides.map(|side| side.insts.last()) else { return };
        let yielded = then.operands.iter().zip(&otherwise.operands);
        for (&result, (&then, &otherwise)) in inst.results.iter().zip(yielded) {
            if int_elem(function, result).is_some() {
                let inputs = [holds, self.node(function, then), self.node(function, otherwise)];
                self.by_value[result.index()] = Some(self.add(Kind::Select, &inputs));
            }
        }
    }

    fn counted_loop(&mut self, function: &Function, counted: ForLoop<'_>, reached: NodeId) {
        let elem = int_elem(function, counted.counter).unwrap_or(Elem::I64);
        let signed = counted.sign.is_signed();
        let [start, end, step] = counted.bounds.to_array().map(|bound| self.node(function, bound));
        let counter = self.add(Kind::Counter { elem, signed }, &[start, end, step]);
        self.by_value[counted.counter.index()] = Some(counter);
        let less = Kind::Compare { predicate: Predicate::Lt, elem, signed };
        let is_entered = self.add(less, &[start, end]);
        let inside = self.and(reached, is_entered);
        self.block(function, counted.body, inside);
    }

    /// The node of `result`, if it is an integer of which something can be known.
    fn transfer(&mut self, function: &Function, inst: &Inst, result: Value) -> Option<NodeId> {
        let to = int_elem(function, result)?;
        let signed = inst.attrs.signed;
        let from = || int_elem(function, *inst.operands.first()?);
        let kind = match (inst.op, &inst.attrs.payload) {
            (Opcode::Constant, _) => Kind::Fixed(Interval::of_bits(to, inst.splat()?)),
            (Opcode::Iota, _) => {
                let last = i128::from(function.ty(result).as_tile()?.elements()) - 1;
                Kind::Fixed(WideInterval { min: 0, max: last, is_tight: false }.wrap(to))
            }
            (Opcode::MinI, _) if inst.attrs.notes.covers => {
                let [_, last] = inst.binary()?;
                let last = self.node(function, last);
                return Some(self.add(Kind::Covers, &[last]));
            }
            (Opcode::AbsI, _) => {
                let operand = self.node(function, inst.unary()?);
                return Some(self.magnitude(operand, to));
            }
            (Opcode::Assume, Payload::Assumption(Assumption::Bounded { min, max })) => {
                Kind::Bounded(min.unwrap_or(i64::MIN), max.unwrap_or(i64::MAX))
            }
            // These change no lane's value, and a range holds for all lanes at once.
            (Opcode::Assume | Opcode::Broadcast | Opcode::Reshape | Opcode::Permute, _) => {
                return self.by_value[inst.unary()?.index()];
            }
            (Opcode::ExtI | Opcode::TruncI, _) => {
                Kind::Convert { from: from()?, signed: signed || inst.op == Opcode::TruncI, to }
            }
            (Opcode::CmpI, _) => {
                Kind::Compare { predicate: inst.attrs.predicate?, elem: from()?, signed }
            }
            (Opcode::Select, _) => Kind::Select,
            // The rule for a division holds only for the default rounding, towards zero.
            (op, _) if op.info().rule == Rule::Int(2) && inst.attrs.rounding.is_none() => {
                Kind::Binary { op, elem: to, signed }
            }
            _ => return None,
        };
        // The arms that have not returned take the op's own operands as their inputs.
        let inputs: Vec<NodeId> =
            inst.operands.iter().map(|&operand| self.node(function, operand)).collect();
        Some(self.add(kind, &inputs))
    }

    /// `if x < 0 { 0 - x } else { x }`, which wraps for the least integer as `absi` does.
    fn magnitude(&mut self, x: NodeId, elem: Elem) -> NodeId {
        let zero = self.add(Kind::Fixed(Interval::point(0)), &[]);
        let less = Kind::Compare { predicate: Predicate::Lt, elem, signed: true };
        let is_negative = self.add(less, &[x, zero]);
        let negated = self.add(Kind::Binary { op: Opcode::SubI, elem, signed: true }, &[zero, x]);
        self.add(Kind::Select, &[is_negative, negated, x])
    }
}

/// The element type of a tile of integers.
fn int_elem(function: &Function, value: Value) -> Option<Elem> {
    match function.ty(value).as_tile()?.lane {
        Lane::Num(elem) if elem.is_int() => Some(elem),
        _ => None,
    }
}
