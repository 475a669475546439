//! A value that is costly to make, so that one thread makes it while the others wait.

use crate::{device::PerProcess, sync::lock};
use once_cell::race::OnceBox;
use std::{
    sync::{Mutex, TryLockError},
    thread,
    time::Duration,
};

/// How often a thread that may give up looks whether the value is there.
const POLL: Duration = Duration::from_millis(1);

/// Unlike the standard library's cells, it works in a child that was forked while another thread
/// was making the value: the child makes the value itself.
pub(super) struct Once<T> {
    value: OnceBox<T>,
    /// Held by the thread that is making the value.
    maker: PerProcess<Mutex<()>>,
}

impl<T> Once<T> {
    pub(super) fn new() -> Self {
        Self { value: OnceBox::new(), maker: PerProcess::default() }
    }

    #[inline]
    pub(super) fn get(&self) -> Option<&T> {
        self.value.get()
    }

    /// The value, which `make` gives if there is none yet. An error is not kept.
    #[inline]
    pub(super) fn get_or_try_init<E>(&self, make: impl FnOnce() -> Result<T, E>) -> Result<&T, E> {
        if let Some(value) = self.get() {
            return Ok(value);
        }
        let _turn = lock(self.maker.get());
        self.value.get_or_try_init(|| make().map(Box::new))
    }

    /// The value, which `make` gives if there is none yet. Gives `None` once it has waited for
    /// another thread for `patience`.
    #[cold]
    pub(super) fn get_or_init_within(
        &self,
        patience: Duration,
        make: impl FnOnce() -> T,
    ) -> Option<&T> {
        // Counting polls leaves out the time for which a debugger or a signal stops the process.
        for _ in 0..patience.as_nanos() / POLL.as_nanos() {
            match self.maker.get().try_lock() {
                Err(TryLockError::WouldBlock) if self.get().is_none() => thread::sleep(POLL),
                _turn => return Some(self.value.get_or_init(|| Box::new(make()))),
            }
        }
        self.get()
    }
}
