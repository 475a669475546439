//! Which of a kernel's tensors each load, store and atomic touches.
//!
//! A *handle* of a tensor is a pointer or a view that is made from its address.

use super::instance::Instance;
use cutile_ir::{Effect, Function, Inst, Lane, Opcode, Type, Value};
use std::collections::HashSet;

/// Those of each tensor, by its position among the kernel's tensors.
pub(super) struct Handles(Vec<HashSet<Value>>);

impl Handles {
    pub(super) fn of(instance: &Instance) -> Self {
        let function = &instance.function;
        let addresses =
            instance.tensors.iter().map(|tensor| function.body.args[tensor.layout.address()]);
        Self(addresses.map(|address| made_from(function, address)).collect())
    }

    /// The positions of the tensors that `inst` may touch.
    pub(super) fn touched_by(&self, inst: &Inst) -> impl Iterator<Item = usize> {
        (0..self.0.len()).filter(|&position| self.touches(inst, position))
    }

    pub(super) fn is_store(&self, inst: &Inst, position: usize) -> bool {
        matches!(inst.op, Opcode::StoreView | Opcode::StorePtr) && self.touches(inst, position)
    }

    /// Whether `function` loads from the tensor, or has an atomic on it.
    pub(super) fn is_read(&self, function: &Function, position: usize) -> bool {
        function.body.any(|inst| self.touches(inst, position) && !self.is_store(inst, position))
    }

    fn touches(&self, inst: &Inst, position: usize) -> bool {
        matches!(inst.op.info().effect, Effect::Read | Effect::Write)
            && inst.uses().any(|value| self.0[position].contains(&value))
    }
}

fn made_from(function: &Function, address: Value) -> HashSet<Value> {
    let is_handle = |value: &Value| match function.ty(*value) {
        Type::Token => false,
        ty => ty.as_tile().is_none_or(|tile| matches!(tile.lane, Lane::Ptr(_))),
    };
    let mut handles = HashSet::from([address]);
    // A loop may hand one back to its own start, so this repeats until none is new.
    loop {
        let before = handles.len();
        function.body.walk(&mut |inst| {
            if takes_any(inst, &handles) {
                handles.extend(defined_by(inst).filter(is_handle));
            }
        });
        if handles.len() == before {
            return handles;
        }
    }
}

/// Whether `inst` uses one of `values`, or is handed one by its regions.
pub(super) fn takes_any(inst: &Inst, values: &HashSet<Value>) -> bool {
    let uses = |inst: &Inst| inst.uses().any(|value| values.contains(&value));
    let hands_on = |inner: &Inst| inner.op.info().effect == Effect::Terminator && uses(inner);
    uses(inst) || inst.regions.iter().any(|region| region.any(hands_on))
}

/// The results of `inst`, and the arguments of its regions.
pub(super) fn defined_by(inst: &Inst) -> impl Iterator<Item = Value> {
    inst.results.iter().chain(inst.regions.iter().flat_map(|region| &region.args)).copied()
}
