//! Locks that a forked child can use.
//!
//! A child has only the thread that forked. A lock that another thread held at that moment stays
//! held in the child for good. So a lock that is held for long, such as through a launch on the CPU,
//! is a [`PerProcess`] value, of which a child gets a fresh one.

use once_cell::race::OnceBox;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

/// How many forks lie between this process and the first of its ancestors that counted them.
#[inline]
fn generation() -> u32 {
    FORKS.load(Ordering::Relaxed)
}

static FORKS: AtomicU32 = AtomicU32::new(0);

/// Makes every later fork raise the child's [`generation`]. Unlike the process id, that can be read
/// without a system call.
fn count_forks() {
    static COUNTING: AtomicBool = AtomicBool::new(false);
    extern "C" fn in_the_child() {
        FORKS.fetch_add(1, Ordering::Relaxed);
    }
    // Two threads may both get here. Then each fork counts twice, which does no harm.
    if !COUNTING.load(Ordering::Acquire) {
        // SAFETY: the handler only changes an atomic, which is allowed right after a fork.
        unsafe { libc::pthread_atfork(None, None, Some(in_the_child)) };
        COUNTING.store(true, Ordering::Release);
    }
}

/// A value that starts from its default again in each forked child.
pub(crate) struct PerProcess<T> {
    /// That of the process which `value` belongs to.
    generation: u32,
    value: T,
    of_descendant: OnceBox<Self>,
}

impl<T: Default> Default for PerProcess<T> {
    fn default() -> Self {
        count_forks();
        Self { generation: generation(), value: T::default(), of_descendant: OnceBox::new() }
    }
}

impl<T: Default> PerProcess<T> {
    /// The value of the calling process.
    #[inline]
    pub(crate) fn get(&self) -> &T {
        let mut link = self;
        while link.generation != generation() {
            link = link.of_descendant.get_or_init(Box::default);
        }
        &link.value
    }
}
