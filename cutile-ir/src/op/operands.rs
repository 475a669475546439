//! The operands of an instruction, by name.
//!
//! Each method gives `None` for an op of another kind, or one that lacks an operand or a region. So
//! a pass both recognizes an op and takes it apart with one `if let`.

use crate::{Block, Inst, Opcode, Signedness, Value, Values};
use std::ops::Range;

/// A load, a store or an atomic update through a view.
#[derive(Clone, Copy, Debug)]
pub struct ViewAccess<'a> {
    /// The view.
    pub view: Value,
    /// Which tile, along each tile axis.
    pub index: &'a [Value],
    /// The tile that it writes, unless it is a load.
    pub stored: Option<Value>,
}

/// A load, a store or an atomic update through pointers.
#[derive(Clone, Copy, Debug)]
pub struct PointerAccess {
    /// The addresses.
    pub pointers: Value,
    /// The tile that it writes, unless it is a load.
    pub stored: Option<Value>,
}

/// A `make_tensor_view`.
#[derive(Clone, Copy, Debug)]
pub struct TensorParts<'a> {
    /// The address of the first element.
    pub base: Value,
    /// A value for each extent, and then each stride, that the tensor's type leaves unknown.
    pub unknowns: &'a [Value],
}

/// What a `for` counts: from `start`, by `step`, while below `end`.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    /// The counter's first value.
    pub start: Value,
    /// The counter stays below this.
    pub end: Value,
    /// What each iteration adds.
    pub step: Value,
}

impl Bounds {
    /// The start, the end and the step.
    pub fn to_array(self) -> [Value; 3] {
        [self.start, self.end, self.step]
    }
}

/// A `for`. [`Inst::as_loop`] has the values that it carries.
#[derive(Clone, Copy, Debug)]
pub struct ForLoop<'a> {
    /// What it counts.
    pub bounds: Bounds,
    /// How it compares the counter with the end.
    pub sign: Signedness,
    /// The counter, as the body sees it.
    pub counter: Value,
    /// The body.
    pub body: &'a Block,
}

/// A `for` or a `loop`.
#[derive(Clone, Copy, Debug)]
pub struct LoopParts<'a> {
    /// The carried values before the first iteration.
    pub initial: &'a [Value],
    /// The carried values, as the body sees them.
    pub carried: &'a [Value],
    /// The body.
    pub body: &'a Block,
}

/// An `if`.
#[derive(Clone, Copy, Debug)]
pub struct Branch<'a> {
    /// A scalar `i1`.
    pub condition: Value,
    /// What runs if it holds.
    pub then: &'a Block,
    /// What runs if it does not.
    pub otherwise: &'a Block,
}

/// A product of matrices, of any of the three kinds.
#[derive(Clone, Copy, Debug)]
pub struct Mma {
    /// The matrix of `[M, K]`.
    pub left: Value,
    /// The matrix of `[K, N]`.
    pub right: Value,
    /// The matrix of `[M, N]` that the product is added to.
    pub accumulator: Value,
}

/// An `extract` or an `insert`.
#[derive(Clone, Copy, Debug)]
pub struct Slice<'a> {
    /// The tile that is cut into parts.
    pub whole: Value,
    /// The result of an `extract`, or what an `insert` puts in.
    pub part: Value,
    /// Which part, along each axis.
    pub index: &'a [Value],
}

impl Inst {
    /// The first result: the only one of most ops, and the tile of a load.
    ///
    /// # Panics
    /// If it has no result.
    #[track_caller]
    pub fn result(&self) -> Value {
        self.results[0]
    }

    /// The operand of an instruction that has exactly one.
    pub fn unary(&self) -> Option<Value> {
        let &[operand] = &self.operands[..] else { return None };
        Some(operand)
    }

    /// The left and the right operand of an instruction that has exactly two.
    pub fn binary(&self) -> Option<[Value; 2]> {
        self.operands[..].try_into().ok()
    }

    /// The condition of an `if`, an `assert` or a `select`.
    pub fn condition(&self) -> Option<Value> {
        let has_one = matches!(self.op, Opcode::If | Opcode::Assert | Opcode::Select);
        self.operands.first().copied().filter(|_| has_one)
    }

    /// The parts of an access through a view.
    pub fn view_access(&self) -> Option<ViewAccess<'_>> {
        match (self.op, &self.operands[..]) {
            (Opcode::LoadView, &[view, ref index @ ..]) => {
                Some(ViewAccess { view, index, stored: None })
            }
            (Opcode::StoreView, &[stored, view, ref index @ ..])
            | (Opcode::AtomicView, &[view, ref index @ .., stored]) => {
                Some(ViewAccess { view, index, stored: Some(stored) })
            }
            _ => None,
        }
    }

    /// [`ViewAccess::index`], to change it. It is empty for any other op.
    pub fn view_index_mut(&mut self) -> &mut [Value] {
        match (self.op, &mut self.operands[..]) {
            (Opcode::LoadView, [_, index @ ..])
            | (Opcode::StoreView, [_, _, index @ ..])
            | (Opcode::AtomicView, [_, index @ .., _]) => index,
            _ => &mut [],
        }
    }

    /// The parts of an access through pointers.
    pub fn pointer_access(&self) -> Option<PointerAccess> {
        match (self.op, &self.operands[..]) {
            (Opcode::LoadPtr, &[pointers]) => Some(PointerAccess { pointers, stored: None }),
            (Opcode::StorePtr | Opcode::AtomicRmw, &[pointers, stored])
            | (Opcode::AtomicCas, &[pointers, _, stored]) => {
                Some(PointerAccess { pointers, stored: Some(stored) })
            }
            _ => None,
        }
    }

    /// The parts of a `make_tensor_view`.
    pub fn tensor_parts(&self) -> Option<TensorParts<'_>> {
        let (&base, unknowns) = self.operands.split_first()?;
        (self.op == Opcode::MakeTensor).then_some(TensorParts { base, unknowns })
    }

    /// The tensor of an op that makes a view of tiles, of any kind.
    pub fn viewed_tensor(&self) -> Option<Value> {
        use Opcode::{MakeGatherScatter, MakePartition, MakeStrided};
        self.unary().filter(|_| matches!(self.op, MakePartition | MakeStrided | MakeGatherScatter))
    }

    /// The parts of a `for`.
    pub fn as_for(&self) -> Option<ForLoop<'_>> {
        if self.op != Opcode::For {
            return None;
        }
        let &[start, end, step, ..] = &self.operands[..] else { return None };
        let [body] = &self.regions[..] else { return None };
        let sign = Signedness::of(!self.attrs.unsigned_bounds);
        let counter = *body.args.first()?;
        Some(ForLoop { bounds: Bounds { start, end, step }, sign, counter, body })
    }

    /// Makes a `for` count something else, and gives its body `counter`. Any other op stays as it is.
    pub fn set_counting(&mut self, bounds: Bounds, sign: Signedness, counter: Value) {
        if self.as_for().is_some() {
            self.operands[..3].copy_from_slice(&bounds.to_array());
            self.attrs.unsigned_bounds = !sign.is_signed();
            self.regions[0].args[0] = counter;
        }
    }

    /// Where the carried values lie among a loop's operands, and among its body's arguments.
    fn carried_ranges(&self) -> Option<[Range<usize>; 2]> {
        let (bounds, counters) = match self.op {
            Opcode::For => (3, 1),
            Opcode::Loop => (0, 0),
            _ => return None,
        };
        Some([bounds..self.operands.len(), counters..self.regions.first()?.args.len()])
    }

    /// The parts that a `for` and a `loop` both have.
    pub fn as_loop(&self) -> Option<LoopParts<'_>> {
        let [initial, carried] = self.carried_ranges()?;
        let body = self.regions.first()?;
        Some(LoopParts {
            initial: self.operands.get(initial)?,
            carried: body.args.get(carried)?,
            body,
        })
    }

    /// Makes a loop carry one more value, which begins as `initial` and which the body sees as
    /// `carried`. The caller adds it to each `continue`, and to the results.
    pub fn push_carried(&mut self, initial: Value, carried: Value) {
        if self.as_loop().is_some() {
            self.operands.push(initial);
            self.regions[0].args.push(carried);
        }
    }

    /// Makes a loop carry only the values whose positions pass `keep`. The caller takes the others
    /// out of each `continue`, and out of the results.
    pub fn retain_carried(&mut self, keep: impl Fn(usize) -> bool) {
        let Some([initial, carried]) = self.carried_ranges() else { return };
        // The bounds and the counter, which come first, always stay.
        let retain_from = |values: &mut Values, first: usize| {
            let mut position = 0;
            values.retain(|_| {
                let stays = position < first || keep(position - first);
                position += 1;
                stays
            });
        };
        retain_from(&mut self.operands, initial.start);
        retain_from(&mut self.regions[0].args, carried.start);
    }

    /// The parts of an `if`.
    pub fn as_branch(&self) -> Option<Branch<'_>> {
        if self.op != Opcode::If {
            return None;
        }
        let [then, otherwise] = &self.regions[..] else { return None };
        Some(Branch { condition: self.unary()?, then, otherwise })
    }

    /// The parts of a product of matrices.
    pub fn as_mma(&self) -> Option<Mma> {
        let &[left, right, accumulator, ..] = &self.operands[..] else { return None };
        self.op.is_mma().then_some(Mma { left, right, accumulator })
    }

    /// The parts of an `extract` or an `insert`.
    pub fn as_slice(&self) -> Option<Slice<'_>> {
        match (self.op, &self.operands[..], &self.results[..]) {
            (Opcode::Extract, &[whole, ref index @ ..], &[part])
            | (Opcode::Insert, &[part, whole, ref index @ ..], _) => {
                Some(Slice { whole, part, index })
            }
            _ => None,
        }
    }
}
