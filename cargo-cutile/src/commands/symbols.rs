//! `cargo cutile symbols`: lists compiled kernels.

use crate::{
    kernels::{Kernel, Selection, matches_pattern},
    output,
};
use anyhow::Result;
use std::{collections::HashSet, process::ExitCode};

/// List the kernels of the cache or of a cubin: symbol, Rust path and source line
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cargo cutile symbols
  cargo cutile symbols 'gemm<*128' --arch sm_90
  cargo cutile symbols --cubin gemm.cubin --json")]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Print JSON, with one object for each build of each kernel
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut kernels = args.selection.find(matches_pattern)?;
    kernels.sort_by_cached_key(Kernel::name);
    if args.json {
        output::json(kernels.iter().map(Kernel::to_json).collect::<Vec<_>>())?;
    } else if kernels.is_empty() {
        output::note(args.selection.none_match());
    } else {
        let mut seen = HashSet::new();
        let newest = kernels.iter().filter(|kernel| seen.insert(kernel.info.symbol()));
        let rows = newest.map(|kernel| {
            let at = kernel.info.location().map(|at| format!("{}:{}", at.file.display(), at.line));
            [kernel.info.symbol().into(), kernel.name(), at.unwrap_or_else(|| "-".into())]
        });
        output::table(["SYMBOL", "KERNEL", "SOURCE"], &rows.collect::<Vec<_>>())?;
    }
    output::answer(!kernels.is_empty())
}
