//! The release of `tileiras` that we install, and where it goes.
//!
//! `folder.txt` states both, as a path within the user's data folder whose last part is the version.
//! It is a file of its own because `scripts/setup` reads it too, before any Rust has been built.

use crate::settings::Environment;
use std::{path::PathBuf, process::Command};

/// The command that users run to install it.
pub(crate) const SETUP_COMMAND: &str = "cargo cutile setup";

const FOLDER: &str = include_str!("folder.txt").trim_ascii();
const SCRIPT: &str = include_str!("install.sh");

/// The version that is installed, as three numbers.
pub fn pinned_version() -> &'static str {
    FOLDER.rsplit_once('/').map_or(FOLDER, |(_, version)| version)
}

/// The folder that it is installed in, unless the user has no home.
pub fn folder(env: &Environment) -> Option<PathBuf> {
    Some(env.data_home()?.join(FOLDER))
}

/// The command that installs it from PyPI and prints its folder. Unless `force` is set, a complete
/// installation is left as it is.
pub fn command(force: bool) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", SCRIPT, "setup", FOLDER]).args(force.then_some("--force"));
    shell
}
