//! A private home, cache and environment for one test, with the real compiler or a stand-in.

use super::sample::Sample;
use crate::{
    Compiled, Compiler, Error, Settings, compiler::semaphore::Semaphore, console::Console,
    known_good, settings::Environment, tileiras::search,
};
use cutile_ir::{Arch, Version, bytecode};
use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Arc,
    time::{Duration, Instant},
};
use tempfile::TempDir;

pub const SM_90: Arch = Arch(90);

/// A cache entry of format 1, for [`Sample::default`]. It is also a real cubin.
pub const STORED_ENTRY: &[u8] = include_bytes!("fixtures/cache-entry-v1.cubin");

/// How every stand-in starts. It logs its arguments and answers questions about itself.
const PRELUDE: &str = r#"#!/bin/sh
here=$(dirname "$0")
echo "$*" >> "$here/calls"
release=$(cat "$here/release")
case $1 in
    --version) echo "Cuda compilation tools, release $release, V$release.7"; exit ;;
    --list-versions) [ "$release" != 13.2 ] && printf '13.1\n%s\n99.9\n' "$release"; exit ;;
    --help) exit ;;
esac
succeed() { ln -s "$here/result" kernel.cubin; exit; }
is_known_good() { cmp -s kernel.tileirbc "$here/known-good"; }
"#;

pub struct Rig {
    dir: TempDir,
    pub settings: Settings,
    pub env: Environment,
}

impl Rig {
    /// Every path in it has a space and an accent.
    pub fn new() -> Self {
        let dir = tempfile::Builder::new().prefix("cutile tést ").tempdir().unwrap();
        let mut env = Environment::default();
        env.set("PATH", "/usr/bin:/bin");
        for (variable, name) in [("HOME", "home"), ("TMPDIR", "tmp")] {
            fs::create_dir(dir.path().join(name)).unwrap();
            env.set(variable, dir.path().join(name));
        }
        let settings =
            Settings { crash_dir: Some(dir.path().join("dumps")), ..Settings::default() };
        Self { dir, settings, env }
    }

    pub fn real() -> Self {
        let mut rig = Self::new();
        rig.settings.tileiras = Some(real_tileiras());
        rig
    }

    /// With a script in place of `tileiras`, which runs `body` when it is given a kernel.
    pub fn stand_in(body: &str) -> Self {
        let mut rig = Self::new();
        rig.settings.tileiras = Some(rig.script("bin/tileiras", &format!("{PRELUDE}{body}\n")));
        rig.write("bin/release", "13.5");
        rig.write("bin/result", STORED_ENTRY);
        rig.write(
            "bin/known-good",
            bytecode::write_function(&known_good(), Version::V13_5).unwrap(),
        );
        rig
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    pub fn script(&self, name: &str, text: &str) -> PathBuf {
        let path = self.write(name, text);
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path
    }

    /// A compiler as a new process would have it, sharing nothing but the disk.
    pub fn compiler(&self) -> Compiler {
        let cores = Arc::new(Semaphore::new(2));
        Compiler::with(
            self.settings.clone(),
            self.env.clone(),
            cores,
            Arc::new(Console::recording()),
        )
    }

    pub fn compile(&self, sample: Sample<'_>) -> Result<Compiled, Error> {
        self.compiler().compile(&sample.build(), SM_90, None)
    }

    /// Runs the calling test again in a new process, where [`compile_if_child`] takes over.
    /// `setup` is shell code that runs first.
    pub fn child_process(&self, setup: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &format!("{setup}\nexec \"$@\""), "sh"]);
        command.arg(std::env::current_exe().unwrap());
        command.args(["--exact", std::thread::current().name().unwrap()]);
        command.env_clear().envs(self.env.iter()).env(CHILD, "1").current_dir(self.path("home"));
        command.env("CUTILE_TILEIRAS", self.settings.tileiras.as_ref().unwrap());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// How often the stand-in was given a kernel.
    pub fn compilations(&self) -> usize {
        self.calls().iter().filter(|call| call.starts_with("kernel.tileirbc")).count()
    }

    /// The arguments of each start of the stand-in.
    pub fn calls(&self) -> Vec<String> {
        let log = fs::read_to_string(self.path("bin/calls")).unwrap_or_default();
        log.lines().map(str::to_owned).collect()
    }
}

const CHILD: &str = "CUTILE_TEST_CHILD";

/// In a [`Rig::child_process`], compiles the default sample as a program would, and exits.
pub fn compile_if_child() {
    if std::env::var_os(CHILD).is_some() {
        let compiled = Compiler::new(Settings::from_env().unwrap()).compile(
            &Sample::default().build(),
            SM_90,
            None,
        );
        assert_eq!(&*compiled.unwrap().cubin, STORED_ENTRY);
        std::process::exit(0);
    }
}

/// Waits for something that another process is about to do.
#[track_caller]
pub fn eventually(what: &str, mut done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !done() {
        assert!(started.elapsed() < Duration::from_secs(60), "never happened: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn real_tileiras() -> PathBuf {
    let env = Environment::capture();
    let found =
        search::find(env.path("CUTILE_TILEIRAS").as_deref(), &env, &search::TOOLKIT_PARENTS);
    found.unwrap_or_else(|error| panic!("these tests need tileiras: run scripts/setup\n{error}"))
}

pub fn files_in(dir: impl AsRef<Path>) -> Vec<PathBuf> {
    fs::read_dir(dir).into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
}

#[track_caller]
pub fn assert_says(message: impl ToString, parts: &[&str]) {
    let message = message.to_string();
    for part in parts {
        assert!(message.contains(part), "{part:?} is missing from:\n{message}");
    }
}
