//! Where `tileiras` may be. The search starts no process.

use super::{CompileError, toolchain::PINNED_VERSION};
use crate::settings::Environment;
use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

/// Folders in which CUDA toolkits are installed, as `cuda` or `cuda-13.5`.
pub(super) const TOOLKIT_PARENTS: [&str; 2] = ["/usr/local", "/opt"];

/// The absolute path of the compiler. One that the user chose is never replaced by another.
pub(super) fn find(
    chosen: Option<&Path>,
    env: &Environment,
    toolkit_parents: &[&str],
) -> Result<PathBuf, CompileError> {
    let mut searched = Vec::new();
    let mut try_all = |mut paths: Box<dyn Iterator<Item = PathBuf> + '_>| {
        paths.find(|path| {
            if !searched.contains(path) {
                searched.push(path.clone());
            }
            is_program(path)
        })
    };
    let found = match chosen {
        Some(path) if path.is_dir() => {
            try_all(Box::new(["tileiras", "bin/tileiras"].into_iter().map(|name| path.join(name))))
        }
        Some(name) if name.parent() == Some(Path::new("")) => {
            let on_path = env.paths("PATH").map(|dir| dir.join(name));
            try_all(Box::new(on_path.chain([name.to_owned()])))
        }
        Some(path) => try_all(Box::new([path.to_owned()].into_iter())),
        None => try_all(Box::new(folders(env, toolkit_parents).map(|dir| dir.join("tileiras")))),
    };
    // A file that lacks permission to run is better reported when it is started than as missing.
    let found = found.or_else(|| chosen.filter(|path| path.is_file()).map(Path::to_owned));
    found.and_then(|path| std::path::absolute(path).ok()).ok_or(CompileError::NotFound { searched })
}

/// The folder that set-up installs the pinned toolchain in.
pub(super) fn install_dir(env: &Environment) -> Option<PathBuf> {
    Some(env.data_dir()?.join("toolchain").join(PINNED_VERSION))
}

pub(super) fn is_program(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|meta| meta.is_file() && meta.permissions().mode() & 0o111 != 0)
}

/// The folders to look in, in order. Later ones are listed only if they are reached.
fn folders(env: &Environment, toolkit_parents: &[&str]) -> impl Iterator<Item = PathBuf> {
    let python = std::iter::once_with(|| site_packages(env)).flatten();
    let named = ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT"].into_iter().filter_map(|v| env.path(v));
    let standard = toolkit_parents.iter().map(Path::new).flat_map(|parent| {
        std::iter::once(parent.join("cuda")).chain(newest_first(parent, "cuda-"))
    });
    (install_dir(env).into_iter().map(|dir| dir.join("bin")))
        .chain(python.map(|site| site.join("nvidia/cu13/bin")))
        .chain(env.paths("PATH"))
        .chain(named.chain(standard).map(|root| root.join("bin")))
}

/// Where the active Python environment keeps its packages.
fn site_packages(env: &Environment) -> Vec<PathBuf> {
    let interpreter = env.paths("PATH").find(|dir| is_program(&dir.join("python3")));
    let prefixes = [
        env.path("VIRTUAL_ENV"),
        env.path("CONDA_PREFIX"),
        interpreter.and_then(|bin| Some(bin.parent()?.to_owned())),
    ];
    let versions = prefixes.iter().flatten().flat_map(|p| newest_first(&p.join("lib"), "python3."));
    env.paths("PYTHONPATH").chain(versions.map(|dir| dir.join("site-packages"))).collect()
}

/// The entries of `parent` that are named `prefix` and a version.
fn newest_first(parent: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    let mut found: Vec<(Vec<u32>, PathBuf)> = entries
        .filter_map(|entry| {
            let name = entry.file_name();
            let numbers = name.to_str()?.strip_prefix(prefix)?.split(|c: char| !c.is_ascii_digit());
            Some((numbers.filter_map(|number| number.parse().ok()).collect(), entry.path()))
        })
        .collect();
    found.sort();
    found.into_iter().rev().map(|(_, path)| path).collect()
}
