use crate::{input, output};
use anyhow::{Context, Result, ensure};
use cutile_runtime::__private::tools::{self, PINNED_VERSION};
use std::{
    path::Path,
    process::{Command, ExitCode, Stdio},
};

const INSTALLER: &str = include_str!("../install-toolchain.sh");

/// Install NVIDIA's Tile IR compiler from PyPI into your data folder
///
/// This needs Linux and Python's pip, and takes about 230 MB. PYTHON names another interpreter.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cargo cutile setup
  PYTHON=python3.12 cargo cutile setup --force")]
pub struct Args {
    /// Install again, even if it is there
    #[arg(long)]
    force: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", INSTALLER, "setup"]).args(args.force.then_some("--force"));
    let result = shell.stderr(Stdio::inherit()).output().context("cannot run /bin/sh")?;
    ensure!(result.status.success(), "tileiras was not installed");
    let folder = String::from_utf8_lossy(&result.stdout).trim_end_matches('\n').to_owned();
    output::line(format_args!("tileiras {PINNED_VERSION} is installed in {folder}"))?;

    let in_use = tools::toolchain(&input::compiler()?)?.files.tileiras.clone();
    if !in_use.starts_with(Path::new(&folder)) {
        output::note(format_args!("note: CUTILE_TILEIRAS chooses {} instead", in_use.display()));
    }
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_installer_and_the_library_pin_the_same_version() {
        assert!(super::INSTALLER.contains(&format!("\nversion={}\n", super::PINNED_VERSION)));
    }
}
