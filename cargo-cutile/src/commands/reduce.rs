use super::replay::DumpArgs;
use crate::{
    failure::{self, gist},
    input,
    output::{self, Progress},
};
use anyhow::{Context, Result, bail, ensure};
use cutile_ir::{Module, bytecode};
use cutile_toolchain::{crash::CrashDump, known_good, output_file, process::Ending, tileiras::Run};
use serde_json::json;
use std::{path::PathBuf, process::ExitCode};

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
    let destination = args.output.clone().unwrap_or_else(|| {
        let mut name = args.dump.path.file_stem().unwrap_or_default().to_owned();
        name.push("-reduced.zip");
        args.dump.path.with_file_name(name)
    });
    ensure!(
        !destination.is_file() && !destination.is_dir(),
        "{} exists: remove it, or choose another with -o",
        destination.display()
    );
    // A FIFO or a device cannot be written over, so it gets only the last dump.
    let is_stream = destination.exists();
    input::check_compiler_takes(&compiler, &dump.bytecode, &dump.flags)?;
    let (module, version) = bytecode::read(&dump.bytecode).context("the dump's bytecode")?;
    let module = cutile_ir::anonymize(&module);
    let (limit, compiler_version) = (args.dump.limit(&dump, &compiler), compiler.version()?);
    let compile = |module: &Module| -> Result<(Vec<u8>, Run)> {
        let bytes = bytecode::write(module, version)?;
        let run = compiler.run(&bytes, &dump.flags, limit)?;
        // That also takes out the scratch folder, which has another name in each run.
        Ok((bytes, Run { output: compiler.without_machine(&run.output)?, ..run }))
    };

    let progress = Progress::open_ended("reproducing the failure");
    let (bytes, first) = compile(&module)?;
    let Err(ending) = first.result else {
        bail!("there is no failure to keep: tileiras {compiler_version} compiles this dump");
    };
    ensure!(
        failure::is_that_of(&dump, ending, &first.output),
        "it fails in another way\nthen: tileiras {} {}\n{}\nnow: tileiras {compiler_version} {ending}\n{}",
        dump.compiler_version,
        dump.ending,
        dump.output.trim_end(),
        first.output
    );
    let is_same = |run: &Run| {
        run.result == Err(ending)
            && (matches!(ending, Ending::TimedOut(_)) || gist(&run.output) == gist(&first.output))
    };
    ensure!(
        compile(&known_good().into())?.1.result.is_ok(),
        "a known-good kernel fails too, so the kernel is not at fault: run `cargo cutile doctor`"
    );

    let before = count_ops(&module);
    let write = |zip: &[u8]| {
        output_file::write(&destination, zip)
            .with_context(|| format!("cannot write {}", destination.display()))
    };
    let mut smallest = Vec::new();
    let mut save = |bytecode: Vec<u8>, printed: &str| -> Result<()> {
        let smaller = CrashDump {
            bytecode,
            flags: dump.flags.clone(),
            ending,
            compiler_version: compiler_version.clone(),
            triage: format!(
                "a known-good kernel compiles; reduced from {before} ops, it still fails"
            ),
            confirmed: Some(true),
            output: printed.to_owned(),
        };
        smallest = smaller.to_zip()?;
        if is_stream { Ok(()) } else { write(&smallest) }
    };
    save(bytes, &first.output)?;

    let (mut runs, mut after, mut trouble) = (0, before, Ok(()));
    cutile_ir::reduce(module, &mut |candidate| {
        // A candidate that this version of bytecode cannot express is simply not taken.
        if trouble.is_err() || bytecode::write(candidate, version).is_err() {
            return false;
        }
        runs += 1;
        let kept = compile(candidate).and_then(|(bytes, run)| match is_same(&run) {
            true => save(bytes, &run.output).map(|()| true),
            false => Ok(false),
        });
        let kept = kept.map_err(|error| trouble = Err(error)).unwrap_or(false);
        if kept {
            after = count_ops(candidate);
        }
        progress.advance(format_args!("{after} of {before} ops left, in {runs} compilations"));
        kept
    });
    drop(progress);
    if is_stream {
        write(&smallest)?;
    }
    let path = destination.display().to_string();
    trouble.with_context(|| format!("stopped at {after} ops, which are in {path}"))?;
    if args.json {
        output::json(
            json!({ "dump": path, "ops_before": before, "ops_after": after, "compilations": runs }),
        )?;
    } else {
        output::line(format_args!(
            "reduced {before} ops to {after} in {runs} compilations: {path}"
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn count_ops(module: &Module) -> usize {
    let mut count = 0;
    module.functions.iter().for_each(|function| function.body.walk(&mut |_| count += 1));
    count
}
