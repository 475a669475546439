//! Writes to a path that the user named.
//!
//! A plain file is replaced in one step, so that a failure leaves the old one whole. Whatever else
//! the path names stays what it is: a link is followed, and a FIFO or a device is written to.

use std::{
    fs::{self, Metadata, Permissions},
    io::{self, ErrorKind, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
    path::{self, Path, PathBuf},
};

/// As many links as Linux follows.
const MAX_LINKS: usize = 40;

/// Makes `bytes` the contents of `path`.
pub fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let old = match fs::metadata(path) {
        Ok(old) if !old.is_file() => return fs::write(path, bytes),
        Ok(old) => Some(old),
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        Err(error) => return Err(error),
    };
    let Some(target) = follow_links(path)? else { return fs::write(path, bytes) };
    // A file may be writable in a folder that is not, or be mounted on its own, as in a container.
    let irreplaceable =
        [ErrorKind::PermissionDenied, ErrorKind::ReadOnlyFilesystem, ErrorKind::ResourceBusy];
    match replace(&target, old.as_ref(), bytes) {
        Err(error) if old.is_some() && irreplaceable.contains(&error.kind()) => {
            fs::write(path, bytes)
        }
        result => result,
    }
}

/// Where the links at `path` end, which need not exist. `None` if they lead to a file that some
/// process has open, as `/dev/stdout` does: that process would not see a replacement.
fn follow_links(path: &Path) -> io::Result<Option<PathBuf>> {
    let mut path = path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let (Ok(target), Some(folder)) = (fs::read_link(&path), path.parent()) else { break };
        if rustix::fs::statfs(folder)?.f_type == rustix::fs::PROC_SUPER_MAGIC {
            return Ok(None);
        }
        path = folder.join(target);
    }
    Ok(Some(path))
}

fn replace(path: &Path, old: Option<&Metadata>, bytes: &[u8]) -> io::Result<()> {
    let mut new = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(path.parent().unwrap_or(path))?;
    if let Some(old) = old {
        // Only the superuser may give a file away, and some file systems have no permissions.
        let _ = fchown(new.as_file(), Some(old.uid()), Some(old.gid()));
        let _ = new.as_file().set_permissions(old.permissions());
    }
    new.write_all(bytes)?;
    new.as_file().sync_all()?;
    new.persist(path)?;
    Ok(())
}
