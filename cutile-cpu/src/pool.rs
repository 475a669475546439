//! The threads that help the caller's with a launch.
//!
//! A forked child inherits its parent's pool but none of its threads, so work given to that pool
//! would never finish. Each pool therefore knows its process, and a child adds one of its own.

use once_cell::race::OnceBox;
use rayon_core::{ThreadPool, ThreadPoolBuilder};
use std::{process, thread};

/// A link in a chain that runs from an ancestor's pool to this process's. It has no lock, which a
/// child could inherit from a thread that was just then holding it.
struct Pool {
    process: u32,
    threads: Option<ThreadPool>,
    of_child: OnceBox<Pool>,
}

impl Pool {
    fn start() -> Self {
        let helpers = thread::available_parallelism().map_or(0, |cores| cores.get() - 1);
        let builder = ThreadPoolBuilder::new().thread_name(|index| format!("cutile-cpu-{index}"));
        let threads = (helpers > 0).then(|| builder.num_threads(helpers).build().ok()).flatten();
        Self { process: process::id(), threads, of_child: OnceBox::new() }
    }
}

/// The pool of this process. Where no thread can be started there is none, and the caller works alone.
pub(crate) fn current() -> Option<&'static ThreadPool> {
    static FIRST: OnceBox<Pool> = OnceBox::new();
    let mut pool = FIRST.get_or_init(|| Box::new(Pool::start()));
    // Only the last link can be ours: an earlier one may have the number of a dead ancestor.
    while pool.of_child.get().is_some() || pool.process != process::id() {
        pool = pool.of_child.get_or_init(|| Box::new(Pool::start()));
    }
    pool.threads.as_ref()
}
