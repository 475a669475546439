//! `cargo cutile gdb`: starts cuda-gdb. `cutile_toolchain::debugger` is the program's half of `--break`.

use crate::output;
use anyhow::{Context, Result, anyhow, bail};
use cutile_toolchain::debugger::{BREAK_HOOK, BREAK_TAG, BREAK_VARIABLE};
use std::{
    env,
    ffi::OsString,
    io::Write,
    os::{fd::AsRawFd, unix::process::CommandExt},
    path::PathBuf,
    process::{Command, ExitCode},
};

const SCRIPT: &str = include_str!("break.gdb");

/// Start cuda-gdb on a program, with kernels built for debugging
///
/// The program needs no rebuild, and may be stripped. If it ends without having loaded a kernel that
/// --break names, the debugger says so.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cargo cutile gdb --break my_crate::kernels::gemm -- target/debug/my_crate
  cargo cutile gdb --break 'my_crate::gemm<f32, 128>' --ex run -- ./program --size 4096
  cargo cutile gdb --ex 'break kernels.rs:42' -- ./program")]
pub struct Args {
    /// Stop in every specialization of the kernel that has this whole Rust path; may be repeated
    #[arg(short, long = "break", value_name = "RUST::PATH", value_parser = rust_path)]
    breakpoints: Vec<String>,
    /// Run this debugger command first; may be repeated
    #[arg(long, value_name = "COMMAND")]
    ex: Vec<OsString>,
    /// Exit after the --ex commands
    #[arg(long)]
    batch: bool,
    /// The debugger [default: cuda-gdb, on PATH or in the CUDA toolkit]
    #[arg(long, value_name = "PROGRAM")]
    debugger: Option<PathBuf>,
    /// Print the debugger commands that set the breakpoints, and exit
    #[arg(long)]
    print_script: bool,
    /// The program and its arguments
    #[arg(last = true, required_unless_present = "print_script")]
    program: Vec<OsString>,
}

fn rust_path(text: &str) -> Result<String, &'static str> {
    let is_whole_path = text.contains("::") && !text.starts_with("crate::");
    // The program is given the paths one on each line.
    if !is_whole_path || text.contains('\n') {
        return Err("expected a whole path that starts with the crate's name, as `cargo cutile \
                    symbols` shows it; for a bare name or a line, use --ex 'break PLACE'");
    }
    Ok(text.trim().trim_start_matches("::").to_owned())
}

pub fn run(args: Args) -> Result<ExitCode> {
    let script = script_for(&args.breakpoints)?;
    if args.print_script {
        output::line(script)?;
        return Ok(ExitCode::SUCCESS);
    }
    let debugger = args.debugger.or_else(find_cuda_gdb).context(
        "cuda-gdb is not on PATH or in a CUDA toolkit: install it, or name it with --debugger",
    )?;
    let mut command = Command::new(&debugger);
    command.env("CUTILE_DEBUG", "full").env(BREAK_VARIABLE, args.breakpoints.join("\n"));
    command.args(["-q", "-ex", "set breakpoint pending on"]).args(args.batch.then_some("-batch"));

    // The debugger replaces this process, so the script is a file that has no name to clean up.
    let mut file = tempfile::tempfile().context("cannot make a temporary file")?;
    if !args.breakpoints.is_empty() {
        file.write_all(script.as_bytes())?;
        rustix::io::fcntl_setfd(&file, rustix::io::FdFlags::empty())?;
        command.arg("-x").arg(format!("/dev/fd/{}", file.as_raw_fd()));
    }
    for line in &args.ex {
        command.arg("-ex").arg(line);
    }
    let error = command.arg("--args").args(&args.program).exec();
    Err(anyhow!(error).context(format!("cannot run {}", debugger.display())))
}

/// The debugger commands that stop in the kernels at these paths.
fn script_for(paths: &[String]) -> Result<String> {
    // The register in which the hook gets its argument.
    let first_argument = match env::consts::ARCH {
        "x86_64" => "$rdi",
        "aarch64" => "$x0",
        other => bail!("cuda-gdb does not run on {other}"),
    };
    let reports: String = paths.iter().enumerate().map(report_if_unmatched).collect();
    Ok(SCRIPT
        .replace("@HOOK@", BREAK_HOOK)
        .replace("@TAG@", &format!("{BREAK_TAG:#x}"))
        .replace("@FIRST_ARGUMENT@", first_argument)
        .replace("@REPORTS@", &reports))
}

/// The debugger commands that say so if the path of this number has matched no kernel.
fn report_if_unmatched((number, path): (usize, &String)) -> String {
    let path = path.replace('\\', r"\\");
    let lines = [
        format!("if $_isvoid($cutile_matched_{number})"),
        format!(r"  echo warning: `--break {path}` matched no kernel that was loaded on a GPU\n"),
        r"  echo help: `cargo cutile symbols` lists the paths of the kernels that were\n".into(),
        "end".into(),
    ];
    lines.map(|line| format!("    {line}\n")).concat()
}

fn find_cuda_gdb() -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let toolkits =
        ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    let toolkits = toolkits.chain(["/usr/local/cuda".into(), "/opt/cuda".into()]);
    (env::split_paths(&path).chain(toolkits.map(|root| root.join("bin"))))
        .map(|dir| dir.join("cuda-gdb"))
        .find(|program| program.is_absolute() && program.is_file())
}
