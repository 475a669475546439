//! Times a launch without changing its outputs.

use super::copies::Copies;
use crate::{Device, Error, Launch, Tensor};
use std::time::{Duration, Instant};

/// One round takes this many samples of a candidate, or as many as fit in `BUDGET`.
const SAMPLES: usize = 15;
const BUDGET: Duration = Duration::from_millis(50);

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
        let device = self.device;
        let copies = Copies::of(launch, device, &[])?;
        let trial = copies.launch()?;

        let started = Instant::now();
        let mut times = Vec::new();
        // A GPU's first run pays for loading the code, so it needs a second however slow it is.
        let least = if device.is_cpu() { 1 } else { 2 };
        loop {
            copies.reset()?;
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
