//! Times a launch without changing its outputs.

use crate::{
    Device, Error, Launch, Tensor,
    device::{Storage, Transfer},
    kernel::Arguments,
    tensor::RawTensor,
};
use cutile_lang::__private::Role;
use std::time::{Duration, Instant};

/// One round takes this many samples of a candidate, or as many as fit in `BUDGET`.
const SAMPLES: usize = 15;
const BUDGET: Duration = Duration::from_millis(50);
/// A copy lies at the same offset from this alignment as its original.
const ALIGNMENT: u64 = 256;

pub(super) struct Stopwatch<'a> {
    device: &'a Device,
    /// Filling this empties the L2 cache. It also keeps the GPU busy while the launch is queued, so
    /// that the host's time is not counted.
    flush: Option<Tensor<u32, 1>>,
}

impl<'a> Stopwatch<'a> {
    pub(super) fn new(device: &'a Device) -> Result<Self, Error> {
        let words = device.stream().map(|stream| 2 * stream.context.l2_bytes / size_of::<u32>());
        Ok(Self { device, flush: words.map(|words| device.allocate([words])).transpose()? })
    }

    /// The median time of `launch`, each run of which starts from what its outputs hold now.
    /// One that is far slower than `best` gets few runs.
    pub(super) fn time(&mut self, launch: &Launch<'_>, best: Duration) -> Result<Duration, Error> {
        // The candidate's expression has run again, and may have given other tensors this time.
        launch.job(self.device)?;
        let (device, params) = (self.device, &launch.recipe.instance()?.tensors);
        let Arguments { slots, tensors } = &launch.arguments;
        let mut copies = Vec::new();
        for (position, tensor) in tensors.iter().enumerate() {
            if params[position].role != Role::Input {
                let bytes = tensor.span_bytes() + (tensor.address % ALIGNMENT) as usize;
                copies.push((position, Storage::new(device, bytes)?));
            }
        }
        let tensors_again = tensors.iter().copied().collect();
        let mut arguments = Arguments { slots: slots.clone(), tensors: tensors_again };
        let mut resets = Vec::new();
        for (position, storage) in &copies {
            let original = tensors[*position];
            let address = storage.address() + original.address % ALIGNMENT;
            arguments.tensors[*position] = RawTensor { storage, address, ..original };
            arguments.slots[params[*position].slot] = address;
            let [to, from] = [address, original.address].map(|start| (start, original.strides));
            let transfer = Transfer::copy(original.shape, original.element_size, to, from);
            resets.push((transfer, [(storage, true), (original.storage, false)]));
        }
        let Launch { recipe, grid, hints, debug, .. } = *launch;
        let trial = Launch { recipe, arguments, grid, hints, debug };

        let (started, mut times) = (Instant::now(), Vec::new());
        // A GPU's first run pays for loading the code, so it needs a second however slow it is.
        let least = if device.is_cpu() { 1 } else { 2 };
        loop {
            for (transfer, used) in &resets {
                // SAFETY: it copies a tensor of this device to a storage that holds the same layout.
                unsafe { device.transfer(transfer, used) }?;
            }
            self.flush.iter_mut().try_for_each(|flush| device.fill(flush, 0))?;
            let start = device.event()?;
            trial.run(device)?;
            let time = device.event()?.elapsed_since(&start)?;
            times.insert(times.partition_point(|&other| other < time), time);
            let hopeless = times.len() >= 3 && times[0] / 2 > best;
            let spent = times.len() >= least && started.elapsed() > BUDGET;
            if hopeless || spent || times.len() == SAMPLES {
                return Ok(times[(times.len() - 1) / 2]);
            }
        }
    }
}
