//! A function as a flat list of steps over numbered slots, each of which holds one tile at a time.

mod liveness;
mod lower;

use crate::{lanewise::Fast, print::Format, shape::Axis};
use cutile_ir::{Attrs, Elem, Loc, Opcode, Shape, TensorType, ViewType};
pub(crate) use lower::lower;
use std::sync::Arc;

/// A function, ready to run.
pub(crate) struct Plan {
    pub params: Vec<Reg>,
    /// Steps that give every block the same scalars and views. Each thread runs them once.
    pub prologue: Vec<Step>,
    pub body: Vec<Step>,
    pub slots: usize,
    pub prints: bool,
    /// A rough guess at the nanoseconds that a block takes.
    pub cost: u64,
}

/// Where a value lives, and its type.
#[derive(Clone)]
pub(crate) struct Reg {
    pub slot: usize,
    /// Pointers, views and tokens count as `i64`.
    pub elem: Elem,
    /// What a pointer or view refers to.
    pub pointee: Option<Elem>,
    pub lanes: usize,
    pub shape: Shape,
}

impl Reg {
    /// The bytes of one lane.
    #[inline]
    pub fn width(&self) -> usize {
        self.elem.bytes()
    }
}

/// An instruction with slots for values.
pub(crate) struct Op {
    pub code: Opcode,
    /// The rounding is filled in where the op has a default.
    pub attrs: Attrs,
    pub ins: Vec<Reg>,
    /// The results, apart from a token.
    pub outs: Vec<Reg>,
    pub mask: Option<usize>,
    pub padding: Option<usize>,
    /// Tokens have slots only in a plan for the shuffle mode.
    pub token_in: Option<usize>,
    pub token_out: Option<usize>,
    /// The type of the view among its operands.
    pub view: Option<Arc<ViewType>>,
    /// The type of the tensor that it makes.
    pub tensor: Option<Arc<TensorType>>,
    pub loc: Loc,
}

impl Op {
    /// What the first pointer or view among its operands refers to.
    pub fn pointee(&self) -> Elem {
        self.ins.iter().find_map(|reg| reg.pointee).unwrap_or(Elem::I8)
    }
}

/// The region of a reduction or scan.
pub(crate) struct Combiner {
    /// For each operand, the slots of the earlier value and the later one.
    pub args: Vec<[usize; 2]>,
    pub steps: Vec<Step>,
    pub yields: Vec<usize>,
    /// Whether it is all lane-wise, so that one run can combine many pairs.
    pub wide: bool,
}

/// The slots and type of a counted loop's bounds.
#[derive(Clone)]
pub(crate) struct Counter {
    pub slot: usize,
    pub start: usize,
    pub end: usize,
    pub step: usize,
    pub elem: Elem,
    pub signed: bool,
    pub loc: Loc,
}

/// One thing for the machine to do. Targets are positions in the same list.
pub(crate) enum Step {
    /// Each lane of the result follows from that lane of the operands.
    Lanewise(Box<Op>, Option<Fast>),
    /// Lanes move along these axes.
    Rearrange(Box<Op>, Vec<Axis>),
    Fold(Box<Op>, Box<Combiner>),
    Memory(Box<Op>),
    Print(Box<Op>, Format),
    /// Any other op without regions.
    Other(Box<Op>),
    Copy {
        from: usize,
        to: usize,
    },
    Swap(usize, usize),
    /// Repeats a scalar for each pair that a wide combiner is working on.
    Spread {
        from: usize,
        to: usize,
    },
    Jump(usize),
    JumpUnless {
        condition: usize,
        target: usize,
        loc: Loc,
    },
    /// Sets the counter, and jumps out of the loop if its range is empty.
    Enter(Box<Counter>, usize),
    /// Advances the counter, and jumps back unless it has reached the end.
    Next(Box<Counter>, usize),
    Return,
}
