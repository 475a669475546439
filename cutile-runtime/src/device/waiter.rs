//! A thread that runs a job once a GPU reaches a mark: it wakes tasks and frees foreign memory.
//!
//! The driver's own callbacks do not fit. They may not call CUDA, as a dropped task or a foreign
//! deleter would, and they never run after a kernel has faulted.

use super::{foreign_capture::Relaxed, lock, stream::Mark};
use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, Mutex,
        mpsc::{self, Receiver, Sender},
    },
    thread,
    time::Duration,
};

type Job = (Arc<Mark>, Box<dyn FnOnce() + Send>);

const SHORTEST_PAUSE: Duration = Duration::from_micros(10);
const LONGEST_PAUSE: Duration = Duration::from_micros(500);

/// Runs `job`, perhaps on another thread, once `mark` is reached or its context is lost.
pub(super) fn after(mark: Arc<Mark>, job: impl FnOnce() + Send + 'static) {
    static JOBS: Mutex<Option<Sender<Job>>> = Mutex::new(None);
    let mut jobs = lock(&JOBS);
    if jobs.is_none() {
        let (sender, receiver) = mpsc::channel();
        let thread = thread::Builder::new().name("cutile-waiter".into());
        *jobs = thread.spawn(move || serve(&receiver)).ok().map(|_| sender);
    }
    let job: Job = (mark, Box::new(job));
    let refused = match &*jobs {
        Some(sender) => sender.send(job).err().map(|error| error.0),
        None => Some(job),
    };
    drop(jobs);
    if let Some((mark, job)) = refused {
        // Without a thread, block. An error ends the wait too, and whoever is woken meets it again.
        let _ = mark.synchronize();
        job();
    }
}

fn serve(jobs: &Receiver<Job>) {
    // A job may call the driver while another library captures a stream.
    let _relaxed = Relaxed::begin();
    let mut pending = Vec::new();
    let mut pause = SHORTEST_PAUSE;
    loop {
        let next =
            if pending.is_empty() { jobs.recv().ok() } else { jobs.recv_timeout(pause).ok() };
        pause = if next.is_some() { SHORTEST_PAUSE } else { LONGEST_PAUSE.min(pause * 5 / 4) };
        pending.extend(next.into_iter().chain(jobs.try_iter()));
        for (_, job) in pending.extract_if(.., |(mark, _)| mark.is_reached().unwrap_or(true)) {
            // One executor's panic must not strand the tasks of the others.
            let _ = catch_unwind(AssertUnwindSafe(job));
        }
    }
}
