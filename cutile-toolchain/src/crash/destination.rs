//! Where a crash dump goes, and how a CI service hears of it.

use super::CrashDump;
use crate::{
    console::Console,
    process::{self, Ending},
    settings::Environment,
    storage,
};
use std::{
    hash::{BuildHasher, RandomState},
    io,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, SystemTime},
};

const PREFIX: &str = "cutile-crash-";

/// Beyond either of these, the oldest dumps of a folder are removed.
pub(crate) const MAX_DUMPS: usize = 32;
const MAX_BYTES: u64 = 256 << 20;

const UPLOAD_LIMIT: Duration = Duration::from_secs(60);

/// Writes `dump` in the folder that the user has `chosen`, or else in a default one. Gives its path,
/// or the reason why there is none.
pub(crate) fn save(
    dump: &CrashDump,
    chosen: Option<&Path>,
    env: &Environment,
    console: &Console,
) -> Result<PathBuf, String> {
    let running_on = |service| env.get(service).is_some_and(|value| value == "true");
    let on_github = running_on("GITHUB_ACTIONS");
    let runner_folder = env.path("RUNNER_TEMP").filter(|_| on_github);

    let (folder, created) = if let Some(chosen) = chosen {
        (chosen.to_owned(), storage::create_dir(chosen))
    } else if let Some(runner_folder) = runner_folder {
        let folder = runner_folder.join("cutile-dumps");
        let created = storage::create_dir(&folder);
        (folder, created)
    } else {
        // Every user shares the temporary directory, so another may have made this folder first.
        let user = rustix::process::geteuid().as_raw();
        let folder = env.temp_dir().join(format!("cutile-dumps-{user}"));
        let created = storage::create_private_dir(&folder);
        (folder, created)
    };
    let path = created.and_then(|()| write(dump, &folder)).map_err(|error| {
        format!("{}: {error}; CUTILE_CRASH_DIR chooses another folder", folder.display())
    })?;

    if on_github {
        let text = format!("tileiras {}. Anonymized dump: {}", dump.ending, path.display());
        // A command must start its line, and a test harness may have left one unfinished.
        console.print(&format!("\n::notice title=cutile crash dump::{}", escape_for_github(&text)));
    }
    if running_on("BUILDKITE")
        && let Err(problem) = upload_to_buildkite(&path, env)
    {
        let text = format!("{} was not uploaded: `buildkite-agent` {problem}", path.display());
        console.warn_once("upload", &text);
    }
    Ok(path)
}

/// Writes the dump under a new name, and removes old ones.
fn write(dump: &CrashDump, folder: &Path) -> io::Result<PathBuf> {
    let folder = std::path::absolute(folder)?;
    let seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let random = RandomState::new().hash_one(SystemTime::now());
    let path = folder.join(format!("{PREFIX}{seconds}-{random:016x}.zip"));
    storage::write_whole(&path, &dump.to_zip()?)?;
    storage::prune(&folder, is_dump, &path, MAX_DUMPS, MAX_BYTES);
    Ok(path)
}

/// Whether [`write`] gave this name. A dump that the user has renamed or reduced is theirs, and is
/// never removed.
fn is_dump(name: &str) -> bool {
    let middle = name.strip_prefix(PREFIX).and_then(|rest| rest.strip_suffix(".zip"));
    let Some((seconds, random)) = middle.and_then(|middle| middle.split_once('-')) else {
        return false;
    };
    seconds.parse::<u64>().is_ok() && random.len() == 16 && u64::from_str_radix(random, 16).is_ok()
}

fn upload_to_buildkite(path: &Path, env: &Environment) -> Result<(), String> {
    let mut command = Command::new("buildkite-agent");
    // The argument is a glob, so it is our own file name and never the user's folder.
    command.args(["artifact", "upload"]).args(path.file_name());
    command.current_dir(path.parent().unwrap_or(path)).env_clear().envs(env.iter());
    match process::run(command, UPLOAD_LIMIT, None) {
        Ok(run) if run.ending == Ending::Exited(0) => Ok(()),
        Ok(run) => Err(format!("{}: {}", run.ending, run.output.trim())),
        Err(error) => Err(format!("cannot be run: {error}")),
    }
}

/// Makes text the message of a GitHub workflow command.
fn escape_for_github(text: &str) -> String {
    text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A")
}
