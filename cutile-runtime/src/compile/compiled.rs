//! The result of a compilation.

use super::CautiousForm;
use crate::Arch;
use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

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
    pub(super) symbol: Arc<str>,
    pub(super) cubin: Arc<[u8]>,
    pub(super) arch: Arch,
    pub(super) path: Option<PathBuf>,
    pub(super) from_cache: bool,
    /// The form that was compiled, if `tileiras` fails on the kernel as it is.
    pub(super) form: Option<CautiousForm>,
}

impl Compiled {
    /// The kernel's name in the cubin, which `c++filt` turns into its Rust path.
    pub fn symbol(&self) -> &str {
        &self.symbol
    }

    /// The ELF file that the driver loads.
    pub fn cubin(&self) -> &[u8] {
        &self.cubin
    }

    /// The architecture that it runs on.
    pub fn arch(&self) -> Arch {
        self.arch
    }

    /// Its file in the disk cache, if it has one: the cubin, followed by a record of its origin.
    pub fn cache_path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// Whether it was found in the disk cache, so that `tileiras` did not run.
    pub fn is_from_cache(&self) -> bool {
        self.from_cache
    }
}

impl fmt::Debug for Compiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compiled")
            .field("symbol", &self.symbol)
            .field("arch", &self.arch)
            .field("cubin", &format_args!("{} bytes", self.cubin.len()))
            .field("cache_path", &self.path)
            .field("is_from_cache", &self.from_cache)
            .finish()
    }
}
