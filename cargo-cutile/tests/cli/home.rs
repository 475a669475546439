//! A private cache and folder in which to run the command line.

use crate::sample::{SOURCE, Sample};
use cutile_ir::{Arch, Function};
use cutile_toolchain::{Compiled, Compiler, Error as CompileError, Settings};
use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf, process::Command};
use tempfile::TempDir;

pub struct Home {
    dir: TempDir,
    pub tileiras: PathBuf,
}

pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Home {
    pub fn new() -> Self {
        let mut settings = Settings::from_env().unwrap();
        settings.cache_size = 0;
        let toolchain = Compiler::new(settings).toolchain();
        let toolchain =
            toolchain.unwrap_or_else(|error| panic!("run scripts/setup first\n{error}"));
        let dir = tempfile::Builder::new().prefix("cutile tést ").tempdir().unwrap();
        let home = Self { dir, tileiras: toolchain.files.tileiras.clone() };
        home.write("src/kernels.rs", SOURCE);
        home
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

    pub fn script(&self, name: &str, body: &str) -> PathBuf {
        let path = self.write(name, format!("#!/bin/sh\n{body}\n"));
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path
    }

    /// Builds a driver that keeps memory but runs no kernel, and gives its folder.
    pub fn mock_driver(&self) -> String {
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/tests/kernels/launch/driver.c");
        let library = self.write("driver/libcuda.so", "");
        let built = Command::new("cc")
            .args(["-shared", "-fPIC", "-w", source, "-o"])
            .arg(&library)
            .status();
        assert!(built.unwrap().success());
        library.parent().unwrap().to_str().unwrap().to_owned()
    }

    /// A kernel whose source is in this folder.
    pub fn sample(&self) -> Sample<'_> {
        Sample { directory: self.dir.path().to_str().unwrap(), ..Sample::default() }
    }

    pub fn settings(&self) -> Settings {
        Settings {
            tileiras: Some(self.tileiras.clone()),
            cache_dir: Some(self.path("cache")),
            crash_dir: Some(self.path("dumps")),
            ..Settings::default()
        }
    }

    pub fn compile(&self, function: &Function, arch: u16) -> Result<Compiled, CompileError> {
        Compiler::new(self.settings()).compile(function, Arch(arch), None)
    }

    pub fn run(&self, args: &[&str]) -> Outcome {
        self.run_with(&[], args)
    }

    pub fn run_with(&self, variables: &[(&str, &str)], args: &[&str]) -> Outcome {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cargo-cutile"));
        let passed = ["PATH", "LD_LIBRARY_PATH"];
        command
            .env_clear()
            .envs(std::env::vars_os().filter(|(n, _)| passed.iter().any(|p| n == p)));
        command.env("HOME", self.dir.path()).env("CUTILE_TILEIRAS", &self.tileiras);
        command
            .env("CUTILE_CACHE_DIR", self.path("cache"))
            .env("CUTILE_CRASH_DIR", self.path("dumps"));
        command.envs(variables.iter().copied()).current_dir(self.dir.path());
        let output = command.arg("cutile").args(args).output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let status = output.status.code().unwrap();
        Outcome { status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Outcome {
    /// Checks the exit status, and that each part was printed on one stream or the other.
    #[track_caller]
    pub fn expect(self, status: i32, parts: &[&str]) -> Self {
        let all = format!("{}{}", self.stdout, self.stderr);
        assert_eq!(self.status, status, "{all}");
        for part in parts {
            assert!(all.contains(part), "{part:?} is missing from:\n{all}");
        }
        self
    }

    #[track_caller]
    pub fn json(self, status: i32) -> serde_json::Value {
        serde_json::from_str(&self.expect(status, &[]).stdout).unwrap()
    }
}
