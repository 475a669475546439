//! The compiler as users see it: a small, stable face on `cutile-toolchain`.

mod compiled;
mod error;

pub use compiled::Compiled;
pub use error::CompileError;

use crate::{arch::Arch, settings::Settings};
use cutile_ir::{Function, variables::Frames};
use cutile_toolchain::{DebugInfo, NoVariables, settings::SettingError, sync::lock};
use std::sync::{Arc, Mutex};

/// The `tileiras` that launches use, behind the disk cache.
///
/// Any number of threads may share it, and as many kernels compile at once as there are cores.
///
/// ```
/// println!("tileiras {}", cutile_runtime::Compiler::shared()?.version()?);
/// # Ok::<(), cutile_runtime::Error>(())
/// ```
#[derive(Debug)]
pub struct Compiler {
    settings: Arc<Settings>,
    toolchain: cutile_toolchain::Compiler,
}

impl Compiler {
    /// The compiler for the [current settings](Settings::current), which launches use.
    pub fn shared() -> Result<Arc<Self>, SettingError> {
        static SHARED: Mutex<Option<Arc<Compiler>>> = Mutex::new(None);
        let settings = Settings::current()?;
        let mut shared = lock(&SHARED);
        if let Some(compiler) = &*shared
            && Arc::ptr_eq(&compiler.settings, &settings)
        {
            return Ok(compiler.clone());
        }
        Ok(shared.insert(Arc::new(Self::new(settings))).clone())
    }

    /// Its settings.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The version of the `tileiras` that it uses, such as `13.5.37`.
    pub fn version(&self) -> Result<String, CompileError> {
        self.toolchain.version().map_err(CompileError::from_toolchain)
    }

    pub(crate) fn new(settings: impl Into<Arc<Settings>>) -> Self {
        let settings = settings.into();
        Self { toolchain: cutile_toolchain::Compiler::new(settings.for_toolchain()), settings }
    }

    /// The compiler behind this face, for its cache and its messages.
    pub(crate) fn toolchain(&self) -> &cutile_toolchain::Compiler {
        &self.toolchain
    }

    /// One like it, for code that is known to be slow.
    pub(crate) fn without_warnings(&self) -> Self {
        Self { settings: self.settings.clone(), toolchain: self.toolchain.without_warnings() }
    }

    /// One like it, for code that will leave this machine.
    pub(crate) fn for_shipping(&self) -> Self {
        Self { settings: self.settings.clone(), toolchain: self.toolchain.for_shipping() }
    }

    /// The bytecode that [`compile`](Self::compile) gives to `tileiras`.
    pub(crate) fn bytecode(
        &self,
        function: &Function,
        arch: cutile_ir::Arch,
    ) -> Result<Vec<u8>, CompileError> {
        self.toolchain.bytecode(function, arch).map_err(CompileError::from_toolchain)
    }

    /// Compiles one legalized kernel, or finds it in the disk cache. `debug` overrides the settings.
    pub(crate) fn compile(
        &self,
        function: &Function,
        arch: cutile_ir::Arch,
        debug: Option<DebugInfo>,
    ) -> Result<Compiled, CompileError> {
        match self.toolchain.compile(function, arch, debug) {
            Ok(code) => Ok(Compiled { code, arch: Arch::from_ir(arch) }),
            Err(error) => Err(CompileError::from_toolchain(error)),
        }
    }

    /// As [`compile`](Self::compile), for a debugger that is to show the variables in `frames`.
    pub(crate) fn compile_with_variables(
        &self,
        function: &Function,
        frames: &Frames,
        arch: cutile_ir::Arch,
    ) -> Result<Compiled, NoVariables> {
        let code = self.toolchain.compile_with_variables(function, frames, arch)?;
        Ok(Compiled { code, arch: Arch::from_ir(arch) })
    }
}
