//! The launches that a stream is given between two waits, and the first check of theirs to fail.
//!
//! A failed launch leaves its outputs unfinished, and a launch that reads those leaves its own no
//! better. So each tensor remembers the batch that last wrote it, and a batch remembers the batches
//! whose tensors it read: its *sources*. A wait looks through those too, whatever their streams.

use super::{
    Fault,
    context::Context,
    fault_records::{Record, Records},
    lock,
};
use crate::{Error, stderr};
use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering::SeqCst},
};

pub(crate) struct Batch {
    context: Arc<Context>,
    /// Whether it takes no more launches. Only such a batch is a source, so sources form no cycle.
    closed: AtomicBool,
    /// Whether it has finished, and has nothing left to report.
    settled: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Where its launches report, once one of them has checks.
    record: Option<Record>,
    reported: bool,
    sources: Vec<Arc<Batch>>,
}

impl Batch {
    pub(super) fn new(context: &Arc<Context>) -> Arc<Self> {
        Arc::new(Self {
            context: context.clone(),
            closed: AtomicBool::new(false),
            settled: AtomicBool::new(false),
            state: Mutex::default(),
        })
    }

    pub(super) fn close(&self) {
        self.closed.store(true, SeqCst);
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed.load(SeqCst)
    }

    pub(super) fn record(&self) -> Result<Record, Error> {
        let mut state = lock(&self.state);
        match state.record {
            Some(record) => Ok(record),
            None => Ok(*state.record.insert(Records::take(&self.context)?)),
        }
    }

    /// Notes that this batch reads what `source` wrote.
    pub(super) fn depend_on(&self, source: Arc<Self>) {
        source.close();
        let sources = &mut lock(&self.state).sources;
        sources.retain(|known| !known.settled.load(SeqCst) && !Arc::ptr_eq(known, &source));
        sources.push(source);
    }

    /// The batch with the first fault that bears on this one and that nobody has been told of.
    fn failed(self: &Arc<Self>) -> Option<Arc<Self>> {
        let mut found = vec![self.clone()];
        let mut visited = 0;
        while let Some(batch) = found.get(visited).cloned() {
            for source in &lock(&batch.state).sources {
                if !source.settled.load(SeqCst) && !found.iter().any(|it| Arc::ptr_eq(it, source)) {
                    found.push(source.clone());
                }
            }
            visited += 1;
        }
        // A source's fault may be the cause of its reader's.
        found.into_iter().rfind(|batch| batch.has_own_fault())
    }

    pub(super) fn has_own_fault(&self) -> bool {
        let state = lock(&self.state);
        !state.reported && state.record.is_some_and(|record| record.has_fault())
    }

    /// Whether there is a fault to report. For a batch that is still running, there may be one later.
    pub(super) fn has_fault(self: &Arc<Self>) -> bool {
        self.failed().is_some()
    }

    /// Gives that fault, which is then no longer there to report.
    pub(super) fn take_fault(self: &Arc<Self>) -> Option<Fault> {
        self.failed()?.take_own_fault()
    }

    fn take_own_fault(&self) -> Option<Fault> {
        let mut state = lock(&self.state);
        let fault = lock(&self.context.records).read(state.record.filter(|_| !state.reported)?)?;
        state.reported = true;
        // Its record is taken, so it could not report a later launch's fault.
        self.close();
        Some(fault)
    }

    /// Forgets a batch that has finished.
    pub(super) fn settle(&self) {
        let State { record, .. } = std::mem::take(&mut *lock(&self.state));
        self.settled.store(true, SeqCst);
        record.into_iter().for_each(|record| lock(&self.context.records).give_back(record));
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        if let Some(fault) = self.take_own_fault() {
            stderr::say(&format!("warning: nothing waited for a launch that failed: {fault}"));
            self.settle();
        }
    }
}

/// The batch that last wrote a tensor, for as long as that may have failed.
#[derive(Default)]
pub(crate) struct Writer {
    /// Spares the lock where there is none, which is the rule.
    is_set: AtomicBool,
    batch: Mutex<Option<Arc<Batch>>>,
}

impl Writer {
    #[inline]
    pub(super) fn is_set(&self) -> bool {
        self.is_set.load(SeqCst)
    }

    pub(super) fn get(&self) -> Option<Arc<Batch>> {
        let mut batch = lock(&self.batch);
        batch.take_if(|batch| batch.settled.load(SeqCst));
        self.is_set.store(batch.is_some(), SeqCst);
        batch.clone()
    }

    pub(super) fn set(&self, batch: &Arc<Batch>) {
        let mut writer = lock(&self.batch);
        *writer = Some(batch.clone());
        self.is_set.store(true, SeqCst);
    }
}
