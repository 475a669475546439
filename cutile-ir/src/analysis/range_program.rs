//! The straight-line program over intervals that [`Ranges`](super::Ranges) makes of a kernel.
//!
//! Each node gives the interval of one value, from those of earlier nodes. A launch evaluates such a
//! program on the host, so a node is small and evaluating one allocates nothing.
//!
//! ```text
//! 0: Fixed 1                                  n = 1000, 4 blocks
//! 1: Parameter n                              1000
//! 2: BlockId x                                0 to 3
//! 3: Compare <, of nodes 2 and 1              1
//! ```

use super::interval::{Interval, WideInterval};
use crate::{Elem, MAX_GRID, Opcode, Predicate};

/// A bound on every axis of a grid, since the first may be the longest.
const MAX_BLOCKS: i64 = MAX_GRID[0] as i64;

/// The position of a [`Node`] in its program. Its inputs come before it.
pub(super) type NodeId = u32;

/// The first node of every program: the `i1` that is 1.
pub(super) const ALWAYS: NodeId = 0;

/// What a node computes.
#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    /// The same interval in every launch.
    Fixed(Interval),
    /// The kernel's parameter at this position.
    Parameter(usize, Elem),
    /// The number of blocks along this axis.
    BlockCount(usize),
    /// The block's index along this axis.
    BlockId(usize),
    /// An integer op on two inputs.
    Binary { op: Opcode, elem: Elem, signed: bool },
    /// A comparison of two inputs of type `elem`.
    Compare { predicate: Predicate, elem: Elem, signed: bool },
    /// The input, extended or truncated.
    Convert { from: Elem, signed: bool, to: Elem },
    /// The second input if the first holds, and otherwise the third.
    Select,
    /// The counter of a `for`, from its start, end and step.
    Counter { elem: Elem, signed: bool },
    /// Every value from zero to the input: see [`Notes::covers`](crate::Notes::covers).
    Covers,
    /// The input, which an `assume` promises to be within these bounds.
    Bounded(i64, i64),
}

/// One step of the program.
#[derive(Clone, Copy, Debug)]
pub(super) struct Node {
    pub(super) kind: Kind,
    /// Those that it does not use name [`ALWAYS`].
    pub(super) inputs: [NodeId; 3],
}

/// An `assert`, as two `i1` nodes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Check {
    /// Its [`Notes::check`](crate::Notes::check).
    pub(super) number: u32,
    /// Whether it passes.
    pub(super) condition: NodeId,
    /// Whether control gets to it.
    pub(super) reached: NodeId,
}

/// The inputs of one launch.
#[derive(Clone, Copy)]
pub(super) struct Launch<'a> {
    /// A word for each parameter.
    pub(super) arguments: &'a [u64],
    pub(super) grid: [u32; 3],
}

impl Node {
    /// Its interval, given those of the `earlier` nodes. Without a launch, it holds for every one.
    #[inline]
    pub(super) fn evaluate(&self, earlier: &[Interval], launch: Option<Launch<'_>>) -> Interval {
        let input = |position: usize| earlier[self.inputs[position] as usize];
        match (self.kind, launch) {
            (Kind::Fixed(interval), _) => interval,
            (Kind::Parameter(position, elem), Some(launch)) => {
                Interval::of_bits(elem, launch.arguments[position])
            }
            (Kind::Parameter(_, elem), None) => Interval::any(elem),
            (Kind::BlockCount(axis), Some(launch)) => Interval::point(launch.grid[axis].into()),
            (Kind::BlockCount(_), None) => Interval::between(1, MAX_BLOCKS),
            (Kind::BlockId(axis), Some(launch)) => {
                let last = launch.grid[axis].saturating_sub(1);
                Interval { min: 0, max: last.into(), is_tight: true }
            }
            (Kind::BlockId(_), None) => Interval::between(0, MAX_BLOCKS - 1),
            (Kind::Binary { op, elem, signed }, _) => {
                Interval::binary(op, elem, signed, input(0), input(1))
            }
            (Kind::Compare { predicate, elem, signed }, _) => {
                Interval::compare(predicate, elem, signed, input(0), input(1))
            }
            (Kind::Convert { from, signed, to }, _) => input(0).read(from, signed).wrap(to),
            (Kind::Select, _) => match input(0).as_point() {
                Some(0) => input(2),
                Some(_) => input(1),
                None => input(1).hull(input(2)),
            },
            (Kind::Counter { elem, signed }, _) => {
                let start = input(0).read(elem, signed);
                let end = input(1).read(elem, signed);
                // With another step, the counter may pass over the value before the end.
                let is_tight = start.is_point() && end.is_point() && input(2).as_point() == Some(1);
                let last = (end.max - 1).max(start.min);
                WideInterval { min: start.min, max: last, is_tight }.wrap(elem)
            }
            (Kind::Covers, _) => {
                let last = input(0);
                Interval { min: 0, max: last.max.max(0), is_tight: last.as_point().is_some() }
            }
            (Kind::Bounded(min, max), _) => {
                Interval::between(input(0).min.clamp(min, max), input(0).max.clamp(min, max))
            }
        }
    }
}
