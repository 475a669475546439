//! Runs the programs that `cargo test` has built. Each checks its own result.

use cutile_runtime::Device;
use cutile_toolchain::inspection::{Outcome, Report, Request, Task};
use std::{env, fs, path::PathBuf, process::Command};
use tempfile::TempDir;

const SHORT: [&str; 9] =
    ["saxpy", "tour", "add", "softmax", "gemm", "attention", "histogram", "debugging", "variables"];

fn built(name: &str) -> PathBuf {
    let path = env::current_exe().unwrap().with_file_name("../examples").join(name);
    assert!(path.is_file(), "{} is missing: run `cargo test -p examples`", path.display());
    path
}

/// A working directory with a cache of its own.
struct Place {
    folder: TempDir,
    device: &'static str,
}

impl Place {
    fn on(device: &'static str) -> Self {
        Self { folder: tempfile::tempdir().unwrap(), device }
    }

    fn command(&self, line: &str) -> Command {
        let mut words = line.split(' ');
        let mut command = Command::new(built(words.next().unwrap()));
        command.args(words).current_dir(&self.folder).env("CUTILE_DEVICE", self.device);
        command.env("CUTILE_CACHE_DIR", "cache").env("CUTILE_CRASH_DIR", "dumps");
        command.env_remove("GITHUB_ACTIONS").env_remove("BUILDKITE");
        command
    }

    fn run(&self, line: &str) -> String {
        output(&mut self.command(line), true)
    }
}

#[track_caller]
fn output(command: &mut Command, succeeds: bool) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert_eq!(output.status.success(), succeeds, "{command:?}\n{text}");
    text
}

fn all_run_on(device: &'static str) {
    let place = Place::on(device);
    std::thread::scope(|scope| {
        for name in SHORT {
            scope.spawn(|| place.run(name));
        }
    });
    assert!(place.run("debugging --print").contains("unit = "));
    assert!(place.run("autotune").contains("timed in this run"));
    assert!(place.run("autotune").contains("timed in an earlier run"));
    place.run("image");
    assert!(fs::read(place.folder.path().join("edges.png")).unwrap().starts_with(b"\x89PNG"));

    let arch = if device == "cpu" { None } else { Device::cuda(0).unwrap().arch() };
    let arch = arch.map_or("sm_90".to_owned(), |arch| arch.to_string());
    let listed = place.run(&format!("bundle build kernels.bundle {arch}"));
    assert!(listed.contains(&format!("bundle::relu for {arch}")), "{listed}");
    let mut run = place.command("bundle run kernels.bundle");
    output(run.env("CUTILE_TILEIRAS", "./absent").env("CUTILE_CACHE_DIR", "empty"), true);
}

#[test]
fn all_run_on_the_cpu() {
    all_run_on("cpu");
}

#[test]
#[ignore = "needs a GPU"]
fn all_run_on_a_gpu() {
    all_run_on("cuda");
}

/// What `cargo cutile compare` asks of a program.
#[test]
#[ignore = "needs a GPU"]
fn all_agree_with_the_cpu_launch_by_launch() {
    for name in SHORT.into_iter().chain(["autotune", "image"]) {
        let place = Place::on("cuda");
        let folder = tempfile::tempdir().unwrap();
        let task = Task::Compare { launches: 2 };
        let request = Request { folder: folder.path().into(), kernel: String::new(), task };
        output(place.command(name).envs(request.variables()), true);

        let read = |entry: fs::DirEntry| Report::decode(&fs::read(entry.path()).unwrap()).unwrap();
        let mut reports = Vec::from_iter(fs::read_dir(&folder).unwrap().flatten().map(read));
        reports.retain(|report| !matches!(report.outcome, Outcome::Loaded { .. }));
        let agrees = |report: &Report| report.outcome == Outcome::Agrees;
        assert!(!reports.is_empty() && reports.iter().all(agrees), "{name}: {reports:#?}");
    }
}

#[test]
#[ignore = "needs a GPU and cuBLAS"]
fn cudarc_and_cublas_share_our_tensors() {
    Place::on("cuda").run("cudarc");
}

#[test]
fn the_planted_store_is_found_at_its_line() {
    let source = include_str!("../examples/debugging.rs");
    let line = source.lines().position(|line| line.contains("places.write")).unwrap() + 1;
    let report = output(&mut Place::on("cpu").command("debugging --out-of-bounds"), false);
    assert!(report.contains(&format!("debugging.rs:{line}:")), "{report}");
}

#[test]
fn a_timeout_leaves_a_dump() {
    let place = Place::on("cpu");
    assert!(place.run("crash_dump").contains("timed out"));
    assert_eq!(fs::read_dir(place.folder.path().join("dumps")).unwrap().count(), 1);
}
