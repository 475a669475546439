//! Runs a launch on copies of its outputs, so that the originals do not change.

use crate::{
    Device, Error, Launch, Tensor, device::Transfer, kernel::Arguments, tensor::RawTensor,
};
use cutile_ir::{Elem, Rounding, numeric::float_bits};
use cutile_lang::__private::Role;

/// A copy lies at the same offset from this alignment as its original.
const ALIGNMENT: u64 = 256;
/// Made-up values repeat after this many. It is a prime, so that they line up with no tile.
const PERIOD: usize = 251;

/// Memory that stands in for some of a launch's tensors.
pub(super) struct Copies<'a, 'l> {
    device: &'a Device,
    launch: &'a Launch<'l>,
    copies: Vec<Copied>,
}

struct Copied {
    /// Among the launch's tensors.
    position: usize,
    memory: Tensor<u8, 1>,
    is_made_up: bool,
}

impl<'a, 'l> Copies<'a, 'l> {
    /// Copies of the outputs. The float tensors at the positions `made_up`, be they inputs or outputs,
    /// get values from 0.25 to 1 in place of their own.
    pub(super) fn of(
        launch: &'a Launch<'l>,
        device: &'a Device,
        made_up: &[usize],
    ) -> Result<Self, Error> {
        // The candidate's expression has run again, and may have given other tensors this time.
        launch.job(device)?;
        let params = &launch.recipe.instance()?.tensors;
        let mut copies = Vec::new();
        for (position, (tensor, param)) in launch.arguments.tensors.iter().zip(params).enumerate() {
            let bytes = tensor.span_bytes() + (tensor.address % ALIGNMENT) as usize;
            let is_made_up = made_up.contains(&position);
            let memory = match param.role {
                _ if is_made_up => device.tensor([bytes], &make_up(param.elem, position, bytes))?,
                Role::Input => continue,
                _ => device.allocate([bytes])?,
            };
            copies.push(Copied { position, memory, is_made_up });
        }
        Ok(Self { device, launch, copies })
    }

    /// The copy, with the shape and the strides of its original.
    fn tensor<'b>(&'b self, copied: &'b Copied) -> RawTensor<'b> {
        let original = self.launch.arguments.tensors[copied.position];
        let RawTensor { storage, address, .. } = copied.memory.raw();
        RawTensor { storage, address: address + original.address % ALIGNMENT, ..original }
    }

    /// The launch, on the copies.
    pub(super) fn launch(&self) -> Result<Launch<'_>, Error> {
        let Launch { recipe, ref arguments, grid, hints, debug } = *self.launch;
        let params = &recipe.instance()?.tensors;
        let tensors = arguments.tensors.iter().copied().collect();
        let mut arguments =
            Arguments { slots: arguments.slots.clone(), tensors, given: arguments.given };
        for copied in &self.copies {
            let tensor = self.tensor(copied);
            arguments.tensors[copied.position] = tensor;
            arguments.slots[params[copied.position].layout.address()] = tensor.address;
        }
        Ok(Launch { recipe, arguments, grid, hints, debug })
    }

    /// Gives the copies what their originals hold now.
    pub(super) fn reset(&self) -> Result<(), Error> {
        for copied in self.copies.iter().filter(|copied| !copied.is_made_up) {
            let from = self.launch.arguments.tensors[copied.position];
            self.device.fill_if_unfilled(from.storage)?;
            let to = self.tensor(copied);
            let transfer = Transfer::copy(
                from.shape,
                from.element_size,
                (to.address, to.strides),
                (from.address, from.strides),
            );
            // SAFETY: it copies a tensor of this device to a storage that holds the same layout.
            unsafe {
                self.device.transfer(&transfer, &[(to.storage, true), (from.storage, false)])
            }?;
        }
        Ok(())
    }
}

/// That many bytes of floats, which differ from one `seed` to another.
fn make_up(elem: Elem, seed: usize, bytes: usize) -> Vec<u8> {
    let period = Vec::from_iter((0..PERIOD).flat_map(|at| {
        let share = ((at * at * at + 97 * seed) % PERIOD) as f64 / PERIOD as f64;
        let bits = float_bits(elem, 0.25 + 0.75 * share, Rounding::NearestEven);
        bits.to_le_bytes().into_iter().take(elem.bytes())
    }));
    let mut values = period.repeat(bytes.div_ceil(period.len()));
    values.truncate(bytes);
    values
}
