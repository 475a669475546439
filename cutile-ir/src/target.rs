//! What a module is compiled for: a GPU architecture and a bytecode version.

use std::{fmt, str::FromStr};

/// The most blocks along each axis of a grid. Tile IR limits the first, and CUDA the others.
pub const MAX_GRID: [u32; 3] = [(1 << 24) - 1, 65_535, 65_535];

/// A version of the bytecode format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs)]
pub enum Version {
    V13_1 = 1,
    V13_2,
    V13_3,
    V13_4,
    V13_5,
}

impl Version {
    /// Every version that we read and write, oldest first.
    pub const ALL: [Self; 5] = [Self::V13_1, Self::V13_2, Self::V13_3, Self::V13_4, Self::V13_5];
    /// The newest version.
    pub const LATEST: Self = Self::V13_5;

    /// The version with these numbers, if we know it.
    pub fn new(major: u8, minor: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|version| version.numbers() == (major, minor))
    }

    /// The major and minor number.
    pub fn numbers(self) -> (u8, u8) {
        (13, self as u8)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (major, minor) = self.numbers();
        write!(f, "{major}.{minor}")
    }
}

/// A GPU architecture by its compute capability: `Arch(90)` is `sm_90`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Arch(pub u16);

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}", self.0)
    }
}

/// Text that is not the name of an architecture.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a GPU architecture: write it as `sm_90`, `sm_100`, ...")]
pub struct ParseArchError(pub String);

impl FromStr for Arch {
    type Err = ParseArchError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.strip_prefix("sm_")
            .filter(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()))
            .and_then(|digits| digits.parse().ok())
            .map(Self)
            .ok_or_else(|| ParseArchError(text.to_owned()))
    }
}
