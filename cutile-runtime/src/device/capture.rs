//! Captures: closures whose work is noted in place of being run, for a graph or a dry run.

use super::{
    Device, Graph, Storage,
    context::ContextId,
    graph::{Recording, Step},
    lock,
    unwritten::Ledger,
};
use crate::error::Error;
use std::{
    any::Any,
    cell::RefCell,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

/// Where the layer that launches kernels lists those of a dry run. Only that layer knows its type.
pub(crate) type DryRunLog = dyn Any + Send + Sync;

/// Collects the steps of one capture.
pub(super) struct Recorder {
    context: ContextId,
    /// Set if the steps are only to show which kernels they need.
    dry_run: Option<Arc<DryRunLog>>,
    /// `None` once the capture has ended.
    recording: Mutex<Option<(Recording, Ledger)>>,
}

impl Recorder {
    fn refusal(&self, operation: &'static str) -> Error {
        match self.dry_run {
            Some(_) => Error::NotRehearsable { operation },
            None => Error::NotCapturable { operation },
        }
    }

    fn expect_context(&self, device: &Device) -> Result<(), Error> {
        let same = self.context == device.context_id();
        if same { Ok(()) } else { Err(self.refusal("work on another device")) }
    }
}

/// The captures in progress on all threads. While there is none, a launch need look no further.
static CAPTURES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// The capture that this thread is in. It also catches work that reaches the device by another
    /// handle, such as a tensor's, which would otherwise run at once and be missing from the graph.
    static RECORDER: RefCell<Option<Arc<Recorder>>> = const { RefCell::new(None) };
}

/// Ends a capture, also when its closure panics.
struct Capture(Arc<Recorder>);

impl Capture {
    fn begin(context: ContextId, dry_run: Option<Arc<DryRunLog>>) -> Self {
        let ledger = Ledger::new(dry_run.is_none());
        let recording = Mutex::new(Some((Recording::default(), ledger)));
        let recorder = Arc::new(Recorder { context, dry_run, recording });
        RECORDER.set(Some(recorder.clone()));
        CAPTURES.fetch_add(1, Ordering::Relaxed);
        Self(recorder)
    }

    fn end(&self) -> Option<(Recording, Ledger)> {
        lock(&self.0.recording).take()
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        CAPTURES.fetch_sub(1, Ordering::Relaxed);
        RECORDER.set(None);
        self.end();
    }
}

impl Device {
    /// Records, without running them, the launches, copies and fills that `work` queues.
    ///
    /// That is everything queued by this thread, or through the device that `work` is given. Another
    /// thread must call [`Device::fill`] and [`Device::copy`], since a tensor's own methods run at once
    /// there. `work` may compile kernels and allocate tensors; each replay gives those their first values.
    /// Reading one that `work` also writes is [`Error::Unwritten`] until the graph has been launched.
    /// Reading a tensor, waiting, events and other GPUs are [`Error::NotCapturable`].
    ///
    /// ```
    /// # use cutile_runtime::{Device, Error};
    /// let device = Device::auto()?;
    /// let mut x = device.tensor([2], &[1, 2])?;
    /// let graph = device.capture(|_| x.fill(7))?;
    /// assert_eq!(x.to_vec()?, [1, 2]);
    /// graph.launch(&device)?;
    /// assert_eq!(x.to_vec()?, [7, 7]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn capture(&self, work: impl FnOnce(&Self) -> Result<(), Error>) -> Result<Graph, Error> {
        self.refuse_capture("another capture")?;
        let capture = Capture::begin(self.context_id(), None);
        work(&Self { backend: self.backend.clone(), recorder: Some(capture.0.clone()) })?;
        let (recording, ledger) = capture.end().expect("nothing else ends a capture");
        drop(capture);
        Graph::new(self, recording, ledger.into_accesses())
    }

    /// Runs `work` as a capture whose launches go to `dry_run`, and whose other steps go nowhere.
    pub(crate) fn dry_run(
        &self,
        dry_run: Arc<DryRunLog>,
        work: impl FnOnce(&Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.refuse_capture("warming up or compiling a bundle")?;
        let capture = Capture::begin(self.context_id(), Some(dry_run));
        work(&Self { backend: self.backend.clone(), recorder: Some(capture.0.clone()) })
    }

    /// The log of the dry run that a launch on this device, from this thread, belongs to.
    #[inline]
    pub(crate) fn dry_run_log(&self) -> Result<Option<Arc<DryRunLog>>, Error> {
        let Some(recorder) = self.recorder() else { return Ok(None) };
        recorder.expect_context(self).map(|()| recorder.dry_run.clone())
    }

    /// Whether work on this device, from this thread, would be noted instead of running: for a graph,
    /// a warm-up or a bundle.
    pub fn is_capturing(&self) -> bool {
        self.recorder().is_some()
    }

    #[inline]
    fn recorder(&self) -> Option<Arc<Recorder>> {
        // A thread that records has either counted the capture itself or been handed its device.
        if CAPTURES.load(Ordering::Relaxed) == 0 {
            return None;
        }
        let own = self.recorder.clone().filter(|recorder| lock(&recorder.recording).is_some());
        own.or_else(|| RECORDER.try_with(|recorder| recorder.borrow().clone()).ok()?)
    }

    pub(crate) fn refuse_capture(&self, operation: &'static str) -> Result<(), Error> {
        self.recorder().map_or(Ok(()), |recorder| Err(recorder.refusal(operation)))
    }

    /// Shows `visit` the ledger of the capture or dry run in progress, if there is one.
    pub(super) fn with_ledger<T>(&self, visit: impl FnOnce(&mut Ledger) -> T) -> Option<T> {
        lock(&self.recorder()?.recording).as_mut().map(|(_, ledger)| visit(ledger))
    }

    /// Adds steps to the graph being captured. Gives `false` if there is none.
    #[inline]
    pub(super) fn record<I: IntoIterator<Item = Step>>(
        &self,
        steps: impl FnOnce() -> I,
        tensors: &[(&Storage, bool)],
    ) -> Result<bool, Error> {
        let Some(recorder) = self.recorder() else { return Ok(false) };
        recorder.expect_context(self)?;
        let Some((recording, ledger)) = &mut *lock(&recorder.recording) else { return Ok(false) };
        ledger.note_left_out(tensors);
        if recorder.dry_run.is_some() {
            return Ok(true);
        }
        if tensors.iter().any(|(storage, _)| storage.is_lent()) {
            // The graph would outlive the loan.
            return Err(recorder.refusal("work on a framework's tensor"));
        }
        recording.steps.extend(steps());
        recording.tensors.extend(tensors.iter().map(|&(storage, write)| (storage.clone(), write)));
        Ok(true)
    }
}
