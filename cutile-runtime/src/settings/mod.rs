//! What a program or its environment may configure.

mod environment;
#[cfg(test)]
mod tests;

use cutile_ir::legalize::{WORKAROUNDS, Workaround};
pub(crate) use environment::Environment;
use std::{
    path::PathBuf,
    sync::{Arc, LazyLock, PoisonError, RwLock},
    time::Duration,
};

/// Every setting. Each field names the environment variable that [`from_env`](Self::from_env)
/// reads it from.
///
/// ```
/// use cutile_runtime::{DebugInfo, Settings};
///
/// let mut settings = Settings::from_env()?;
/// settings.debug = DebugInfo::Full;
/// settings.make_current();
/// assert_eq!(Settings::current()?.debug, DebugInfo::Full);
/// # Ok::<(), cutile_runtime::SettingError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// `CUTILE_DEVICE`: what `Device::auto` picks.
    pub device: DeviceChoice,
    /// `CUTILE_TILEIRAS`: the compiler to use. With `None` it is searched for.
    pub tileiras: Option<PathBuf>,
    /// `CUTILE_CACHE_DIR`: the disk cache. `None` is `cutile` in the user's cache folder.
    pub cache_dir: Option<PathBuf>,
    /// `CUTILE_CACHE_SIZE`: the most bytes that the disk cache keeps, 1 GiB by default. Zero turns
    /// it off.
    pub cache_size: u64,
    /// `CUTILE_DEBUG`: the debug information in kernels that do not choose their own.
    pub debug: DebugInfo,
    /// `CUTILE_DUMP`: the stages to print on standard error.
    pub dump: DumpStages,
    /// `CUTILE_CRASH_DIR`: where crash dumps go. `None` is a private temporary folder, or the
    /// runner's on GitHub Actions.
    pub crash_dir: Option<PathBuf>,
    /// `CUDA_TILE_ENABLE_CRASH_DUMP`: whether a failure of the compiler leaves a dump. On by default.
    pub crash_dumps: bool,
    /// `CUDA_TILE_COMPILER_TIMEOUT_SEC`: how long one compilation may take, five minutes by default.
    pub compiler_timeout: Duration,
    /// `CUTILE_SKIP_WORKAROUNDS`: the names of workarounds for faults of `tileiras` to leave out.
    /// This is for testing a compiler: kernels may then give wrong results.
    pub skip_workarounds: Vec<String>,
}

/// Which device `Device::auto` picks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceChoice {
    /// The first GPU, or the CPU where there is none.
    #[default]
    Auto,
    /// The CPU executor.
    Cpu,
    /// The GPU with this ordinal.
    Cuda(usize),
}

/// How much a compiled kernel tells debuggers and profilers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DebugInfo {
    /// Only its symbol.
    None,
    /// The source line of each instruction. This costs no speed.
    #[default]
    Line,
    /// What cuda-gdb needs to step through it. This turns optimization off.
    Full,
}

/// The stages of compilation to print on standard error.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct DumpStages {
    /// The Tile IR that is about to be encoded.
    pub ir: bool,
    /// The bytecode, decoded again.
    pub bytecode: bool,
    /// How long each step took.
    pub timing: bool,
}

/// An environment variable with a value that means nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{variable} is {value:?}, but it accepts {accepts}")]
#[non_exhaustive]
pub struct SettingError {
    /// The name of the variable.
    pub variable: &'static str,
    /// Its value.
    pub value: String,
    /// The values that it may have.
    pub accepts: &'static str,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            device: DeviceChoice::Auto,
            tileiras: None,
            cache_dir: None,
            cache_size: 1 << 30,
            debug: DebugInfo::Line,
            dump: DumpStages::default(),
            crash_dir: None,
            crash_dumps: true,
            compiler_timeout: Duration::from_secs(300),
            skip_workarounds: Vec::new(),
        }
    }
}

static CURRENT: RwLock<Option<Arc<Settings>>> = RwLock::new(None);

impl Settings {
    /// The defaults, changed by whichever variables are set and not empty.
    pub fn from_env() -> Result<Self, SettingError> {
        Self::read(&Environment::capture())
    }

    /// The settings of this process: those last [made current](Self::make_current), or else the
    /// environment's, which are read once.
    pub fn current() -> Result<Arc<Self>, SettingError> {
        if let Some(settings) = &*CURRENT.read().unwrap_or_else(PoisonError::into_inner) {
            return Ok(settings.clone());
        }
        let settings = Arc::new(Self::from_env()?);
        Ok(CURRENT.write().unwrap_or_else(PoisonError::into_inner).get_or_insert(settings).clone())
    }

    /// Makes these the settings of this process. Kernels that are already loaded stay as they are.
    pub fn make_current(self) {
        *CURRENT.write().unwrap_or_else(PoisonError::into_inner) = Some(Arc::new(self));
    }

    fn read(env: &Environment) -> Result<Self, SettingError> {
        let default = Self::default();
        Ok(Self {
            device: DEVICE.read(env)?.unwrap_or(default.device),
            tileiras: env.path("CUTILE_TILEIRAS"),
            cache_dir: env.path("CUTILE_CACHE_DIR"),
            cache_size: CACHE_SIZE.read(env)?.unwrap_or(default.cache_size),
            debug: DEBUG.read(env)?.unwrap_or(default.debug),
            dump: DUMP.read(env)?.unwrap_or(default.dump),
            crash_dir: env.path("CUTILE_CRASH_DIR"),
            crash_dumps: CRASH_DUMPS.read(env)?.unwrap_or(default.crash_dumps),
            compiler_timeout: TIMEOUT.read(env)?.unwrap_or(default.compiler_timeout),
            skip_workarounds: SKIP_WORKAROUNDS.read(env)?.unwrap_or(default.skip_workarounds),
        })
    }

    /// The workarounds that `skip_workarounds` names. A program may have put any text there.
    pub(crate) fn skipped_workarounds(&self) -> Result<Vec<&'static Workaround>, SettingError> {
        let find = |name: &String| {
            Workaround::named(name).ok_or_else(|| SKIP_WORKAROUNDS.error(name.clone()))
        };
        self.skip_workarounds.iter().map(find).collect()
    }
}

/// A variable whose text is parsed, without regard to case or surrounding space.
struct Variable<T> {
    name: &'static str,
    accepts: &'static str,
    parse: fn(&str) -> Option<T>,
}

impl<T> Variable<T> {
    fn read(&self, env: &Environment) -> Result<Option<T>, SettingError> {
        let Some(value) = env.get(self.name) else { return Ok(None) };
        let value = value.to_string_lossy().into_owned();
        match (self.parse)(&value.trim().to_ascii_lowercase()) {
            Some(parsed) => Ok(Some(parsed)),
            None => Err(self.error(value)),
        }
    }

    fn error(&self, value: String) -> SettingError {
        SettingError { variable: self.name, value, accepts: self.accepts }
    }
}

const DEVICE: Variable<DeviceChoice> = Variable {
    name: "CUTILE_DEVICE",
    accepts: "`auto`, `cpu`, `cuda` or `cuda:N`",
    parse: |text| match text {
        "auto" => Some(DeviceChoice::Auto),
        "cpu" => Some(DeviceChoice::Cpu),
        "cuda" => Some(DeviceChoice::Cuda(0)),
        _ => text.strip_prefix("cuda:")?.parse().ok().map(DeviceChoice::Cuda),
    },
};

const CACHE_SIZE: Variable<u64> = Variable {
    name: "CUTILE_CACHE_SIZE",
    accepts: "a whole number of bytes, or of `K`, `M`, `G` or `T` as in `500M`; 0 turns the cache off",
    parse: |text| {
        let (number, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let shift = match unit.trim_start() {
            "" | "b" => 0,
            "k" | "kb" | "kib" => 10,
            "m" | "mb" | "mib" => 20,
            "g" | "gb" | "gib" => 30,
            "t" | "tb" | "tib" => 40,
            _ => return None,
        };
        number.parse::<u64>().ok()?.checked_mul(1 << shift)
    },
};

const DEBUG: Variable<DebugInfo> = Variable {
    name: "CUTILE_DEBUG",
    accepts: "`none`, `line` or `full`",
    parse: |text| match text {
        "none" => Some(DebugInfo::None),
        "line" => Some(DebugInfo::Line),
        "full" => Some(DebugInfo::Full),
        _ => None,
    },
};

const DUMP: Variable<DumpStages> = Variable {
    name: "CUTILE_DUMP",
    accepts: "any of `ir`, `bytecode` and `timing`, separated by commas",
    parse: |text| {
        let mut stages = DumpStages::default();
        for stage in text.split(',').map(str::trim).filter(|stage| !stage.is_empty()) {
            match stage {
                "ir" => stages.ir = true,
                "bytecode" => stages.bytecode = true,
                "timing" => stages.timing = true,
                _ => return None,
            }
        }
        Some(stages)
    },
};

const CRASH_DUMPS: Variable<bool> = Variable {
    name: "CUDA_TILE_ENABLE_CRASH_DUMP",
    accepts: "`1`, `true`, `yes` or `on`, and `0`, `false`, `no` or `off`",
    parse: |text| match text {
        "1" | "true" | "yes" | "on" => Some(true),
        "0" | "false" | "no" | "off" => Some(false),
        _ => None,
    },
};

const TIMEOUT: Variable<Duration> = Variable {
    name: "CUDA_TILE_COMPILER_TIMEOUT_SEC",
    accepts: "a positive number of seconds, such as `600` or `2.5`",
    parse: |text| Duration::try_from_secs_f64(text.parse().ok()?).ok().filter(|t| !t.is_zero()),
};

static SKIP_WORKAROUNDS: LazyLock<Variable<Vec<String>>> = LazyLock::new(|| {
    let names = Vec::from_iter(WORKAROUNDS.iter().map(|known| format!("`{}`", known.name)));
    Variable {
        name: "CUTILE_SKIP_WORKAROUNDS",
        accepts: format!("any of {}, separated by commas", names.join(", ")).leak(),
        parse: |text| {
            let names = text.split(',').map(str::trim).filter(|name| !name.is_empty());
            names.map(|name| Some(Workaround::named(name)?.name.to_owned())).collect()
        },
    }
});
