//! `cargo cutile doctor`: checks that this machine can compile and run kernels.

mod trials;

use crate::{input, output};
use anyhow::{Result, anyhow, ensure};
use cutile_ir::Arch;
use cutile_runtime::{Settings, cudarc, prelude::*};
use cutile_toolchain::{Compiler, tileiras::Toolchain};
use indicatif::HumanBytes;
use serde_json::json;
use std::{path::PathBuf, process::ExitCode, time::Instant};

/// Check the toolchain, the driver, the GPUs and the cache, then compile some kernels and launch one
///
/// The exit status is 1 if any check fails. Having no GPU is no failure.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cargo cutile doctor
  CUTILE_DEVICE=cuda:1 cargo cutile doctor --json")]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// What a check found, when it did not fail.
enum Finding {
    Ok(String),
    /// Kernels will run, but not as well as they could.
    Warning(String),
}

/// The checks so far. Text is printed as each one ends, and JSON all at once.
struct Report {
    /// Their objects, if JSON was asked for.
    json: Option<Vec<serde_json::Value>>,
    healthy: bool,
}

impl Report {
    /// Runs one check, and says whether it passed.
    fn check(&mut self, name: &str, check: impl FnOnce() -> Result<Finding>) -> Result<bool> {
        let progress = output::progress(format_args!("checking the {name}"));
        let (status, detail) = match check() {
            Ok(Finding::Ok(detail)) => ("ok", detail),
            Ok(Finding::Warning(detail)) => ("warning", detail),
            Err(error) => ("failed", error.to_string()),
        };
        drop(progress);
        match &mut self.json {
            Some(checks) => {
                checks.push(json!({ "check": name, "status": status, "detail": detail }))
            }
            None => {
                let detail = detail.replace('\n', &format!("\n{:20}", ""));
                output::line(format_args!("{status:<9}{name:<11}{detail}"))?;
            }
        }
        self.healthy &= status != "failed";
        Ok(status != "failed")
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut report = Report { json: args.json.then(Vec::new), healthy: true };
    let settings = Settings::from_env();
    let ours = concat!("valid, for cutile-runtime ", env!("CARGO_PKG_VERSION"));
    report.check("settings", || match &settings {
        Ok(_) => Ok(Finding::Ok(ours.into())),
        Err(error) => Err(error.clone().into()),
    })?;
    if let Ok(mut settings) = settings {
        let compiler = input::compiler()?;
        let has_toolchain = report.check("toolchain", || toolchain(&compiler))?;
        let mut archs = Vec::new();
        report.check("gpu", || gpus(&mut archs))?;
        report.check("cache", || Ok(cache(&compiler)))?;

        // A trial that came from the cache would prove nothing.
        settings.cache_size = 0;
        settings.make_current();
        if has_toolchain {
            report.check("compile", || compile(&compiler, archs))?;
        }
        report.check("launch", launch)?;
    }
    if let Some(checks) = report.json {
        output::json(json!({ "healthy": report.healthy, "checks": checks }))?;
    }
    output::answer(report.healthy)
}

fn toolchain(compiler: &Compiler) -> Result<Finding> {
    let Toolchain { files, probe } = &*compiler.toolchain()?;
    let path = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
    let detail = format!(
        "tileiras {}, bytecode {}: {}\nptxas: {}\nlibnvvm: {}",
        probe.version,
        probe.bytecode,
        files.tileiras.display(),
        path(&files.ptxas).as_deref().unwrap_or("not found"),
        path(&files.libnvvm).as_deref().unwrap_or("not found"),
    );
    let whole = files.ptxas.is_some() && files.libnvvm.is_some();
    Ok(if whole { Finding::Ok(detail) } else { Finding::Warning(detail) })
}

/// Lists the GPUs and the driver, and adds each GPU's architecture to `archs`.
fn gpus(archs: &mut Vec<Arch>) -> Result<Finding> {
    let mut lines = Vec::new();
    for ordinal in 0.. {
        match Device::cuda(ordinal) {
            Ok(device) => {
                archs.extend(device.arch().map(|arch| Arch(arch.0)));
                lines.push(format!("{device}, {} multiprocessors", device.multiprocessors()));
            }
            Err(Error::NoSuchGpu { .. }) => break,
            Err(Error::NoGpu { reason, .. }) => {
                return Ok(Finding::Warning(format!("{reason}, so kernels run on the CPU")));
            }
            Err(error) => return Err(error.into()),
        }
    }
    lines.push(driver()?);
    Ok(Finding::Ok(lines.join("\n")))
}

/// The driver's release, and the newest CUDA that it supports. It is already loaded.
fn driver() -> Result<String> {
    let mut version = 0;
    // SAFETY: the call writes one `int`, through a pointer to one.
    unsafe { cudarc::driver::sys::cuDriverGetVersion(&raw mut version) }.result()?;
    let release = std::fs::read_to_string("/sys/module/nvidia/version").unwrap_or_default();
    let release: String = release.split_whitespace().map(|number| format!(" {number}")).collect();
    Ok(format!("driver{release}, for CUDA {}.{}", version / 1000, version % 1000 / 10))
}

fn cache(compiler: &Compiler) -> Finding {
    let limit = compiler.settings().cache_size;
    let Some(cache) = compiler.cache() else {
        let reason = if limit == 0 { "CUTILE_CACHE_SIZE is 0" } else { "HOME is not set" };
        return Finding::Warning(format!("{reason}, so each run compiles its kernels again"));
    };
    let dir = cache.dir().display();
    let limit = HumanBytes(limit);
    let size = HumanBytes(cache.kernels().iter().map(|file| file.bytes).sum());
    match cache.check() {
        Ok(()) => Finding::Ok(format!("{size} of {limit} in {dir}")),
        Err(error) => Finding::Warning(format!("{dir}: {error}; set CUTILE_CACHE_DIR")),
    }
}

/// Compiles the trials for each GPU here. With none, it takes Hopper, or Blackwell if this
/// `tileiras` is too old for that.
fn compile(compiler: &Compiler, mut archs: Vec<Arch>) -> Result<Finding> {
    archs.sort();
    archs.dedup();
    if archs.is_empty() {
        let has_hopper = compiler.toolchain()?.probe.check_arch(Arch(90)).is_ok();
        archs.push(Arch(if has_hopper { 90 } else { 100 }));
    }
    let mut lines = Vec::new();
    let mut fallbacks = Vec::new();
    for arch in archs {
        let started = Instant::now();
        let mut tried = Vec::new();
        trials::for_each(|what, launch| {
            let compiled = launch.compile_for(&arch.to_string());
            let compiled = compiled.map_err(|error| anyhow!("{arch}, {what}: {error}"))?;
            if let Some(form) = compiled.cautious_form() {
                fallbacks.push(format!("{arch}, {what}: compiles only {form}, which may be slow"));
            }
            tried.push(what);
            Ok(())
        })?;
        let seconds = started.elapsed().as_secs_f64();
        lines.push(format!("{arch}, in {seconds:.1} s: {}", tried.join(", ")));
    }
    Ok(match fallbacks.is_empty() {
        true => Finding::Ok(lines.join("\n")),
        false => Finding::Warning(fallbacks.join("\n")),
    })
}

fn launch() -> Result<Finding> {
    let device = Device::auto()?;
    let values: Vec<f32> = (0..1000u16).map(f32::from).collect();
    let x = device.tensor([1000], &values)?;
    let mut y = device.full([1000], 1.0)?;
    trials::saxpy(&mut y, 2.0, &x).launch(&device)?;
    let expected: Vec<f32> = values.iter().map(|x| 2.0 * x + 1.0).collect();
    ensure!(y.to_vec()? == expected, "a kernel gave a wrong result on {device}");
    Ok(Finding::Ok(format!("a kernel gave the right result on {device}")))
}
