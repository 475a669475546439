//! The queue that a stream's work really goes to.
//!
//! For most streams that is the stream itself. But CUDA's per-thread stream, which candle uses, is
//! one handle for another queue on each thread, and no thread can name another's. What reaches them
//! all is the default stream: an event on it comes after the work so far on every thread's queue.

use super::{
    calls::status,
    context::fresh_id,
    foreign_capture::Captured,
    stream::{Mark, Stream},
};
use crate::Error;
use std::{ptr, sync::Arc};

/// The handles `CU_STREAM_LEGACY`, which null means too, and `CU_STREAM_PER_THREAD`.
const DEFAULT: usize = 1;
pub(super) const PER_THREAD: usize = 2;

impl Stream {
    /// Names the queue that the calling thread's work on this stream goes to.
    #[inline]
    pub(super) fn queue_id(&self) -> u64 {
        if self.is_per_thread { this_threads_queue() } else { self.id }
    }
}

#[cold]
fn this_threads_queue() -> u64 {
    thread_local!(static ID: u64 = fresh_id());
    thread_local!(static DRAIN: DrainAtExit = const { DrainAtExit });
    // This fails only once the thread is ending.
    let _ = DRAIN.try_with(|_| ());
    ID.with(|id| *id)
}

/// Waits for the thread's queue as the thread ends. Driver 580 can hang if it finds work there.
struct DrainAtExit;

impl Drop for DrainAtExit {
    fn drop(&mut self) {
        // SAFETY: this handle names a stream in every context. With no context, the call only fails.
        let _ = unsafe { status!(cuStreamSynchronize(ptr::without_provenance_mut(PER_THREAD))) };
    }
}

/// One in-order queue, which any thread can ask about. Its context must be current.
pub(super) struct Queue {
    pub id: u64,
    pub stream: Arc<Stream>,
}

impl Queue {
    /// The one that the calling thread's work on `stream` goes to.
    pub fn of(stream: &Arc<Stream>) -> Self {
        Self { id: stream.queue_id(), stream: stream.clone() }
    }

    pub fn is_another_threads(&self) -> bool {
        self.id != self.stream.queue_id()
    }

    /// Marks a point that is no earlier than the end of what is queued so far.
    pub fn mark(&self) -> Result<Mark, Error> {
        match self.is_another_threads() {
            true => Mark::of_default_stream(&self.stream.context),
            false => self.stream.mark(),
        }
    }

    /// Whether a [`mark`](Self::mark) would become a part of another library's capture, or ruin it.
    pub fn meets_capture(&self) -> bool {
        let marked = if self.is_another_threads() { ptr::null_mut() } else { self.stream.raw() };
        // SAFETY: our stream is alive, and null names the default stream in every context.
        unsafe { Captured::of(marked) != Captured::No }
    }

    /// Holds back later work on `stream` until what is queued here so far has finished.
    pub fn hold_back(&self, stream: &Stream) -> Result<(), Error> {
        // The driver orders a stream that synchronizes with the default one, and forbids a mark.
        let is_ordered = self.stream.raw().addr() <= DEFAULT
            && self.stream.captured() == Captured::Indirectly
            && stream.captured() == Captured::Yes;
        if is_ordered { Ok(()) } else { stream.wait(&self.mark()?) }
    }
}
