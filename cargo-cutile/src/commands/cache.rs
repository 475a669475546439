//! `cargo cutile cache`: looks into the disk cache, or clears it.

use crate::{input, kernels::full_name, output};
use anyhow::{Context, Result};
use cutile_toolchain::{
    cache::{Cache, Entry},
    symbol::demangle,
};
use indicatif::{HumanBytes, HumanDuration};
use serde_json::json;
use std::{process::ExitCode, time::SystemTime};

/// List, measure or clear the disk cache of compiled kernels
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cargo cutile cache list
  cargo cutile cache size --json
  cargo cutile cache clear")]
pub struct Args {
    #[arg(value_enum, default_value = "list")]
    action: Action,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Action {
    /// Each kernel, the most recently used first
    List,
    /// The folder, its size and its limit
    Size,
    /// Remove every kernel, and every result of the autotuner
    Clear,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let compiler = input::compiler()?;
    let cache = compiler.cache().context(
        "there is no disk cache: CUTILE_CACHE_SIZE is 0, or neither HOME nor CUTILE_CACHE_DIR is set",
    )?;
    let dir = cache.root().display().to_string();
    match args.action {
        Action::List => list(cache, args.json)?,
        Action::Size => {
            let files = cache.kernels();
            let limit = compiler.settings().cache_size;
            let kernels = files.len();
            let bytes = files.iter().map(|file| file.bytes).sum();
            if args.json {
                output::json(
                    json!({ "dir": dir, "kernels": kernels, "bytes": bytes, "limit": limit }),
                )?;
            } else {
                let size = HumanBytes(bytes);
                let limit = HumanBytes(limit);
                output::line(format_args!("{size} of {limit} in {dir} (kernels: {kernels})"))?;
            }
        }
        Action::Clear => {
            let freed = cache.clear().with_context(|| format!("cannot clear {dir}"))?;
            match args.json {
                true => output::json(json!({ "dir": dir, "freed_bytes": freed }))?,
                false => output::line(format_args!("removed {} from {dir}", HumanBytes(freed)))?,
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn list(cache: &Cache, as_json: bool) -> Result<()> {
    let mut objects = Vec::new();
    let mut rows = Vec::new();
    for file in cache.kernels() {
        let entry = input::read(&file.path).ok().and_then(|bytes| Entry::decode(&bytes));
        let entry = entry.as_ref();
        let name = entry.map(|entry| full_name(&entry.symbol));
        let arch = entry.and_then(|entry| Some(entry.key.arch()?.to_string()));
        let flags = entry.and_then(|entry| entry.key.flags.get(1..));
        let version = entry.map(|entry| entry.key.compiler_version.clone());
        objects.push(json!({
            "cubin": file.path.to_string_lossy(),
            "bytes": file.bytes,
            "last_used": file.used.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs(),
            "symbol": entry.map(|entry| &entry.symbol),
            "rust_path": entry.and_then(|entry| Some(demangle(&entry.symbol)?.to_string())),
            "arch": arch,
            "flags": entry.map(|entry| &entry.key.flags),
            "tileiras": version,
        }));
        rows.push([
            format!("{} ago", HumanDuration(file.used.elapsed().unwrap_or_default())),
            HumanBytes(file.bytes).to_string(),
            arch.unwrap_or_default(),
            version.unwrap_or_default(),
            flags.unwrap_or_default().join(" "),
            name.unwrap_or_else(|| "(damaged; it will be compiled again)".into()),
        ]);
    }
    match as_json {
        true => output::json(objects)?,
        false => output::table(["USED", "SIZE", "ARCH", "TILEIRAS", "FLAGS", "KERNEL"], &rows)?,
    }
    Ok(())
}
