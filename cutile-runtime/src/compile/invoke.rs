//! One run of `tileiras` on one file of bytecode.

use super::{CompileError, Compiler, Ending, Toolchain, process};
use crate::{DebugInfo, settings::Environment};
use cutile_ir::Arch;
use std::{fs, io, os::unix::fs::PermissionsExt, path::Path, sync::Arc, time::Duration};
use tempfile::TempDir;

/// The compiler runs in a folder of its own, so these names are all that it can quote.
pub(super) const INPUT: &str = "kernel.tileirbc";
pub(super) const OUTPUT: &str = "kernel.cubin";

/// With less room than this the compiler may fail to write its own files, and not say why.
const MIN_FREE_BYTES: u64 = 16 << 20;

/// The flags for one target and level of debug information.
pub fn flags(arch: Arch, debug: DebugInfo) -> Vec<String> {
    let rest: &[&str] = match debug {
        DebugInfo::None => &["-O3"],
        DebugInfo::Line => &["-O3", "--lineinfo"],
        DebugInfo::Full => &["-O0", "-g"], // it refuses `-g` at any other level
    };
    [format!("--gpu-name={arch}")].into_iter().chain(rest.iter().map(|&s| s.to_owned())).collect()
}

/// The target that flags name.
pub fn arch_of(flags: &[String]) -> Option<Arch> {
    flags.iter().find_map(|flag| flag.strip_prefix("--gpu-name=")?.parse().ok())
}

/// Whether [`flags`] can give these. Flags read from a file reach the compiler only if so.
pub fn are_ours(given: &[String]) -> bool {
    let levels = [DebugInfo::None, DebugInfo::Line, DebugInfo::Full];
    arch_of(given).is_some_and(|arch| levels.into_iter().any(|debug| flags(arch, debug) == given))
}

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

impl Compiler {
    pub(super) fn invoke(
        &self,
        toolchain: &Toolchain,
        bytecode: &[u8],
        flags: &[String],
        limit: Duration,
    ) -> Result<Run, CompileError> {
        let _slot = self.slots.take();
        let scratch = scratch_with(bytecode, &self.env)?;
        let mut command = toolchain.command_in(scratch.path(), &self.env).map_err(|error| {
            CompileError::TempDir { path: scratch.path().into(), cause: Arc::new(error) }
        })?;
        command.arg(INPUT).args(["-o", OUTPUT]).args(flags);
        let run = process::run(command, limit, Some(scratch.path())).map_err(|error| {
            let problem = format!("it cannot be run: {error}");
            toolchain.files.at_fault(problem, Some(&toolchain.probe.version), &self.env)
        })?;
        let cubin = (run.ending == Ending::Exited(0))
            .then(|| fs::read(scratch.path().join(OUTPUT)).ok())
            .flatten()
            .filter(|cubin| crate::debug_info::is_whole_elf(cubin));
        Ok(Run { result: cubin.ok_or(run.ending), output: run.output, elapsed: run.elapsed })
    }
}

/// A private folder that holds the input: in the temporary directory, or else wherever there is room.
fn scratch_with(bytecode: &[u8], env: &Environment) -> Result<TempDir, CompileError> {
    let attempt = |parent: &Path| {
        let space = rustix::fs::statvfs(parent)?;
        // Some file systems do not count their blocks.
        if space.f_blocks != 0 && space.f_bavail.saturating_mul(space.f_frsize) < MIN_FREE_BYTES {
            return Err(io::Error::from(io::ErrorKind::StorageFull));
        }
        let private = fs::Permissions::from_mode(0o700);
        let dir =
            tempfile::Builder::new().prefix("cutile-").permissions(private).tempdir_in(parent)?;
        fs::write(dir.path().join(INPUT), bytecode)?;
        Ok(dir)
    };
    let path = env.temp_dir();
    attempt(&path).or_else(|error| {
        let others = ["/dev/shm", "/tmp", "/var/tmp"];
        (others.iter().find_map(|parent| attempt(Path::new(parent)).ok()))
            .ok_or_else(|| CompileError::TempDir { path, cause: Arc::new(error) })
    })
}
