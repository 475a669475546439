//! Where values go: out of branches, round loops, and into folds.
//!
//! A fold may begin before its `reduce`. In a loop with `best = max best, x` and then a `reduce` by
//! `max`, the lanes of `best` gather tiles with different edges. Such an op is an *accumulation*:
//! padding must be kept out of it, as out of the `reduce` itself.
//!
//! ```text
//! result = for .. carrying best = least {      best and result are phis of least and next
//!     next = max best, (load view[i])          an accumulation, since next reaches the reduce
//!     continue next
//! }
//! reduce max result
//! ```

use super::bits::Bits;
use crate::{
    Block, Function, Inst, Opcode, Value,
    analysis::{Definitions, for_each_transfer},
};
use rustc_hash::FxHashMap;

/// The operator of a fold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Operator {
    Sum,
    Product,
    Other { op: Opcode, signed: bool },
}

impl Operator {
    /// That of which `inst` may be a step.
    pub(super) fn of_step(inst: &Inst) -> Option<Self> {
        use Opcode::*;
        match inst.op {
            AddF | SubF | AddI | SubI => Some(Self::Sum),
            MulF | MulI => Some(Self::Product),
            MaxF | MinF | MaxI | MinI | AndI | OrI | XorI => {
                Some(Self::Other { op: inst.op, signed: inst.attrs.signed })
            }
            _ => None,
        }
    }

    /// That of a reduction or a scan which combines by one op.
    fn of_fold(fold: &Inst) -> Option<Self> {
        let is_fold = matches!(fold.op, Opcode::Reduce | Opcode::Scan);
        let [step, _] = &fold.regions.first()?.insts[..] else { return None };
        Self::of_step(step).filter(|_| is_fold && !fold.attrs.notes.moves_lanes)
    }
}

/// A value that a branch or a loop gives, or that a loop carries: where other IRs have a phi.
#[derive(Clone, Copy)]
pub(super) struct Phi {
    pub(super) target: Value,
    /// How many values are defined before the branch or the loop.
    pub(super) defined_before: u32,
}

/// The phis and the accumulations of one function.
#[derive(Default)]
pub(super) struct Flows {
    /// For each value, how many are defined before it.
    pub(super) order: Vec<u32>,
    /// How many values have a place in that order so far.
    defined: u32,
    /// What is passed to each phi, in source order.
    phis: FxHashMap<Value, (Phi, Vec<Value>)>,
    /// The bits along which a value will be folded by an operator.
    folded: FxHashMap<(Value, Operator), Bits>,
}

impl Flows {
    pub(super) fn of(function: &Function) -> Self {
        let mut flows = Self { order: vec![0; function.types.len()], ..Self::default() };
        flows.number_values(&function.body);
        for_each_transfer(&function.body, |source, target| {
            // The result of a reduction is a target too, but no phi.
            if let Some((_, sources)) = flows.phis.get_mut(&target) {
                sources.push(source);
            }
        });
        flows
    }

    /// The phi that defines `target`, if one does, and its sources.
    pub(super) fn phi(&self, target: Value) -> Option<(Phi, &[Value])> {
        self.phis.get(&target).map(|(phi, sources)| (*phi, &sources[..]))
    }

    /// The bits along which `value` will be folded by `operator`.
    pub(super) fn folded(&self, value: Value, operator: Operator) -> Bits {
        self.folded.get(&(value, operator)).copied().unwrap_or_default()
    }

    fn define(&mut self, values: &[Value]) {
        for value in values {
            self.order[value.index()] = self.defined;
            self.defined += 1;
        }
    }

    fn add_phis(&mut self, targets: &[Value]) {
        for &target in targets {
            let phi = Phi { target, defined_before: self.defined };
            self.phis.insert(target, (phi, Vec::new()));
        }
    }

    /// Fills in [`order`](Self::order), and adds each phi without its sources.
    fn number_values(&mut self, block: &Block) {
        self.define(&block.args);
        for inst in &block.insts {
            if inst.op == Opcode::If {
                self.add_phis(&inst.results);
            } else if let Some(parts) = inst.as_loop() {
                self.add_phis(parts.carried);
                self.add_phis(&inst.results);
            }
            inst.regions.iter().for_each(|region| self.number_values(region));
            self.define(&inst.results);
        }
    }

    /// Goes back from each fold through the ops that its operator distributes over.
    pub(super) fn find_accumulations(
        &mut self,
        function: &Function,
        definitions: &Definitions<'_>,
    ) {
        let mut pending = folded_operands(function);
        while let Some((value, operator, bits)) = pending.pop() {
            let known = self.folded.entry((value, operator)).or_default();
            if known.contains(bits) {
                continue;
            }
            *known = *known | bits;
            let (sources, bits) = match (self.phis.get(&value), definitions.get(value)) {
                (Some((_, sources)), _) => (&sources[..], bits),
                (None, Some(inst)) => folded_through(function, inst, operator, bits),
                (None, None) => continue,
            };
            pending.extend(sources.iter().map(|&source| (source, operator, bits)));
        }
        self.share_among_copies(function);
    }

    /// A pullback computes a step again without the fold behind it, and must get the same lanes.
    fn share_among_copies(&mut self, function: &Function) {
        let mut steps = Vec::new();
        let mut by_original = FxHashMap::<u32, Bits>::default();
        function.body.walk(&mut |inst| {
            let Some(original) = inst.attrs.notes.original else { return };
            // The step of an `fma` or an `mma` is its sum.
            let operator = Operator::of_step(inst).unwrap_or(Operator::Sum);
            let bits = by_original.entry(original).or_default();
            *bits = *bits | self.folded(inst.result(), operator);
            steps.push((inst.result(), operator, original));
        });
        for (result, operator, original) in steps {
            self.folded.insert((result, operator), by_original[&original]);
        }
    }
}

/// The tiles that go straight into a fold, each with its operator and the bits that it combines.
fn folded_operands(function: &Function) -> Vec<(Value, Operator, Bits)> {
    let mut found = Vec::new();
    function.body.walk(&mut |inst| {
        if let (Some(operator), Some(tile)) = (Operator::of_fold(inst), inst.unary()) {
            let axis = Bits::of_axis(function.shape(tile), inst.attrs.axis as usize);
            found.push((tile, operator, axis));
        } else if let Some(product) = inst.as_mma() {
            for factor in [product.left, product.right] {
                found.push((factor, Operator::Sum, Bits::of_tile(function.shape(factor))));
            }
        }
    });
    found
}

/// The operands that are folded if the result of `inst` is folded along `bits`, and their own bits.
/// Where lanes move, every bit is taken to be folded.
fn folded_through<'a>(
    function: &Function,
    inst: &'a Inst,
    operator: Operator,
    bits: Bits,
) -> (&'a [Value], Bits) {
    use Opcode::*;
    let operands = &inst.operands[..];
    let every_bit = || Bits::of_tile(function.shape(operands[0]));
    let is_sum = operator == Operator::Sum;
    match inst.op {
        _ if super::moves::is_noted(inst) => (&[], bits),
        _ if Operator::of_step(inst) == Some(operator) => (operands, bits),
        Reshape | Assume | FToF | IToF | ExtI => (operands, bits),
        // Its two sides, but not its condition.
        Select => (&operands[1..], bits),
        Permute | Broadcast => (operands, every_bit()),
        Reduce if Operator::of_fold(inst) == Some(operator) => (operands, every_bit()),
        // A sum distributes over a factor, a dividend and an accumulator.
        MulF | MulI | Fma | NegF if is_sum => (operands, bits),
        DivF if is_sum => (&operands[..1], bits),
        MmaF | MmaI | MmaScaled if is_sum => (&operands[2..3], bits),
        _ => (&[], bits),
    }
}
