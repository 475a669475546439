//! Whether a launch reads a tensor or overwrites it. That matters where the tensor is unwritten: made
//! and written by the closure of a warm-up or a graph, which ran nothing. And it matters where it is
//! unfilled: made by [`Device::empty`], and not yet used.

use super::{
    Arguments, Launch,
    coverage::stores_every_tile,
    handles::Handles,
    instance::Instance,
    plan_cache::{self, CachedPlan},
};
use crate::{Device, Error, device::Access, tensor::RawTensor};
use cutile_lang::__private::Role;
use smallvec::SmallVec;

/// What a launch does to the elements of each of its tensors.
pub(super) type Accesses = SmallVec<[Access; 8]>;

impl Launch<'_> {
    /// Queues this launch, unless it reads an unwritten tensor. Those that are unfilled are zeroed
    /// first, unless it overwrites them.
    #[cold]
    pub(super) fn admit_and_enqueue(
        &self,
        instance: &'static Instance,
        plan: CachedPlan,
        device: &Device,
    ) -> Result<(), Error> {
        let tensors = &self.arguments.tensors;
        let accesses = plan_cache::accesses(&self.cache_key(instance, device), || {
            let handles = Handles::of(instance);
            let of = |position| access(instance, &handles, &self.arguments, position);
            (0..tensors.len()).map(of).collect()
        });
        let to_storage = |tensor: &RawTensor<'_>, access| match access {
            Access::WritesAll => tensor.overwriting(),
            other => other,
        };
        let accesses = tensors.iter().zip(&accesses);
        let accesses =
            accesses.map(|(tensor, &access)| (tensor.storage, to_storage(tensor, access)));
        if !plan.kernel.runs_to_its_end() {
            // A block that fails a check would leave its tile as it was.
            let mut overwritten =
                accesses.clone().filter(|(_, access)| *access == Access::WritesAll);
            overwritten.try_for_each(|(storage, _)| device.spoil_if_unfilled(storage))?;
        }
        device.admit(accesses, |position| {
            format!("`{}`'s argument `{}`", instance.name(), instance.tensors[position].name)
        })?;
        self.enqueue(instance, plan, device)?;
        tensors.iter().for_each(|tensor| tensor.storage.contents().set_filled());
        Ok(())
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

/// What a launch does to the elements of the tensor at `position` among its tensors.
fn access(
    instance: &Instance,
    handles: &Handles,
    arguments: &Arguments<'_>,
    position: usize,
) -> Access {
    let is_output = matches!(instance.tensors[position].role, Role::Owned { .. } | Role::Dealt(_));
    if !is_output || handles.is_read(&instance.function, position) {
        return Access::Reads;
    }
    let is_whole = stores_every_tile(instance, handles, arguments, position);
    if is_whole { Access::WritesAll } else { Access::WritesPart }
}
