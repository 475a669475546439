//! `cargo cutile explain`: shows what the compiler made of a kernel.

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
use std::{collections::HashSet, fmt, fs, path::Path, process::ExitCode};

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
    // The cache lists the build that was used last first, so that one is kept.
    let mut seen = HashSet::new();
    kernels.retain(|kernel| seen.insert((kernel.info.symbol().to_owned(), kernel.arch())));

    let compiler = input::compiler()?;
    let mut objects = Vec::new();
    for (index, kernel) in kernels.iter().enumerate() {
        let progress = output::progress(format_args!(
            "asking tileiras about {} ({} of {})",
            kernel.name(),
            index + 1,
            kernels.len()
        ));
        let explanation = Explanation::of(kernel, &compiler)?;
        drop(progress);
        note_differences(&compiler, kernel, explanation.function.as_ref());
        if args.json {
            objects.push(explanation.to_json());
        } else {
            let gap = if index == 0 { "" } else { "\n" };
            output::line(format_args!("{gap}{explanation}"))?;
        }
    }
    if args.json {
        output::json(objects)?;
    }
    output::answer(!kernels.is_empty())
}

/// All that is said of one kernel. A cubin that is no file of the cache has only its resources.
struct Explanation<'a> {
    kernel: &'a Kernel,
    function: Option<Function>,
    remarks: Vec<Remark>,
    /// What to try, if it spills enough to be slow.
    advice: Option<&'static str>,
    /// The form that it was compiled in, if `tileiras` failed on it as it was written.
    fallback: Option<CautiousForm>,
}

impl<'a> Explanation<'a> {
    fn of(kernel: &'a Kernel, compiler: &Compiler) -> Result<Self> {
        let function = kernel.function();
        let remarks = ask_for_remarks(compiler, kernel)?;
        let key = kernel.key.as_ref();
        let advice = function.as_ref().zip(key).and_then(|(function, key)| {
            let spill = heavy_spill(function, kernel.info.stack_bytes(), &key.flags);
            spill.map(|_| spill_remedy(function, kernel.arch()))
        });
        let fallback = key.and_then(|key| compiler.cache()?.cautious_form_of(key));
        Ok(Self { kernel, function, remarks, advice, fallback })
    }

    fn to_json(&self) -> serde_json::Value {
        let remarks = self.remarks.iter().map(|remark| {
            let at = remark.position.as_ref();
            json!({
                "kind": remark.kind,
                "message": remark.message,
                "notes": remark.notes,
                "file": at.map(|at| self.whole_path(&at.file)),
                "line": at.map(|at| at.line),
                "column": at.map(|at| at.column),
            })
        });
        let info = &self.kernel.info;
        let mut object = self.kernel.to_json();
        object["registers"] = info.registers().into();
        object["shared_bytes"] = info.shared_bytes().into();
        object["stack_bytes"] = info.stack_bytes().into();
        object["advice"] = self.advice.into();
        object["remarks"] = remarks.collect();
        object["fallback"] = self.fallback.map(|form| form.to_string()).into();
        object
    }

    /// A file that the compiler names, with its folder if the kernel knows that.
    fn whole_path(&self, file: &str) -> String {
        let mut subprograms = self.function.iter().flat_map(|it| &it.locations.subprograms);
        match subprograms.find(|subprogram| subprogram.file == file) {
            Some(subprogram) => listing::path_of(subprogram).to_string_lossy().into_owned(),
            None => file.to_owned(),
        }
    }
}

impl fmt::Display for Explanation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let info = &self.kernel.info;
        let unknown = || "unknown".to_owned();
        writeln!(f, "{}", self.kernel.name())?;
        writeln!(f, "  flags:         {}", self.kernel.flags().unwrap_or_else(unknown))?;
        if let Some(form) = self.fallback {
            writeln!(f, "  fallback:      compiled {form}, after tileiras failed")?;
        }
        let registers = info.registers().map_or_else(unknown, |count| count.to_string());
        writeln!(f, "  registers:     {registers} in each thread")?;
        writeln!(f, "  shared memory: {}", HumanBytes(info.shared_bytes()))?;
        write!(f, "  spills:        {} bytes of stack in each thread", info.stack_bytes())?;
        if let Some(advice) = self.advice {
            write!(f, "; this is slow, so {advice}")?;
        }
        if let Some(function) = &self.function {
            write!(f, "\n{}", listing::render(function, &self.remarks))?;
        }
        Ok(())
    }
}

/// Compiles the kernel again, this time for its remarks.
fn ask_for_remarks(compiler: &Compiler, kernel: &Kernel) -> Result<Vec<Remark>> {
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
