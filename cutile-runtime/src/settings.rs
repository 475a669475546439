//! What a program or its environment may configure: the device, and the toolchain's own settings.

use cutile_toolchain::settings::{
    self as toolchain, DebugInfo, DumpStages, Environment, SettingError, Variable,
};
use std::{
    path::PathBuf,
    sync::{Arc, PoisonError, RwLock},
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
    /// `CUTILE_DEPENDENT_LAUNCH`: whether a kernel may start while those before it finish. On by
    /// default. It changes no result.
    pub dependent_launch: bool,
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

const DEPENDENT_LAUNCH: Variable<bool> = Variable::switch("CUTILE_DEPENDENT_LAUNCH");

static CURRENT: RwLock<Option<Arc<Settings>>> = RwLock::new(None);

impl Default for Settings {
    fn default() -> Self {
        Self::with_device(DeviceChoice::default(), toolchain::Settings::default())
    }
}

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
        let device = DEVICE.read(env)?.unwrap_or_default();
        let others = Self::with_device(device, toolchain::Settings::read(env)?);
        let dependent_launch = DEPENDENT_LAUNCH.read(env)?.unwrap_or(others.dependent_launch);
        Ok(Self { dependent_launch, ..others })
    }

    fn with_device(device: DeviceChoice, others: toolchain::Settings) -> Self {
        Self {
            device,
            tileiras: others.tileiras,
            cache_dir: others.cache_dir,
            cache_size: others.cache_size,
            debug: others.debug,
            dump: others.dump,
            crash_dir: others.crash_dir,
            crash_dumps: others.crash_dumps,
            compiler_timeout: others.compiler_timeout,
            skip_workarounds: others.skip_workarounds,
            dependent_launch: true,
        }
    }

    /// Those that the toolchain has too.
    pub(crate) fn for_toolchain(&self) -> toolchain::Settings {
        toolchain::Settings {
            tileiras: self.tileiras.clone(),
            cache_dir: self.cache_dir.clone(),
            cache_size: self.cache_size,
            debug: self.debug,
            dump: self.dump,
            crash_dir: self.crash_dir.clone(),
            crash_dumps: self.crash_dumps,
            compiler_timeout: self.compiler_timeout,
            skip_workarounds: self.skip_workarounds.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{DeviceChoice, Environment, SettingError, Settings};

    fn with_device(value: &str) -> Result<Settings, SettingError> {
        let mut env = Environment::default();
        env.set("CUTILE_DEVICE", value);
        env.set("CUTILE_CACHE_DIR", "/cache");
        env.set("CUTILE_CRASH_DIR", "/dumps");
        Settings::read(&env)
    }

    #[test]
    fn the_device_is_read_beside_the_settings_of_the_toolchain() {
        let settings = with_device("cuda:3").unwrap();
        assert_eq!(settings.device, DeviceChoice::Cuda(3));
        assert_eq!(settings.cache_dir, Some("/cache".into()));
        assert_eq!(settings.for_toolchain().crash_dir, Some("/dumps".into()));
    }

    #[test]
    fn a_bad_device_names_the_variable_and_what_it_accepts() {
        for value in ["gpu", "cuda:", "cuda:-1"] {
            let message = with_device(value).unwrap_err().to_string();
            let parts = ["CUTILE_DEVICE", value, "`cuda:N`"];
            assert!(parts.iter().all(|part| message.contains(part)), "{message}");
        }
    }
}
