//! Runs a child under a time limit, so that neither it nor its own children outlive the run.
//!
//! The child joins a process group of its own, so one signal ends it and all that it has started. One
//! thread waits for it and another drains its output, which leaves this thread free to keep time.

mod ending;
mod witness;

pub use ending::Ending;

use crate::sync::lock;
use rustix::process::{Pid, Signal, kill_process_group};
use std::{
    io::{self, Read},
    os::unix::process::{CommandExt, ExitStatusExt},
    path::Path,
    process::{Child, Command, Stdio},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

/// Output beyond this is read and dropped.
const MAX_OUTPUT_BYTES: usize = 256 << 10;

/// A child that has ended.
pub(crate) struct Finished {
    pub ending: Ending,
    /// Standard output and error, interleaved.
    pub output: String,
    pub elapsed: Duration,
}

/// Runs `command` in a process group of its own, which is killed when the child ends or `limit`
/// passes. If this process dies first, the group is killed and the folder `scratch` is removed.
pub(crate) fn run(
    mut command: Command,
    limit: Duration,
    scratch: Option<&Path>,
) -> io::Result<Finished> {
    /// Whether this process has been seen to lose the status of a child.
    static NEEDS_WITNESS: AtomicBool = AtomicBool::new(false);
    if !NEEDS_WITNESS.load(Relaxed) {
        match run_once(&mut command, limit, scratch, false) {
            Err(error) if error.raw_os_error() == Some(libc::ECHILD) => {
                NEEDS_WITNESS.store(true, Relaxed);
            }
            result => return result,
        }
    }
    run_once(&mut command, limit, scratch, true)
}

/// If `witnessed`, the child's status comes from a [`witness`].
fn run_once(
    command: &mut Command,
    limit: Duration,
    scratch: Option<&Path>,
    witnessed: bool,
) -> io::Result<Finished> {
    let guard = Guard::start(scratch);
    if witnessed && guard.is_none() {
        return Err(io::Error::other(
            "this process ignores SIGCHLD or reaps every child, and there is no /bin/sh to wait in \
             its place: restore the default handling of SIGCHLD",
        ));
    }

    // Both of the child's outputs go to one pipe.
    let (reader, writer) = io::pipe()?;
    let mut shell;
    let command = if witnessed {
        shell = witness::around(command, writer);
        &mut shell
    } else {
        command.stdout(writer.try_clone()?).stderr(writer)
    };
    command.stdin(Stdio::null());
    let collector = Collector::start(reader)?;

    // The child joins the guard's group. With no guard, 0 makes it the leader of a new one.
    command.process_group(guard.as_ref().map_or(0, |guard| guard.0.id() as i32));
    let started = Instant::now();
    let child = spawn(command);
    // `command` holds a writing end of the pipe, and the collector reads until all are closed.
    command.stdout(Stdio::null()).stderr(Stdio::null());
    let child = child?;
    let group = Pid::from_child(guard.as_ref().map_or(&child, |guard| &guard.0));

    // Whatever happens from here on, the group is killed before an error is returned.
    let waiter = Task::start(move || if witnessed { witness::wait(child) } else { wait(child) });
    let in_time = waiter.as_ref().is_ok_and(|waiter| waiter.ends_within(limit));
    // This fails only if the group is already empty.
    let _ = kill_process_group(group, Signal::KILL);
    let ending = waiter?.thread.join().map_err(|_| io::Error::other("waiting for it failed"))?;
    let ending = if in_time { ending? } else { Ending::TimedOut(limit) };
    Ok(Finished { ending, elapsed: started.elapsed(), output: collector.finish() })
}

fn wait(mut child: Child) -> io::Result<Ending> {
    let status = child.wait()?;
    Ok(match status.code() {
        Some(code) => Ending::Exited(code),
        None => Ending::Signaled(status.signal().unwrap_or(0)),
    })
}

/// Starts the child, trying again for half a second while its file is busy. A program that has just
/// been written is busy until every fork of its writer has called `exec`.
fn spawn(command: &mut Command) -> io::Result<Child> {
    for _ in 0..50 {
        match command.spawn() {
            Err(error) if error.kind() == io::ErrorKind::ExecutableFileBusy => {
                thread::sleep(Duration::from_millis(10));
            }
            result => return result,
        }
    }
    command.spawn()
}

/// The leader of the child's process group: a shell that waits for a pipe from us to close.
/// Ctrl-C does not reach a separate group, so without it the compiler would outlive this process.
struct Guard(Child);

impl Guard {
    /// `None` on a system that has no shell.
    fn start(scratch: Option<&Path>) -> Option<Self> {
        const SCRIPT: &str = r#"read -r _; [ -z "$1" ] || rm -rf -- "$1"; kill -KILL 0"#;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", SCRIPT, "cutile-guard"]).args(scratch).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        command.spawn().ok().map(Self)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A thread that can be waited for with a time limit.
struct Task<T> {
    thread: thread::JoinHandle<T>,
    /// Nothing is sent: the thread closes it as it ends.
    running: mpsc::Receiver<()>,
}

impl<T: Send + 'static> Task<T> {
    fn start(work: impl FnOnce() -> T + Send + 'static) -> io::Result<Self> {
        let (open, running) = mpsc::channel();
        let thread = thread::Builder::new().spawn(move || {
            let _open = open;
            work()
        })?;
        Ok(Self { thread, running })
    }

    fn ends_within(&self, limit: Duration) -> bool {
        self.running.recv_timeout(limit) != Err(mpsc::RecvTimeoutError::Timeout)
    }
}

/// Drains a pipe on another thread.
struct Collector {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: Task<()>,
}

impl Collector {
    fn start(mut pipe: io::PipeReader) -> io::Result<Self> {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let shared = bytes.clone();
        let reader = Task::start(move || {
            let mut chunk = [0; 8192];
            loop {
                match pipe.read(&mut chunk) {
                    Ok(count @ 1..) => {
                        let mut bytes = lock(&shared);
                        let room = MAX_OUTPUT_BYTES - bytes.len();
                        bytes.extend(&chunk[..count.min(room)]);
                    }
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    _ => break,
                }
            }
        })?;
        Ok(Self { bytes, reader })
    }

    fn finish(self) -> String {
        // The wait is bounded because a process that left the group may hold the pipe open.
        self.reader.ends_within(Duration::from_secs(5));
        String::from_utf8_lossy(&lock(&self.bytes)).into()
    }
}
