//! Where a crash dump goes, and how a CI service hears of it.

use super::CrashDump;
use crate::compile::{Compiler, Ending, process, storage};
use std::{
    hash::{BuildHasher, RandomState},
    io,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, SystemTime},
};

const PREFIX: &str = "cutile-crash-";

/// Beyond either of these, the oldest dumps of a folder are removed.
pub(in crate::compile) const MAX_DUMPS: usize = 32;
const MAX_BYTES: u64 = 256 << 20;

const UPLOAD_LIMIT: Duration = Duration::from_secs(60);

impl Compiler {
    /// Gives the path of the dump, or the reason why there is none.
    pub(super) fn save(&self, dump: &CrashDump) -> Result<PathBuf, String> {
        let running_on = |service| self.env.get(service).is_some_and(|value| value == "true");
        let github = running_on("GITHUB_ACTIONS");
        let runner = self.env.path("RUNNER_TEMP").filter(|_| github);
        let chosen = self.settings.crash_dir.clone().or(runner.map(|dir| dir.join("cutile-dumps")));
        let user = rustix::process::geteuid().as_raw();
        let private = chosen.is_none();
        let dir =
            chosen.unwrap_or_else(|| self.env.temp_dir().join(format!("cutile-dumps-{user}")));
        let path = write(dump, &dir, private).map_err(|error| {
            format!("{}: {error}; CUTILE_CRASH_DIR chooses another folder", dir.display())
        })?;

        if github {
            let text = format!("tileiras {}. Anonymized dump: {}", dump.ending, path.display());
            // A command must start its line, and a test harness may have left one unfinished.
            self.console.print(&format!("\n::notice title=cutile crash dump::{}", escape(&text)));
        }
        if running_on("BUILDKITE")
            && let Err(problem) = self.upload_to_buildkite(&path)
        {
            let text = format!("{} was not uploaded: `buildkite-agent` {problem}", path.display());
            self.console.warn_once("upload", &text);
        }
        Ok(path)
    }

    fn upload_to_buildkite(&self, path: &Path) -> Result<(), String> {
        let mut command = Command::new("buildkite-agent");
        // The argument is a glob, so it is our own file name and never the user's folder.
        command.args(["artifact", "upload"]).args(path.file_name());
        command.current_dir(path.parent().unwrap_or(path)).env_clear().envs(self.env.iter());
        match process::run(command, UPLOAD_LIMIT, None) {
            Ok(run) if run.ending == Ending::Exited(0) => Ok(()),
            Ok(run) => Err(format!("{}: {}", run.ending, run.output.trim())),
            Err(error) => Err(format!("cannot be run: {error}")),
        }
    }
}

fn write(dump: &CrashDump, dir: &Path, private: bool) -> io::Result<PathBuf> {
    let dir = std::path::absolute(dir)?;
    if private {
        storage::create_private_dir(&dir)?
    } else {
        storage::create_dir(&dir)?
    }
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let random = RandomState::new().hash_one(now);
    let path = dir.join(format!("{PREFIX}{}-{random:016x}.zip", now.as_secs()));
    storage::write_whole(&path, &dump.to_zip()?)?;
    storage::prune(&dir, is_dump, &path, MAX_DUMPS, MAX_BYTES);
    Ok(path)
}

/// A dump that the user has renamed or reduced is theirs, and is never removed.
fn is_dump(name: &str) -> bool {
    let middle = name.strip_prefix(PREFIX).and_then(|rest| rest.strip_suffix(".zip"));
    middle.and_then(|middle| middle.split_once('-')).is_some_and(|(time, random)| {
        time.parse::<u64>().is_ok() && random.len() == 16 && u64::from_str_radix(random, 16).is_ok()
    })
}

/// Makes text the message of a GitHub workflow command.
fn escape(text: &str) -> String {
    text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A")
}
