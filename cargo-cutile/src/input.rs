//! Files and values that the user names.

use anyhow::{Context, Result, ensure};
use cutile_toolchain::{Compiler, Settings, settings::parse_seconds, tileiras::arch_of};
use std::{fs::File, io::Read, path::Path, time::Duration};

/// No input file is read beyond this.
const MAX_FILE_BYTES: u64 = 256 << 20;

/// The contents of a file, unless they are over the limit.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let read = || {
        let file = File::open(path)?;
        let mut bytes = Vec::new();
        let limit = format!("it is over the limit of {} MiB", MAX_FILE_BYTES >> 20);
        ensure!(file.metadata()?.len() <= MAX_FILE_BYTES, limit);
        // A FIFO or a device has no length to go by.
        file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, limit);
        Ok(bytes)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// The compiler that the environment's settings choose.
pub fn compiler() -> Result<Compiler> {
    Ok(Compiler::new(Settings::from_env()?))
}

/// Refuses bytecode or flags, stored by another `tileiras`, that the one at hand is too old for. It
/// would fail on them whatever the kernel is, and that failure must not be taken for the kernel's.
pub fn check_compiler_takes(compiler: &Compiler, bytecode: &[u8], flags: &[String]) -> Result<()> {
    let probe = &compiler.toolchain()?.probe;
    if let Some((major, minor)) = cutile_ir::bytecode::version_numbers(bytecode) {
        ensure!(
            probe.reads(major, minor),
            "tileiras {} cannot read bytecode of version {major}.{minor}\n\
             help: set CUTILE_TILEIRAS to tileiras {major}.{minor} or later",
            probe.version
        );
    }
    if let Some(arch) = arch_of(flags) {
        probe.check_arch(arch)?;
    }
    Ok(())
}

/// Parses the value of an option.
pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    parse_seconds(text).ok_or("expected a positive number of seconds")
}
