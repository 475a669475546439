//! The result of a compilation.

use crate::{cache::Entry, cautious::CautiousForm};
use std::{path::PathBuf, sync::Arc};

/// A compiled kernel. Clones share the cubin.
#[derive(Clone, Debug)]
pub struct Compiled {
    /// The kernel's name in the cubin.
    pub symbol: Arc<str>,
    /// The ELF file that the driver loads.
    pub cubin: Arc<[u8]>,
    /// Its file in the disk cache, if it has one.
    pub cache_path: Option<PathBuf>,
    /// Whether it was found in the disk cache, so that `tileiras` did not run.
    pub is_from_cache: bool,
    /// The form that was compiled, if `tileiras` fails on the kernel as it is.
    pub form: Option<CautiousForm>,
}

impl Compiled {
    /// What `tileiras` has just given, before it is in the disk cache.
    pub(super) fn fresh(entry: Entry) -> Self {
        Self {
            symbol: entry.symbol.into(),
            cubin: entry.cubin.into(),
            cache_path: None,
            is_from_cache: false,
            form: None,
        }
    }
}
