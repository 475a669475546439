use crate::{
    kernels::{Kernel, Source, matches_pattern},
    output,
};
use anyhow::Result;
use serde_json::json;
use std::{collections::HashSet, process::ExitCode};

/// List the kernels of the cache or of a cubin: symbol, Rust path and source line
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cargo cutile symbols
  cargo cutile symbols 'gemm<*128' --arch sm_90
  cargo cutile symbols --cubin gemm.cubin --json")]
pub struct Args {
    /// Only kernels whose Rust path contains this, or whose symbol starts with it; `*` is any text
    pattern: Option<String>,
    #[command(flatten)]
    source: Source,
    /// Print JSON, with one object for each build of each kernel
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let pattern = args.pattern.as_deref().unwrap_or("*");
    let mut kernels = args.source.find(|symbol| matches_pattern(symbol, pattern))?;
    kernels.sort_by_cached_key(Kernel::name);
    if args.json {
        output::json(kernels.iter().map(describe).collect::<Vec<_>>())?;
    } else if kernels.is_empty() {
        output::note(args.source.none_match(pattern));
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

pub fn describe(kernel: &Kernel) -> serde_json::Value {
    let location = kernel.info.location();
    json!({
        "symbol": kernel.info.symbol(),
        "rust_path": kernel.info.rust_path(),
        "file": location.as_ref().map(|at| at.file.to_string_lossy()),
        "line": location.as_ref().map(|at| at.line),
        "arch": kernel.arch().map(|arch| arch.to_string()),
        "flags": kernel.flags(),
        "cubin": kernel.file.to_string_lossy(),
    })
}
