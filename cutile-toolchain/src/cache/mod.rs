//! The disk cache: one file for each compiled kernel, each toolchain's probe, each tuning, and each
//! kernel that needed a fallback.
//!
//! There are no locks. A file appears whole, by renaming, and is checked whenever it is read, so
//! whatever goes wrong costs only a recompile. A file's modification time is that of its last use.

mod fallbacks;
mod record;
mod tunings;

pub use crate::storage::StoredFile;
pub use record::{Entry, Key};

use crate::{storage, tileiras::Probe};
use rustix::fs::{Mode, OFlags};
use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    time::SystemTime,
};
use twox_hash::XxHash3_128;

// The extension of each kind of file. The rest of its name is the digest of its key.
const KERNEL: &str = "cubin";
const PROBE: &str = "probe";
const FALLBACK: &str = "fallback";

/// A folder of compiled kernels.
#[derive(Clone, Debug)]
pub struct Cache {
    dir: PathBuf,
    limit: u64,
}

impl Cache {
    /// Each version of the format has its own folder under `root`, which need not be private.
    pub(crate) fn new(root: &Path, limit: u64) -> Self {
        let dir = root.join(format!("kernels-v{}", record::ENVELOPE.version));
        Self { dir: std::path::absolute(&dir).unwrap_or(dir), limit }
    }

    /// The folder that the settings name.
    pub fn root(&self) -> &Path {
        self.dir.parent().unwrap_or(&self.dir)
    }

    /// The folder of compiled kernels, within that.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Makes the folder if it is missing, and checks that it is private and can be written.
    pub fn check(&self) -> io::Result<()> {
        storage::create_private_dir(&self.dir)?;
        io::Write::write_all(&mut tempfile::tempfile_in(&self.dir)?, b"trial")
    }

    /// The files of compiled kernels, the most recently used first.
    pub fn kernels(&self) -> Vec<StoredFile> {
        storage::list(&self.dir, |name| is_record(name, KERNEL))
    }

    /// Removes every file of ours, tunings included, and gives the number of bytes freed.
    pub fn clear(&self) -> io::Result<u64> {
        let wanted =
            |name: &str| is_ours(name) || tunings::is_tuning(name) || storage::is_partial(name);
        let mut freed = 0;
        for folder in [&self.dir, &self.tuning_dir()] {
            for file in storage::list(folder, wanted) {
                match fs::remove_file(&file.path) {
                    // Another process may have removed it first.
                    Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                    _ => freed += file.bytes,
                }
            }
        }
        Ok(freed)
    }

    /// The entry for this key, and its file.
    pub(crate) fn load(&self, key: &Key) -> Option<(Entry, PathBuf)> {
        let path = self.path(key.digest(), KERNEL);
        let entry = Entry::decode(&self.read(&path)?).filter(|entry| entry.key == *key)?;
        Some((entry, path))
    }

    /// Gives no path for an entry that is larger than the whole cache may be.
    pub(crate) fn store(&self, entry: &Entry) -> io::Result<Option<PathBuf>> {
        self.write(self.path(entry.key.digest(), KERNEL), &entry.encode())
    }

    /// What the toolchain whose files have this identity said of itself.
    pub(crate) fn load_probe(&self, identity: &str) -> Option<Probe> {
        let bytes = self.read(&self.probe_path(identity))?;
        let [stored_identity, probe] = record::unseal(&bytes)?;
        if stored_identity != identity.as_bytes() {
            return None;
        }
        Probe::from_text(str::from_utf8(probe).ok()?)
    }

    pub(crate) fn store_probe(&self, identity: &str, probe: &Probe) -> io::Result<()> {
        let bytes = record::seal(&[identity.as_bytes(), probe.to_text().as_bytes()]);
        self.write(self.probe_path(identity), &bytes).map(drop)
    }

    /// A probe holds the newest bytecode that we write, so it is not shared with a build of ours
    /// that knows other versions.
    fn probe_path(&self, identity: &str) -> PathBuf {
        let key = format!("{}\n{identity}", cutile_ir::Version::LATEST);
        self.path(XxHash3_128::oneshot(key.as_bytes()), PROBE)
    }

    fn path(&self, digest: u128, extension: &str) -> PathBuf {
        self.dir.join(format!("{digest:032x}.{extension}"))
    }

    /// The contents of a file of the cache, which is marked as used.
    fn read(&self, path: &Path) -> Option<Vec<u8>> {
        // Opening must not wait, whatever lies at the path.
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
        let mut file = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
        let meta = file.metadata().ok()?;
        // A cubin is code, so one that someone else could have written is never loaded.
        if !meta.is_file() || !storage::is_trusted(&meta) || meta.len() > self.limit {
            return None;
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).ok()?;
        let _ = file.set_modified(SystemTime::now()); // a read-only cache still serves
        Some(bytes)
    }

    /// Writes a file of the cache unless it is over the limit, and evicts others to make room.
    fn write(&self, path: PathBuf, bytes: &[u8]) -> io::Result<Option<PathBuf>> {
        if bytes.len() as u64 > self.limit {
            return Ok(None);
        }
        storage::create_private_dir(&self.dir)?;
        storage::write_whole(&path, bytes)?;
        storage::prune(&self.dir, is_ours, &path, usize::MAX, self.limit);
        Ok(Some(path))
    }
}

fn is_ours(name: &str) -> bool {
    [KERNEL, PROBE, FALLBACK].into_iter().any(|extension| is_record(name, extension))
}

/// Whether a file is named as [`Cache::path`] names those with this extension.
fn is_record(name: &str, extension: &str) -> bool {
    name.split_once('.').is_some_and(|(digest, rest)| {
        rest == extension && digest.len() == 32 && digest.bytes().all(|b| b.is_ascii_hexdigit())
    })
}
