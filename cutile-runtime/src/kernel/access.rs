//! Whether a launch reads a tensor or overwrites it, which matters where the tensor is unwritten:
//! made and written by the closure of a warm-up or a graph, which ran nothing.

use super::{Arguments, Launch, coverage::stores_every_tile, handles::Handles, instance::Instance};
use crate::{Device, Error, device::Access};
use cutile_lang::__private::Role;

impl Launch<'_> {
    /// Refuses this launch if it reads an unwritten tensor.
    #[cold]
    pub(super) fn admit(&self, instance: &Instance, device: &Device) -> Result<(), Error> {
        let handles = Handles::of(instance);
        let tensors = self.arguments.tensors.iter().enumerate();
        let accesses = Vec::from_iter(tensors.map(|(position, tensor)| {
            (tensor.storage, access(instance, &handles, &self.arguments, position))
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

/// What a launch does to the tensor at `position` among its tensors.
fn access(
    instance: &Instance,
    handles: &Handles,
    arguments: &Arguments<'_>,
    position: usize,
) -> Access {
    let is_output = !matches!(instance.tensors[position].role, Role::Input | Role::Shared);
    if !is_output || handles.is_read(&instance.function, position) {
        return Access::Reads;
    }
    let is_whole = arguments.tensors[position].overwriting() == Access::WritesAll
        && stores_every_tile(instance, handles, arguments, position);
    if is_whole { Access::WritesAll } else { Access::WritesPart }
}
