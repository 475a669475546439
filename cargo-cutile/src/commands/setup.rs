//! `cargo cutile setup`: installs `tileiras`.

use crate::{input, output};
use anyhow::{Context, Result, ensure};
use cutile_toolchain::install;
use std::{
    path::Path,
    process::{ExitCode, Stdio},
};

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
    let mut shell = install::command(args.force);
    let result = shell.stderr(Stdio::inherit()).output().context("cannot run /bin/sh")?;
    ensure!(result.status.success(), "tileiras was not installed");
    let folder = String::from_utf8_lossy(&result.stdout).trim_end_matches('\n').to_owned();
    let version = install::pinned_version();
    output::line(format_args!("tileiras {version} is installed in {folder}"))?;

    let in_use = input::compiler()?.toolchain()?.files.tileiras.clone();
    if !in_use.starts_with(Path::new(&folder)) {
        output::note(format_args!("note: CUTILE_TILEIRAS chooses {} instead", in_use.display()));
    }
    Ok(ExitCode::SUCCESS)
}
