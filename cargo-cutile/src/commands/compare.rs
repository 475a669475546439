//! `cargo cutile compare`: has a program repeat its launches on the CPU, and says where results differ.

use crate::{inspected::Inspected, output};
use anyhow::{Result, bail};
use cutile_toolchain::inspection::{Outcome, Report, Task};
use std::{collections::HashSet, ffi::OsString, process::ExitCode};

/// Find the first line of a kernel at which the GPU and the CPU device differ
///
/// The program runs on the GPU as usual. The first launches of each kernel are also run on the CPU,
/// from copies of the same inputs. The program needs no rebuild, and its results do not change.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cargo cutile compare -- target/release/my_crate
  cargo cutile compare --kernel attention --launches 10 -- cargo test

The exit status is 1 if any launch differs.")]
pub struct Args {
    /// Compare only the kernels whose Rust path ends with this
    #[arg(short, long, value_name = "RUST::PATH")]
    kernel: Option<String>,
    /// How many launches of each specialization to compare
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..))]
    launches: u32,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    program: Vec<OsString>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let wanted = args.kernel.unwrap_or_default();
    let inspected =
        Inspected::run(&args.program, &wanted, Task::Compare { launches: args.launches })?;
    if let Some(reason) = inspected.missing_kernel(&wanted) {
        bail!("{reason}");
    }

    let [mut agreeing, mut differing, mut skipped] = [0; 3];
    // A kernel that is wrong is mostly wrong at each launch, and once is enough to read.
    let mut shown = HashSet::new();
    for Report { kernel, outcome } in &inspected.reports {
        match outcome {
            Outcome::Agrees => agreeing += 1,
            Outcome::Differs(text) => {
                differing += 1;
                if shown.insert((kernel, "differs")) {
                    output::line(format_args!("{kernel} differs: {text}"))?;
                }
            }
            Outcome::Skipped(reason) => {
                skipped += 1;
                if shown.insert((kernel, "skipped")) {
                    output::note(format_args!("note: {kernel} was not compared: {reason}"));
                }
            }
            Outcome::Loaded { .. } | Outcome::Traced(_) => {}
        }
    }
    if agreeing + differing + skipped == 0 {
        bail!("nothing was compared, because no kernel ran on a GPU: see `cargo cutile doctor`");
    }
    output::note(format_args!(
        "launches: {agreeing} agree, {differing} differ, {skipped} not compared"
    ));
    if differing == 0 && !inspected.status.success() {
        bail!("the program failed ({})", inspected.status);
    }
    output::answer(differing == 0)
}
