//! Asks a `tileiras` what it is and what it supports.

use super::Files;
use crate::{
    error::Error,
    install::{SETUP_COMMAND, pinned_version},
    process::{self, Ending},
    settings::Environment,
};
use cutile_ir::{Arch, Version};
use std::time::Duration;

/// The compiler has as long to describe itself as to compile, but within these bounds.
const SHORTEST_LIMIT: Duration = Duration::from_secs(10);
const LONGEST_LIMIT: Duration = Duration::from_secs(60);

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

/// What the compiler does with a flag that asks it about itself.
enum Reply {
    Printed(String),
    /// It exited with an error, as an old release does for a flag that it lacks. This describes how.
    Refused(String),
}

impl Probe {
    /// Starts the compiler three times: for its version, its bytecode versions and its targets.
    pub(crate) fn run(files: &Files, env: &Environment, timeout: Duration) -> Result<Self, Error> {
        let limit = timeout.clamp(SHORTEST_LIMIT, LONGEST_LIMIT);
        let ask = |flag| ask(files, env, flag, limit);

        let blame = |problem| files.blame(problem, None, env);
        let banner = match ask("--version").map_err(blame)? {
            Reply::Printed(banner) => banner,
            Reply::Refused(problem) => return Err(blame(problem)),
        };
        let version = parse_release(&banner)
            .ok_or_else(|| blame(format!("`tileiras --version` names no release: {banner:?}")))?;

        let blame = |problem| files.blame(problem, Some(&version), env);
        let listed = match ask("--list-versions").map_err(blame)? {
            Reply::Printed(listed) => listed,
            // A release that cannot list its bytecode versions reads that of its own number.
            Reply::Refused(_) => version.clone(),
        };
        let newest = listed.split_whitespace().filter_map(parse_version).max();
        let bytecode = newest.ok_or_else(|| {
            let oldest = Version::ALL[0];
            blame(format!("it reads no bytecode version from {oldest} to {}", Version::LATEST))
        })?;

        // Its help lists the values of `--gpu-name`, each as `=sm_90`.
        let archs = match ask("--help").map_err(blame)? {
            Reply::Printed(help) => help
                .split_whitespace()
                .filter_map(|word| word.strip_prefix('=')?.parse().ok())
                .collect(),
            Reply::Refused(_) => Vec::new(),
        };
        Ok(Self { version, bytecode, archs })
    }

    /// As the disk cache keeps it: `13.5.37 13.5 sm_80 sm_90`.
    pub(crate) fn to_text(&self) -> String {
        let archs: String = self.archs.iter().map(|arch| format!(" {arch}")).collect();
        format!("{} {}{archs}", self.version, self.bytecode)
    }

    pub(crate) fn from_text(text: &str) -> Option<Self> {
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
    pub fn check_arch(&self, arch: Arch) -> Result<(), Error> {
        match self.unmet_requirement(arch) {
            Some(requirement) => {
                Err(Error::UnsupportedArch { arch, version: self.version.clone(), requirement })
            }
            None => Ok(()),
        }
    }

    /// What it would take to compile for `arch`, if this compiler cannot.
    fn unmet_requirement(&self, arch: Arch) -> Option<String> {
        if self.archs.contains(&arch) {
            return None;
        }
        let needed = match arch.0 {
            ..80 => {
                let text = "Tile IR requires sm_80 (Ampere) or later; the CPU device runs anywhere";
                return Some(text.to_owned());
            }
            80..90 => Version::V13_2,
            90 => Version::V13_3,
            _ => Version::V13_1,
        };
        if self.bytecode < needed {
            let pinned = pinned_version();
            return Some(format!(
                "that requires {needed} or later; `{SETUP_COMMAND}` installs {pinned}"
            ));
        }
        // A compiler that lists no architectures is left to try.
        let known: Vec<_> = self.archs.iter().map(Arch::to_string).collect();
        (!known.is_empty()).then(|| format!("it requires one of {}", known.join(", ")))
    }
}

/// Starts the compiler with one flag. A signal or a timeout is an error and no reply, because a reply
/// is remembered in the disk cache.
fn ask(files: &Files, env: &Environment, flag: &str, limit: Duration) -> Result<Reply, String> {
    let mut command = files.command(env);
    command.arg(flag);
    let run = process::run(command, limit, None)
        .map_err(|error| format!("it cannot be started: {error}"))?;
    let problem = format!("`tileiras {flag}` {}\n{}", run.ending, run.output).trim_end().to_owned();
    match run.ending {
        Ending::Exited(0) => Ok(Reply::Printed(run.output)),
        Ending::Exited(_) => Ok(Reply::Refused(problem)),
        Ending::Signaled(_) | Ending::TimedOut(_) => Err(problem),
    }
}

/// Takes `13.5.37` from `Cuda compilation tools, release 13.5, V13.5.37`, or `13.5` if that is all.
pub(super) fn parse_release(banner: &str) -> Option<String> {
    let is_dotted_number = |word: &&str| {
        word.contains('.') && word.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
    };
    let words = banner.split([' ', ',', '\n']);
    let full = words.clone().filter_map(|word| word.strip_prefix('V')).find(is_dotted_number);
    let short = words.skip_while(|&word| word != "release").find(is_dotted_number);
    full.or(short).map(str::to_owned)
}

fn parse_version(text: &str) -> Option<Version> {
    let (major, minor) = parse_numbers(text)?;
    Version::new(major, minor)
}

/// Takes 13 and 5 from `13.5.37`.
fn parse_numbers(text: &str) -> Option<(u8, u8)> {
    let mut numbers = text.split('.');
    let major = numbers.next()?.parse().ok()?;
    let minor = numbers.next()?.parse().ok()?;
    Some((major, minor))
}
