//! A snapshot of the environment variables, and the user's folders that follow from them.

use std::{
    collections::HashMap,
    ffi::{OsStr, OsString},
    fmt,
    path::PathBuf,
};

/// Environment variables. An empty one counts as unset.
#[derive(Clone, Default)]
pub struct Environment(HashMap<OsString, OsString>);

impl Environment {
    /// Those of this process.
    pub fn capture() -> Self {
        Self(std::env::vars_os().collect())
    }

    /// Sets one, in this snapshot alone.
    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.0.insert(name.into(), value.into());
    }

    pub(crate) fn remove(&mut self, name: &str) {
        self.0.remove(OsStr::new(name));
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&OsString, &OsString)> {
        self.0.iter()
    }

    /// The value of one, unless it is unset or empty.
    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    /// The value of one, as a path.
    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.get(name).map(PathBuf::from)
    }

    /// The entries of a list such as `PATH`. Relative ones are left out, so that what runs never
    /// depends on the working directory.
    pub(crate) fn paths(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        self.get(name).into_iter().flat_map(std::env::split_paths).filter(|path| path.is_absolute())
    }

    pub(crate) fn temp_dir(&self) -> PathBuf {
        self.path("TMPDIR").unwrap_or_else(|| "/tmp".into())
    }

    /// Our folder among the user's caches.
    pub(crate) fn cache_dir(&self) -> Option<PathBuf> {
        Some(self.xdg_home("XDG_CACHE_HOME", ".cache")?.join("cutile"))
    }

    /// The folder of the user's installed data.
    pub(crate) fn data_home(&self) -> Option<PathBuf> {
        self.xdg_home("XDG_DATA_HOME", ".local/share")
    }

    /// The folder that `variable` names if that is absolute, or else its default under `HOME`.
    fn xdg_home(&self, variable: &str, default: &str) -> Option<PathBuf> {
        let named = self.path(variable).filter(|path| path.is_absolute());
        named.or_else(|| Some(self.path("HOME")?.join(default)))
    }
}

/// Shows no values, since they may be secrets.
impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Environment").finish_non_exhaustive()
    }
}
