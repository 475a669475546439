//! `cargo cutile fuzz`: the options of the fuzzer, which is in `crate::fuzz`.

use crate::{
    fuzz::{
        Gpu, Tester,
        campaign::{Campaign, Ops, Source},
    },
    input, output,
};
use anyhow::Result;
use cutile_ir::{Arch, Opcode};
use cutile_runtime::Device;
use cutile_toolchain::{Compiler, Settings};
use std::{
    num::{NonZeroU64, NonZeroUsize},
    path::PathBuf,
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

/// What is compiled for where there is no GPU.
const DEFAULT_ARCH: Arch = Arch(90);
/// The kernels are small, so one that takes this long will never end.
const LAUNCH_LIMIT: Duration = Duration::from_secs(10);

/// Test this GPU and this tileiras against the CPU, on kernels that are made up from a seed
///
/// Each failure is shrunk and saved. With no GPU, kernels are only optimized and compiled. The exit
/// status is 1 if any fails.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cargo cutile fuzz
  cargo cutile fuzz --seed 7 --count 5000
  cargo cutile fuzz --with scan --with mmaf
  cargo cutile fuzz cutile-fuzz/7-123-shrunk.tir")]
pub struct Args {
    /// Failures that were saved, to test in place of new programs
    #[arg(conflicts_with_all = ["seed", "count", "skip", "with", "without"])]
    files: Vec<PathBuf>,
    /// What the programs are made from [default: a new number each time]
    #[arg(long)]
    seed: Option<u64>,
    /// How many programs
    #[arg(long, default_value_t = 1000)]
    count: u64,
    /// Leave out this many of the first, to go on with a run that stopped early
    #[arg(long, value_name = "N", default_value_t = 0, requires = "seed")]
    skip: u64,
    /// Make only programs that have this Tile IR op
    #[arg(long, value_name = "OP", value_parser = op)]
    with: Vec<Opcode>,
    /// Make no program that has this op
    #[arg(long, value_name = "OP", value_parser = op)]
    without: Vec<Opcode>,
    /// Stop after this long, with the counts so far
    #[arg(long, value_name = "SECONDS", value_parser = input::seconds)]
    stop_after: Option<Duration>,
    /// How long to shrink each failure for, or 0 to leave it as it is
    #[arg(long, value_name = "SECONDS", default_value_t = 120)]
    shrink: u64,
    /// How long each compilation may take
    #[arg(long, value_name = "SECONDS", value_parser = input::seconds, default_value = "60")]
    timeout: Duration,
    /// Compile for this architecture, and use no GPU [default: that of the GPU, or else sm_90]
    #[arg(long)]
    arch: Option<Arch>,
    /// Compile only one program in this many. The others test our own passes alone
    #[arg(long, value_name = "N", default_value = "1")]
    compile_every: NonZeroU64,
    /// How many programs to test at once [default: one for each core]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Where to save failures
    #[arg(short, long, value_name = "FOLDER", default_value = "cutile-fuzz")]
    output: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn op(name: &str) -> Result<Opcode, &'static str> {
    let found = Opcode::ALL.iter().copied().find(|op| op.info().name == name);
    found.ok_or("expected the name of a Tile IR op, such as `scan` or `mmaf`")
}

pub fn run(args: Args) -> Result<ExitCode> {
    let device = if args.arch.is_some() { Device::cpu() } else { Device::auto()? };
    let arch = args.arch.or(device.arch().map(|arch| Arch(arch.0))).unwrap_or(DEFAULT_ARCH);
    let gpu = device.ordinal().map(|ordinal| Gpu::new(ordinal, LAUNCH_LIMIT));
    let mut settings = Settings::from_env()?;
    settings.compiler_timeout = args.timeout;
    let tester = Tester::new(Compiler::new(settings), arch, gpu)?;

    let seed = args.files.is_empty().then(|| args.seed.unwrap_or_else(|| fastrand::u32(..).into()));
    let what = seed.map_or_else(|| "saved programs".to_owned(), |seed| format!("seed {seed}"));
    let place = if device.is_cpu() { "no GPU".to_owned() } else { device.to_string() };
    output::note(format_args!("{what}, {tester}, {place}"));
    let tested = tester.to_string();

    let cores = args.jobs.or(thread::available_parallelism().ok());
    let campaign = Campaign {
        source: match seed {
            Some(seed) => Source::Seed {
                seed,
                numbers: args.skip..args.count,
                ops: Ops { with: args.with, without: args.without },
            },
            None => Source::Files(args.files),
        },
        tester,
        threads: cores.map_or(1, usize::from),
        compile_every: args.compile_every.get(),
        shrink_limit: Duration::from_secs(args.shrink),
        deadline: args.stop_after.and_then(|limit| Instant::now().checked_add(limit)),
        folder: args.output,
    };
    let findings = campaign.run()?;
    if args.json {
        let mut report = findings.to_json();
        report["seed"] = seed.into();
        report["compiler"] = tested.into();
        report["device"] = device.to_string().into();
        output::json(report)?;
    } else {
        findings.print()?;
    }
    output::answer(findings.is_empty())
}
