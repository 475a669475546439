mod listing;
mod remarks;

use crate::{
    input,
    kernels::{Kernel, Selection, has_name, matches_pattern},
    output,
};
use anyhow::{Context, Result, bail, ensure};
use cutile_ir::{Function, Version};
use cutile_toolchain::{CautiousForm, Compiler, heavy_spill, spill_remedy, tileiras::are_ours};
use indicatif::HumanBytes;
use remarks::Remark;
use serde_json::json;
use std::{collections::HashSet, fs, path::Path, process::ExitCode};

/// Show a kernel's source with the compiler's remarks, and its registers, shared memory and spills
///
/// The remarks say which loads and stores use TMA, and which products use tensor cores. Run the
/// program first, so that the kernel is in the cache. Of several builds, the one used last is taken.
/// A pattern that is a kernel's whole name leaves out those that only contain it.
#[derive(clap::Args)]
#[command(mut_arg("pattern", |pattern| pattern.required_unless_present("cubin")))]
#[command(after_help = "Examples:
  cargo cutile explain gemm
  cargo cutile explain 'gemm<128, 256' --arch sm_90 --json")]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut kernels = args.selection.find(has_name)?;
    if kernels.is_empty() {
        kernels = args.selection.find(matches_pattern)?;
    }
    if kernels.is_empty() {
        output::note(args.selection.none_match());
    }
    let mut seen = HashSet::new();
    kernels.retain(|kernel| seen.insert((kernel.info.symbol().to_owned(), kernel.arch())));

    let (compiler, mut objects) = (input::compiler()?, Vec::new());
    for (index, kernel) in kernels.iter().enumerate() {
        let progress = output::progress(format_args!(
            "asking tileiras about {} ({} of {})",
            kernel.name(),
            index + 1,
            kernels.len()
        ));
        let (function, remarks) = (kernel.function(), ask(&compiler, kernel)?);
        drop(progress);
        note_differences(&compiler, kernel, function.as_ref());
        let spills = function.as_ref().and_then(|function| {
            heavy_spill(function, kernel.info.stack_bytes(), &kernel.key.as_ref()?.flags)?;
            Some(spill_remedy(function, kernel.arch()))
        });
        let fallback = cautious_form(&compiler, kernel);
        if args.json {
            let mut object = describe(kernel, function.as_ref(), &remarks, spills);
            object["fallback"] = fallback.map(|form| form.to_string()).into();
            objects.push(object);
            continue;
        }
        let info = &kernel.info;
        output::line(format_args!(
            "{}{}\n  flags:         {}{}\n  registers:     {} in each thread\n  \
             shared memory: {}\n  spills:        {} bytes of stack in each thread{}\n{}",
            if index == 0 { "" } else { "\n" },
            kernel.name(),
            kernel.flags().unwrap_or_else(|| "unknown".into()),
            fallback
                .map(|form| format!("\n  fallback:      compiled {form}, after tileiras failed"))
                .unwrap_or_default(),
            info.registers().map_or("unknown".into(), |count| count.to_string()),
            HumanBytes(info.shared_bytes()),
            info.stack_bytes(),
            spills.map(|remedy| format!("; this is slow, so {remedy}")).unwrap_or_default(),
            function.map(|function| listing::render(&function, &remarks)).unwrap_or_default(),
        ))?;
    }
    if args.json {
        output::json(objects)?;
    }
    output::answer(!kernels.is_empty())
}

/// The form that the kernel was compiled in, if `tileiras` failed on it as it was written.
fn cautious_form(compiler: &Compiler, kernel: &Kernel) -> Option<CautiousForm> {
    compiler.cache()?.cautious_form_of(kernel.key.as_ref()?)
}

/// Compiles the kernel again, this time for its remarks.
fn ask(compiler: &Compiler, kernel: &Kernel) -> Result<Vec<Remark>> {
    let Some(key) = &kernel.key else { return Ok(Vec::new()) };
    ensure!(are_ours(&key.flags), "{} has flags that we never use", kernel.file.display());
    input::check_compiler_takes(compiler, &key.bytecode, &key.flags)
        .context("remarks need the compiler")?;
    let probe = &compiler.toolchain()?.probe;
    if probe.bytecode < Version::V13_3 {
        output::note(format_args!("note: remarks need tileiras 13.3, not {}", probe.version));
        return Ok(Vec::new());
    }
    let mut flags = key.flags.clone();
    flags.extend(["--remarks=all", "--remark-format=command-line"].map(str::to_owned));
    let run = compiler
        .run(&key.bytecode, &flags, compiler.settings().compiler_timeout)
        .context("remarks need the compiler")?;
    match run.result {
        Ok(_) => Ok(remarks::parse(&run.output)),
        Err(ending) => bail!("`tileiras {}` {ending}\n{}", flags.join(" "), run.output),
    }
}

/// Says why the remarks or the source may not be those of the cubin.
fn note_differences(compiler: &Compiler, kernel: &Kernel, function: Option<&Function>) {
    let (Some(key), Some(function)) = (&kernel.key, function) else {
        return output::note("note: remarks need the bytecode, which only a file of the cache has");
    };
    if let Some(now) = compiler.version().ok().filter(|now| *now != key.compiler_version) {
        let then = &key.compiler_version;
        output::note(format_args!(
            "note: the cubin is from tileiras {then}, the remarks from {now}"
        ));
    }
    let modified = |path: &Path| fs::metadata(path).and_then(|meta| meta.modified()).ok();
    let mut sources = function.locations.subprograms.iter().map(listing::path_of);
    if let Some(path) = sources.find(|path| modified(path) > modified(&kernel.file)) {
        output::note(format_args!(
            "note: {} has changed since this kernel last ran",
            path.display()
        ));
    }
}

fn describe(
    kernel: &Kernel,
    function: Option<&Function>,
    remarks: &[Remark],
    advice: Option<&str>,
) -> serde_json::Value {
    let subprograms = function.map_or(&[][..], |function| &function.locations.subprograms);
    let whole_path = |file: &str| match subprograms.iter().find(|it| it.file == file) {
        Some(subprogram) => listing::path_of(subprogram).to_string_lossy().into_owned(),
        None => file.to_owned(),
    };
    let remarks = remarks.iter().map(|remark| {
        let at = remark.position.as_ref();
        json!({
            "kind": remark.kind,
            "message": remark.message,
            "notes": remark.notes,
            "file": at.map(|at| whole_path(&at.file)),
            "line": at.map(|at| at.line),
            "column": at.map(|at| at.column),
        })
    });
    let mut object = kernel.to_json();
    object["registers"] = kernel.info.registers().into();
    object["shared_bytes"] = kernel.info.shared_bytes().into();
    object["stack_bytes"] = kernel.info.stack_bytes().into();
    object["advice"] = advice.into();
    object["remarks"] = remarks.collect();
    object
}
