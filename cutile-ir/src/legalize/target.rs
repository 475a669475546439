//! What a function is legalized for: a GPU architecture, and a release of `tileiras`.

use super::Workaround;
use crate::Arch;
use std::{fmt, str::FromStr};

/// The GPU and the compiler that a function is meant for.
#[derive(Clone, Debug)]
pub struct Target {
    /// The GPU's architecture.
    pub arch: Arch,
    /// The compiler's release. One that is not known is taken to have every fault.
    pub release: Option<Release>,
    /// Workarounds to leave out, which brings their faults back.
    pub skipped: Vec<&'static Workaround>,
}

impl Target {
    /// A target with no workaround left out.
    pub fn new(arch: Arch, release: Option<Release>) -> Self {
        Self { arch, release, skipped: Vec::new() }
    }
}

/// A release of `tileiras`, such as 13.5.37. Two that read one bytecode [`Version`](crate::Version)
/// may have different faults.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Release {
    /// The first number.
    pub major: u32,
    /// The second number.
    pub minor: u32,
    /// The third number.
    pub build: u32,
}

impl Release {
    /// The release `major.minor.build`.
    pub const fn new(major: u32, minor: u32, build: u32) -> Self {
        Self { major, minor, build }
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.build)
    }
}

/// Text that is not the number of a release.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a release of `tileiras`: write all three numbers, as in `13.5.37`")]
pub struct ParseReleaseError(pub String);

impl FromStr for Release {
    type Err = ParseReleaseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let numbers: Result<Vec<u32>, _> = text.split('.').map(str::parse).collect();
        match numbers.as_deref() {
            Ok(&[major, minor, build]) => Ok(Self { major, minor, build }),
            _ => Err(ParseReleaseError(text.to_owned())),
        }
    }
}
