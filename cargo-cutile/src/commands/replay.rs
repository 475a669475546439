//! `cargo cutile replay`: compiles a crash dump again.

use crate::{dump, failure::is_that_of, input, output};
use anyhow::Result;
use cutile_toolchain::{Compiler, crash::CrashDump, process::Ending, tileiras::Run};
use serde_json::json;
use std::{path::PathBuf, process::ExitCode, time::Duration};

/// Compile a crash dump again, with the tileiras at hand
///
/// The exit status is 0 if it compiles now, and 1 if it fails.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cargo cutile replay dump.zip
  CUTILE_TILEIRAS=/opt/cuda-13.6/bin/tileiras cargo cutile replay dump.zip --json")]
pub struct Args {
    #[command(flatten)]
    dump: DumpArgs,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct DumpArgs {
    /// The crash dump, or a zip or a folder that has it inside
    #[arg(value_name = "DUMP")]
    pub path: PathBuf,
    /// Of several dumps, take the one whose name has this text
    #[arg(long, value_name = "TEXT")]
    pick: Option<String>,
    /// Seconds for each compilation [default: the limit that the dump ran into, or else
    /// CUDA_TILE_COMPILER_TIMEOUT_SEC]
    #[arg(long, value_name = "SECONDS", value_parser = input::seconds)]
    timeout: Option<Duration>,
}

impl DumpArgs {
    pub fn read(&self) -> Result<CrashDump> {
        dump::open(&self.path, self.pick.as_deref())
    }

    pub fn limit(&self, dump: &CrashDump, compiler: &Compiler) -> Duration {
        let usual = compiler.settings().compiler_timeout;
        self.timeout.unwrap_or(match dump.ending {
            Ending::TimedOut(limit) => limit.min(usual),
            _ => usual,
        })
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let dump = args.dump.read()?;
    let compiler = input::compiler()?;
    input::check_compiler_takes(&compiler, &dump.bytecode, &dump.flags)?;
    let version = compiler.version()?;
    let progress = output::progress(format_args!("compiling with tileiras {version}"));
    let Run { result, output: printed, elapsed } =
        compiler.run(&dump.bytecode, &dump.flags, args.dump.limit(&dump, &compiler))?;
    drop(progress);

    let failure = result.err();
    let anonymous = compiler.without_machine(&printed)?;
    let reproduced = failure.is_some_and(|ending| is_that_of(&dump, ending, &anonymous));
    if args.json {
        output::json(json!({
            "flags": dump.flags,
            "recorded": {
                "tileiras": dump.compiler_version,
                "failure": dump.ending.to_string(),
                "triage": dump.triage,
                "confirmed": dump.confirmed,
                "output": dump.output,
            },
            "tileiras": version,
            "failure": failure.map(|ending| ending.to_string()),
            "reproduced": reproduced,
            "output": printed,
            "seconds": elapsed.as_secs_f64(),
        }))?;
    } else {
        let now = failure.map_or_else(|| "compiled it".to_owned(), |ending| ending.to_string());
        let verdict = match failure {
            None if dump.confirmed == Some(false) => {
                "this shows nothing: the dump's anonymized bytecode never failed as the kernel did"
            }
            None => "the failure is gone",
            Some(_) if reproduced => "the failure is reproduced",
            Some(_) => "it fails in another way",
        };
        output::line(format_args!(
            "flags: {}\nthen:  tileiras {} {}\nnow:   tileiras {version} {now}\n{}{verdict}",
            dump.flags.join(" "),
            dump.compiler_version,
            dump.ending,
            printed.lines().map(|line| format!("  {line}\n")).collect::<String>(),
        ))?;
    }
    output::answer(failure.is_none())
}
