//! The result of a compilation.

use crate::arch::Arch;
use cutile_toolchain::CautiousForm;
use std::{fmt, path::Path};

/// A kernel compiled for one GPU architecture. Clones share the cubin.
///
/// ```
/// # use cutile_runtime::prelude::*;
/// #[tile_kernel]
/// fn double(x: Out<i32, S![64]>) {
///     x.store(x.load() * 2);
/// }
///
/// let compiled = double(&mut Device::cpu().zeros([64])?).compile_for("sm_90")?;
/// assert!(compiled.symbol().contains("double") && compiled.cubin().starts_with(b"\x7fELF"));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Compiled {
    pub(super) code: cutile_toolchain::Compiled,
    pub(super) arch: Arch,
}

impl Compiled {
    /// The kernel's name in the cubin, which `c++filt` turns into its Rust path.
    pub fn symbol(&self) -> &str {
        &self.code.symbol
    }

    /// The ELF file that the driver loads.
    pub fn cubin(&self) -> &[u8] {
        &self.code.cubin
    }

    /// The architecture that it runs on.
    pub fn arch(&self) -> Arch {
        self.arch
    }

    /// Its file in the disk cache, if it has one: the cubin, followed by a record of its origin.
    pub fn cache_path(&self) -> Option<&Path> {
        self.code.cache_path.as_deref()
    }

    /// Whether it was found in the disk cache, so that `tileiras` did not run.
    pub fn is_from_cache(&self) -> bool {
        self.code.is_from_cache
    }

    /// The form that was compiled, if `tileiras` fails on the kernel as it is. This is for
    /// `cargo cutile doctor` and our tests.
    #[doc(hidden)]
    pub fn cautious_form(&self) -> Option<CautiousForm> {
        self.code.form
    }
}

impl fmt::Debug for Compiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compiled")
            .field("symbol", &self.code.symbol)
            .field("arch", &self.arch)
            .field("cubin", &format_args!("{} bytes", self.code.cubin.len()))
            .field("cache_path", &self.code.cache_path)
            .field("is_from_cache", &self.code.is_from_cache)
            .finish()
    }
}
