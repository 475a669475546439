//! The range of every integer value, as a small program over the kernel's arguments.
//!
//! Run with nothing known, it gives bounds that hold for every launch. Run with one launch's
//! arguments and grid, it gives much tighter ones.

use super::{ends_in_jump, interval::Interval, may_jump};
use crate::{
    Assumption, Block, Elem, Function, Inst, Lane, Opcode, Payload, Predicate, Rule, Value,
};

/// The most blocks along one axis of a grid.
const MAX_BLOCKS: i64 = (1 << 24) - 1;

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
                let ((first, latest_first, _), (earliest_end, end, _)) =
                    (input(0).read(elem, signed), input(1).read(elem, signed));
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

    fn perhaps(&mut self, reached: Id) -> Id {
        let unknown = self.add(Kind::Fixed(Interval::any(Elem::I1)), &[]);
        self.and(reached, unknown)
    }

    fn block(&mut self, function: &Function, block: &Block, mut reached: Id) {
        for inst in &block.insts {
            match (inst.op, inst.attrs.notes.check) {
                (Opcode::If, _) => reached = self.branch(function, inst, reached),
                (Opcode::For, _) => self.counted_loop(function, inst, reached),
                (Opcode::Assert, Some(number)) => {
                    let condition = self.node(function, inst.operands[0]);
                    self.checks.push(Check { number, condition, reached });
                }
                (Opcode::BlockId | Opcode::BlockCount, _) => {
                    for (axis, result) in inst.results.iter().enumerate() {
                        let kind = if inst.op == Opcode::BlockId {
                            Kind::BlockId(axis)
                        } else {
                            Kind::BlockCount(axis)
                        };
                        self.by_value[result.index()] = Some(self.add(kind, &[]));
                    }
                }
                _ if inst.regions.is_empty() => {
                    if let Some(&result) = inst.results.first() {
                        self.by_value[result.index()] = self.transfer(function, inst, result);
                    }
                }
                _ => {
                    let inside = self.perhaps(reached);
                    self.block(function, &inst.regions[0], inside);
                }
            }
        }
    }

    /// Returns whether control gets past the `if`.
    fn branch(&mut self, function: &Function, inst: &Inst, reached: Id) -> Id {
        let condition = self.node(function, inst.operands[0]);
        let taken = [condition, self.logic(Opcode::XorI, condition, ALWAYS)]
            .map(|side| self.and(reached, side));
        inst.regions
            .iter()
            .zip(taken)
            .for_each(|(region, taken)| self.block(function, region, taken));
        if !may_jump(inst) {
            for (position, &result) in inst
                .results
                .iter()
                .enumerate()
                .filter(|(_, result)| int_elem(function, **result).is_some())
            {
                let yielded = inst
                    .regions
                    .iter()
                    .filter_map(|region| region.insts.last())
                    .map(|last| last.operands[position]);
                let inputs: Vec<Id> = [condition]
                    .into_iter()
                    .chain(yielded.map(|value| self.node(function, value)))
                    .collect();
                self.by_value[result.index()] = Some(self.add(Kind::Select, &inputs));
            }
            return reached;
        }
        let plain = |region: &Block| !ends_in_jump(region) && !region.insts.iter().any(may_jump);
        match &inst.regions[..] {
            [then, otherwise] if ends_in_jump(then) && plain(otherwise) => taken[1],
            [then, otherwise] if ends_in_jump(otherwise) && plain(then) => taken[0],
            _ => self.perhaps(reached),
        }
    }

    fn counted_loop(&mut self, function: &Function, inst: &Inst, reached: Id) {
        let (counter, signed) = (inst.regions[0].args[0], !inst.attrs.unsigned_bounds);
        let elem = int_elem(function, counter).unwrap_or(Elem::I64);
        let bounds = [0, 1, 2].map(|position| self.node(function, inst.operands[position]));
        self.by_value[counter.index()] = Some(self.add(Kind::Counter { elem, signed }, &bounds));
        let entered =
            self.add(Kind::Compare { predicate: Predicate::Lt, elem, signed }, &bounds[..2]);
        let inside = self.and(reached, entered);
        self.block(function, &inst.regions[0], inside);
    }

    fn transfer(&mut self, function: &Function, inst: &Inst, result: Value) -> Option<Id> {
        let (to, signed) = (int_elem(function, result)?, inst.attrs.signed);
        let from = || int_elem(function, inst.operands[0]);
        let kind = match (inst.op, &inst.attrs.payload) {
            (Opcode::Constant, _) => Kind::Fixed(Interval::of_bits(to, inst.splat()?)),
            (Opcode::Iota, _) => Kind::Fixed(Interval::wrap(
                to,
                0,
                i128::from(function.ty(result).as_tile()?.elements()) - 1,
                false,
            )),
            (Opcode::MinI, _) if inst.attrs.notes.covers => {
                let last = self.node(function, inst.operands[1]);
                return Some(self.add(Kind::Covers, &[last]));
            }
            (Opcode::Assume, Payload::Assumption(Assumption::Bounded { min, max })) => {
                Kind::Bounded(min.unwrap_or(i64::MIN), max.unwrap_or(i64::MAX))
            }
            (Opcode::Assume | Opcode::Broadcast | Opcode::Reshape | Opcode::Permute, _) => {
                return self.by_value[inst.operands[0].index()];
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
}

fn int_elem(function: &Function, value: Value) -> Option<Elem> {
    match function.ty(value).as_tile()?.lane {
        Lane::Num(elem) if elem.is_int() => Some(elem),
        _ => None,
    }
}
