//! How far the results of one kernel may differ between the GPU and the CPU.

use crate::kernel::rounding::{Tolerance, rounding_through};
use cutile_ir::{Elem, Function, Opcode, Rounding, Rule};
use std::collections::HashSet;

pub(super) struct Tolerances {
    /// The types that it rounds floats to.
    rounded_to: HashSet<Elem>,
    /// Whether it makes integers of floats, so that rounding can move one by a step.
    truncates: bool,
}

impl Tolerances {
    pub(super) fn of(function: &Function) -> Self {
        let elem_of = |value| function.ty(value).as_tile().map(|tile| tile.lane.elem());
        let mut rounded_to = HashSet::new();
        function.body.walk(&mut |inst| {
            let is_arithmetic = matches!(inst.op.info().rule, Rule::Float(_));
            if is_arithmetic || matches!(inst.op, Opcode::FToF | Opcode::MmaF | Opcode::MmaScaled) {
                rounded_to.extend(elem_of(inst.result()));
            }
            // A GPU's fast functions, and its sums of 8-bit products, keep about as many bits as `f16`.
            let has_narrow_factors = inst.op.is_mma()
                && elem_of(inst.operands[0]).is_some_and(|it| it.is_float() && it.bits() <= 8);
            if has_narrow_factors || inst.attrs.rounding == Some(Rounding::Approx) {
                rounded_to.insert(Elem::F16);
            }
        });
        Self { rounded_to, truncates: function.body.any(|inst| inst.op == Opcode::FToI) }
    }

    /// For a result of type `elem`.
    pub(super) fn for_elem(&self, elem: Elem) -> Tolerance {
        let may_step = self.truncates && elem.is_int() && elem != Elem::I1;
        let relative = rounding_through(self.rounded_to.iter().copied(), elem);
        Tolerance { relative, absolute: if may_step { 1.0 } else { 0.0 } }
    }
}
