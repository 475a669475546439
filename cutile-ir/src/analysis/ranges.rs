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

use super::{ends_in_jump, interval::Interval, may_jump};
use crate::{
    Assumption, Block, Branch, Elem, ForLoop, Function, Inst, Lane, Opcode, Payload, Predicate,
    Rule, Value,
};

/// A bound on every axis of a grid, since the first may be the longest.
const MAX_BLOCKS: i64 = crate::MAX_GRID[0] as i64;

/// The position of a [`Node`] in its program. Its inputs come before it.
pub(super) type Id = u32;

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Fixed(Interval),
    Parameter(usize, Elem),
    BlockCount(usize),
    BlockId(usize),
    Binary {
        op: Opcode,
        elem: Elem,
        signed: bool,
    },
    Compare {
        predicate: Predicate,
        elem: Elem,
        signed: bool,
    },
    Convert {
        from: Elem,
        signed: bool,
        to: Elem,
    },
    Select,
    /// The counter of a `for`, from its start, end and step.
    Counter {
        elem: Elem,
        signed: bool,
    },
    /// Every value from zero to the input.
    Covers,
    Bounded(i64, i64),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Node {
    pub(super) kind: Kind,
    /// Those that it does not use name [`ALWAYS`].
    pub(super) inputs: [Id; 3],
}

/// The first node of every program: the `i1` that is 1.
pub(super) const ALWAYS: Id = 0;

/// One launch: a word for each parameter, and the grid.
pub(super) type Launch<'a> = (&'a [u64], [u32; 3]);

impl Node {
    #[inline]
    pub(super) fn evaluate(&self, earlier: &[Interval], launch: Option<Launch<'_>>) -> Interval {
        let input = |position: usize| earlier[self.inputs[position] as usize];
        match (self.kind, launch) {
            (Kind::Fixed(interval), _) => interval,
            (Kind::Parameter(slot, elem), Some((arguments, _))) => {
                Interval::of_bits(elem, arguments[slot])
            }
            (Kind::Parameter(_, elem), None) => Interval::any(elem),
            (Kind::BlockCount(axis), Some((_, grid))) => Interval::point(grid[axis].into()),
            (Kind::BlockCount(_), None) => Interval::between(1, MAX_BLOCKS),
            (Kind::BlockId(axis), Some((_, grid))) => {
                Interval { min: 0, max: (i64::from(grid[axis]) - 1).max(0), reached: true }
            }
            (Kind::BlockId(_), None) => Interval::between(0, MAX_BLOCKS - 1),
            (Kind::Binary { op, elem, signed }, _) => {
                Interval::binary(op, elem, signed, input(0), input(1))
            }
            (Kind::Compare { predicate, elem, signed }, _) => {
                Interval::compare(predicate, elem, signed, input(0), input(1))
            }
            (Kind::Convert { from, signed, to }, _) => {
                let (min, max, reached) = input(0).read(from, signed);
                Interval::wrap(to, min, max, reached)
            }
            (Kind::Select, _) => match input(0).as_point() {
                Some(known) => input(if known != 0 { 1 } else { 2 }),
                None => input(1).hull(input(2)),
            },
            (Kind::Counter { elem, signed }, _) => {
                let (first, latest_first, _) = input(0).read(elem, signed);
                let (earliest_end, end, _) = input(1).read(elem, signed);
                let reached =
                    first == latest_first && end == earliest_end && input(2).as_point() == Some(1);
                Interval::wrap(elem, first, (end - 1).max(first), reached)
            }
            (Kind::Covers, _) => Interval {
                min: 0,
                max: input(0).max.max(0),
                reached: input(0).as_point().is_some(),
            },
            (Kind::Bounded(min, max), _) => {
                Interval::between(input(0).min.clamp(min, max), input(0).max.clamp(min, max))
            }
        }
    }
}

/// An `assert` as two `i1` nodes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Check {
    pub(super) number: u32,
    pub(super) condition: Id,
    /// Whether control gets to it.
    pub(super) reached: Id,
}

pub(crate) struct Ranges {
    pub(super) nodes: Vec<Node>,
    pub(super) checks: Vec<Check>,
    /// Each node's value with nothing known of the launch.
    pub(super) intervals: Vec<Interval>,
    by_value: Vec<Option<Id>>,
}

impl Ranges {
    pub(crate) fn of(function: &Function) -> Self {
        let by_value = vec![None; function.types.len()];
        let mut ranges =
            Self { nodes: Vec::new(), checks: Vec::new(), intervals: Vec::new(), by_value };
        ranges.add(Kind::Fixed(Interval::point(1)), &[]);
        for (slot, &parameter) in function.body.args.iter().enumerate() {
            if let Some(elem) = function.ty(parameter).as_int_scalar() {
                ranges.by_value[parameter.index()] =
                    Some(ranges.add(Kind::Parameter(slot, elem), &[]));
            }
        }
        ranges.block(function, &function.body, ALWAYS);
        ranges
    }

    /// The bounds of an integer value that hold for every launch, if any are known.
    pub(crate) fn get(&self, value: Value) -> Option<Interval> {
        Some(self.intervals[(*self.by_value.get(value.index())?)? as usize])
    }

    fn add(&mut self, kind: Kind, given: &[Id]) -> Id {
        let node = Node {
            kind,
            inputs: std::array::from_fn(|position| given.get(position).copied().unwrap_or(ALWAYS)),
        };
        self.intervals.push(node.evaluate(&self.intervals, None));
        self.nodes.push(node);
        self.nodes.len() as Id - 1
    }

    fn node(&mut self, function: &Function, value: Value) -> Id {
        let elem = int_elem(function, value).unwrap_or(Elem::I64);
        self.by_value[value.index()]
            .unwrap_or_else(|| self.add(Kind::Fixed(Interval::any(elem)), &[]))
    }

    fn logic(&mut self, op: Opcode, a: Id, b: Id) -> Id {
        self.add(Kind::Binary { op, elem: Elem::I1, signed: false }, &[a, b])
    }

    fn and(&mut self, reached: Id, condition: Id) -> Id {
        if reached == ALWAYS { condition } else { self.logic(Opcode::AndI, reached, condition) }
    }

    /// Whether control gets to a place that it may or may not get to from one that is `reached`.
    fn perhaps(&mut self, reached: Id) -> Id {
        let unknown = self.add(Kind::Fixed(Interval::any(Elem::I1)), &[]);
        self.and(reached, unknown)
    }

    /// `reached` is whether control gets to `block`.
    fn block(&mut self, function: &Function, block: &Block, mut reached: Id) {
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
    fn plain_inst(&mut self, function: &Function, inst: &Inst, reached: Id) {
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

    fn for_each_axis(&mut self, inst: &Inst, kind: fn(usize) -> Kind) {
        for (axis, result) in inst.results.iter().enumerate() {
            self.by_value[result.index()] = Some(self.add(kind(axis), &[]));
        }
    }

    /// Returns whether control gets past the `if`.
    fn branch(&mut self, function: &Function, inst: &Inst, branch: Branch<'_>, reached: Id) -> Id {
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
            (true, false) if ends_in_jump(otherwise) => then_reached,
            (false, true) if ends_in_jump(then) => otherwise_reached,
            _ => self.perhaps(reached),
        }
    }

    /// Each integer that an `if` gives is a `select` of what its two sides yield.
    fn select_results(&mut self, function: &Function, inst: &Inst, holds: Id, sides: [&Block; 2]) {
        let [Some(then), Some(otherwise)] = sides.map(|side| side.insts.last()) else { return };
        let yielded = then.operands.iter().zip(&otherwise.operands);
        for (&result, (&then, &otherwise)) in inst.results.iter().zip(yielded) {
            if int_elem(function, result).is_some() {
                let inputs = [holds, self.node(function, then), self.node(function, otherwise)];
                self.by_value[result.index()] = Some(self.add(Kind::Select, &inputs));
            }
        }
    }

    fn counted_loop(&mut self, function: &Function, counted: ForLoop<'_>, reached: Id) {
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
    fn transfer(&mut self, function: &Function, inst: &Inst, result: Value) -> Option<Id> {
        let to = int_elem(function, result)?;
        let signed = inst.attrs.signed;
        let from = || int_elem(function, *inst.operands.first()?);
        let kind = match (inst.op, &inst.attrs.payload) {
            (Opcode::Constant, _) => Kind::Fixed(Interval::of_bits(to, inst.splat()?)),
            (Opcode::Iota, _) => {
                let last = i128::from(function.ty(result).as_tile()?.elements()) - 1;
                Kind::Fixed(Interval::wrap(to, 0, last, false))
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
            (op, _) if op.info().rule == Rule::Int(2) && inst.attrs.rounding.is_none() => {
                Kind::Binary { op, elem: to, signed }
            }
            _ => return None,
        };
        let inputs: Vec<Id> =
            inst.operands.iter().map(|&operand| self.node(function, operand)).collect();
        Some(self.add(kind, &inputs))
    }

    /// `if x < 0 { 0 - x } else { x }`, which wraps for the least integer as `absi` does.
    fn magnitude(&mut self, x: Id, elem: Elem) -> Id {
        let zero = self.add(Kind::Fixed(Interval::point(0)), &[]);
        let less = Kind::Compare { predicate: Predicate::Lt, elem, signed: true };
        let is_negative = self.add(less, &[x, zero]);
        let negated = self.add(Kind::Binary { op: Opcode::SubI, elem, signed: true }, &[zero, x]);
        self.add(Kind::Select, &[is_negative, negated, x])
    }
}

fn int_elem(function: &Function, value: Value) -> Option<Elem> {
    match function.ty(value).as_tile()?.lane {
        Lane::Num(elem) if elem.is_int() => Some(elem),
        _ => None,
    }
}
