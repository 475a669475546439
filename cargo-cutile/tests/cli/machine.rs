//! `setup`, `doctor` and `cache`.

use crate::home::Home;
use std::fs;

#[test]
fn every_command_has_help_with_examples() {
    let home = Home::new();
    let help = home.run(&["--help"]).expect(0, &["Examples:"]).stdout;
    let commands = help.split_once("Commands:\n").unwrap().1.lines();
    let names = commands.map_while(|line| line.split_whitespace().next());
    let names: Vec<_> = names.filter(|&name| name != "help").collect();
    assert_eq!(names.len(), 14);
    for name in names {
        home.run(&[name, "--help"]).expect(0, &["Examples:", &format!("  cargo cutile {name}")]);
    }
}

#[test]
fn setup_installs_once_keeps_only_what_is_needed_and_survives_a_failure() {
    let home = Home::new();
    let pip = r#"[ "$3" = --version ] && exit
        echo "$*" >> "$HOME/pip-calls"
        while [ "$1" != --target ]; do shift; done
        mkdir -p "$2/nvidia/cu13/bin" "$2/nvidia/cu13/lib" && cd "$2/nvidia/cu13"
        for file in bin/tileiras bin/tileirdisasm bin/ptxas bin/nvcc lib/libnvvm.so.4; do
            printf '#!/bin/sh\necho release 13.5, 13.5\n' > "$file" && chmod +x "$file"
        done
        [ ! -e "$HOME/offline" ]"#;
    let python = home.script("python", pip);
    let variables = [("PYTHON", python.to_str().unwrap()), ("CUTILE_TILEIRAS", "")];
    let installed = home.path(".local/share/cutile/toolchain/13.5.37");
    for _ in 0..2 {
        home.run_with(&variables, &["setup"]).expect(0, &[installed.to_str().unwrap()]);
    }
    let calls = fs::read_to_string(home.path("pip-calls")).unwrap();
    assert!(calls.lines().count() == 1 && calls.contains("nvidia-cuda-tileiras==13.5.37"));

    home.write("offline", "");
    home.run_with(&variables, &["setup", "--force"]).expect(2, &["pip could not install"]);
    assert!(installed.join("bin/tileirdisasm").exists() && !installed.join("bin/nvcc").exists());
    let mut beside = fs::read_dir(installed.parent().unwrap()).unwrap();
    assert!(beside.all(|entry| !entry.unwrap().file_name().to_str().unwrap().contains("partial")));

    home.run_with(&[("PYTHON", "/nowhere")], &["setup", "--force"]).expect(2, &["set PYTHON"]);
}

#[test]
fn doctor_passes_a_working_machine_and_names_what_is_wrong_with_another() {
    let mut home = Home::new();
    let report = home.run(&["doctor", "--json"]).json(0);
    let checks = report["checks"].as_array().unwrap();
    let passed = checks.iter().filter(|check| check["status"] == "ok" && check["check"] != "gpu");
    let passed: Vec<_> = passed.map(|check| check["check"].as_str().unwrap()).collect();
    assert_eq!(passed, ["settings", "toolchain", "cache", "compile", "launch"]);

    home.run_with(&[("CUTILE_DEBUG", "lots")], &["doctor"]).expect(1, &["failed", "CUTILE_DEBUG"]);
    home.tileiras = home.path("missing");
    home.run(&["doctor"]).expect(1, &["failed   toolchain", "cargo cutile setup"]);
    home.tileiras = home.script("broken", r#"[ "$1" = --version ] && echo V13.5.1 || exit 5"#);
    home.run(&["doctor"]).expect(1, &["failed   compile", "the installation is at fault"]);
}

/// Replaces the compiler with one that fails if the text of its input matches a shell `pattern`, but
/// not `exception`. For anything else it gives a cubin that the real one made.
fn break_on(home: &mut Home, pattern: &str, exception: &str) {
    home.write("good.cubin", home.compile(&home.sample().build(), 90).unwrap().cubin);
    let script = format!(
        r#"case $1 in --version) echo V13.5.1; exit ;; --*) exit 1 ;; esac
        case $('{}' disasm "$1") in {exception}) ;; {pattern}) exit 5 ;; esac
        cp "$(dirname "$0")/good.cubin" kernel.cubin"#,
        env!("CARGO_BIN_EXE_cargo-cutile")
    );
    home.tileiras = home.script("tileiras", &script);
}

#[test]
fn doctor_notices_a_compiler_that_fails_only_on_what_real_kernels_have() {
    for (pattern, trial) in [
        ("*in_bounds*", "whole tiles"),
        // One store for the whole tiles, and one for the last.
        ("*store_view*store_view*", "ragged tiles"),
        ("*reduce*", "a reduction"),
        ("*' for '*mmaf*", "a product in a loop"),
    ] {
        let mut home = Home::new();
        break_on(&mut home, pattern, "never");
        let failure = format!("{trial}: `tileiras` exited with status 5");
        let doctor = home.run_with(&[("CUTILE_DEVICE", "cpu")], &["doctor"]);
        doctor.expect(1, &["failed   compile", &failure, "a known-good kernel compiles"]);
    }
}

#[test]
fn doctor_warns_of_a_compiler_that_needs_a_fallback() {
    let mut home = Home::new();
    break_on(&mut home, "*mmaf*", "*'allow_tma = false'*");
    let doctor = home.run_with(&[("CUTILE_DEVICE", "cpu")], &["doctor"]);
    doctor.expect(0, &["warning  compile", "a product in a loop: compiles only without TMA"]);
}

#[test]
fn the_cache_is_listed_measured_and_cleared() {
    let home = Home::new();
    assert_eq!(home.run(&["cache", "size", "--json"]).json(0)["kernels"], 0);
    let compiled = home.compile(&home.sample().build(), 90).unwrap();
    let file = compiled.cache_path.as_deref().unwrap();
    home.run(&["cache"]).expect(0, &["sm_90", "app::kernels::scale<f32, 128> (a16)"]);
    let listed = home.run(&["cache", "list", "--json"]).json(0);
    assert_eq!(listed[0]["symbol"], &*compiled.symbol);
    let symbols = home.run(&["symbols", "--json"]).json(0);
    for field in ["symbol", "rust_path", "arch", "flags", "cubin"] {
        assert!(listed[0][field] == symbols[0][field] && !listed[0][field].is_null(), "{field}");
    }
    assert_eq!(listed[0]["flags"][0], "--gpu-name=sm_90");
    let size = home.run(&["cache", "size", "--json"]).json(0);
    assert_eq!(size["bytes"], fs::metadata(file).unwrap().len());

    fs::write(file, "damaged").unwrap();
    home.run(&["cache", "list"]).expect(0, &["damaged"]);
    home.run(&["symbols"]).expect(1, &["no kernel in the cache"]);
    home.run(&["cache", "clear"]).expect(0, &["removed"]);
    assert!(!file.exists());
    assert_eq!(home.run(&["cache", "clear", "--json"]).json(0)["dir"], size["dir"]);
}
