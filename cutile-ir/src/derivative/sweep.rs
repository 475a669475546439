//! Walks the forward code from its end, and applies the rule of each op.
//!
//! By the time it comes to an op, it has passed all that reads the op's result. So the adjoint of that
//! result is complete. A branch becomes a branch on the same condition, each side of which gives the
//! adjoints of the values that it read from outside:
//!
//! ```text
//! y = if c { s = sin x; yield s * w }         d_x, d_w = if c { s = sin x; yield d_y * w * cos x, d_y * s }
//!     else { yield x }                 =>                else { yield d_y, none }
//! ```

use super::{
    Mark, NoDerivative, Obstacle,
    adjoint::{Adjoint, wide},
    padding::{self, ALL_AXES},
};
use crate::{Block, Builder, Inst, Opcode, Rule, Signedness::Signed, Value, Values};
use rustc_hash::{FxHashMap, FxHashSet};

/// What has been added up so far, for each value of the forward code.
pub(super) type Adjoints = FxHashMap<Value, Adjoint>;

/// A pullback that is being built. The files beside this one add the rules.
///
/// It deals in two kinds of value. Those of the forward code name things, and are the keys of its
/// tables. The ops that it builds read what [`current`](Self::current) gives for them.
pub(super) struct Sweep<'a> {
    pub(super) b: Builder<'a>,
    active: &'a FxHashSet<Value>,
    pub(super) read_only: &'a [u32],
    /// Those that the innermost block has added to, and not yet passed on.
    pub(super) adjoints: Adjoints,
    /// For each value that has been computed again, its latest copy.
    pub(super) copies: FxHashMap<Value, Value>,
    /// For each loop, by its first result, the values whose adjoints its pullback was found to carry.
    /// An outer loop builds its body several times, and would otherwise multiply the search for them.
    pub(super) reached_in_loop: FxHashMap<Value, Vec<Value>>,
    error: Option<NoDerivative>,
}

impl<'a> Sweep<'a> {
    pub(super) fn new(b: Builder<'a>, active: &'a FxHashSet<Value>, read_only: &'a [u32]) -> Self {
        Self {
            b,
            active,
            read_only,
            adjoints: Adjoints::default(),
            copies: FxHashMap::default(),
            reached_in_loop: FxHashMap::default(),
            error: None,
        }
    }

    /// The code, or the first op that had no derivative.
    pub(super) fn finish(self) -> Result<Vec<Inst>, NoDerivative> {
        self.error.map_or(Ok(self.b.finish()), Err)
    }

    pub(super) fn refuse(&mut self, inst: &Inst, obstacle: Obstacle) {
        self.error.get_or_insert(NoDerivative { obstacle, loc: inst.loc });
    }

    pub(super) fn is_active(&self, value: Value) -> bool {
        self.active.contains(&value)
    }

    /// The value that holds the forward code's `value` here.
    pub(super) fn current(&self, value: Value) -> Value {
        self.copies.get(&value).copied().unwrap_or(value)
    }

    /// The forward code's `value`, for a rule to compute with: without padding, and [`wide`] if a float.
    pub(super) fn read(&mut self, value: Value) -> Value {
        self.for_computing(self.current(value))
    }

    /// As [`read`](Self::read), for a value that is not the forward code's.
    pub(super) fn for_computing(&mut self, mut value: Value) -> Value {
        let elem = self.b.elem(value);
        if elem.is_float() {
            value = self.b.convert(value, wide(elem), Signed);
        }
        padding::without_padding(&mut self.b, value)
    }

    /// See [`padding::data`].
    pub(super) fn data(&mut self, value: Value, axes: u32) -> Value {
        let tile = self.current(value);
        padding::data(&mut self.b, tile, axes)
    }

    /// See [`padding::combined`].
    pub(super) fn combined(&mut self, inst: &Inst, side: u32) -> Value {
        let result = self.current(inst.result());
        padding::combined(&mut self.b, result, side)
    }

    /// Adds to the adjoint of `value`, if that is active.
    pub(super) fn add(&mut self, value: Value, mut adjoint: Adjoint) {
        if !self.is_active(value) {
            return;
        }
        adjoint.value = self.b.convert(adjoint.value, wide(self.b.elem(value)), Signed);
        if let Some(so_far) = self.adjoints.remove(&value) {
            adjoint = so_far.plus(&mut self.b, adjoint);
        }
        self.adjoints.insert(value, adjoint);
    }

    /// Takes the adjoints of `values` out of the table.
    pub(super) fn take_all(&mut self, values: &[Value]) -> Vec<Option<Adjoint>> {
        values.iter().map(|value| self.adjoints.remove(value)).collect()
    }

    /// Adds each of `adjoints` that exists to that of its counterpart in `values`.
    pub(super) fn add_all(&mut self, values: &[Value], adjoints: &[Option<Adjoint>]) {
        for (&value, adjoint) in values.iter().zip(adjoints) {
            if let Some(adjoint) = *adjoint {
                self.add(value, adjoint);
            }
        }
    }

    /// Starts from the `cotangent` of `output`, in the lanes that are padding in neither.
    pub(super) fn seed(&mut self, output: Value, cotangent: Value) {
        let in_output = self.data(output, ALL_AXES);
        let in_cotangent = padding::data(&mut self.b, cotangent, ALL_AXES);
        let live = self.b.and(in_output, in_cotangent);
        let value = self.for_computing(cotangent);
        self.add(output, Adjoint::new(value, live));
    }

    /// The adjoint of `input`, with its type and its padding. That padding holds zeros.
    pub(super) fn gradient(&mut self, input: Value) -> Value {
        let adjoint = self.adjoints.remove(&input);
        let sum =
            adjoint.unwrap_or_else(|| Adjoint::none(&mut self.b, input)).or_zeros(&mut self.b);
        let data = self.data(input, ALL_AXES);
        self.for_the_user(input, Adjoint::new(sum, data))
    }

    /// `adjoint` as a plain tile, with the type and the padding of the forward code's `primal`.
    pub(super) fn for_the_user(&mut self, primal: Value, adjoint: Adjoint) -> Value {
        let primal = self.current(primal);
        let value = adjoint.or_zeros(&mut self.b);
        let rounded = self.b.convert(value, self.b.elem(primal), Signed);
        padding::padded_as(&mut self.b, primal, rounded)
    }

    /// Passes the adjoints of all that `insts` define back to what they read from outside.
    pub(super) fn reverse(&mut self, insts: &[Inst]) {
        let outer_loc = self.b.loc();
        for inst in insts.iter().rev() {
            let adjoints = self.take_all(&inst.results);
            if adjoints.iter().any(Option::is_some) {
                self.b.set_loc(inst.loc);
                self.apply_rule(inst, &adjoints);
            }
        }
        self.b.set_loc(outer_loc);
    }

    fn apply_rule(&mut self, inst: &Inst, adjoints: &[Option<Adjoint>]) {
        use Opcode::*;
        match (inst.op, inst.attrs.notes.mark, adjoints) {
            (_, Some(Mark::Like), _) => self.add_all(&inst.operands[1..], adjoints),
            (_, Some(Mark::Declared), _) => self.declared(inst, adjoints),
            (_, Some(Mark::Combined), _) => self.refuse(inst, Obstacle::Combiner),
            (_, Some(Mark::Gradient), _) => self.refuse(inst, Obstacle::Gradient),
            (If, ..) => self.branch(inst, adjoints),
            (For | Loop, ..) => self.reverse_loop(inst, adjoints),
            (FToF, ..) => self.add_all(&inst.operands, adjoints),
            (Reduce | Scan, _, &[Some(adjoint)]) => self.fold(inst, adjoint),
            (Reduce | Scan, ..) => self.refuse(inst, Obstacle::Combiner),
            (MmaF, _, &[Some(adjoint)]) => self.product(inst, adjoint),
            (MmaScaled, ..) => self.refuse(inst, Obstacle::ScaledProduct),
            (
                Select | Reshape | Broadcast | Permute | Cat | Extract | Insert,
                _,
                &[Some(adjoint)],
            ) => {
                self.moved(inst, adjoint);
            }
            (op, _, &[Some(adjoint)]) if op == PowI || matches!(op.info().rule, Rule::Float(_)) => {
                self.lanewise(inst, adjoint);
            }
            // What is left makes a float of integers, or loads one through them.
            _ => self.refuse(inst, Obstacle::Bits),
        }
    }

    /// Runs `build` on a list and a table of adjoints of its own, and gives those too.
    pub(super) fn nested<R>(
        &mut self,
        build: impl FnOnce(&mut Self) -> R,
    ) -> (Vec<Inst>, Adjoints, R) {
        let outer_insts = self.b.replace_list(Vec::new());
        let outer_adjoints = std::mem::take(&mut self.adjoints);
        let outcome = build(self);
        let adjoints = std::mem::replace(&mut self.adjoints, outer_adjoints);
        (self.b.replace_list(outer_insts), adjoints, outcome)
    }

    /// The [pair](Adjoint::to_pair) of the adjoint of each of `values`, one after another.
    pub(super) fn pairs(&mut self, values: &[Value], adjoints: &Adjoints) -> Values {
        let mut pairs = Values::new();
        for &value in values {
            let adjoint = adjoints.get(&value).copied();
            let adjoint = adjoint.unwrap_or_else(|| Adjoint::none(&mut self.b, value));
            pairs.extend(adjoint.to_pair(&mut self.b));
        }
        pairs
    }

    fn branch(&mut self, branch: &Inst, adjoints: &[Option<Adjoint>]) {
        let sides = [0, 1].map(|side| {
            self.nested(|this| {
                let Some((end, insts)) = branch.regions[side].insts.split_last() else { return };
                this.recompute(insts);
                this.add_all(&end.operands, adjoints);
                this.reverse(insts);
            })
        });
        let mut reached =
            Vec::from_iter(sides.iter().flat_map(|(_, found, ())| found.keys().copied()));
        reached.sort_unstable();
        reached.dedup();

        let mut inst = self.b.inst(Opcode::If, &[self.current(branch.operands[0])]);
        let mut types = Vec::new();
        for (insts, found, ()) in sides {
            let outer_insts = self.b.replace_list(insts);
            let pairs = self.pairs(&reached, &found);
            types = self.b.types_of(&pairs);
            self.b.end(Opcode::Yield, &pairs);
            inst.regions
                .push(Block { insts: self.b.replace_list(outer_insts), ..Block::default() });
        }
        let results = self.b.emit(inst, types);
        for (value, adjoint) in reached.into_iter().zip(Adjoint::from_pairs(&results)) {
            self.add(value, adjoint);
        }
    }
}
