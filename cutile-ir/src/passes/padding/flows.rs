//! Where values go: out of branches, round loops, and into folds.
//!
//! A fold may begin before its `reduce`. In a loop with `best = max best, x` and then a `reduce` by
//! `max`, the lanes of `best` gather tiles with different edges. Such an op is an *accumulation*:
//! padding must be kept out of it, as out of the `reduce` itself.

use super::{bits::Bits, combine::Junction, shape_of};
use crate::{Block, Function, Inst, Opcode, Value, analysis::Definitions};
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

#[derive(Default)]
pub(super) struct Flows {
    /// For each value, how many are defined before it.
    pub(super) order: Vec<u32>,
    defined: u32,
    /// What is passed to each junction, in source order.
    junctions: FxHashMap<Value, (Junction, Vec<Value>)>,
    /// The bits along which a value will be folded by an operator.
    folded: FxHashMap<(Value, Operator), Bits>,
}

impl Flows {
    pub(super) fn of(function: &Function) -> Self {
        let mut flows = Self { order: vec![0; function.types.len()], ..Self::default() };
        flows.block(&function.body, None, None);
        flows
    }

    pub(super) fn junction(&self, target: Value) -> Option<(Junction, &[Value])> {
        self.junctions.get(&target).map(|(junction, sources)| (*junction, &sources[..]))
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

    fn open(&mut self, targets: &[Value], is_carried: bool) {
        for &target in targets {
            let junction = Junction { target, defined_before: self.defined, is_carried };
            self.junctions.insert(target, (junction, Vec::new()));
        }
    }

    fn pass(&mut self, sources: &[Value], targets: &[Value]) {
        for (&source, target) in sources.iter().zip(targets) {
            self.junctions.entry(*target).and_modify(|(_, sources)| sources.push(source));
        }
    }

    /// What an iteration of a `for` begins with is also what the loop gives, if there is no more.
    fn carry(&mut self, sources: &[Value], repeat: &Inst) {
        self.pass(sources, repeat.as_loop().map_or(&[], |parts| parts.carried));
        if repeat.op == Opcode::For {
            self.pass(sources, &repeat.results);
        }
    }

    fn block(&mut self, block: &Block, parent: Option<&Inst>, innermost_loop: Option<&Inst>) {
        self.define(&block.args);
        for inst in &block.insts {
            match (inst.op, parent, innermost_loop) {
                (Opcode::If, ..) => self.open(&inst.results, false),
                (Opcode::Yield, Some(left), _) | (Opcode::Break, _, Some(left)) => {
                    self.pass(&inst.operands, &left.results);
                }
                (Opcode::Continue, _, Some(repeat)) => self.carry(&inst.operands, repeat),
                _ => {}
            }
            if let Some(parts) = inst.as_loop() {
                self.open(parts.carried, true);
                self.open(&inst.results, inst.op == Opcode::For);
                self.carry(parts.initial, inst);
            }
            let inner_loop = inst.as_loop().map(|_| inst).or(innermost_loop);
            inst.regions.iter().for_each(|region| self.block(region, Some(inst), inner_loop));
            self.define(&inst.results);
        }
    }

    /// Goes back from each fold through the ops that its operator distributes over.
    pub(super) fn find_accumulations(
        &mut self,
        function: &Function,
        definitions: &Definitions<'_>,
    ) {
        let every_bit = |value| Bits::of_tile(shape_of(function, value));
        let mut pending = Vec::new();
        function.body.walk(&mut |inst| {
            if let (Some(operator), Some(tile)) = (Operator::of_fold(inst), inst.unary()) {
                let axis = Bits::of_axis(shape_of(function, tile), inst.attrs.axis as usize);
                pending.push((tile, operator, axis));
            } else if let Some(product) = inst.as_mma() {
                let factors = [product.left, product.right];
                pending.extend(factors.map(|tile| (tile, Operator::Sum, every_bit(tile))));
            }
        });
        while let Some((value, operator, bits)) = pending.pop() {
            let known = self.folded.entry((value, operator)).or_default();
            if known.contains(bits) {
                continue;
            }
            *known = *known | bits;
            let mut visit = |sources: &[Value], bits| {
                pending.extend(sources.iter().map(|&source| (source, operator, bits)));
            };
            if let Some((_, sources)) = self.junctions.get(&value) {
                visit(sources, bits);
                continue;
            }
            let Some(inst) = definitions.get(value) else { continue };
            let operands = &inst.operands[..];
            let is_sum = operator == Operator::Sum;
            use Opcode::*;
            match inst.op {
                _ if Operator::of_step(inst) == Some(operator) => visit(operands, bits),
                Reshape | Assume | FToF | IToF | ExtI => visit(operands, bits),
                Select => visit(&operands[1..], bits),
                Permute | Broadcast => visit(operands, every_bit(operands[0])),
                Reduce if Operator::of_fold(inst) == Some(operator) => {
                    visit(operands, every_bit(operands[0]));
                }
                MulF | MulI | Fma | NegF if is_sum => visit(operands, bits),
                DivF if is_sum => visit(&operands[..1], bits),
                MmaF | MmaI | MmaScaled if is_sum => visit(&operands[2..3], bits),
                _ => {}
            }
        }
    }
}
