//! Runs a test in processes of its own, with a private cache, a watched compiler and a mock driver.

use std::{
    env, fs,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::{Command, Stdio},
    thread,
};
use tempfile::TempDir;

const FOLDER: &str = "CUTILE_TEST_FOLDER";
const STAGE: &str = "CUTILE_TEST_STAGE";

/// The stage that this process is to run, if [`Rig::run`] started it.
pub fn stage() -> Option<String> {
    env::var(STAGE).ok()
}

/// Runs `test` in a process of its own, on the mock driver if `mock`.
pub fn in_a_child(mock: bool, test: impl FnOnce(&Rig) -> Result<(), cutile_runtime::Error>) {
    let rig = Rig::new(mock);
    match stage() {
        Some(_) => test(&rig).unwrap(),
        None => drop(rig.run("child")),
    }
}

/// A folder that a test shares with its children.
pub struct Rig {
    folder: PathBuf,
    _owned: Option<TempDir>,
}

impl Rig {
    /// With `mock`, children find the two GPUs of `driver.c`.
    pub fn new(mock: bool) -> Self {
        Self::with_driver(mock.then_some(&[]))
    }

    /// Children find the mock driver if there are `flags` to build it with.
    pub fn with_driver(flags: Option<&[String]>) -> Self {
        if let Some(folder) = env::var_os(FOLDER) {
            return Self { folder: folder.into(), _owned: None };
        }
        let owned = tempfile::tempdir().unwrap();
        let rig = Self { folder: owned.path().into(), _owned: Some(owned) };
        let script = "#!/bin/sh\nhere=$(dirname \"$0\")\necho \"$*\" >> \"$here/runs\"\n\
                      case \"$*\" in *gpu-name*) [ -e \"$here/broken\" ] && exit 5;; esac\n\
                      exec \"$REAL_TILEIRAS\" \"$@\"\n";
        fs::write(rig.path("tileiras"), script).unwrap();
        fs::set_permissions(rig.path("tileiras"), fs::Permissions::from_mode(0o700)).unwrap();
        if let Some(flags) = flags {
            fs::write(rig.path("driver.c"), include_str!("driver.c")).unwrap();
            let mut cc = Command::new("cc");
            cc.args(["-shared", "-fPIC", "-o", "libcuda.so", "driver.c"]).current_dir(&rig.folder);
            cc.args(flags);
            assert!(cc.status().expect("a C compiler").success());
        }
        rig
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// Runs the calling test again, where [`stage`] gives `stage`. Gives its standard error.
    pub fn run(&self, stage: &str) -> String {
        let inherited = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let libraries = [self.folder.clone()].into_iter().chain(env::split_paths(&inherited));
        let output = Command::new(env::current_exe().unwrap())
            .args(["--exact", "--include-ignored", "--nocapture"])
            .arg(thread::current().name().unwrap())
            .env(STAGE, stage)
            .env(FOLDER, &self.folder)
            .env("REAL_TILEIRAS", tests::tool("tileiras").get_program())
            .env("CUTILE_TILEIRAS", self.path("tileiras"))
            .env("CUTILE_CACHE_DIR", self.path("cache"))
            .env("CUTILE_CRASH_DIR", self.path("dumps"))
            .env("MOCK_LOG", self.path("launches"))
            .env("LD_LIBRARY_PATH", env::join_paths(libraries).unwrap())
            .env_remove("GITHUB_ACTIONS")
            .env_remove("BUILDKITE")
            .stdin(Stdio::null())
            .output()
            .unwrap();
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|s| String::from_utf8_lossy(s));
        assert!(output.status.success() && stdout.contains("1 passed"), "{stdout}\n{stderr}");
        stderr.split_inclusive('\n').filter(|line| !is_progress(line)).collect()
    }

    fn lines(&self, name: &str) -> Vec<String> {
        fs::read_to_string(self.path(name)).unwrap_or_default().lines().map(Into::into).collect()
    }

    /// How often `tileiras` has started, for any reason.
    pub fn starts(&self) -> usize {
        self.lines("runs").len()
    }

    /// How often it was given a kernel.
    pub fn compiles(&self) -> usize {
        self.lines("runs").iter().filter(|line| line.contains("--gpu-name")).count()
    }

    /// The architecture and the symbol of each launch on the mock driver.
    pub fn launches(&self) -> Vec<String> {
        self.lines("launches")
    }
}

/// Defines each test twice: as `name::mock` on the mock driver, and as `name::gpu`. The body is
/// told whether kernels really run.
macro_rules! on_both_drivers {
    ($(fn $name:ident($real:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            fn test($real: bool) -> Result<(), Error> {
                $body;
                Ok(())
            }

            #[test]
            fn mock() {
                test(false).unwrap();
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn gpu() {
                test(true).unwrap();
            }
        }
    )*};
}
pub(super) use on_both_drivers;

/// Whether a line is a count such as `compiling: 3 of 8`, which only a slow machine prints.
fn is_progress(line: &str) -> bool {
    let counts =
        line.trim_end().rsplit_once(": ").and_then(|(_, counts)| counts.split_once(" of "));
    counts.is_some_and(|(done, total)| done.parse::<u32>().is_ok() && total.parse::<u32>().is_ok())
}
