//! Runs NVIDIA's tools.

use std::{env, fs, path::PathBuf, process::Command};

const INSTALL_FOLDER: &str =
    include_str!("../../../cutile-toolchain/src/install/folder.txt").trim_ascii();

fn tool(name: &str) -> PathBuf {
    let folder = match env::var_os("CUTILE_TILEIRAS") {
        Some(tileiras) => PathBuf::from(tileiras).with_file_name(""),
        None => env::var_os("XDG_DATA_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(env::home_dir()?.join(".local/share")))
            .unwrap_or_default()
            .join(INSTALL_FOLDER)
            .join("bin"),
    };
    let path = folder.join(name);
    assert!(path.is_file(), "{path:?} is missing: run the README's set-up, or set CUTILE_TILEIRAS");
    path
}

/// What the tool prints, or its complaint.
fn run(name: &str, bytecode: &[u8], args: &[&str]) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("input.tilebc"), bytecode).unwrap();
    let output = Command::new(tool(name))
        .current_dir(folder.path())
        .env_remove("CUDA_HOME")
        .env_remove("CUDA_PATH")
        .env_remove("CUDA_ROOT")
        .arg("input.tilebc")
        .args(args)
        .output()
        .unwrap();
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into()),
        false => Err(format!("{}: {}", output.status, String::from_utf8_lossy(&output.stderr))),
    }
}

#[track_caller]
pub fn disassemble(bytecode: &[u8], args: &[&str]) -> String {
    run("tileirdisasm", bytecode, args).unwrap_or_else(|error| panic!("tileirdisasm: {error}"))
}

pub fn compile(bytecode: &[u8], args: &[&str]) -> Result<(), String> {
    run("tileiras", bytecode, &[args, &["-o", "output.cubin"]].concat()).map(drop)
}
