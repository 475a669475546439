//! Tells the compiler what a launch knows of its arguments. Wide loads, TMA and unmasked access all
//! depend on alignment, unit strides and divisibility, which it cannot find for itself.

use super::{Specialization, with_body};
use crate::{Assumption, Function, Inst, Opcode, Payload, Type, Value, ViewKind, ViewType};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// What is known of one parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fact {
    /// A power of two that divides it. For a pointer this is in bytes.
    pub divisor: u64,
    /// Its least and greatest value, if it is an integer.
    pub range: Option<(i64, i64)>,
}

impl Fact {
    /// Nothing.
    pub const NONE: Self = Self { divisor: 1, range: None };

    fn constant(self) -> Option<i64> {
        self.range.filter(|(min, max)| min == max).map(|(min, _)| min)
    }
}

pub(super) fn assume(function: &mut Function, launch: &Specialization<'_>) {
    let facts = launch.facts;
    with_body(function, |function, body| {
        let known: FxHashMap<Value, Fact> =
            body.args.iter().copied().zip(facts.iter().copied()).collect();
        let (mut prologue, mut replaced, loc) = (Vec::new(), FxHashMap::default(), function.loc);
        for (&parameter, &fact) in body.args.iter().zip(facts) {
            let (ty, mut value) = (function.ty(parameter).clone(), parameter);
            if let Some(constant) = fact.constant() {
                value = function.append_splat(&mut prologue, constant as u64, ty, loc);
            } else {
                let bounded = fact
                    .range
                    .map(|(min, max)| Assumption::Bounded { min: Some(min), max: Some(max) });
                let divisible = (fact.divisor > 1).then_some(Assumption::DivBy {
                    divisor: fact.divisor,
                    every: None,
                    along: None,
                });
                for promise in bounded.into_iter().chain(divisible) {
                    let attrs = Payload::Assumption(promise).into();
                    value = function.append(
                        &mut prologue,
                        Opcode::Assume,
                        &[value],
                        attrs,
                        ty.clone(),
                        loc,
                    );
                }
            }
            replaced.insert(parameter, value);
        }

        // For each tensor, and then each view, the divisor of the extent along each tensor axis.
        let mut divisors: FxHashMap<Value, Vec<u64>> = FxHashMap::default();
        body.walk_mut(&mut |inst| {
            match inst.op {
                Opcode::MakeTensor => {
                    let fact = |value: &Value| known.get(value).copied().unwrap_or(Fact::NONE);
                    let extents = &inst.operands[1..=inst.operands.len() / 2];
                    divisors.insert(
                        inst.results[0],
                        extents.iter().map(|extent| fact(extent).divisor).collect(),
                    );
                    fix_constants(function, inst, |value| fact(&value).constant());
                }
                Opcode::MakePartition | Opcode::MakeStrided | Opcode::MakeGatherScatter => {
                    let (view, tensor) = (inst.results[0], inst.operands[0]);
                    if let (Type::View(old), Type::Tensor(tensor)) =
                        (function.ty(view), function.ty(tensor))
                    {
                        function.types[view.index()] = Type::View(Arc::new(ViewType {
                            tensor: tensor.clone(),
                            ..(**old).clone()
                        }));
                    }
                    divisors.insert(view, divisors.get(&tensor).cloned().unwrap_or_default());
                }
                Opcode::LoadView | Opcode::StoreView => {
                    let view = inst.operands[usize::from(inst.op == Opcode::StoreView)];
                    if let (Type::View(view), Some(divisors)) =
                        (function.ty(view), divisors.get(&view))
                    {
                        inst.attrs.in_bounds = whole_axes(view, divisors);
                    }
                }
                _ => {}
            }
            inst.uses_mut()
                .for_each(|value| *value = replaced.get(value).copied().unwrap_or(*value));
        });
        body.insts.splice(0..0, prologue);
    });
}

/// Moves a tensor's constant extents and strides from its operands into its type.
fn fix_constants(
    function: &mut Function,
    inst: &mut Inst,
    constant: impl Fn(Value) -> Option<i64>,
) {
    let Type::Tensor(tensor) = &mut function.types[inst.results[0].index()] else { return };
    let (tensor, given) = (Arc::make_mut(tensor), inst.operands.drain(1..).collect::<Vec<_>>());
    let unknown =
        tensor.shape.iter_mut().chain(&mut tensor.strides).filter(|number| number.is_none());
    for (number, value) in unknown.zip(given) {
        *number = constant(value).filter(|&constant| constant > 0);
        inst.operands.extend(number.is_none().then_some(value));
    }
}

/// The tile axes along which no tile is partial, as bits.
fn whole_axes(view: &ViewType, divisors: &[u64]) -> u32 {
    let whole = |axis: &usize| {
        divisors
            .get(view.axes[*axis] as usize)
            .is_some_and(|&divisor| divisor >= view.tile[*axis].into())
    };
    (0..view.tile.len())
        .filter(whole)
        .filter(|_| view.kind == ViewKind::Partition)
        .map(|axis| 1 << axis)
        .sum()
}
