//! Compiles on every core, and shows how far it has got.

use crate::{stderr::Progress, sync::lock};
use std::{
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

/// What `work` gives for each item, in order.
pub(super) fn map<T: Sync, R: Send>(
    what: &str,
    items: &[T],
    work: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    let results: Vec<_> = items.iter().map(|_| Mutex::new(None)).collect();
    for_each(what, items.len(), &|at| *lock(&results[at]) = Some(work(&items[at])));
    results.iter().filter_map(|result| lock(result).take()).collect()
}

/// Calls `work` once with each number below `count`.
fn for_each(what: &str, count: usize, work: &(dyn Fn(usize) + Sync)) {
    let next = AtomicUsize::new(0);
    let progress = Mutex::new(Progress::new(what, count));
    let worker = || {
        loop {
            let at = next.fetch_add(1, Ordering::Relaxed);
            if at >= count {
                return;
            }
            work(at);
            lock(&progress).advance();
        }
    };
    thread::scope(|scope| {
        for _ in 1..thread::available_parallelism().map_or(1, usize::from).min(count) {
            // Without this thread, the others do its share.
            let _ = thread::Builder::new().spawn_scoped(scope, worker);
        }
        worker();
    });
}
