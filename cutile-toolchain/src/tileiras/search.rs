//! Where `tileiras` may be. The search starts no process.

use crate::{error::Error, install, settings::Environment};
use std::{
    fs, iter,
    os::unix::fs::PermissionsExt,
    path::{self, Path, PathBuf},
};

/// Folders in which CUDA toolkits are installed, as `cuda` or `cuda-13.5`.
pub(crate) const TOOLKIT_PARENTS: [&str; 2] = ["/usr/local", "/opt"];

/// Environment variables that name a CUDA toolkit.
pub(super) const TOOLKIT_VARIABLES: [&str; 3] = ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT"];

/// The absolute path of the compiler. One that the user chose is never replaced by another.
pub(crate) fn find(
    chosen: Option<&Path>,
    env: &Environment,
    toolkit_parents: &[&str],
) -> Result<PathBuf, Error> {
    let Some(chosen) = chosen else {
        return first_program(folders(env, toolkit_parents).map(|folder| folder.join("tileiras")));
    };
    first_program(meanings_of(chosen, env)).or_else(|not_found| {
        // A file that lacks permission to run is better reported when it is started than as missing.
        path::absolute(chosen).ok().filter(|path| path.is_file()).ok_or(not_found)
    })
}

pub(super) fn is_program(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|meta| meta.is_file() && meta.permissions().mode() & 0o111 != 0)
}

/// The first of `candidates` that is a program, or an error that lists them.
fn first_program(candidates: impl IntoIterator<Item = PathBuf>) -> Result<PathBuf, Error> {
    let mut searched = Vec::new();
    for candidate in candidates {
        if is_program(&candidate)
            && let Ok(found) = path::absolute(&candidate)
        {
            return Ok(found);
        }
        if !searched.contains(&candidate) {
            searched.push(candidate);
        }
    }
    Err(Error::NotFound { searched })
}

/// The files that the user may mean: they can name an installation, a program on `PATH`, or a file.
fn meanings_of(chosen: &Path, env: &Environment) -> Vec<PathBuf> {
    let is_bare_name = chosen.parent() == Some(Path::new(""));
    if chosen.is_dir() {
        vec![chosen.join("tileiras"), chosen.join("bin/tileiras")]
    } else if is_bare_name {
        let on_path = env.paths("PATH").map(|folder| folder.join(chosen));
        on_path.chain([chosen.to_owned()]).collect()
    } else {
        vec![chosen.to_owned()]
    }
}

/// The folders to look in, in order. Later ones are listed only if they are reached.
fn folders(env: &Environment, toolkit_parents: &[&str]) -> impl Iterator<Item = PathBuf> {
    let installed_by_us = install::folder(env).map(|folder| folder.join("bin"));
    let site_packages = iter::once_with(|| site_packages(env)).flatten();
    let installed_by_pip = site_packages.map(|site| site.join("nvidia/cu13/bin"));
    let named_toolkits = TOOLKIT_VARIABLES.into_iter().filter_map(|variable| env.path(variable));
    let standard_toolkits = toolkit_parents
        .iter()
        .map(Path::new)
        .flat_map(|parent| iter::once(parent.join("cuda")).chain(newest_first(parent, "cuda-")));
    let in_toolkits = named_toolkits.chain(standard_toolkits).map(|root| root.join("bin"));
    installed_by_us.into_iter().chain(installed_by_pip).chain(env.paths("PATH")).chain(in_toolkits)
}

/// Where the active Python environment keeps its packages.
fn site_packages(env: &Environment) -> Vec<PathBuf> {
    let interpreter_folder = env.paths("PATH").find(|folder| is_program(&folder.join("python3")));
    let prefixes = [
        env.path("VIRTUAL_ENV"),
        env.path("CONDA_PREFIX"),
        interpreter_folder.and_then(|bin| Some(bin.parent()?.to_owned())),
    ];
    let mut found: Vec<_> = env.paths("PYTHONPATH").collect();
    for prefix in prefixes.into_iter().flatten() {
        let versions = newest_first(&prefix.join("lib"), "python3.");
        found.extend(versions.iter().map(|version| version.join("site-packages")));
    }
    found
}

/// The entries of `parent` that are named `prefix` and a version.
fn newest_first(parent: &Path, prefix: &str) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(parent) else { return Vec::new() };
    let mut found: Vec<(Vec<u32>, PathBuf)> = Vec::new();
    for entry in entries.flatten() {
        let name = entry.file_name();
        let Some(version) = name.to_str().and_then(|name| name.strip_prefix(prefix)) else {
            continue;
        };
        let numbers = version.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse);
        found.push((numbers.collect(), entry.path()));
    }
    found.sort_unstable();
    found.into_iter().rev().map(|(_, path)| path).collect()
}
