//! The three files of an installation: `tileiras`, and the `ptxas` and `libnvvm` that it needs.

use super::{probe::parse_release, search};
use crate::{error::Error, process, settings::Environment};
use std::{
    fs, iter,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

/// How long `ptxas` may take to print its version.
const VERSION_LIMIT: Duration = Duration::from_secs(10);

/// The files that decide what a compilation gives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Files {
    /// The compiler.
    pub tileiras: PathBuf,
    /// The assembler that it starts.
    pub ptxas: Option<PathBuf>,
    /// The library that it loads.
    pub libnvvm: Option<PathBuf>,
    /// The real path, size and modification time of each. It changes when any is replaced.
    pub(crate) identity: String,
}

impl Files {
    /// `tileiras`, with the other two from its own installation, or else from the search paths.
    pub(crate) fn beside(tileiras: PathBuf, env: &Environment) -> Self {
        let real = fs::canonicalize(&tileiras).unwrap_or_else(|_| tileiras.clone());
        let bin = real.parent().unwrap_or(&real);
        let root = bin.parent().unwrap_or(bin);

        let program_folders = iter::once(bin.to_owned()).chain(env.paths("PATH"));
        let ptxas =
            program_folders.map(|folder| folder.join("ptxas")).find(|it| search::is_program(it));

        let own_library_folders = ["lib", "nvvm/lib64", "lib64"].map(|folder| root.join(folder));
        let library_folders = own_library_folders.into_iter().chain(env.paths("LD_LIBRARY_PATH"));
        let libnvvm = library_folders
            .flat_map(|folder| ["libnvvm.so.4", "libnvvm.so"].map(|name| folder.join(name)))
            .find(|path| path.is_file());

        let stamps = [Some(&*real), ptxas.as_deref(), libnvvm.as_deref()]
            .map(|path| path.and_then(stamp).unwrap_or_default());
        Self { tileiras, ptxas, libnvvm, identity: stamps.join("\n") }
    }

    /// The compiler, in an environment where it finds its own `ptxas` and `libnvvm`.
    pub(crate) fn command(&self, env: &Environment) -> Command {
        let mut env = env.clone();
        // It would take both from the toolkit that these name, whatever its version.
        for variable in search::TOOLKIT_VARIABLES {
            env.remove(variable);
        }
        for (variable, file) in [("PATH", &self.ptxas), ("LD_LIBRARY_PATH", &self.libnvvm)] {
            let Some(folder) = file.as_deref().and_then(Path::parent) else { continue };
            let own_first = iter::once(folder.to_owned()).chain(env.paths(variable));
            if let Ok(joined) = std::env::join_paths(own_first) {
                env.set(variable, joined);
            }
        }
        let mut command = Command::new(&self.tileiras);
        command.env_clear().envs(env.iter());
        command
    }

    /// One line for each file, for an error that blames the installation.
    pub(crate) fn describe(&self, version: Option<&str>, env: &Environment) -> String {
        let with_version = |path: &Path, version: Option<&str>| {
            format!("{} (version {})", path.display(), version.unwrap_or("unknown"))
        };
        let tileiras = with_version(&self.tileiras, version);
        let ptxas = match &self.ptxas {
            Some(ptxas) => with_version(ptxas, version_of(ptxas, env).as_deref()),
            None => "not found".to_owned(),
        };
        let libnvvm = match &self.libnvvm {
            Some(libnvvm) => libnvvm.display().to_string(),
            None => "not found".to_owned(),
        };
        format!("  tileiras: {tileiras}\n  ptxas: {ptxas}\n  libnvvm: {libnvvm}")
    }

    /// The error that blames these files for `problem`.
    pub(super) fn blame(&self, problem: String, version: Option<&str>, env: &Environment) -> Error {
        Error::Installation { problem, files: self.describe(version, env) }
    }
}

/// Text that changes when the file is replaced.
fn stamp(path: &Path) -> Option<String> {
    let meta = fs::metadata(path).ok()?;
    Some(format!("{path:?} {} {}.{}", meta.len(), meta.mtime(), meta.mtime_nsec()))
}

fn version_of(ptxas: &Path, env: &Environment) -> Option<String> {
    let mut command = Command::new(ptxas);
    command.arg("--version").env_clear().envs(env.iter());
    parse_release(&process::run(command, VERSION_LIMIT, None).ok()?.output)
}
