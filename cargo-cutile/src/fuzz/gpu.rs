//! Runs cubins in [worker] processes, and replaces each worker that is lost.

use super::{
    cpu::Outputs,
    worker::{self, Reply, Request},
};
use anyhow::{Context, Result, anyhow};
use std::{
    io::{BufReader, ErrorKind},
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::{Child, Command, Stdio},
    sync::{
        Mutex, PoisonError,
        mpsc::{self, Receiver, Sender},
    },
    time::Duration,
};

/// Launches take far less time than compiles, so a few workers serve any number of threads. Each
/// holds a CUDA context, which takes hundreds of megabytes.
const WORKERS: usize = 4;
const START_LIMIT: Duration = Duration::from_secs(120);

/// How a launch ended.
pub enum Launched {
    /// With these outputs, for each time that it ran.
    Finished(Vec<Outputs>),
    /// With this error from the driver.
    Faulted(String),
    Hung,
}

/// One GPU, reached through a pool of workers.
pub struct Gpu {
    ordinal: usize,
    limit: Duration,
    /// The workers that no thread is using. `None` is one that has yet to be started.
    idle: Mutex<Receiver<Option<Worker>>>,
    give_back: Sender<Option<Worker>>,
}

impl Gpu {
    /// A launch that takes longer than `limit` hangs.
    pub fn new(ordinal: usize, limit: Duration) -> Self {
        let (give_back, idle) = mpsc::channel();
        for _ in 0..WORKERS {
            _ = give_back.send(None);
        }
        Self { ordinal, limit, idle: Mutex::new(idle), give_back }
    }

    /// An error is the machine's fault, not the kernel's.
    pub fn launch(&self, request: &Request) -> Result<Launched> {
        let mut worker = self.idle.lock().unwrap_or_else(PoisonError::into_inner).recv()?;
        let launched = self.launch_on(&mut worker, request);
        // After anything else its context is lost. Dropping it kills it, and the next launch starts another.
        let is_usable = matches!(launched, Ok(Launched::Finished(_)));
        _ = self.give_back.send(if is_usable { worker } else { None });
        launched
    }

    fn launch_on(&self, worker: &mut Option<Worker>, request: &Request) -> Result<Launched> {
        let worker = match worker {
            Some(worker) => worker,
            None => worker.insert(Worker::start(self.ordinal).context("cannot start on the GPU")?),
        };
        worker::send(worker.socket.get_ref(), request)?;
        Ok(match worker.reply(self.limit)? {
            Some(Ok(runs)) => Launched::Finished(runs),
            Some(Err(error)) => Launched::Faulted(error),
            None => Launched::Hung,
        })
    }
}

struct Worker {
    child: Child,
    socket: BufReader<UnixStream>,
}

impl Worker {
    fn start(ordinal: usize) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let child = Command::new(std::env::current_exe()?)
            .args(["fuzz-worker", &ordinal.to_string()])
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let mut worker = Self { child, socket: BufReader::new(ours) };
        worker
            .reply(START_LIMIT)?
            .context("the driver does not answer")?
            .map_err(|name| anyhow!(name))?;
        Ok(worker)
    }

    /// The next reply, unless `limit` passes first. A worker that dies is a fault of its kernel.
    fn reply(&mut self, limit: Duration) -> Result<Option<Reply>> {
        use rmp_serde::decode::Error::InvalidMarkerRead;
        self.socket.get_ref().set_read_timeout(Some(limit))?;
        Ok(match rmp_serde::from_read(&mut self.socket) {
            Ok(reply) => Some(reply),
            Err(InvalidMarkerRead(error)) if error.kind() == ErrorKind::WouldBlock => None,
            Err(_) => Some(Err("the driver crashed".to_owned())),
        })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
