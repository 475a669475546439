//! GPU architectures, as users name them. `cutile-ir` has its own type, which promises nothing.

use crate::Error;
use std::{fmt, str::FromStr};

/// A GPU architecture by its compute capability: ten times the major number, plus the minor.
///
/// ```
/// use cutile_runtime::Arch;
///
/// assert_eq!("sm_90".parse::<Arch>()?, Arch(90));
/// assert_eq!(Arch(120).to_string(), "sm_120");
/// # Ok::<(), cutile_runtime::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Arch(pub u16);

impl Arch {
    #[inline]
    pub(crate) fn from_ir(arch: cutile_ir::Arch) -> Self {
        Self(arch.0)
    }

    pub(crate) fn to_ir(self) -> cutile_ir::Arch {
        cutile_ir::Arch(self.0)
    }
}

/// The architecture that a user's text, such as `"sm_90"`, names.
pub(crate) fn parse(name: &str) -> Result<cutile_ir::Arch, Error> {
    name.parse().map_err(|_| Error::UnknownArch { name: name.to_owned() })
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.to_ir().to_string())
    }
}

impl FromStr for Arch {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        parse(name).map(Self::from_ir)
    }
}
