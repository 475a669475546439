//! What a kernel does with its floats.
//!
//! Most are only computed with, like `a` in `a * x + y`. A float *steers* if an integer or a `bool`
//! depends on it, like `t` in `if x < t` or `t as usize`: only then can it decide which elements a
//! kernel touches, or whether a check fails.

use crate::kernel::{
    handles::{Handles, defined_by, takes_any},
    instance::Instance,
};
use cutile_ir::{Effect, Elem, Function, Inst, Lane, Opcode, Value};
use std::collections::HashSet;

pub(in crate::kernel) struct Floats {
    /// For each parameter, the bits of its mantissa if it is a float that does not steer, or else 0.
    pub(super) idle_bits: Vec<u64>,
    /// The types that the kernel converts floats to.
    pub(super) rounded_to: HashSet<Elem>,
}

impl Floats {
    pub(in crate::kernel) fn of(instance: &Instance) -> Self {
        let function = &instance.function;
        let handles = Handles::of(instance);
        let idle_bits = function.body.args.iter().map(|&parameter| {
            let mantissa = match number_type(function, parameter) {
                Some(Elem::BF16) => 7,
                Some(Elem::F16) => 10,
                Some(Elem::F32) => 23,
                Some(Elem::F64) => 52,
                _ => return 0,
            };
            let reach = Reach { values: HashSet::from([parameter]), tensors: HashSet::new() };
            if reach.steers(function, &handles) { 0 } else { (1 << mantissa) - 1 }
        });
        let mut rounded_to = HashSet::new();
        function.body.walk(&mut |inst| {
            if inst.op == Opcode::FToF {
                rounded_to.extend(number_type(function, inst.results[0]));
            }
        });
        Self { idle_bits: idle_bits.collect(), rounded_to }
    }
}

/// Whether the elements of the tensor at `position` among the kernel's tensors steer it.
pub(super) fn elements_steer(function: &Function, handles: &Handles, position: usize) -> bool {
    Reach { values: HashSet::new(), tensors: HashSet::from([position]) }.steers(function, handles)
}

fn number_type(function: &Function, value: Value) -> Option<Elem> {
    match function.ty(value).as_tile()?.lane {
        Lane::Num(elem) => Some(elem),
        Lane::Ptr(_) => None,
    }
}

/// The floats, and the tensors, that may depend on the one in question.
struct Reach {
    values: HashSet<Value>,
    tensors: HashSet<usize>,
}

impl Reach {
    /// Grows until it meets an integer, or stops growing.
    fn steers(mut self, function: &Function, handles: &Handles) -> bool {
        loop {
            let before = (self.values.len(), self.tensors.len());
            let mut steers = false;
            function.body.walk(&mut |inst| steers |= self.spread(function, handles, inst));
            if steers || before == (self.values.len(), self.tensors.len()) {
                return steers;
            }
        }
    }

    /// Takes in what `inst` makes of it, and tells whether that may steer.
    fn spread(&mut self, function: &Function, handles: &Handles, inst: &Inst) -> bool {
        let effect = inst.op.info().effect;
        let touched = Vec::from_iter(handles.touched_by(inst));
        // An address that came as an integer may be that of any tensor.
        let is_raw = matches!(effect, Effect::Read | Effect::Write) && touched.is_empty();
        let loads = touched.iter().any(|position| self.tensors.contains(position))
            || (is_raw && !self.tensors.is_empty());
        if !(loads || takes_any(inst, &self.values)) {
            return false;
        }
        let mut steers = false;
        if effect == Effect::Write {
            self.tensors.extend(touched);
            steers = is_raw;
        }
        for value in defined_by(inst) {
            match number_type(function, value) {
                Some(elem) if elem.is_float() => _ = self.values.insert(value),
                // An integer that a region gives is made by an op inside it.
                Some(_) => steers |= inst.regions.is_empty(),
                None => {}
            }
        }
        steers
    }
}
