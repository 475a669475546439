//! Private, bounded folders whose files appear whole: what the cache and crash dumps share.

use std::{
    cmp::Reverse,
    fs::{self, DirBuilder, Metadata},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

const PARTIAL_PREFIX: &str = ".cutile-partial-";

/// A partial file this old belongs to a process that was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

/// A file of ours.
#[derive(Clone, Debug)]
pub struct StoredFile {
    /// Where it is.
    pub path: PathBuf,
    /// Its size.
    pub bytes: u64,
    /// When it was last written or used.
    pub used: SystemTime,
}

/// Whether only this user, or the superuser, can have written it.
pub(crate) fn is_trusted(meta: &Metadata) -> bool {
    let owner_is_trusted = meta.uid() == 0 || meta.uid() == rustix::process::geteuid().as_raw();
    let others_can_write = meta.mode() & 0o022 != 0;
    owner_is_trusted && !others_can_write
}

pub(crate) fn create_dir(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)
}

/// Makes `dir` if it is missing, and refuses one that others can write to.
pub(crate) fn create_private_dir(dir: &Path) -> io::Result<()> {
    create_dir(dir)?;
    if is_trusted(&fs::metadata(dir)?) {
        Ok(())
    } else {
        Err(io::Error::new(io::ErrorKind::PermissionDenied, "other users can write to it"))
    }
}

/// Writes a file that only this user can read. No reader ever sees a part of it.
pub(crate) fn write_whole(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let dir = path.parent().unwrap_or(path);
    let mut file = tempfile::Builder::new().prefix(PARTIAL_PREFIX).tempfile_in(dir)?;
    file.write_all(bytes)?;
    // The same clock as marks a use: the kernel's own stamps lag it by a few milliseconds.
    let _ = file.as_file().set_modified(SystemTime::now());
    file.persist(path)?;
    Ok(())
}

/// Whether this names a file that [`write_whole`] has not finished.
pub(crate) fn is_partial(name: &str) -> bool {
    name.starts_with(PARTIAL_PREFIX)
}

/// The files of `dir` whose names are wanted, the most recently used first.
pub(crate) fn list(dir: &Path, wanted: fn(&str) -> bool) -> Vec<StoredFile> {
    let Ok(entries) = fs::read_dir(dir) else { return Vec::new() };
    let mut files = Vec::new();
    for entry in entries.flatten() {
        if entry.file_name().to_str().is_some_and(wanted)
            && let Ok(meta) = entry.metadata()
            && meta.is_file()
            && let Ok(used) = meta.modified()
        {
            files.push(StoredFile { path: entry.path(), bytes: meta.len(), used });
        }
    }
    files.sort_by_key(|file| Reverse(file.used));
    files
}

/// Removes the least recently used of our files, but never `keep`, until the rest are within both
/// limits. Another process may be doing the same, so a file that has already gone is no error.
pub(crate) fn prune(
    dir: &Path,
    is_ours: fn(&str) -> bool,
    keep: &Path,
    max_files: usize,
    max_bytes: u64,
) {
    let mut files = list(dir, is_ours);
    // `keep` counts against the limits first. The sort is stable, so the others stay in order.
    files.sort_by_key(|file| file.path != keep);
    let mut bytes_so_far = 0u64;
    for (files_before, file) in files.iter().enumerate() {
        bytes_so_far = bytes_so_far.saturating_add(file.bytes);
        if file.path != keep && (files_before >= max_files || bytes_so_far > max_bytes) {
            let _ = fs::remove_file(&file.path);
        }
    }
    for file in list(dir, is_partial) {
        if file.used.elapsed().is_ok_and(|age| age > ABANDONED_AFTER) {
            let _ = fs::remove_file(&file.path);
        }
    }
}
