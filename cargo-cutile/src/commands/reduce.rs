//! `cargo cutile reduce`: shrinks the kernel of a crash dump.
//!
//! `cutile_ir::reduce` proposes smaller and smaller kernels. Each is compiled, and is kept if the
//! compiler fails on it as it did on the dump.

use super::replay::DumpArgs;
use crate::{
    failure::{self, gist},
    input,
    output::{self, Progress},
};
use anyhow::{Context, Result, bail, ensure};
use cutile_ir::{Module, Version, bytecode};
use cutile_toolchain::{
    Compiler, crash::CrashDump, known_good, output_file, process::Ending, tileiras::Run,
};
use serde_json::json;
use std::{path::PathBuf, process::ExitCode, time::Duration};

/// Shrink the kernel of a crash dump while the same failure persists
///
/// The smaller dump is written after each step, so stopping early loses nothing.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cargo cutile reduce dump.zip
  cargo cutile reduce hang.zip --timeout 10 -o small.zip")]
pub struct Args {
    #[command(flatten)]
    dump: DumpArgs,
    /// Where to write the smaller dump, which must not be a file that exists [default:
    /// DUMP-reduced.zip]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let dump = args.dump.read()?;
    let compiler = input::compiler()?;
    let mut destination = Destination::choose(&args)?;
    input::check_compiler_takes(&compiler, &dump.bytecode, &dump.flags)?;
    let (module, version) = bytecode::read(&dump.bytecode).context("the dump's bytecode")?;
    let module = cutile_ir::anonymize(&module);
    let limit = args.dump.limit(&dump, &compiler);
    let trials = Trials { compiler: &compiler, flags: &dump.flags, version, limit };

    let progress = Progress::open_ended("reproducing the failure");
    let ops_before = count_ops(&module);
    let reproduced = trials.reproduce(&module, &dump)?;
    let first = CrashDump {
        triage: format!(
            "a known-good kernel compiles; reduced from {ops_before} ops, it still fails"
        ),
        ..reproduced
    };
    destination.keep(&first)?;

    let mut compilations = 0;
    let mut ops_after = ops_before;
    // The reducer takes only a yes or a no, so the first error waits here, and every later answer is no.
    let mut outcome = Ok(());
    cutile_ir::reduce(module, &mut |candidate| {
        // A candidate that this version of bytecode cannot express is simply not taken.
        if outcome.is_err() || bytecode::write(candidate, version).is_err() {
            return false;
        }
        compilations += 1;
        let kept = trials.keep_if_it_fails_as(&first, candidate, &mut destination);
        let kept = kept.unwrap_or_else(|error| {
            outcome = Err(error);
            false
        });
        if kept {
            ops_after = count_ops(candidate);
        }
        progress.advance(format_args!(
            "{ops_after} of {ops_before} ops left, in {compilations} compilations"
        ));
        kept
    });
    drop(progress);
    destination.finish()?;

    let path = destination.path.display().to_string();
    outcome.with_context(|| format!("stopped at {ops_after} ops, which are in {path}"))?;
    if args.json {
        output::json(json!({
            "dump": path,
            "ops_before": ops_before,
            "ops_after": ops_after,
            "compilations": compilations,
        }))?;
    } else {
        output::line(format_args!(
            "reduced {ops_before} ops to {ops_after} in {compilations} compilations: {path}"
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Compiles kernels as the dump's was compiled.
struct Trials<'a> {
    compiler: &'a Compiler,
    flags: &'a [String],
    version: Version,
    limit: Duration,
}

impl Trials<'_> {
    /// Gives the bytecode, and the run with its output made safe to share.
    fn compile(&self, module: &Module) -> Result<(Vec<u8>, Run)> {
        let bytes = bytecode::write(module, self.version)?;
        let run = self.compiler.run(&bytes, self.flags, self.limit)?;
        // That also takes out the scratch folder, which has another name in each run.
        let output = self.compiler.without_machine(&run.output)?;
        Ok((bytes, Run { output, ..run }))
    }

    /// Checks that `module` fails here as `dump` says, and that the kernel is at fault. Gives the dump
    /// of that failure with the compiler at hand.
    fn reproduce(&self, module: &Module, dump: &CrashDump) -> Result<CrashDump> {
        let compiler_version = self.compiler.version()?;
        let (bytecode, run) = self.compile(module)?;
        let Err(ending) = run.result else {
            bail!("there is no failure to keep: tileiras {compiler_version} compiles this dump");
        };
        ensure!(
            failure::is_that_of(dump, ending, &run.output),
            "it fails in another way\nthen: tileiras {} {}\n{}\nnow: tileiras {compiler_version} {ending}\n{}",
            dump.compiler_version,
            dump.ending,
            dump.output.trim_end(),
            run.output
        );
        let (_, trivial) = self.compile(&known_good().into())?;
        ensure!(
            trivial.result.is_ok(),
            "a known-good kernel fails too, so the kernel is not at fault: run `cargo cutile doctor`"
        );
        let output = run.output;
        let confirmed = Some(true);
        Ok(CrashDump { bytecode, ending, compiler_version, confirmed, output, ..dump.clone() })
    }

    /// Compiles `candidate`, and keeps it if it fails as `first` did. Says whether it did.
    fn keep_if_it_fails_as(
        &self,
        first: &CrashDump,
        candidate: &Module,
        destination: &mut Destination,
    ) -> Result<bool> {
        let (bytecode, run) = self.compile(candidate)?;
        // What a compiler has printed by the time that it is killed means nothing.
        let timed_out = matches!(first.ending, Ending::TimedOut(_));
        let says_the_same = timed_out || gist(&run.output) == gist(&first.output);
        let fails_alike = run.result == Err(first.ending) && says_the_same;
        if fails_alike {
            destination.keep(&CrashDump { bytecode, output: run.output, ..first.clone() })?;
        }
        Ok(fails_alike)
    }
}

/// Where the smallest dump so far goes.
struct Destination {
    path: PathBuf,
    /// Whether it is a FIFO or a device. That cannot be written over, so it gets only the last dump.
    is_stream: bool,
    smallest: Vec<u8>,
}

impl Destination {
    fn choose(args: &Args) -> Result<Self> {
        let path = args.output.clone().unwrap_or_else(|| {
            let mut name = args.dump.path.file_stem().unwrap_or_default().to_owned();
            name.push("-reduced.zip");
            args.dump.path.with_file_name(name)
        });
        ensure!(
            !path.is_file() && !path.is_dir(),
            "{} exists: remove it, or choose another with -o",
            path.display()
        );
        Ok(Self { is_stream: path.exists(), path, smallest: Vec::new() })
    }

    fn keep(&mut self, dump: &CrashDump) -> Result<()> {
        self.smallest = dump.to_zip()?;
        if self.is_stream { Ok(()) } else { self.write() }
    }

    fn finish(&self) -> Result<()> {
        if self.is_stream { self.write() } else { Ok(()) }
    }

    fn write(&self) -> Result<()> {
        output_file::write(&self.path, &self.smallest)
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}

fn count_ops(module: &Module) -> usize {
    let mut count = 0;
    module.functions.iter().for_each(|function| function.body.walk(&mut |_| count += 1));
    count
}
