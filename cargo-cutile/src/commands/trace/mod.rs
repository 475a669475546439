//! `cargo cutile trace`: shows a kernel's source with the values that one block gave its variables.

mod html;
mod listing;
mod text;

use crate::{inspected::Inspected, output};
use anyhow::{Context, Result, bail};
use cutile_toolchain::{
    inspection::{Outcome, Report, Task, Trace},
    output_file,
};
use listing::Listing;
use std::{ffi::OsString, path::PathBuf, process::ExitCode};

/// Show a kernel's source, with the value of each variable after each line
///
/// One block of one launch records its variables, on the GPU or on the CPU. The program needs no
/// rebuild.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cargo cutile trace --kernel softmax -- target/debug/my_crate
  cargo cutile trace --kernel my_crate::gemm --block 3 --html gemm.html -- cargo run")]
pub struct Args {
    /// The kernel: its Rust path, or the end of that
    #[arg(short, long, value_name = "RUST::PATH", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    kernel: String,
    /// The block, as `block_index()` gives it. Y and Z may be left out
    #[arg(short, long, value_name = "X,Y,Z", default_value = "0", value_parser = block)]
    block: [u32; 3],
    /// Which of the kernel's launches, counted from 1
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    launch: u32,
    /// How many of a loop's first turns to show, and how many of its last
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..))]
    turns: u32,
    /// Write a page in which each tile is a heat map, and print nothing
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    program: Vec<OsString>,
}

fn block(text: &str) -> Result<[u32; 3], &'static str> {
    const EXPECTED: &str = "expected up to three whole numbers, such as `5` or `2,0,1`";
    let mut block = [0; 3];
    for (axis, number) in text.split(',').enumerate() {
        *block.get_mut(axis).ok_or(EXPECTED)? = number.trim().parse().map_err(|_| EXPECTED)?;
    }
    Ok(block)
}

pub fn run(args: Args) -> Result<ExitCode> {
    let Args { launch, block, turns, .. } = args;
    let inspected =
        Inspected::run(&args.program, &args.kernel, Task::Trace { launch, block, turns })?;
    if !inspected.status.success() {
        output::note(format_args!("note: the program failed ({})", inspected.status));
    }
    let (kernel, trace) = find_trace(&inspected, &args)?;

    let heading = format!("{kernel}, block {block:?} of {:?}, on {}", trace.grid, trace.device);
    let listing = Listing::of(trace);
    match &args.html {
        None => output::line(text::render(&heading, &listing, &trace.failure))?,
        Some(path) => {
            let page = html::render(&heading, &listing, &trace.failure);
            output_file::write(path, page.as_bytes())
                .with_context(|| format!("cannot write {}", path.display()))?;
            output::note(format_args!("wrote {}", path.display()));
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The first trace that the program made, with its kernel's name.
fn find_trace<'a>(inspected: &'a Inspected, args: &Args) -> Result<(&'a str, &'a Trace)> {
    if let Some(reason) = inspected.missing_kernel(&args.kernel) {
        bail!("{reason}");
    }
    for Report { kernel, outcome } in &inspected.reports {
        match outcome {
            Outcome::Traced(trace) => return Ok((kernel, trace)),
            Outcome::Skipped(reason) => bail!("cannot trace {kernel}: {reason}"),
            Outcome::Loaded { .. } | Outcome::Agrees | Outcome::Differs(_) => {}
        }
    }
    bail!("the program ended before launch {} of `{}`", args.launch, args.kernel)
}
