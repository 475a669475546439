//! The target that a kernel's IR is legalized for.

use crate::{Compiler, SettingError};
use cutile_ir::{Arch, legalize::Target};

/// A GPU architecture, and the workarounds that the settings leave out. Only the compiler's release
/// is missing: that is the installed one for a compilation, and a bundle's own for its kernels.
pub(super) struct Gpu(Target);

impl Gpu {
    pub(super) fn new(arch: Arch, compiler: &Compiler) -> Result<Self, SettingError> {
        let skipped = compiler.toolchain().settings().skipped_workarounds()?;
        Ok(Self(Target { arch, release: None, skipped }))
    }

    pub(super) fn arch(&self) -> Arch {
        self.0.arch
    }

    /// The target with the compiler of this version. One that is no full release gets every
    /// workaround.
    pub(super) fn with_compiler(&self, version: &str) -> Target {
        Target { release: version.parse().ok(), ..self.0.clone() }
    }
}
