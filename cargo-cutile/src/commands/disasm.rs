//! `cargo cutile disasm`: prints bytecode as text.

use crate::{dump, input, output};
use anyhow::{Context, Result};
use cutile_ir::bytecode;
use cutile_toolchain::cache::Entry;
use std::{path::PathBuf, process::ExitCode};

/// Print Tile IR bytecode, versions 13.1 to 13.5, as text
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cargo cutile disasm kernel.tileirbc
  cargo cutile disasm -g cutile-crash-1790000000-5f3a9c0e7b21d486.zip")]
pub struct Args {
    /// Bytecode from any front end, a crash dump, or a file of the cache
    file: PathBuf,
    /// Show each op's source location
    #[arg(short = 'g', long)]
    locations: bool,
    /// Of several crash dumps in a zip or a folder, take the one whose name has this text
    #[arg(long, value_name = "TEXT")]
    pick: Option<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let named = || args.file.display().to_string();
    let bytes = bytecode_of(&args)?;
    let (module, version) = bytecode::read(&bytes).with_context(named)?;
    output::line(format_args!("// Tile IR bytecode {version}"))?;
    output::line(if args.locations { format!("{module:#}") } else { format!("{module}") })?;
    if let Err(error) = cutile_ir::verify(&module) {
        // Its snippet would quote whichever local file the bytecode names.
        let problem = error.to_string();
        output::note(format_args!("warning: {}", problem.lines().next().unwrap_or_default()));
    }
    Ok(ExitCode::SUCCESS)
}

fn bytecode_of(Args { file, pick, .. }: &Args) -> Result<Vec<u8>> {
    if file.is_dir() {
        return Ok(dump::open(file, pick.as_deref())?.bytecode);
    }
    let named = || file.display().to_string();
    let bytes = input::read(file)?;
    if bytes.starts_with(b"PK") {
        Ok(dump::unpack(&bytes, pick.as_deref()).with_context(named)?.bytecode)
    } else if bytes.starts_with(b"\x7fELF") {
        let entry = Entry::decode(&bytes).context("only a cubin of the cache has its bytecode");
        Ok(entry.with_context(named)?.key.bytecode)
    } else {
        Ok(bytes)
    }
}
