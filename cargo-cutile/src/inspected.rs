//! Runs a program with a [`Request`], and collects its reports.

use anyhow::{Context, Result, anyhow};
use cutile_toolchain::{
    envelope::OpenError,
    inspection::{Outcome, Report, Request, Task},
};
use std::{
    collections::BTreeSet,
    ffi::OsString,
    fs,
    path::Path,
    process::{Command, ExitStatus},
};

/// A program that has ended.
pub struct Inspected {
    pub status: ExitStatus,
    /// In the order in which it made them.
    pub reports: Vec<Report>,
}

impl Inspected {
    /// Runs `program`, which is its path and its arguments, on this terminal.
    pub fn run(program: &[OsString], kernel: &str, task: Task) -> Result<Self> {
        let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
        // The program may change its working directory.
        let path = std::path::absolute(&folder)?;
        let request = Request { folder: path, kernel: kernel.to_owned(), task };
        let (name, arguments) = program.split_first().context("no program is named")?;
        let started = Command::new(name).args(arguments).envs(request.variables()).spawn();
        let mut child = started.with_context(|| format!("cannot run {}", name.display()))?;

        // Ctrl-C is how a server is stopped, and what it has reported by then is still wanted.
        // SAFETY: neither call installs a handler.
        unsafe { libc::signal(libc::SIGINT, libc::SIG_IGN) };
        let status = child.wait();
        // SAFETY: as above.
        unsafe { libc::signal(libc::SIGINT, libc::SIG_DFL) };
        Ok(Self { status: status?, reports: read_reports(folder.path())? })
    }

    /// Why there is nothing to show, if the program loaded no kernel that the request means.
    pub fn missing_kernel(&self, wanted: &str) -> Option<String> {
        let mut others = BTreeSet::new();
        for Report { kernel, outcome } in &self.reports {
            match outcome {
                Outcome::Loaded { is_wanted: false } => others.insert(format!("\n  {kernel}")),
                _ => return None,
            };
        }
        Some(if others.is_empty() {
            "the program launched no kernel, or was built with an older cutile-runtime".into()
        } else {
            format!(
                "the program launched no kernel `{wanted}`, but only:{}",
                String::from_iter(others)
            )
        })
    }
}

fn read_reports(folder: &Path) -> Result<Vec<Report>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        paths.push(entry?.path());
    }
    // A program that is killed may leave half of a report, under another name.
    paths.retain(|path| path.extension().is_some_and(|extension| extension == Report::EXTENSION));
    paths.sort();
    let read = |path| {
        Report::decode(&fs::read(path)?).map_err(|error| match error {
            OpenError::OtherVersion(_) => anyhow!(
                "the program was built with another release of cutile-runtime: install the \
                 cargo-cutile of that release"
            ),
            OpenError::OtherFormat | OpenError::Damaged => {
                anyhow!("the program's report is damaged")
            }
        })
    };
    paths.iter().map(read).collect()
}
