//! Graphs: work that is recorded once and replayed with one call.
//!
//! The closure of a capture only fills a list of steps. The driver sees them afterwards, in one
//! short capture of a private stream, so the closure is free to compile, load and allocate, and a
//! mistake in it cannot leave a stream in a broken state.

use super::{
    Access, Device, Loaded, Storage, Transfer,
    calls::status,
    context::{Context, Handle},
    driver::call,
    in_order, lock, locked,
    storage::distinct,
    stream::Stream,
};
use crate::{Error, InteropError};
use cudarc::driver::sys;
use std::{
    fmt, ptr,
    sync::{Arc, Mutex},
};

/// Launches, copies and fills, recorded by [`Device::capture`].
///
/// It keeps its tensors and kernels alive. Scalar arguments keep the values that they had when
/// they were captured, so pass what changes between replays in a tensor.
pub struct Graph {
    /// First, so that it is destroyed before what it refers to.
    executable: Option<Executable>,
    device: Device,
    recording: Recording,
    /// Whether it has a kernel that an inspector must see, so that its steps are queued one by one.
    is_inspected: bool,
    /// What it does to the tensors that were unwritten when it was captured.
    unwritten: Vec<(Storage, Access)>,
}

#[derive(Clone)]
pub(super) enum Step {
    Launch { kernel: Loaded, grid: [u32; 3], args: Arc<[u64]>, tensors: Arc<[(Storage, bool)]> },
    Transfer(Transfer),
}

#[derive(Default)]
pub(super) struct Recording {
    pub steps: Vec<Step>,
    /// What the steps use, and whether they write it.
    pub tensors: Vec<(Storage, bool)>,
}

impl Graph {
    pub(super) fn new(
        device: &Device,
        recording: Recording,
        unwritten: Vec<(Storage, Access)>,
    ) -> Result<Self, Error> {
        let Recording { steps, tensors } = recording;
        let tensors = distinct(borrowed(&tensors).collect());
        let tensors = tensors.iter().map(|&(storage, write)| (storage.clone(), write)).collect();
        let is_inspected = steps.iter().any(Step::is_inspected);
        let executable = match device.stream() {
            Some(stream) if !steps.is_empty() && !is_inspected => {
                let has_checks = steps.iter().any(Step::needs_record);
                let pointer =
                    has_checks.then(|| Storage::new(device, size_of::<u64>())).transpose()?;
                Some(Executable::new(&stream.context, &steps, pointer)?)
            }
            _ => None,
        };
        Ok(Self {
            executable,
            device: device.detached(),
            recording: Recording { steps, tensors },
            is_inspected,
            unwritten,
        })
    }

    /// Replays the graph on any stream of the device that captured it, in order with other work on
    /// its tensors. Inside a capture, this adds its steps to the new graph.
    pub fn launch(&self, device: &Device) -> Result<(), Error> {
        device.expect_own("the graph", &self.device)?;
        if device.dry_run_log()?.is_some() {
            // Its steps no longer say which kernels a bundle would need.
            return Err(Error::NotRehearsable { operation: "replaying a graph" });
        }
        let accesses = self.unwritten.iter().map(|(storage, access)| (storage, *access));
        device.admit(accesses, |_| "a tensor that the graph reads".into())?;
        let Recording { steps, tensors } = &self.recording;
        let tensors = borrowed(tensors);
        if device.is_capturing()
            && device.record(|| steps.clone(), &Vec::from_iter(tensors.clone()))?
        {
            return Ok(());
        }
        if self.is_inspected {
            refuse_loans(tensors.clone())?;
            let all = Vec::from_iter(tensors);
            // SAFETY: each step was sound when recorded, and its tensors are alive.
            return steps.iter().try_for_each(|step| unsafe { step.enqueue(device, &all) });
        }
        match (device.stream(), &self.executable) {
            (Some(stream), Some(executable)) => executable.launch(stream, tensors),
            (Some(_), None) => Ok(()),
            (None, _) => {
                // SAFETY: each step was sound when recorded, and its tensors are alive and locked.
                let run = |step: &Step| unsafe { step.run(device, 0) };
                locked(tensors, || steps.iter().try_for_each(run))
            }
        }
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps = self.recording.steps.len();
        f.debug_struct("Graph").field("device", &self.device).field("steps", &steps).finish()
    }
}

fn borrowed(tensors: &[(Storage, bool)]) -> impl Iterator<Item = (&Storage, bool)> + Clone {
    tensors.iter().map(|(storage, write)| (storage, *write))
}

/// Fails if a replay could race with [a loan](super::loans) of one of its `tensors`.
fn refuse_loans<'a>(mut tensors: impl Iterator<Item = (&'a Storage, bool)>) -> Result<(), Error> {
    if tensors.any(|(storage, write)| storage.loans().conflict_with(write)) {
        return Err(InteropError::LentByAnotherThread.into());
    }
    Ok(())
}

impl Step {
    fn is_inspected(&self) -> bool {
        matches!(self, Self::Launch { kernel, .. } if kernel.is_inspected())
    }

    /// Queues it as if it were in no graph. `all` are the tensors of the whole graph.
    ///
    /// # Safety
    /// `device` is of the context that recorded it.
    unsafe fn enqueue(&self, device: &Device, all: &[(&Storage, bool)]) -> Result<(), Error> {
        // SAFETY: the caller's, and that of whoever recorded the step.
        unsafe {
            match self {
                Self::Launch { kernel, grid, args, tensors } => {
                    device.enqueue(kernel, *grid, args, &Vec::from_iter(borrowed(tensors)))
                }
                Self::Transfer(transfer) => device.transfer(transfer, all),
            }
        }
    }

    fn needs_record(&self) -> bool {
        matches!(self, Self::Launch { kernel, .. } if kernel.needs_record())
    }

    /// # Safety
    /// `device` is of the context that recorded it. That is current, or the tensors are locked.
    unsafe fn run(&self, device: &Device, record: u64) -> Result<(), Error> {
        // SAFETY: the caller's, and that of whoever recorded the step.
        unsafe {
            match (self, device.stream()) {
                (Self::Launch { kernel, grid, args, tensors }, _) => {
                    kernel.run(device, *grid, args, record, borrowed(tensors))
                }
                (Self::Transfer(transfer), Some(stream)) => {
                    transfer.queue(stream).map(|()| stream.chain.end())
                }
                (Self::Transfer(transfer), None) => {
                    transfer.run_on_host();
                    Ok(())
                }
            }
        }
    }
}

/// The driver's form of a graph.
struct Executable {
    /// The driver does not let two threads use one at a time.
    handle: Mutex<Handle<sys::CUgraphExec>>,
    /// If its kernels have checks: the word that they take for a fault record, and the address in it.
    /// Their arguments are fixed, so this is how each replay reports to the stream that it is on.
    record_pointer: Option<(Storage, Mutex<u64>)>,
    context: Arc<Context>,
}

impl Executable {
    fn new(
        context: &Arc<Context>,
        steps: &[Step],
        record_pointer: Option<Storage>,
    ) -> Result<Self, Error> {
        let record = record_pointer.as_ref().map_or(0, Storage::address);
        let stream = Stream::new(context)?;
        let device = Device::on(stream.clone());
        for step in steps {
            if let Step::Transfer(transfer) = step {
                transfer.prepare(&stream)?;
            }
        }
        let mut graph = ptr::null_mut();
        let mut handle = ptr::null_mut();
        // Any stricter mode would forbid calls on other threads, or be broken by them.
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        let _exclusive = lock(&context.exclusive);
        context.bind()?;
        // SAFETY: the context is current, and the stream is ours alone. A capturing stream runs
        // nothing, and the executable does not depend on `graph`.
        unsafe {
            call!(context, cuStreamBeginCapture_v2(stream.raw(), mode))?;
            let queued = steps.iter().try_for_each(|step| step.run(&device, record));
            let ended = call!(context, cuStreamEndCapture(stream.raw(), &mut graph));
            let result = queued
                .and(ended)
                .and_then(|()| call!(context, cuGraphInstantiateWithFlags(&mut handle, graph, 0)));
            if !graph.is_null() {
                status!(cuGraphDestroy(graph));
            }
            result?;
        }
        let record_pointer = record_pointer.map(|word| (word, Mutex::new(0)));
        Ok(Self { handle: Mutex::new(Handle(handle)), record_pointer, context: context.clone() })
    }

    fn launch<'a>(
        &'a self,
        stream: &Arc<Stream>,
        tensors: impl Iterator<Item = (&'a Storage, bool)> + Clone,
    ) -> Result<(), Error> {
        let Some((word, address)) = &self.record_pointer else {
            return in_order(stream, tensors.clone(), || {
                refuse_loans(tensors)?;
                self.replay(stream)
            });
        };
        // The lock keeps other threads' replays from coming between the word and this one.
        let mut address = lock(address);
        let mut replay = |record: u64| {
            if *address != record {
                *address = 0;
                // The driver fills four bytes at a time by itself.
                for (offset, half) in [0, 4].into_iter().zip(record.to_le_bytes().chunks(4)) {
                    let fill = Transfer::fill(&[1], (word.address() + offset, &[1]), half);
                    // SAFETY: the word is ours, and is ordered as a tensor that this writes.
                    unsafe { fill.queue(stream) }?;
                }
                *address = record;
            }
            self.replay(stream)
        };
        let with_word = tensors.clone().chain([(word, true)]);
        in_order(stream, with_word, || {
            refuse_loans(tensors.clone())?;
            stream.with_record(tensors, &mut replay)
        })
    }

    fn replay(&self, stream: &Stream) -> Result<(), Error> {
        let handle = lock(&self.handle);
        // SAFETY: the stream is of our context, and the graph keeps what its steps use alive.
        unsafe { call!(self.context, cuGraphLaunch(handle.0, stream.raw())) }
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        if self.context.bind().is_ok() {
            // SAFETY: the handle is ours. The driver lets replays in flight finish.
            unsafe { status!(cuGraphExecDestroy(lock(&self.handle).0)) };
        }
    }
}
