//! Gives each failed check of a stream's launches to one wait: the first that covers the launch.
//!
//! Launches join the stream's open [`Batch`]. A wait or an event closes it, and once the GPU has got
//! that far, reports the first fault in the batches up to there and forgets them. A stream on which no
//! kernel has a check has no batches, and pays one atomic load for each tensor of a launch.

use super::{
    Fault, Storage,
    batch::Batch,
    fault_records::Records,
    foreign_capture::Captured,
    lock,
    stream::{Mark, Stream},
    waiter,
};
use crate::Error;
use smallvec::SmallVec;
use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
};

/// The batches of one stream.
#[derive(Default)]
pub(crate) struct Watch(Mutex<Batches>);

#[derive(Default)]
struct Batches {
    open: Option<Arc<Batch>>,
    /// The next to be opened. It is made when one is closed, so that a launch allocates nothing.
    spare: Option<Arc<Batch>>,
    /// Oldest first, each with its end, unless a wait is about to settle it.
    closed: VecDeque<(Arc<Batch>, Option<Arc<Mark>>)>,
}

impl Batches {
    /// The batch that a launch joins now.
    fn current(&mut self, stream: &Stream) -> Result<&Arc<Batch>, Error> {
        // Another stream closes it by reading what it wrote.
        if self.open.as_ref().is_some_and(|batch| batch.is_closed()) {
            self.close(stream, Some(Arc::new(stream.mark()?)));
        }
        let spare = &mut self.spare;
        Ok(self
            .open
            .get_or_insert_with(|| spare.take().unwrap_or_else(|| Batch::new(&stream.context))))
    }

    fn last_closed(&self) -> Option<Arc<Batch>> {
        self.closed.back().map(|(batch, _)| batch.clone())
    }

    fn close(&mut self, stream: &Stream, end: Option<Arc<Mark>>) {
        let Some(batch) = self.open.take() else { return };
        // On a stream that nobody waits for, batches would pile up.
        let is_done = |(batch, end): &mut (Arc<Batch>, Option<Arc<Mark>>)| {
            end.as_ref().is_some_and(|end| end.is_reached().unwrap_or(false)) && !batch.has_fault()
        };
        while let Some((finished, _)) = self.closed.pop_front_if(is_done) {
            finished.settle();
        }
        batch.close();
        self.closed.push_back((batch, end));
        self.spare = Some(Batch::new(&stream.context));
    }
}

/// The launches that a stream had been given at some moment.
#[derive(Clone)]
pub(crate) struct Launches {
    watch: Arc<Watch>,
    last: Option<Arc<Batch>>,
}

impl Launches {
    /// The first of their faults that has not been reported. They must have finished.
    pub fn report(&self) -> Result<(), Error> {
        let Some(last) = &self.last else { return Ok(()) };
        let closed = &mut lock(&self.watch.0).closed;
        let count =
            closed.iter().position(|(batch, _)| Arc::ptr_eq(batch, last)).map_or(0, |at| at + 1);
        let mut first = None;
        for (batch, _) in closed.drain(..count) {
            first = first.or_else(|| batch.take_fault());
            batch.settle();
        }
        first.map_or(Ok(()), |fault| Err(fault.into()))
    }
}

impl Stream {
    /// That of the queue which the calling thread's work goes to.
    fn watch(&self) -> Arc<Watch> {
        self.own_watch.clone().unwrap_or_else(|| {
            let thread = if self.is_per_thread { self.queue_id() } else { 0 };
            lock(&self.context.adopted_watches)
                .entry((self.raw().addr(), thread))
                .or_default()
                .clone()
        })
    }

    /// Marks the end of what has been queued so far, and gives the launches in that.
    pub(crate) fn mark_launches(
        &self,
        mark: fn(&Self) -> Result<Mark, Error>,
    ) -> Result<(Arc<Mark>, Launches), Error> {
        let watch = self.watch();
        // No launch of another thread may join the batch after its end.
        let mut batches = lock(&watch.0);
        let end = Arc::new(mark(self)?);
        batches.close(self, Some(end.clone()));
        Ok((end, Launches { watch: watch.clone(), last: batches.last_closed() }))
    }

    /// Waits for everything queued so far, and reports a failed check.
    pub(super) fn finish(&self) -> Result<(), Error> {
        let watch = self.watch();
        let mut batches = lock(&watch.0);
        batches.close(self, None);
        let last = batches.last_closed();
        drop(batches);
        self.synchronize()?;
        Launches { watch, last }.report()?;
        self.fault_of_captures().map_or(Ok(()), |fault| Err(fault.into()))
    }

    /// Passes on the doubt of `tensors` to those that the next piece of work writes.
    #[inline]
    pub(super) fn follow<'a>(
        &self,
        tensors: impl Iterator<Item = (&'a Storage, bool)> + Clone,
    ) -> Result<(), Error> {
        if tensors.clone().any(|(storage, _)| storage.writer().is_set()) {
            self.follow_writers(&tensors.collect::<SmallVec<[_; 8]>>())?;
        }
        Ok(())
    }

    #[inline(never)]
    fn follow_writers(&self, tensors: &[(&Storage, bool)]) -> Result<(), Error> {
        let writers: SmallVec<[_; 8]> =
            tensors.iter().filter_map(|(storage, _)| storage.writer().get()).collect();
        if writers.is_empty() || self.captured() != Captured::No {
            return Ok(());
        }
        let watch = self.watch();
        let mut batches = lock(&watch.0);
        let batch = batches.current(self)?;
        for writer in writers.into_iter().filter(|writer| !Arc::ptr_eq(writer, batch)) {
            batch.depend_on(writer);
        }
        written(tensors.iter().copied()).for_each(|storage| storage.writer().set(batch));
        Ok(())
    }

    /// Has `launch` queue kernels that have checks, given the address of the record for their faults.
    pub(super) fn with_record<'a>(
        &self,
        tensors: impl Iterator<Item = (&'a Storage, bool)>,
        launch: impl FnOnce(u64) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if self.captured() != Captured::No {
            return launch(self.record_for_captures()?);
        }
        // The lock is held through the launch, so that no wait settles the batch before it.
        let watch = self.watch();
        let mut batches = lock(&watch.0);
        // Its owner may wait for this stream by other means than ours, and never hear of a fault.
        if self.own_watch.is_none() {
            self.report_so_far(&batches)?;
        }
        let batch = batches.current(self)?;
        written(tensors).for_each(|storage| storage.writer().set(batch));
        launch(batch.record()?.address)
    }

    /// Reports a check that has already failed, without waiting.
    pub(crate) fn poll(&self) -> Result<(), Error> {
        self.report_so_far(&lock(&self.watch().0))
    }

    fn report_so_far(&self, batches: &Batches) -> Result<(), Error> {
        let all = batches.closed.iter().map(|(batch, _)| batch).chain(&batches.open);
        let fault = all.filter(|batch| batch.has_own_fault()).find_map(Batch::take_fault);
        fault.or_else(|| self.fault_of_captures()).map_or(Ok(()), |fault| Err(fault.into()))
    }

    fn record_for_captures(&self) -> Result<u64, Error> {
        let known = lock(&self.context.records).for_captures;
        let record = known.map_or_else(|| Records::take(&self.context), Ok)?;
        Ok(lock(&self.context.records).for_captures.get_or_insert(record).address)
    }

    /// A fault in another library's graph. We cannot tell on which stream that was replayed.
    fn fault_of_captures(&self) -> Option<Fault> {
        let records = lock(&self.context.records);
        let record = records.for_captures?;
        records.read(record).inspect(|_| record.clear(records.under_debugger))
    }
}

/// Its batches are settled once they finish. One that has a fault lives on with the tensors that it
/// wrote, for a wait on those to report.
impl Drop for Stream {
    fn drop(&mut self) {
        let Some(watch) = &self.own_watch else { return };
        let Batches { open, closed, .. } = std::mem::take(&mut *lock(&watch.0));
        let batches: Vec<_> = closed.into_iter().map(|(batch, _)| batch).chain(open).collect();
        if let Some(Ok(end)) = (!batches.is_empty()).then(|| self.mark()) {
            waiter::after(Arc::new(end), move || {
                batches.iter().filter(|batch| !batch.has_fault()).for_each(|batch| batch.settle());
            });
        }
    }
}

fn written<'a>(
    tensors: impl Iterator<Item = (&'a Storage, bool)>,
) -> impl Iterator<Item = &'a Storage> {
    tensors.filter_map(|(storage, write)| write.then_some(storage))
}
