//! Orders the uses of one allocation across streams: a read waits for earlier writes, and a write
//! for everything earlier.
//!
//! Memory that one stream uses alone costs two atomic loads a use. When another stream arrives, it
//! waits for all that the first has queued by then. That would serialize a pipeline that passes
//! buffers back and forth, so memory that keeps changing hands gets a mark after each use instead.
//!
//! Streams are told apart by their [queues](super::queue).

use super::{
    Storage,
    foreign_capture::Captured,
    lock, locked,
    queue::Queue,
    stream::{Mark, Stream},
};
use crate::Error;
use smallvec::{SmallVec, smallvec};
use std::sync::{
    Arc, Mutex,
    atomic::{AtomicU64, Ordering::SeqCst},
};

/// Memory gets marks once this many writes have had to wait for another stream...
const HANDOVERS_FOR_MARKS: u8 = 2;
/// ...and loses them after this many uses in a row that involve no other stream.
const QUIET_USES: u8 = 32;
/// Past this length, lists forget what has finished, so that short-lived streams do not pile up.
const LONG: usize = 64;

/// The uses of one allocation that may not have finished.
pub(crate) struct Order {
    /// The stream that needs no bookkeeping, or 0. While it is set, the only use on record is an
    /// unmarked write by that stream, which stands for whatever it does.
    sole: AtomicU64,
    history: Mutex<History>,
}

#[derive(Default)]
struct History {
    /// At most one read and one write for each stream, the latest last.
    uses: SmallVec<[Use; 1]>,
    handovers: u8,
    quiet: u8,
}

struct Use {
    queue: Queue,
    wrote: bool,
    /// Where it ends. Without one, it lasts to the end of the stream.
    mark: Option<Arc<Mark>>,
    /// The streams that have waited for it.
    awaited_by: Vec<u64>,
}

impl Use {
    /// Whether it is known to have finished.
    fn is_over(&mut self) -> bool {
        if !self.queue.is_another_threads() {
            return self.queue.stream.is_idle();
        }
        // That queue cannot be asked, but a mark can, now or the next time.
        if self.mark.is_none() {
            self.mark = self.queue.mark().ok().map(Arc::new);
        }
        self.mark.as_ref().is_some_and(|mark| mark.is_reached().unwrap_or(false))
    }
}

impl Order {
    /// For memory that `stream` has just allocated, or host memory.
    pub(super) fn new(stream: Option<&Arc<Stream>>) -> Self {
        let uses = stream.map_or_else(SmallVec::new, |stream| {
            smallvec![Use {
                queue: Queue::of(stream),
                wrote: true,
                mark: None,
                awaited_by: Vec::new()
            }]
        });
        Self {
            sole: AtomicU64::new(stream.map_or(0, |stream| stream.queue_id())),
            history: Mutex::new(History { uses, ..History::default() }),
        }
    }

    /// Makes `stream` wait for the uses that conflict with the one that it is about to queue.
    #[inline]
    pub fn before(&self, stream: &Stream, write: bool) -> Result<(), Error> {
        if self.sole.load(SeqCst) == stream.queue_id() { Ok(()) } else { self.wait(stream, write) }
    }

    fn wait(&self, stream: &Stream, write: bool) -> Result<(), Error> {
        let id = stream.queue_id();
        let mut history = lock(&self.history);
        self.sole.store(0, SeqCst);
        let mut waited = false;
        for used in &mut history.uses {
            let conflicts = used.queue.id != id && (write || used.wrote);
            let awaited = used.awaited_by.contains(&id);
            // Another library queues its work after we note it, so an earlier wait for an unmarked
            // use may have come too soon for a write.
            if !conflicts || (awaited && !(write && used.mark.is_none())) {
                continue;
            }
            match &used.mark {
                Some(mark) => stream.wait(mark)?,
                None => used.queue.hold_back(stream)?,
            }
            // Between two streams of one capture, the wait orders only the graph's own work.
            if used.queue.stream.captured() == Captured::Yes {
                continue;
            }
            if used.awaited_by.len() == LONG {
                used.awaited_by.remove(0);
            }
            used.awaited_by.push(id);
            waited = true;
        }
        if waited {
            history.quiet = 0;
            history.handovers = history.handovers.saturating_add(write.into());
        }
        Ok(())
    }

    /// Notes a use by `stream`. `mark` gives its end, if that is wanted and can be had.
    ///
    /// `sole` is read again, since another thread may have cleared it and waited for `stream`
    /// before this use was queued.
    #[inline]
    pub fn after(
        &self,
        stream: &Arc<Stream>,
        write: bool,
        mark: impl FnOnce() -> Option<Arc<Mark>>,
    ) {
        if self.sole.load(SeqCst) != stream.queue_id() {
            self.note(stream, write, mark);
        }
    }

    #[inline(never)]
    fn note(&self, stream: &Arc<Stream>, write: bool, mark: impl FnOnce() -> Option<Arc<Mark>>) {
        let id = stream.queue_id();
        let mut history = lock(&self.history);
        // This use stands for the stream's earlier ones, though a read does not for a write. A write
        // also stands for the uses of other streams that it has waited for.
        history.uses.retain(|used| match used.queue.id == id {
            true => used.wrote && !write,
            false => !(write && used.awaited_by.contains(&id)),
        });
        if history.uses.len() >= LONG {
            history.uses.retain(|used| !used.is_over());
        }
        let alone = history.uses.iter().all(|used| used.queue.id == id);
        history.quiet = if alone { history.quiet.saturating_add(1) } else { 0 };
        let settled = history.quiet >= QUIET_USES;
        if settled {
            *history = History::default();
        }
        let mark = if history.handovers >= HANDOVERS_FOR_MARKS { mark() } else { None };
        // A captured use runs at each replay, so it has no one end.
        let mark = mark.filter(|mark| !mark.is_captured);
        let wrote = write || settled;
        history.uses.push(Use { queue: Queue::of(stream), wrote, mark, awaited_by: Vec::new() });
        self.sole.store(if settled { id } else { 0 }, SeqCst);
    }

    /// Whether another library is capturing a stream that used it. The context must be current.
    pub(super) fn has_captured_use(&self) -> bool {
        lock(&self.history).uses.iter().any(|used| used.queue.meets_capture())
    }

    /// The stream of the latest use.
    pub(super) fn last_stream(&self) -> Option<Arc<Stream>> {
        lock(&self.history).uses.last().map(|used| used.queue.stream.clone())
    }
}

/// Has `queue` put work on `stream` that reads, or with `true` writes, each of `tensors`.
/// The context is current when it is called.
#[inline]
pub(crate) fn in_order<'a>(
    stream: &Arc<Stream>,
    tensors: impl Iterator<Item = (&'a Storage, bool)> + Clone,
    queue: impl FnOnce() -> Result<(), Error>,
) -> Result<(), Error> {
    launch_in_order(stream, tensors, || {
        let result = queue();
        stream.chain.end();
        result
    })
}

/// As [`in_order`], for a launch, which itself continues or ends the stream's [chain](super::chain).
#[inline]
pub(super) fn launch_in_order<'a>(
    stream: &Arc<Stream>,
    tensors: impl Iterator<Item = (&'a Storage, bool)> + Clone,
    queue: impl FnOnce() -> Result<(), Error>,
) -> Result<(), Error> {
    stream.context.bind()?;
    let ordered = || {
        for (storage, write) in tensors.clone() {
            storage.order().before(stream, write)?;
        }
        stream.follow(tensors.clone())?;
        // Part of the work may be queued even if the rest fails.
        let result = queue();
        let mut end = None;
        for (storage, write) in tensors.clone() {
            let mark = || end.get_or_insert_with(|| stream.mark().ok().map(Arc::new)).clone();
            storage.order().after(stream, write, mark);
        }
        result
    };
    // If another thread's write came between our wait and our work, neither would wait for the
    // other. The borrow checker rules that out only for memory that has one handle.
    let shared = tensors.clone().filter(|(storage, _)| storage.is_shared());
    if shared.clone().next().is_none() { ordered() } else { locked(shared, ordered) }
}
