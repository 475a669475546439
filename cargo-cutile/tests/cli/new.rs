//! `new`. `scripts/test-frameworks` builds and tests the projects that it makes for candle and PyTorch.

use crate::home::{Home, Outcome};
use std::{fs, path::Path, process::Command};

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// Runs `new` with the toolchain's own `cargo`, since rustup's proxy needs the real home folder.
fn new(home: &Home, args: &[&str]) -> Outcome {
    home.run_with(&[("CARGO", env!("CARGO"))], &[&["new"], args].concat())
}

/// The package in `folder`, as Cargo reads it.
fn package(folder: &Path) -> serde_json::Value {
    let mut command = Command::new(env!("CARGO"));
    command.args(["metadata", "--no-deps", "--offline", "--format-version=1"]).current_dir(folder);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap()["packages"][0].take()
}

/// The plain project's own program, whose test runs here.
#[path = "../../templates/plain/src/main.rs"]
#[expect(dead_code, reason = "nothing calls its `main`")]
mod plain;

#[test]
fn a_project_depends_on_the_checkout_that_built_the_command() {
    let home = Home::new();
    let kinds = [
        (&["plain"][..], "cutile-runtime", "src/main.rs"),
        (&["for-candle", "--candle"], "cutile-candle", "tests/gradient.rs"),
        (&["for-torch", "--torch"], "cutile-torch", "python/for_torch/__init__.py"),
    ];
    for (args, dependency, file) in kinds {
        new(&home, args).expect(0, &[&format!("Made {}.", args[0])]);
        let folder = home.path(args[0]);
        let package = package(&folder);
        let dependencies = package["dependencies"].as_array().unwrap();
        let ours = dependencies.iter().find(|it| it["name"] == dependency).unwrap();
        let expected = Path::new(CHECKOUT).join(dependency).canonicalize().unwrap();
        assert_eq!(ours["path"], expected.to_str().unwrap());
        assert!(!fs::read_to_string(folder.join(file)).unwrap().contains("my_project"));
    }
}

#[test]
fn the_path_of_a_checkout_stays_text() {
    let home = Home::new();
    let checkout = "a \"b\" \\ 'c'\n[d]";
    home.write(&format!("{checkout}/cutile-runtime/Cargo.toml"), "");
    new(&home, &["blur", "--checkout", checkout]).expect(0, &[]);
    let expected = home.path(checkout).join("cutile-runtime").canonicalize().unwrap();
    assert_eq!(package(&home.path("blur"))["dependencies"][0]["path"], expected.to_str().unwrap());
}

#[test]
fn a_project_can_depend_on_a_repository() {
    let home = Home::new();
    new(&home, &["blur", "--git", "file:///srv/cutile"]).expect(0, &[]);
    assert_eq!(package(&home.path("blur"))["dependencies"][0]["source"], "git+file:///srv/cutile");
}

#[test]
fn a_refusal_makes_nothing_and_overwrites_nothing() {
    let home = Home::new();
    let kept = home.write("taken/src/main.rs", "mine");
    new(&home, &["taken"]).expect(2, &["already exists"]);
    assert_eq!(fs::read_to_string(kept).unwrap(), "mine");

    let refusals = [
        (&["2d"][..], "start with a letter"),
        (&["my layers"], "start with a letter"),
        (&["fn"], "keyword"),
        (&["lambda", "--torch"], "means something in Python"),
        (&["blur", "--checkout", "src"], "src is not a checkout"),
    ];
    for (args, words) in refusals {
        new(&home, args).expect(2, &[words]);
        assert!(!home.path(args[0]).exists(), "{args:?}");
    }
}
