//! A specialization that writes the variables of one block to a [`Log`].

use super::Subject;
use crate::{
    Device, Error,
    device::{Storage, Work},
    kernel::{instance::Specialized, key::Key},
};
use cutile_ir::{
    Loc, Locations,
    variables::{Event, Log, VariableKind},
};
use cutile_toolchain::inspection::{Call, Change, Recorded};

/// The code that logs, and what is needed to read its log.
pub(super) struct Logged {
    pub(super) code: Specialized,
    pub(super) log: Log,
}

/// What a block wrote to its log.
pub(super) struct Written {
    bytes: Vec<u8>,
    depth: u64,
}

/// A log on a device.
pub(super) struct LogMemory {
    storage: Storage,
    depth: u64,
    block: [u32; 3],
}

impl Logged {
    /// For a launch on `device` that has these arguments.
    pub(super) fn new(
        subject: &Subject,
        device: &Device,
        args: &[u64],
        grid: [u32; 3],
    ) -> Result<Self, Error> {
        let instance = subject.instance.with_variables()?;
        let (proven, _) = instance.checks.decide(args, grid);
        let key = Key { proven, ..subject.key.clone() };
        let mut code = instance.specialize(&key, device.gpu_arch())?;
        let log = Log::add_to(&mut code.function);
        Ok(Self { code, log })
    }

    /// An empty log, for `block` to write.
    pub(super) fn memory(
        &self,
        device: &Device,
        block: [u32; 3],
        depth: u64,
    ) -> Result<LogMemory, Error> {
        let bytes = usize::try_from(self.log.bytes(depth)).unwrap_or(usize::MAX);
        let (storage, _) = device.zeros::<u8, 1>([bytes])?.into_parts();
        Ok(LogMemory { storage, depth, block })
    }

    /// The updates in `written`, in the order in which they happened.
    pub(super) fn events<'a>(&'a self, written: &'a Written) -> Vec<Event<'a>> {
        self.log.read(&written.bytes, written.depth)
    }

    /// An event, with its variable's name and its place in the source.
    pub(super) fn change(&self, event: &Event<'_>) -> Change {
        let variable = self.log.variables().get(event.update.variable);
        let parts = event.leaves.iter().map(|(leaf, bytes)| Recorded {
            path: leaf.path.clone(),
            lanes: leaf.lanes.clone(),
            bytes: bytes.to_vec(),
        });
        Change {
            calls: calls(&self.code.function.locations, event.update.loc),
            name: variable.name.clone(),
            is_store: variable.kind == VariableKind::Stored,
            time: event.time,
            times: event.times,
            parts: parts.collect(),
        }
    }
}

impl LogMemory {
    /// Queues `work`, whose kernel is the one that logs, with this log.
    ///
    /// # Safety
    /// As for [`Device::enqueue`], but for the log's own arguments.
    pub(super) unsafe fn enqueue(&self, device: &Device, work: Work<'_>) -> Result<(), Error> {
        let for_log = Log::arguments(self.storage.address(), self.depth, self.block);
        let args = &[work.args, &for_log].concat();
        let tensors = &[work.tensors, &[(&self.storage, true)]].concat();
        // SAFETY: the caller's, and the log has room for its depth.
        unsafe { Work { args, tensors, ..work }.enqueue(device) }
    }

    /// Waits for the launch, and reads the log.
    pub(super) fn read(&self, device: &Device) -> Result<Written, Error> {
        let bytes = device.peek(&self.storage, 0, self.storage.bytes())?;
        Ok(Written { bytes, depth: self.depth })
    }
}

/// The position in the kernel, and then in each helper, that leads to `loc`.
pub(super) fn calls(locations: &Locations, loc: Loc) -> Vec<Call> {
    let first_lines =
        locations.chain(loc).map(|at| locations.subprograms[at.subprogram.0 as usize].line);
    let innermost_first = locations.frames(loc).into_iter().zip(first_lines);
    let mut calls: Vec<Call> =
        innermost_first.map(|(at, first_line)| Call { at, first_line }).collect();
    calls.reverse();
    calls
}
