//! Learns how a child ended, in a process that cannot wait for its children.
//!
//! Servers often ignore `SIGCHLD`, or have a handler that reaps every child. A child's status is then
//! lost, and an ignored signal is inherited, so `tileiras` loses that of `ptxas` too. The handling of
//! signals is the program's to choose, so we leave it alone and put a shell in between. The shell has
//! the default handling, waits for the child, and writes its status to a pipe.

use super::Ending;
use std::{
    io::{self, PipeWriter},
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
};

/// The child gets the shell's standard error for both its outputs. The shell's own remarks, such as
/// "Segmentation fault", go nowhere.
const SCRIPT: &str = r#"exec 3>&2 2>/dev/null; (exec "$@" >&3 2>&3 3>&-); echo $?"#;

/// A shell that runs `command` with only the variables set on it, and with `output` for all it prints.
pub(super) fn around(command: &Command, output: PipeWriter) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", SCRIPT, "cutile"]).arg(command.get_program()).args(command.get_args());
    shell.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    if let Some(folder) = command.get_current_dir() {
        shell.current_dir(folder);
    }
    shell.stdout(Stdio::piped()).stderr(output);
    // SAFETY: `signal` may be called between `fork` and `exec`.
    unsafe {
        shell.pre_exec(|| {
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            Ok(())
        })
    };
    shell
}

/// Waits for a shell of [`around`], and gives how its child ended.
pub(super) fn wait(mut shell: Child) -> io::Result<Ending> {
    let report = shell.stdout.take().map(io::read_to_string);
    // This only clears the shell away, if nothing else has.
    let _ = shell.wait();
    match report.transpose()?.unwrap_or_default().trim().parse::<i32>() {
        // A shell gives death by a signal as 128 more than its number.
        Ok(status @ 129..=192) => Ok(Ending::Signaled(status - 128)),
        Ok(status) => Ok(Ending::Exited(status)),
        Err(_) => Err(io::Error::other("the shell that was waiting for it was killed")),
    }
}
