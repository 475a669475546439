//! Frees GPU memory that no tensor refers to, after the work that uses it.
//!
//! The free is queued behind that work. It cannot be while another library captures one of the
//! streams involved: it would become a part of that library's graph, or ruin the capture. Such memory
//! waits in its context, for the first allocation, drop or synchronization after the capture.

use super::{
    Owner,
    driver::call,
    foreign_capture::{Captured, Relaxed},
    order::Order,
    stream::Stream,
    waiter,
};
use crate::{error::Error, sync::lock};
use std::{
    mem::{self, ManuallyDrop},
    sync::Arc,
};

/// An allocation on a GPU whose last tensor has been dropped.
pub(super) struct Garbage {
    pub address: u64,
    /// After a failure it is leaked, which is always safe.
    pub owner: ManuallyDrop<Owner>,
    /// The stream that allocated it.
    pub home: Arc<Stream>,
    pub order: Order,
    /// Whether its allocation is a part of another library's graph. Its free may then be one too.
    pub belongs_to_capture: bool,
}

/// Whether memory that `owner` has just got on `stream` was allocated by a capture of that stream.
pub(super) fn belongs_to_capture(stream: &Stream, owner: &Owner) -> bool {
    let is_captured = || stream.captured() == Captured::Yes;
    match owner {
        Owner::Driver => stream.context.pool.is_some() && is_captured(),
        // Only `cudarc` knows when it allocated the buffer, so it is left to free that as it would.
        Owner::OnStream(_) => stream.context.bind().is_ok() && is_captured(),
        Owner::Heap(..) | Owner::Immediate(_) | Owner::User | Owner::Lender { .. } => false,
    }
}

impl Garbage {
    /// Frees it after its last use, or postpones that. A failure means a lost context, which the next
    /// call on that context reports.
    pub fn free(self) {
        let stream = match *self.owner {
            Owner::OnStream(_) => self.home.clone(),
            _ => self.order.last_stream().unwrap_or_else(|| self.home.clone()),
        };
        if stream.context.bind().is_err() {
            return;
        }
        let _relaxed = Relaxed::begin();
        let meets_capture = || stream.captured() != Captured::No || self.order.has_captured_use();
        if !self.belongs_to_capture && meets_capture() {
            lock(&stream.context.postponed).push(self);
        } else {
            let _ = self.free_on(&stream);
        }
    }

    /// The context must be current.
    fn free_on(self, stream: &Stream) -> Result<(), Error> {
        let context = &stream.context;
        self.order.before(stream, true)?;
        match *self.owner {
            // SAFETY: the stream has waited for every use, and no reference is left.
            Owner::Driver if context.pool.is_some() => unsafe {
                call!(context, cuMemFreeAsync(self.address, stream.raw()))
            },
            Owner::Driver => {
                stream.synchronize()?;
                // SAFETY: every use has finished, and no reference is left.
                unsafe { call!(context, cuMemFree_v2(self.address)) }
            }
            Owner::Immediate(_) => {
                let end = Arc::new(stream.mark()?);
                let owner = ManuallyDrop::into_inner(self.owner);
                waiter::after(end, || drop(owner));
                Ok(())
            }
            _ => {
                drop(ManuallyDrop::into_inner(self.owner));
                Ok(())
            }
        }
    }
}

impl Stream {
    /// Frees the memory of this context that was dropped during captures which have since ended.
    pub(super) fn free_postponed(&self) {
        let postponed = &self.context.postponed;
        if lock(postponed).is_empty() {
            return;
        }
        // A capture drops many tensors, and each drop would look at all the earlier ones in vain.
        if self.context.bind().is_ok() && self.captured() == Captured::No {
            let waiting = mem::take(&mut *lock(postponed));
            waiting.into_iter().for_each(Garbage::free);
        }
    }
}
