//! `cargo cutile trace`: one launch runs, in place of its kernel, the same one with a log.

use super::{
    Subject,
    logged::{LogMemory, Logged, calls},
};
use crate::{
    Device, Error,
    device::{Inspector, Loaded, Work},
};
use cutile_toolchain::inspection::{Outcome, Request, Trace};
use std::sync::atomic::{AtomicU64, Ordering};

/// The most bytes of one trace.
const MAX_LOG_BYTES: u64 = 1 << 30;

pub(super) struct Tracing {
    pub(super) subject: Subject,
    pub(super) request: &'static Request,
    /// The launch to trace, counted from 1 over all the kernels that the request means.
    pub(super) launch: u32,
    pub(super) block: [u32; 3],
    pub(super) turns: u32,
}

impl Inspector for Tracing {
    unsafe fn launch(&self, device: &Device, work: Work<'_>) -> Result<(), Error> {
        static LAUNCHES: AtomicU64 = AtomicU64::new(0);
        if LAUNCHES.fetch_add(1, Ordering::Relaxed) + 1 == u64::from(self.launch) {
            match self.prepare(device, work) {
                // SAFETY: the caller's.
                Ok(prepared) => return unsafe { self.trace(device, work, prepared) },
                Err(reason) => self.subject.report(self.request, Outcome::Skipped(reason)),
            }
        }
        // SAFETY: the caller's.
        unsafe { work.enqueue(device) }
    }
}

struct Prepared {
    logged: Logged,
    kernel: Loaded,
    memory: LogMemory,
}

impl Tracing {
    /// Does all that can fail before the launch. An error is the reason why it is not traced.
    fn prepare(&self, device: &Device, work: Work<'_>) -> Result<Prepared, String> {
        let Self { block, turns, .. } = *self;
        if block.iter().zip(work.grid).any(|(&along, extent)| along >= extent) {
            return Err(format!("its grid is {:?}, which has no block {block:?}", work.grid));
        }
        let text = |error: Error| error.to_string();
        let logged = Logged::new(&self.subject, device, work.args, work.grid).map_err(text)?;
        let most_turns = logged.log.depth_within(MAX_LOG_BYTES);
        if most_turns < turns.into() {
            return Err(format!(
                "a trace may have 1 GiB of values, which for this kernel is `--turns {most_turns}`"
            ));
        }
        let kernel =
            self.subject.instance.load_changed(logged.code.clone(), &self.subject.key, device);
        let memory = logged.memory(device, block, turns.into()).map_err(text)?;
        Ok(Prepared { kernel: kernel.map_err(text)?, logged, memory })
    }

    /// Runs the launch, reports its trace, and gives the program the launch's result.
    ///
    /// # Safety
    /// As for [`Device::enqueue`].
    unsafe fn trace(
        &self,
        device: &Device,
        work: Work<'_>,
        prepared: Prepared,
    ) -> Result<(), Error> {
        let Prepared { logged, kernel, memory } = prepared;
        // SAFETY: the caller's, since the kernel does the same apart from its log.
        let result = unsafe { memory.enqueue(device, Work { kernel: &kernel, ..work }) };
        let function = &logged.code.function;
        let outcome = match memory.read(device) {
            Ok(written) => Outcome::Traced(Trace {
                device: device.to_string(),
                grid: work.grid,
                block: self.block,
                failure: result.as_ref().err().map(Error::to_string).unwrap_or_default(),
                kernel: calls(&function.locations, function.loc).remove(0),
                changes: logged.events(&written).iter().map(|event| logged.change(event)).collect(),
            }),
            Err(error) => Outcome::Skipped(error.to_string()),
        };
        self.subject.report(self.request, outcome);
        result
    }
}
