//! From Tile IR to a cubin.
//!
//! [`Compiler::compile`] finds `tileiras`, writes the kernel as bytecode, and looks in the disk cache.
//! On a miss it runs `tileiras`. If that fails, `triage.rs` learns what it can and saves a crash dump,
//! and `fallback.rs` tries more cautious forms of the kernel.

mod compiled;
mod fallback;
mod paths;
pub(crate) mod semaphore;
mod triage;
mod variables;
mod warnings;

pub use compiled::Compiled;
pub use fallback::{Attempt, Failure};
pub use paths::shorten_paths_in_messages;
pub use triage::known_good;
pub use variables::NoVariables;
pub use warnings::{heavy_spill, spill_remedy};

use crate::{
    cache::{Cache, Entry, Key},
    console::Console,
    crash::scrub,
    debugger,
    diagnostics::disassemble,
    error::Error,
    settings::{DebugInfo, Environment, Settings},
    symbol::display_name,
    sync::lock,
    tileiras::{self, Files, Probe, Run, Toolchain, search},
};
use cutile_ir::{Arch, Function, Version, bytecode};
use paths::Paths;
use semaphore::Semaphore;
use std::{
    io,
    sync::{Arc, LazyLock, Mutex},
    time::{Duration, Instant},
};

/// A `tileiras`, behind the disk cache.
///
/// Any number of threads may share it, and as many kernels compile at once as there are cores.
#[derive(Debug)]
pub struct Compiler {
    settings: Settings,
    env: Environment,
    cache: Option<Cache>,
    /// The toolchain last used. Its files are looked at again for each kernel.
    toolchain: Mutex<Option<Arc<Toolchain>>>,
    saved_dumps: triage::SavedDumps,
    cores: Arc<Semaphore>,
    pub(crate) console: Arc<Console>,
    /// Whether to warn of a kernel that compiles but spills, or that `tileiras` warns of.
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

impl Compiler {
    /// A compiler with these settings. `tileiras` is not looked for until it is needed.
    pub fn new(settings: Settings) -> Self {
        // All compilers share the machine's cores, and give each warning once between them.
        static CORES: LazyLock<Arc<Semaphore>> =
            LazyLock::new(|| Arc::new(Semaphore::one_per_core()));
        static CONSOLE: LazyLock<Arc<Console>> = LazyLock::new(Arc::default);
        Self::with(settings, Environment::capture(), CORES.clone(), CONSOLE.clone())
    }

    pub(crate) fn with(
        settings: Settings,
        env: Environment,
        cores: Arc<Semaphore>,
        console: Arc<Console>,
    ) -> Self {
        let cache_root = settings.cache_dir.clone().or_else(|| env.cache_dir());
        let cache_root = cache_root.filter(|_| settings.cache_size > 0);
        Self {
            cache: cache_root.map(|root| Cache::new(&root, settings.cache_size)),
            settings,
            env,
            toolchain: Mutex::default(),
            saved_dumps: triage::SavedDumps::default(),
            cores,
            console,
            warns_of_code: true,
            paths: Paths::Whole,
        }
    }

    fn duplicate(&self) -> Self {
        let Self { settings, env, cores, console, .. } = self;
        let like = Self::with(settings.clone(), env.clone(), cores.clone(), console.clone());
        let toolchain = Mutex::new(lock(&self.toolchain).clone());
        Self { toolchain, paths: self.paths, ..like }
    }

    /// One like it, for code that is known to be slow.
    pub fn without_warnings(&self) -> Self {
        Self { warns_of_code: false, ..self.duplicate() }
    }

    /// One like it, for code that will leave this machine. Code for a debugger keeps its paths.
    pub fn for_shipping(&self) -> Self {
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

    /// Its disk cache, if it has one.
    pub fn cache(&self) -> Option<&Cache> {
        self.cache.as_ref()
    }

    /// The installation of `tileiras` that it uses.
    pub fn toolchain(&self) -> Result<Arc<Toolchain>, Error> {
        let chosen = self.settings.tileiras.as_deref();
        let tileiras = search::find(chosen, &self.env, &search::TOOLKIT_PARENTS)?;
        let files = Files::beside(tileiras, &self.env);
        let mut last_used = lock(&self.toolchain);
        if let Some(known) = last_used.as_ref().filter(|known| known.files == files) {
            return Ok(known.clone());
        }
        let probe = match self.cache().and_then(|cache| cache.load_probe(&files.identity)) {
            Some(probe) => probe,
            None => {
                let probe = Probe::run(&files, &self.env, self.settings.compiler_timeout)?;
                self.write_to_cache(|cache| cache.store_probe(&files.identity, &probe));
                probe
            }
        };
        Ok(last_used.insert(Arc::new(Toolchain { files, probe })).clone())
    }

    /// The version of that `tileiras`, as digits and dots.
    pub fn version(&self) -> Result<String, Error> {
        Ok(self.toolchain()?.probe.version.clone())
    }

    /// The bytecode that [`compile`](Self::compile) gives to `tileiras`.
    pub fn bytecode(&self, function: &Function, arch: Arch) -> Result<Vec<u8>, Error> {
        self.encode(function, arch, self.toolchain()?.probe.bytecode)
    }

    /// Prints a kernel's IR, if the settings ask for that.
    pub fn dump_ir(&self, function: &Function) {
        if self.settings.dump.ir {
            let name = display_name(&function.name);
            self.console.print(&format!("// Tile IR of {name}\n{function}"));
        }
    }

    /// Tells a debugger, if one asked for it, of a kernel that is about to be loaded.
    pub fn announce(&self, symbol: &str) {
        debugger::announce(symbol, &self.env);
    }

    /// Compiles one legalized kernel, or finds it in the disk cache. `debug` overrides the settings.
    pub fn compile(
        &self,
        function: &Function,
        arch: Arch,
        debug: Option<DebugInfo>,
    ) -> Result<Compiled, Error> {
        self.compile_by(function, arch, debug, |request| {
            let cached = self.load(&request.key).or_else(|| self.recall_fallback(&request));
            cached.map_or_else(|| self.build(&request), Ok)
        })
    }

    /// The steps around `obtain`, which finds or builds the cubin.
    fn compile_by<E: From<Error>>(
        &self,
        function: &Function,
        arch: Arch,
        debug: Option<DebugInfo>,
        obtain: impl FnOnce(Request<'_>) -> Result<Compiled, E>,
    ) -> Result<Compiled, E> {
        let started = Instant::now();
        self.dump_ir(function);
        let toolchain = self.toolchain()?;
        let until_found = started.elapsed();
        let request = self.request(toolchain, function, arch, debug)?;
        let until_encoded = started.elapsed();

        let compiled = obtain(request)?;
        if self.settings.dump.timing {
            let name = display_name(&function.name);
            let encoding = until_encoded - until_found;
            let origin = if compiled.is_from_cache { "disk cache" } else { "tileiras" };
            let compiling = started.elapsed() - until_encoded;
            let form = compiled.form.map(|form| format!(", as a fallback {form}"));
            self.console.print(&format!(
                "timing of {name} for {arch}: toolchain {until_found:.1?}, bytecode {encoding:.1?}, \
                 {origin} {compiling:.1?}{}",
                form.unwrap_or_default(),
            ));
        }
        self.announce(&compiled.symbol);
        Ok(compiled)
    }

    /// Runs `tileiras` once on any bytecode, with no cache, triage or dump.
    pub fn run(&self, bytecode: &[u8], flags: &[String], limit: Duration) -> Result<Run, Error> {
        self.invoke(&*self.toolchain()?, bytecode, flags, limit)
    }

    /// Makes the output of a run on anonymous bytecode safe to share.
    pub fn without_machine(&self, output: &str) -> Result<String, Error> {
        Ok(scrub::without_machine(output, &self.toolchain()?.files, &self.env))
    }

    fn request<'a>(
        &self,
        toolchain: Arc<Toolchain>,
        function: &'a Function,
        arch: Arch,
        debug: Option<DebugInfo>,
    ) -> Result<Request<'a>, Error> {
        toolchain.probe.check_arch(arch)?;
        let key = Key {
            bytecode: self.encode(function, arch, toolchain.probe.bytecode)?,
            flags: tileiras::flags(arch, debug.unwrap_or(self.settings.debug)),
            compiler_version: toolchain.probe.version.clone(),
            toolchain: toolchain.files.identity.clone(),
        };
        Ok(Request { function, arch, toolchain, key })
    }

    /// Writes `function` as bytecode, unless it is invalid or uses what the target lacks.
    fn encode(&self, function: &Function, arch: Arch, version: Version) -> Result<Vec<u8>, Error> {
        let kernel = || display_name(&function.name);
        let invalid = |reason: String| Error::Invalid { kernel: kernel(), reason };
        let unsupported = |error: cutile_ir::Unsupported| Error::Unsupported {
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
            let text = disassemble(&bytes).map_err(|error| invalid(error.to_string()))?;
            let heading = format!("// bytecode {version} of {}, {} bytes", kernel(), bytes.len());
            self.console.print(&format!("{heading}\n{text}"));
        }
        Ok(bytes)
    }

    /// Compiles a kernel that is not in the disk cache.
    fn build(&self, request: &Request<'_>) -> Result<Compiled, Error> {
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

    /// Runs `tileiras`, as soon as a core is free.
    fn invoke(
        &self,
        toolchain: &Toolchain,
        bytecode: &[u8],
        flags: &[String],
        limit: Duration,
    ) -> Result<Run, Error> {
        let _permit = self.cores.acquire();
        toolchain.invoke(bytecode, flags, limit, &self.env)
    }

    /// Looks in the disk cache.
    fn load(&self, key: &Key) -> Option<Compiled> {
        let (entry, path) = self.cache()?.load(key)?;
        Some(Compiled { cache_path: Some(path), is_from_cache: true, ..Compiled::fresh(entry) })
    }

    /// Keeps what has just been compiled in the disk cache.
    fn store(&self, entry: Entry) -> Compiled {
        let cache_path = self.write_to_cache(|cache| cache.store(&entry)).flatten();
        Compiled { cache_path, ..Compiled::fresh(entry) }
    }

    /// Gives what `write` does. A cache that cannot be written is no error, and costs one warning.
    fn write_to_cache<T>(&self, write: impl FnOnce(&Cache) -> io::Result<T>) -> Option<T> {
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
