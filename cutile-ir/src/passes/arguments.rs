//! Tells the compiler what a launch knows of its arguments. Wide loads, TMA and unmasked access all
//! depend on alignment, unit strides and divisibility, which it cannot find for itself.
//!
//! With `n` a multiple of 64, and `stride` equal to 1:
//!
//! ```text
//!                                            n = assume div_by<64> n
//! tensor = make_tensor p, n, stride    =>    tensor = make_tensor p, n : strides=[1]
//! load tiles of 64                           load tiles of 64, in_bounds
//! ```

use super::Specialization;
use crate::{Assumption, Builder, Function, Inst, Opcode, Type, Value, ViewKind, ViewType};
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

    /// Its value, if the range allows only one.
    fn constant(self) -> Option<i64> {
        self.range.filter(|(min, max)| min == max).map(|(min, _)| min)
    }
}

/// Writes the launch's facts into the types of tensors and views, and into `assume`s.
pub(super) fn assume(function: &mut Function, launch: &Specialization<'_>) {
    let parameters = function.body.args.iter().copied();
    let facts: Vec<(Value, Fact)> = parameters.zip(launch.facts.iter().copied()).collect();

    // This comes first, since it looks for the parameters themselves among the operands.
    let mut tensors = Tensors { facts: facts.iter().copied().collect(), ..Tensors::default() };
    let Function { body, types, .. } = function;
    body.walk_mut(&mut |inst| tensors.refine(inst, types));

    promise_parameters(function, &facts);
}

/// Begins the function with a [`promise`] for each parameter, which its code then reads instead.
fn promise_parameters(function: &mut Function, facts: &[(Value, Fact)]) {
    let mut b = Builder::new(function, function.loc);
    let promised: FxHashMap<Value, Value> =
        facts.iter().map(|&(value, fact)| (value, promise(&mut b, value, fact))).collect();
    let prologue = b.finish();
    function.body.walk_mut(&mut |inst| {
        inst.uses_mut().for_each(|value| *value = promised.get(value).copied().unwrap_or(*value));
    });
    function.body.insts.splice(0..0, prologue);
}

/// A value equal to `parameter`, of which the compiler knows `fact`.
fn promise(b: &mut Builder<'_>, parameter: Value, fact: Fact) -> Value {
    if let Some(constant) = fact.constant() {
        return b.number_like(constant, parameter);
    }
    let mut value = parameter;
    if let Some((min, max)) = fact.range {
        value = b.assume(value, Assumption::Bounded { min: Some(min), max: Some(max) });
    }
    if fact.divisor > 1 {
        let divisor = fact.divisor;
        value = b.assume(value, Assumption::DivBy { divisor, every: None, along: None });
    }
    value
}

/// Carries the facts from parameters to tensors, from those to views, and from those to accesses.
#[derive(Default)]
struct Tensors {
    facts: FxHashMap<Value, Fact>,
    /// For each tensor and each view, a divisor of the extent along each tensor axis.
    divisors: FxHashMap<Value, Vec<u64>>,
}

impl Tensors {
    fn fact(&self, value: Value) -> Fact {
        self.facts.get(&value).copied().unwrap_or(Fact::NONE)
    }

    fn refine(&mut self, inst: &mut Inst, types: &mut [Type]) {
        if inst.op == Opcode::MakeTensor {
            self.refine_tensor(inst, &mut types[inst.result().index()]);
        } else if let Some(tensor) = inst.viewed_tensor() {
            self.refine_view(inst.result(), tensor, types);
        } else if let Some(access) = inst.view_access().filter(|_| inst.op != Opcode::AtomicView)
            && let Type::View(view) = &types[access.view.index()]
            && let Some(divisors) = self.divisors.get(&access.view)
        {
            inst.attrs.in_bounds = whole_axes(view, divisors);
        }
    }

    /// Moves a tensor's constant extents and strides from its operands into its type.
    fn refine_tensor(&mut self, inst: &mut Inst, ty: &mut Type) {
        let Some(parts) = inst.tensor_parts() else { return };
        let Type::Tensor(tensor) = ty else { return };
        let tensor = Arc::make_mut(tensor);

        let mut given = parts.unknowns.iter();
        let divisors = tensor.shape.iter().map(|extent| match extent {
            None => given.next().map_or(1, |&value| self.fact(value).divisor),
            Some(_) => 1,
        });
        self.divisors.insert(inst.result(), divisors.collect());

        let numbers = tensor.shape.iter_mut().chain(&mut tensor.strides);
        let mut operands = vec![parts.base];
        for (number, &value) in numbers.filter(|number| number.is_none()).zip(parts.unknowns) {
            // A type has no place for an extent or a stride of zero.
            *number = self.fact(value).constant().filter(|&constant| constant > 0);
            if number.is_none() {
                operands.push(value);
            }
        }
        inst.operands = operands.into();
    }

    /// A view's type holds that of its tensor, which may have changed.
    fn refine_view(&mut self, view: Value, tensor: Value, types: &mut [Type]) {
        if let Type::Tensor(refined) = types[tensor.index()].clone()
            && let Type::View(ty) = &mut types[view.index()]
        {
            Arc::make_mut(ty).tensor = refined;
        }
        self.divisors.insert(view, self.divisors.get(&tensor).cloned().unwrap_or_default());
    }
}

/// The tile axes along which no tile is partial, as the bits of [`Attrs::in_bounds`](crate::Attrs).
fn whole_axes(view: &ViewType, divisors: &[u64]) -> u32 {
    if view.kind != ViewKind::Partition {
        return 0;
    }
    // Both numbers are powers of two, so the greater is a multiple of the other.
    let is_whole = |&axis: &usize| {
        let divisor = divisors.get(view.axes[axis] as usize);
        divisor.is_some_and(|&divisor| divisor >= view.tile[axis].into())
    };
    (0..view.tile.len()).filter(is_whole).map(|axis| 1 << axis).sum()
}
