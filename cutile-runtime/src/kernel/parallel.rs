//! Compiles on every core, and shows how far it has got.

use std::{
    io::{self, IsTerminal, Write},
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

/// Writes a line to standard error. `eprintln!` would panic if that is closed.
pub(super) fn say(line: &str) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// A count on standard error: one line that changes on a terminal, and a line now and then in a log.
/// Work that ends quickly shows nothing.
pub(super) struct Progress<'a> {
    what: &'a str,
    done: usize,
    total: usize,
    terminal: bool,
    shown: bool,
    last: Instant,
}

impl<'a> Progress<'a> {
    pub(super) fn new(what: &'a str, total: usize) -> Self {
        let terminal = io::stderr().is_terminal();
        Self { what, done: 0, total, terminal, shown: false, last: Instant::now() }
    }

    pub(super) fn advance(&mut self) {
        self.done += 1;
        let pause = Duration::from_millis(if self.terminal { 100 } else { 5000 });
        if self.last.elapsed() >= pause {
            let Self { what, done, total, .. } = *self;
            let end = if self.terminal { "\x1b[K\r" } else { "\n" };
            let _ = io::stderr().write_all(format!("{what}: {done} of {total}{end}").as_bytes());
            (self.shown, self.last) = (true, Instant::now());
        }
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        if self.shown && self.terminal {
            let _ = io::stderr().write_all(b"\x1b[K");
        }
    }
}

/// What `work` gives for each item, in order.
pub(super) fn map<T: Sync, R: Send>(
    what: &str,
    items: &[T],
    work: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let finished = Mutex::new((Vec::new(), Progress::new(what, items.len())));
    let worker = || {
        loop {
            let position = next.fetch_add(1, Ordering::Relaxed);
            let Some(result) = items.get(position).map(&work) else { return };
            let (results, progress) = &mut *finished.lock().unwrap_or_else(PoisonError::into_inner);
            results.push((position, result));
            progress.advance();
        }
    };
    thread::scope(|scope| {
        for _ in 1..thread::available_parallelism().map_or(1, usize::from).min(items.len()) {
            // Without this thread, the others do its share.
            let _ = thread::Builder::new().spawn_scoped(scope, worker);
        }
        worker();
    });
    let (mut results, _) = finished.into_inner().unwrap_or_else(PoisonError::into_inner);
    results.sort_by_key(|(position, _)| *position);
    results.into_iter().map(|(_, result)| result).collect()
}
