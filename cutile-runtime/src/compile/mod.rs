//! From Tile IR to a cubin: finds `tileiras`, looks in the disk cache, runs it, and on a failure
//! explains it and tries a more cautious form.

mod cache;
mod compiled;
mod console;
mod crash;
mod debugger;
mod diagnostics;
mod error;
mod fallback;
mod invoke;
mod paths;
mod process;
mod search;
mod slots;
mod storage;
#[cfg(test)]
pub(crate) mod tests;
mod toolchain;
pub mod tools;
mod warnings;
mod witness;

use crate::{
    DebugInfo, SettingError, Settings, settings::Environment, symbol::demangle, sync::lock,
};
use cache::{Cache, Entry, Key};
pub use compiled::Compiled;
use console::Console;
use cutile_ir::{Arch, Function, Version, bytecode};
use error::Ending;
pub use error::{CompileError, CompileFailure, Triage};
use fallback::CautiousForm;
use once_cell::sync::Lazy;
use paths::Paths;
use slots::Slots;
use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Instant,
};
use toolchain::{Files, Probe, Toolchain};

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
    env: Environment,
    cache: Option<Cache>,
    /// The toolchain last used. Its files are looked at again for each kernel.
    toolchain: Mutex<Option<Arc<Toolchain>>>,
    crashes: crash::History,
    slots: Arc<Slots>,
    console: Arc<Console>,
    warns_of_code: bool,
    paths: Paths,
}

/// One kernel to compile.
struct Request<'a> {
    function: &'a Function,
    arch: Arch,
    toolchain: Arc<Toolchain>,
    /// The key of the kernel as it is.
    key: Key,
}

/// The cubin for a [`Request`], and where it came from.
struct Built {
    entry: Entry,
    /// Its file in the disk cache.
    path: Option<PathBuf>,
    from_cache: bool,
    /// The form that was compiled, if `tileiras` fails on the kernel as it is.
    form: Option<CautiousForm>,
}

impl Built {
    fn finish(self, arch: Arch) -> Compiled {
        Compiled {
            symbol: self.entry.symbol.into(),
            cubin: self.entry.cubin.into(),
            arch: crate::Arch::from_ir(arch),
            path: self.path,
            from_cache: self.from_cache,
            form: self.form,
        }
    }
}

impl Compiler {
    /// A compiler with these settings. `tileiras` is not looked for until it is needed.
    pub(crate) fn new(settings: Settings) -> Self {
        Self::in_environment(Arc::new(settings), Environment::capture())
    }

    /// The compiler for the [current settings](Settings::current), which launches use.
    pub fn shared() -> Result<Arc<Self>, SettingError> {
        static SHARED: Mutex<Option<Arc<Compiler>>> = Mutex::new(None);
        let settings = Settings::current()?;
        let mut shared = lock(&SHARED);
        shared.take_if(|compiler| !Arc::ptr_eq(&compiler.settings, &settings));
        let make = || Arc::new(Self::in_environment(settings, Environment::capture()));
        Ok(shared.get_or_insert_with(make).clone())
    }

    fn in_environment(settings: Arc<Settings>, env: Environment) -> Self {
        static SLOTS: Lazy<Arc<Slots>> = Lazy::new(|| Arc::new(Slots::one_per_core()));
        static CONSOLE: Lazy<Arc<Console>> = Lazy::new(Arc::default);
        let root = settings.cache_dir.clone().or_else(|| env.cache_dir());
        let root = root.filter(|_| settings.cache_size > 0);
        Self {
            cache: root.map(|root| Cache::new(&root, settings.cache_size)),
            settings,
            env,
            toolchain: Mutex::default(),
            crashes: crash::History::default(),
            slots: SLOTS.clone(),
            console: CONSOLE.clone(),
            warns_of_code: true,
            paths: Paths::Whole,
        }
    }

    fn duplicate(&self) -> Self {
        let like = Self::in_environment(self.settings.clone(), self.env.clone());
        let toolchain = Mutex::new(lock(&self.toolchain).clone());
        Self { toolchain, console: self.console.clone(), paths: self.paths, ..like }
    }

    /// One like it, for code that is known to be slow.
    pub(crate) fn without_warnings(&self) -> Self {
        Self { warns_of_code: false, ..self.duplicate() }
    }

    /// One like it, for code that will leave this machine. Code for a debugger keeps its paths.
    pub(crate) fn for_shipping(&self) -> Self {
        let paths = match self.settings.debug {
            DebugInfo::Full => Paths::Whole,
            DebugInfo::Line | DebugInfo::None => Paths::Relative,
        };
        Self { paths, ..self.duplicate() }
    }

    /// Its settings.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The version of the `tileiras` that it uses, such as `13.5.37`.
    pub fn version(&self) -> Result<String, CompileError> {
        Ok(self.toolchain()?.probe.version.clone())
    }

    /// The bytecode that [`compile`](Self::compile) gives to `tileiras`.
    pub(crate) fn bytecode(
        &self,
        function: &Function,
        arch: Arch,
    ) -> Result<Vec<u8>, CompileError> {
        self.encode(function, arch, self.toolchain()?.probe.bytecode)
    }

    /// Prints a kernel's IR, if the settings ask for that.
    pub(crate) fn dump_ir(&self, function: &Function) {
        if self.settings.dump.ir {
            let name = display_name(&function.name);
            self.console.print(&format!("// Tile IR of {name}\n{function}"));
        }
    }

    /// Tells a debugger, if one asked for it, of a kernel that is about to be loaded.
    pub(crate) fn announce(&self, symbol: &str) {
        debugger::announce(symbol, &self.env);
    }

    /// Compiles one kernel, or finds it in the disk cache. `debug` overrides the settings.
    pub(crate) fn compile(
        &self,
        function: &Function,
        arch: Arch,
        debug: Option<DebugInfo>,
    ) -> Result<Compiled, CompileError> {
        let started = Instant::now();
        self.dump_ir(function);
        let toolchain = self.toolchain()?;
        let found = started.elapsed();
        let request = self.request(toolchain, function, arch, debug)?;
        let encoded = started.elapsed();

        let known = self.load(&request.key).or_else(|| self.recall_fallback(&request));
        let built = match known {
            Some(built) => built,
            None => self.build(&request)?,
        };
        if self.settings.dump.timing {
            self.console.print(&format!(
                "timing of {} for {arch}: toolchain {found:.1?}, bytecode {:.1?}, {} {:.1?}{}",
                display_name(&function.name),
                encoded - found,
                if built.from_cache { "disk cache" } else { "tileiras" },
                started.elapsed() - encoded,
                built.form.map(|form| format!(", as a fallback {form}")).unwrap_or_default(),
            ));
        }
        self.announce(&built.entry.symbol);
        Ok(built.finish(arch))
    }

    fn request<'a>(
        &self,
        toolchain: Arc<Toolchain>,
        function: &'a Function,
        arch: Arch,
        debug: Option<DebugInfo>,
    ) -> Result<Request<'a>, CompileError> {
        toolchain.probe.check_arch(arch)?;
        let key = Key {
            bytecode: self.encode(function, arch, toolchain.probe.bytecode)?,
            flags: invoke::flags(arch, debug.unwrap_or(self.settings.debug)),
            compiler_version: toolchain.probe.version.clone(),
            toolchain: toolchain.files.identity.clone(),
        };
        Ok(Request { function, arch, toolchain, key })
    }

    fn encode(
        &self,
        function: &Function,
        arch: Arch,
        version: Version,
    ) -> Result<Vec<u8>, CompileError> {
        let kernel = || display_name(&function.name);
        let invalid = |reason| CompileError::Invalid { kernel: kernel(), reason };
        let unsupported = |error: cutile_ir::Unsupported| CompileError::Unsupported {
            kernel: kernel(),
            reason: error.to_string(),
        };
        // Writing verifies the function, which the check of support relies on.
        let written = bytecode::write_function(&self.paths.apply(function), version);
        let bytes = written.map_err(|error| match error {
            bytecode::WriteError::Invalid(error) => invalid(error.to_string()),
            bytecode::WriteError::Unsupported(error) => unsupported(error),
        })?;
        cutile_ir::check_support(function, Some(arch), version).map_err(unsupported)?;
        if self.settings.dump.bytecode {
            let text = tools::disassemble(&bytes).map_err(invalid)?;
            let (name, size) = (kernel(), bytes.len());
            self.console.print(&format!("// bytecode {version} of {name}, {size} bytes\n{text}"));
        }
        Ok(bytes)
    }

    fn build(&self, request: &Request<'_>) -> Result<Built, CompileError> {
        let Request { function, toolchain, key, .. } = request;
        let limit = self.settings.compiler_timeout;
        let run = self.invoke(toolchain, &key.bytecode, &key.flags, limit)?;
        match run.result {
            Ok(cubin) => {
                let entry = Entry { key: key.clone(), symbol: function.name.clone(), cubin };
                if self.warns_of_code {
                    warnings::report(&self.console, function, &entry, &run.output);
                }
                Ok(self.store(entry))
            }
            Err(ending) => self.fall_back(request, ending, run),
        }
    }

    /// Looks in the disk cache.
    fn load(&self, key: &Key) -> Option<Built> {
        let (entry, path) = self.cache.as_ref()?.load(key)?;
        Some(Built { entry, path: Some(path), from_cache: true, form: None })
    }

    /// Keeps what has just been compiled in the disk cache.
    fn store(&self, entry: Entry) -> Built {
        let path = self.remember(|cache| cache.store(&entry)).flatten();
        Built { entry, path, from_cache: false, form: None }
    }

    fn toolchain(&self) -> Result<Arc<Toolchain>, CompileError> {
        let chosen = self.settings.tileiras.as_deref();
        let tileiras = search::find(chosen, &self.env, &search::TOOLKIT_PARENTS)?;
        let files = Files::beside(tileiras, &self.env);
        let mut last = lock(&self.toolchain);
        if let Some(known) = last.as_ref().filter(|known| known.files == files) {
            return Ok(known.clone());
        }
        let probe = match self.cache.as_ref().and_then(|cache| cache.load_probe(&files.identity)) {
            Some(probe) => probe,
            None => {
                let probe = Probe::run(&files, &self.env, self.settings.compiler_timeout)?;
                self.remember(|cache| cache.store_probe(&files.identity, &probe));
                probe
            }
        };
        Ok(last.insert(Arc::new(Toolchain { files, probe })).clone())
    }

    /// Writes to the disk cache. A cache that cannot be written costs one warning.
    fn remember<T>(&self, write: impl FnOnce(&Cache) -> std::io::Result<T>) -> Option<T> {
        let problem = match &self.cache {
            None if self.settings.cache_size == 0 => return None,
            None => "HOME is not set".to_owned(),
            Some(cache) => match write(cache) {
                Ok(result) => return Some(result),
                Err(error) => format!("{}: {error}", cache.dir().display()),
            },
        };
        let text = format!(
            "compiled kernels cannot be cached, so each run compiles them again ({problem}); \
             set CUTILE_CACHE_DIR to a private folder with free space"
        );
        self.console.warn_once("cache", &text);
        None
    }
}

/// A kernel's Rust path with its generic arguments, or else its symbol.
fn display_name(symbol: &str) -> String {
    demangle(symbol).map_or_else(|| symbol.to_owned(), |name| name.to_string())
}
