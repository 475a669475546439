//! One run of `tileiras` on one file of bytecode, in a private scratch folder.

use super::Toolchain;
use crate::{
    debug_info::is_whole_elf,
    error::Error,
    process::{self, Ending},
    settings::Environment,
};
use cutile_ir::Version;
use std::{
    fs, io,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    time::Duration,
};
use tempfile::TempDir;

/// The compiler runs in a folder of its own, so these names are all that it can quote.
pub(crate) const INPUT: &str = "kernel.tileirbc";
pub(crate) const OUTPUT: &str = "kernel.cubin";

/// With less room than this the compiler may fail to write its own files, and not say why.
const MIN_FREE_BYTES: u64 = 16 << 20;

/// Where the scratch folder goes if the temporary directory cannot hold it.
const OTHER_TEMP_DIRS: [&str; 3] = ["/dev/shm", "/tmp", "/var/tmp"];

/// What a run gave.
#[derive(Debug)]
pub struct Run {
    /// The cubin, or how the compiler ended without one.
    pub result: Result<Vec<u8>, Ending>,
    /// What it printed.
    pub output: String,
    /// How long it took.
    pub elapsed: Duration,
}

impl Toolchain {
    /// Compiles `bytecode`. A failure of the compiler is a [`Run`] too: an error means that it could
    /// not be started.
    pub(crate) fn invoke(
        &self,
        bytecode: &[u8],
        flags: &[String],
        limit: Duration,
        env: &Environment,
    ) -> Result<Run, Error> {
        let scratch = scratch_with(bytecode, env)?;
        let mut command = self.command_in(scratch.path(), env).map_err(|error| Error::TempDir {
            path: scratch.path().into(),
            cause: Arc::new(error),
        })?;
        command.arg(INPUT).args(["-o", OUTPUT]).args(flags);
        let run = process::run(command, limit, Some(scratch.path())).map_err(|error| {
            self.files.blame(format!("it cannot be run: {error}"), Some(&self.probe.version), env)
        })?;
        // A status of 0 counts as success only if a whole cubin was written.
        let cubin = match run.ending {
            Ending::Exited(0) => fs::read(scratch.path().join(OUTPUT)).ok(),
            _ => None,
        };
        let result = cubin.filter(|cubin| is_whole_elf(cubin)).ok_or(run.ending);
        Ok(Run { result, output: run.output, elapsed: run.elapsed })
    }

    /// The compiler, ready to work in the private folder `scratch`.
    fn command_in(&self, scratch: &Path, env: &Environment) -> io::Result<Command> {
        let mut command = self.files.command(env);
        // Its own temporary files go where ours do, so that killing it leaves none behind.
        command.current_dir(scratch).env("TMPDIR", scratch);
        // 13.1 looks for `libnvvm` only where a toolkit has it, and pip puts it elsewhere.
        if self.probe.bytecode == Version::V13_1 {
            command.env("CUDA_HOME", self.link_toolkit_in(scratch)?);
        }
        Ok(command)
    }

    /// Makes a folder that is laid out as a CUDA toolkit, of links to the files that we found.
    fn link_toolkit_in(&self, scratch: &Path) -> io::Result<PathBuf> {
        let toolkit = scratch.join("toolkit");
        let links = [
            ("bin", "ptxas", &self.files.ptxas),
            ("nvvm/lib64", "libnvvm.so", &self.files.libnvvm),
        ];
        for (folder, name, file) in links {
            let Some(file) = file else { continue };
            let folder = toolkit.join(folder);
            fs::create_dir_all(&folder)?;
            symlink(file, folder.join(name))?;
        }
        Ok(toolkit)
    }
}

/// A private folder that holds the input: in the temporary directory, or else wherever there is room.
fn scratch_with(bytecode: &[u8], env: &Environment) -> Result<TempDir, Error> {
    let preferred = env.temp_dir();
    scratch_in(&preferred, bytecode).or_else(|error| {
        let mut others = OTHER_TEMP_DIRS.iter().map(Path::new);
        let elsewhere = others.find_map(|parent| scratch_in(parent, bytecode).ok());
        elsewhere.ok_or_else(|| Error::TempDir { path: preferred, cause: Arc::new(error) })
    })
}

fn scratch_in(parent: &Path, bytecode: &[u8]) -> io::Result<TempDir> {
    let space = rustix::fs::statvfs(parent)?;
    // Some file systems do not count their blocks.
    if space.f_blocks != 0 && space.f_bavail.saturating_mul(space.f_frsize) < MIN_FREE_BYTES {
        return Err(io::Error::from(io::ErrorKind::StorageFull));
    }
    let private = fs::Permissions::from_mode(0o700);
    let scratch =
        tempfile::Builder::new().prefix("cutile-").permissions(private).tempdir_in(parent)?;
    fs::write(scratch.path().join(INPUT), bytecode)?;
    Ok(scratch)
}
