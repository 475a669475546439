//! One installation of `tileiras`: its files, what it supports, and how it is started.

use super::{CompileError, Ending, process, search};
use crate::settings::Environment;
use cutile_ir::{Arch, Version};
use std::{
    fs, io,
    os::unix::fs::{MetadataExt, symlink},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

/// The version that set-up installs.
pub const PINNED_VERSION: &str = "13.5.37";
/// The command that installs it.
pub(super) const SETUP_COMMAND: &str = "cargo cutile setup";

/// The compiler has its usual time to describe itself, within these bounds.
const PROBE_LIMITS: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(60));

/// The files that decide what a compilation gives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Files {
    /// The compiler.
    pub tileiras: PathBuf,
    /// The assembler that it starts.
    pub ptxas: Option<PathBuf>,
    /// The library that it loads.
    pub libnvvm: Option<PathBuf>,
    /// The real path, size and modification time of each. It changes when any is replaced.
    pub(super) identity: String,
}

impl Files {
    pub(super) fn beside(tileiras: PathBuf, env: &Environment) -> Self {
        let real = fs::canonicalize(&tileiras).unwrap_or_else(|_| tileiras.clone());
        let bin = real.parent().unwrap_or(&real);
        let root = bin.parent().unwrap_or(bin);
        let ptxas = (std::iter::once(bin.to_owned()).chain(env.paths("PATH")))
            .map(|dir| dir.join("ptxas"))
            .find(|path| search::is_program(path));
        let own = ["lib", "nvvm/lib64", "lib64"].into_iter().map(|dir| root.join(dir));
        let libnvvm = (own.chain(env.paths("LD_LIBRARY_PATH")))
            .flat_map(|dir| ["libnvvm.so.4", "libnvvm.so"].map(|name| dir.join(name)))
            .find(|path| path.is_file());
        let stamps = [Some(&real), ptxas.as_ref(), libnvvm.as_ref()].map(|path| {
            let (path, meta) = path.and_then(|path| Some((path, fs::metadata(path).ok()?)))?;
            Some(format!("{path:?} {} {}.{}", meta.len(), meta.mtime(), meta.mtime_nsec()))
        });
        let identity = stamps.map(Option::unwrap_or_default).join("\n");
        Self { tileiras, ptxas, libnvvm, identity }
    }

    /// The compiler, in an environment where it finds its own `ptxas` and `libnvvm`.
    pub(super) fn command(&self, env: &Environment) -> Command {
        let mut env = env.clone();
        // It would take both from the toolkit that these name, whatever its version.
        ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT"].into_iter().for_each(|name| env.remove(name));
        for (list, file) in [("PATH", &self.ptxas), ("LD_LIBRARY_PATH", &self.libnvvm)] {
            let own = file.as_deref().and_then(Path::parent).map(Path::to_owned);
            if own.is_some()
                && let Ok(joined) = std::env::join_paths(own.into_iter().chain(env.paths(list)))
            {
                env.set(list, joined);
            }
        }
        let mut command = Command::new(&self.tileiras);
        command.env_clear().envs(env.iter());
        command
    }

    /// One line for each file, for an error that blames the installation.
    pub(super) fn describe(&self, version: Option<&str>, env: &Environment) -> String {
        let line = |name: &str, path: Option<&PathBuf>, version: Option<Option<&str>>| {
            let version = version.map(|known| format!(" (version {})", known.unwrap_or("unknown")));
            match path {
                Some(path) => {
                    format!("  {name}: {}{}", path.display(), version.unwrap_or_default())
                }
                None => format!("  {name}: not found"),
            }
        };
        let ptxas_version = self.ptxas.as_ref().and_then(|ptxas| {
            let mut command = Command::new(ptxas);
            command.arg("--version").env_clear().envs(env.iter());
            parse_release(&process::run(command, Duration::from_secs(10), None).ok()?.output)
        });
        let lines = [
            line("tileiras", Some(&self.tileiras), Some(version)),
            line("ptxas", self.ptxas.as_ref(), Some(ptxas_version.as_deref())),
            line("libnvvm", self.libnvvm.as_ref(), None),
        ];
        lines.join("\n")
    }

    pub(super) fn at_fault(
        &self,
        problem: String,
        version: Option<&str>,
        env: &Environment,
    ) -> CompileError {
        CompileError::Installation { problem, files: self.describe(version, env) }
    }
}

/// What a compiler says about itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    /// Its version, as digits and dots.
    pub version: String,
    /// The newest bytecode that both it and we know.
    pub bytecode: Version,
    /// The architectures that it lists, if it lists any.
    pub archs: Vec<Arch>,
}

impl Probe {
    pub(super) fn run(
        files: &Files,
        env: &Environment,
        timeout: Duration,
    ) -> Result<Self, CompileError> {
        let limit = timeout.clamp(PROBE_LIMITS.0, PROBE_LIMITS.1);
        let ask = |flag: &str| {
            let mut command = files.command(env);
            command.arg(flag);
            match process::run(command, limit, None) {
                Ok(run) if run.ending == Ending::Exited(0) => Ok(Ok(run.output)),
                Ok(run) => {
                    let problem = format!("`tileiras {flag}` {}\n{}", run.ending, run.output);
                    let problem = problem.trim_end().to_owned();
                    // A refusal is an answer. A signal or a timeout must not be remembered as one.
                    if let Ending::Exited(_) = run.ending { Ok(Err(problem)) } else { Err(problem) }
                }
                Err(error) => Err(format!("it cannot be started: {error}")),
            }
        };
        let fault = |problem| files.at_fault(problem, None, env);
        let banner = ask("--version").flatten().map_err(fault)?;
        let version = parse_release(&banner)
            .ok_or_else(|| fault(format!("`tileiras --version` names no release: {banner:?}")))?;

        let fault = |problem| files.at_fault(problem, Some(&version), env);
        // A release that cannot list its bytecode versions reads that of its own number.
        let listed = ask("--list-versions").map_err(fault)?.unwrap_or_else(|_| version.clone());
        let bytecode =
            listed.split_whitespace().filter_map(parse_version).max().ok_or_else(|| {
                let (oldest, newest) = (Version::ALL[0], Version::LATEST);
                fault(format!("it reads no bytecode version from {oldest} to {newest}"))
            })?;
        let help = ask("--help").map_err(fault)?.unwrap_or_default();
        let archs = help.split_whitespace().filter_map(|word| word.strip_prefix('=')?.parse().ok());
        Ok(Self { archs: archs.collect(), version, bytecode })
    }

    pub(super) fn to_text(&self) -> String {
        let archs: String = self.archs.iter().map(|arch| format!(" {arch}")).collect();
        format!("{} {}{archs}", self.version, self.bytecode)
    }

    pub(super) fn from_text(text: &str) -> Option<Self> {
        let mut words = text.split(' ');
        Some(Self {
            version: words.next()?.to_owned(),
            bytecode: parse_version(words.next()?)?,
            archs: words.map(|word| word.parse().ok()).collect::<Option<_>>()?,
        })
    }

    /// Whether it reads the bytecode of this major and minor version, which may be newer than any
    /// that we write.
    pub fn reads(&self, major: u8, minor: u8) -> bool {
        match Version::new(major, minor) {
            Some(version) => version <= self.bytecode,
            None => parse_numbers(&self.version).is_some_and(|own| (major, minor) <= own),
        }
    }

    /// Refuses an architecture that it cannot compile for.
    pub fn check_arch(&self, arch: Arch) -> Result<(), CompileError> {
        let needed = match arch.0 {
            80..90 => Version::V13_2,
            90 => Version::V13_3,
            _ => Version::V13_1,
        };
        let requirement = if self.archs.contains(&arch) {
            return Ok(());
        } else if arch.0 < 80 {
            "Tile IR requires sm_80 (Ampere) or later; the CPU device runs anywhere".to_owned()
        } else if self.bytecode < needed {
            format!("that requires {needed} or later; `{SETUP_COMMAND}` installs {PINNED_VERSION}")
        } else if self.archs.is_empty() {
            return Ok(());
        } else {
            let known: Vec<_> = self.archs.iter().map(Arch::to_string).collect();
            format!("it requires one of {}", known.join(", "))
        };
        let (arch, version) = (crate::Arch::from_ir(arch), self.version.clone());
        Err(CompileError::UnsupportedArch { arch, version, requirement })
    }
}

/// A compiler that is ready to run.
#[derive(Clone, Debug)]
pub struct Toolchain {
    /// Where it is.
    pub files: Files,
    /// What it supports.
    pub probe: Probe,
}

impl Toolchain {
    /// The compiler, ready to work in the private folder `scratch`.
    pub(super) fn command_in(&self, scratch: &Path, env: &Environment) -> io::Result<Command> {
        let mut command = self.files.command(env);
        // Its own temporary files go where ours do, so that killing it leaves none behind.
        command.current_dir(scratch).env("TMPDIR", scratch);
        // 13.1 looks for `libnvvm` only where a toolkit has it, and pip puts it elsewhere. So it is
        // shown a toolkit of links to the files that we found.
        if self.probe.bytecode == Version::V13_1 {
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
            command.env("CUDA_HOME", toolkit);
        }
        Ok(command)
    }
}

/// Takes `13.5.37` from `Cuda compilation tools, release 13.5, V13.5.37`.
fn parse_release(banner: &str) -> Option<String> {
    let numeric = |word: &&str| {
        word.contains('.') && word.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
    };
    let words = || banner.split([' ', ',', '\n']);
    let full = words().filter_map(|word| word.strip_prefix('V')).find(numeric);
    full.or_else(|| words().skip_while(|&word| word != "release").find(numeric)).map(str::to_owned)
}

fn parse_version(text: &str) -> Option<Version> {
    let (major, minor) = parse_numbers(text)?;
    Version::new(major, minor)
}

/// Takes 13 and 5 from `13.5.37`.
fn parse_numbers(text: &str) -> Option<(u8, u8)> {
    let mut numbers = text.split('.').map(|number| number.parse().ok());
    Some((numbers.next()??, numbers.next()??))
}
