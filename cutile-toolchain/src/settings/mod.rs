//! The toolchain's settings, and the environment variables that they are read from.

mod environment;
#[cfg(test)]
mod tests;
mod variable;

pub use environment::Environment;
pub use variable::{SettingError, Variable};

use cutile_ir::legalize::{WORKAROUNDS, Workaround};
use std::{path::PathBuf, sync::LazyLock, time::Duration};

/// The toolchain's settings. `cutile_runtime::Settings` says what each means to users.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// The compiler to use. With `None` it is searched for.
    pub tileiras: Option<PathBuf>,
    /// The disk cache, if not the default one.
    pub cache_dir: Option<PathBuf>,
    /// The most bytes that the disk cache keeps. Zero turns it off.
    pub cache_size: u64,
    /// For kernels that do not choose their own.
    pub debug: DebugInfo,
    /// The stages to print.
    pub dump: DumpStages,
    /// Where crash dumps go, if not to the default folder.
    pub crash_dir: Option<PathBuf>,
    /// Whether a failure of the compiler leaves a dump.
    pub crash_dumps: bool,
    /// How long one compilation may take.
    pub compiler_timeout: Duration,
    /// The names of the workarounds to leave out.
    pub skip_workarounds: Vec<String>,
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

impl Default for Settings {
    fn default() -> Self {
        Self {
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

impl Settings {
    /// The defaults, changed by whichever variables are set and not empty.
    pub fn from_env() -> Result<Self, SettingError> {
        Self::read(&Environment::capture())
    }

    /// As [`from_env`](Self::from_env), with these variables.
    pub fn read(env: &Environment) -> Result<Self, SettingError> {
        let default = Self::default();
        Ok(Self {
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
    pub fn skipped_workarounds(&self) -> Result<Vec<&'static Workaround>, SettingError> {
        let find = |name: &String| {
            Workaround::named(name).ok_or_else(|| SKIP_WORKAROUNDS.error(name.clone()))
        };
        self.skip_workarounds.iter().map(find).collect()
    }
}

const CACHE_SIZE: Variable<u64> = Variable {
    name: "CUTILE_CACHE_SIZE",
    accepts: "a whole number of bytes, or of `K`, `M`, `G` or `T` as in `500M`; 0 turns the cache off",
    parse: |text| {
        let digits = text.bytes().take_while(u8::is_ascii_digit).count();
        let (number, unit) = text.split_at(digits);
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

const CRASH_DUMPS: Variable<bool> = Variable::switch("CUDA_TILE_ENABLE_CRASH_DUMP");

const TIMEOUT: Variable<Duration> = Variable {
    name: "CUDA_TILE_COMPILER_TIMEOUT_SEC",
    accepts: "a positive number of seconds, such as `600` or `2.5`",
    parse: parse_seconds,
};

/// Reads a positive number of seconds, which may have a fraction.
pub fn parse_seconds(text: &str) -> Option<Duration> {
    let duration = Duration::try_from_secs_f64(text.parse().ok()?).ok()?;
    (!duration.is_zero()).then_some(duration)
}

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
