//! Whether a launch reads a tensor or overwrites it, which matters where the tensor is unwritten:
//! made and written by the closure of a warm-up or a graph, which ran nothing.

use super::{Launch, handles::Handles, instance::Instance};
use crate::{Device, Error, device::Access, tensor::RawTensor};
use cutile_ir::{Block, Inst, Opcode};
use cutile_lang::__private::Role;

impl Launch<'_> {
    /// Refuses this launch if it reads an unwritten tensor.
    #[cold]
    pub(super) fn admit(&self, instance: &Instance, device: &Device) -> Result<(), Error> {
        let handles = Handles::of(instance);
        let tensors = self.arguments.tensors.iter().enumerate();
        let accesses = Vec::from_iter(tensors.map(|(position, tensor)| {
            (tensor.storage, access(instance, &handles, position, tensor))
        }));
        device.admit(accesses.into_iter(), |position| {
            format!("`{}`'s argument `{}`", instance.name(), instance.tensors[position].name)
        })
    }

    /// Notes that a rehearsal leaves out this launch's writes.
    pub(super) fn leave_out(&self, device: &Device) -> Result<(), Error> {
        let tensors = self.arguments.tensors.iter().zip(&self.recipe.instance()?.tensors);
        device.leave_out(&Vec::from_iter(
            tensors.map(|(tensor, param)| (tensor.storage, param.role != Role::Input)),
        ));
        Ok(())
    }
}

/// What the kernel does to the tensor at `position` among its tensors.
fn access(
    instance: &Instance,
    handles: &Handles,
    position: usize,
    tensor: &RawTensor<'_>,
) -> Access {
    let body = &instance.function.body;
    let stores = |inst: &Inst| handles.is_store(inst, position);
    let in_a_loop = match instance.tensors[position].role {
        Role::Input | Role::Shared => return Access::Reads,
        _ if handles.is_read(&instance.function, position) => return Access::Reads,
        Role::Owned { band, .. } => band.is_some(),
        Role::Dealt(_) => true,
    };
    if always_stores(body, &stores, in_a_loop) { tensor.overwriting() } else { Access::WritesPart }
}

/// Whether every path through `block` has one of `stores`. A block with many tiles to store must have
/// it `in_a_loop`.
fn always_stores(block: &Block, stores: &impl Fn(&Inst) -> bool, in_a_loop: bool) -> bool {
    for inst in &block.insts {
        let mut regions = inst.regions.iter();
        let stored = match inst.op {
            Opcode::If => regions.all(|branch| always_stores(branch, stores, in_a_loop)),
            Opcode::For | Opcode::Loop => {
                in_a_loop && regions.all(|body| always_stores(body, stores, false))
            }
            _ => stores(inst) && !in_a_loop,
        };
        if stored {
            return true;
        }
        let escapes = |branch| may_leave(branch) && !always_stores(branch, stores, in_a_loop);
        if inst.op == Opcode::If && inst.regions.iter().any(escapes) {
            return false;
        }
    }
    false
}

/// Whether a branch may return, break or continue, and so skip what follows its `if`.
fn may_leave(branch: &Block) -> bool {
    branch.insts.iter().any(|inst| match inst.op {
        Opcode::If => inst.regions.iter().any(may_leave),
        op => matches!(op, Opcode::Return | Opcode::Break | Opcode::Continue),
    })
}
