//! Where the autotuner's records are kept, beside the compiled kernels.

use super::{Cache, is_record, storage};
use std::{fs, io, path::PathBuf};
use twox_hash::XxHash3_128;

const FOLDER: &str = "tuning-v1";
const EXTENSION: &str = "tuning";
const MAX_BYTES: u64 = 1 << 20;
/// Each edit of a kernel leaves records behind. Past this many, the oldest go.
const MAX_RECORDS: usize = 4096;

impl Cache {
    /// The autotuner's record for `key`. A record only chooses among a program's own candidates, so
    /// it is read whoever wrote it.
    pub fn load_tuning(&self, key: &str) -> Option<Vec<u8>> {
        let path = self.tuning_path(key);
        fs::metadata(&path).ok().filter(|meta| meta.is_file() && meta.len() <= MAX_BYTES)?;
        fs::read(path).ok()
    }

    /// Keeps the autotuner's record for `key`.
    pub fn store_tuning(&self, key: &str, bytes: &[u8]) -> io::Result<()> {
        let dir = self.tuning_dir();
        let path = self.tuning_path(key);
        storage::create_dir(&dir)?;
        storage::write_whole(&path, bytes)?;
        storage::prune(&dir, is_tuning, &path, MAX_RECORDS, u64::MAX);
        Ok(())
    }

    pub(super) fn tuning_dir(&self) -> PathBuf {
        self.root().join(FOLDER)
    }

    fn tuning_path(&self, key: &str) -> PathBuf {
        let digest = XxHash3_128::oneshot(key.as_bytes());
        self.tuning_dir().join(format!("{digest:032x}.{EXTENSION}"))
    }
}

pub(super) fn is_tuning(name: &str) -> bool {
    is_record(name, EXTENSION)
}
