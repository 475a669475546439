//! What `cargo-cutile` needs of the compiler. None of it is promised to anyone else.

use super::{CompileError, Compiler, invoke};
pub use super::{
    cache::{Cache, Entry, Key},
    crash::{CrashDump, DumpError, known_good},
    debugger::{BREAK_HOOK, BREAK_TAG, BREAK_VARIABLE},
    diagnostics::Position,
    error::Ending,
    fallback::{Attempt, CautiousForm, Failure},
    invoke::{Run, arch_of, are_ours, flags},
    storage::StoredFile,
    toolchain::{Files, PINNED_VERSION, Probe, Toolchain},
    warnings::{heavy_spill, remedy},
};
use crate::{Compiled, DebugInfo, Settings};
pub use crate::{
    output_file::write as write_file,
    symbol::{Demangled, GenericArg, demangle, mangle},
};
use cutile_ir::{Arch, Function, bytecode};
use std::{sync::Arc, time::Duration};

/// A compiler with settings of its own.
pub fn compiler(settings: Settings) -> Compiler {
    Compiler::new(settings)
}

/// The toolchain that `compiler` uses.
pub fn toolchain(compiler: &Compiler) -> Result<Arc<Toolchain>, CompileError> {
    compiler.toolchain()
}

/// Its disk cache, if it has one.
pub fn cache(compiler: &Compiler) -> Option<&Cache> {
    compiler.cache.as_ref()
}

/// Compiles a kernel, as a launch does.
pub fn compile(
    compiler: &Compiler,
    function: &Function,
    arch: Arch,
    debug: Option<DebugInfo>,
) -> Result<Compiled, CompileError> {
    compiler.compile(function, arch, debug)
}

/// The form that `compiled` is, if `tileiras` failed on its kernel as it was given.
pub fn cautious_form(compiled: &Compiled) -> Option<CautiousForm> {
    compiled.form
}

/// Compiles a kernel with no cache, triage, dump or warning. If `tileiras` fails on it, `forms` are
/// tried in turn: [`CautiousForm::ALL`] does as a launch does, and an empty list costs one run.
///
/// A failure of `tileiras` is an [`Attempt`]. An error means that it could not be given the kernel.
pub fn attempt(
    compiler: &Compiler,
    function: &Function,
    arch: Arch,
    debug: Option<DebugInfo>,
    forms: &[CautiousForm],
) -> Result<Attempt, CompileError> {
    let request = compiler.request(compiler.toolchain()?, function, arch, debug)?;
    compiler.attempt(&request, forms)
}

/// Runs `tileiras` once, with no cache, triage or dump.
pub fn run(
    compiler: &Compiler,
    bytecode: &[u8],
    flags: &[String],
    limit: Duration,
) -> Result<invoke::Run, CompileError> {
    compiler.invoke(&*compiler.toolchain()?, bytecode, flags, limit)
}

/// Makes the output of a run on anonymous bytecode safe to share.
pub fn without_machine(compiler: &Compiler, output: &str) -> Result<String, CompileError> {
    Ok(compiler.without_machine(output, &*compiler.toolchain()?))
}

/// The text form of bytecode, or why it cannot be read.
pub fn disassemble(bytes: &[u8]) -> Result<String, String> {
    bytecode::read(bytes).map(|(module, _)| module.to_string()).map_err(|error| error.to_string())
}
