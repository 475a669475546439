//! Each way in which the compiler can fail has its own error, and none is remembered.

use super::{rig::*, sample::Sample};
use crate::{Error, Triage};
use cutile_ir::{Arch, Opcode};
use std::{fs, os::unix::fs::PermissionsExt, thread, time::Duration};

fn failure(rig: &Rig) -> Error {
    rig.compile(Sample::default()).unwrap_err()
}

fn triage(error: &Error) -> [Option<bool>; 3] {
    let Triage { known_good_compiles, compiles_unoptimized, anonymized_fails } =
        error.failure().unwrap().triage();
    [known_good_compiles, compiles_unoptimized, anonymized_fails]
}

/// Starts a child that outlives its parent, and records the ids of both.
const HANG: &str = r#"is_known_good && succeed
touch "$TMPDIR/left-behind"
(sleep 600 & echo "$!" > "$here/child")
echo "$$ $(cat "$here/child")" > "$here/partial" && mv "$here/partial" "$here/pids"
exec sleep 600"#;

fn assert_nothing_is_left(rig: &Rig) {
    for pid in fs::read_to_string(rig.path("bin/pids")).unwrap().split_whitespace() {
        let stat = || fs::read_to_string(format!("/proc/{pid}/stat"));
        eventually("the process ends", || stat().map_or(true, |stat| stat.contains(") Z ")));
    }
    assert_eq!(files_in(rig.path("tmp")).len(), 0);
}

#[test]
fn a_compiler_that_fails_on_every_kernel_blames_the_installation() {
    let rig = Rig::stand_in("echo 'error: failed to compile Tile IR program' >&2; exit 5");
    let ptxas = rig.script("bin/ptxas", "#!/bin/sh\necho 'release 12.9, V12.9.86'");
    let error = failure(&rig);
    assert!(matches!(error, Error::Exited { code: 5, .. }));
    assert_eq!(triage(&error), [Some(false), None, None]);
    let tileiras = format!("tileiras: {} (version 13.5.7)", rig.path("bin/tileiras").display());
    let ptxas = format!("ptxas: {} (version 12.9.86)", ptxas.display());
    assert_says(error, &["installation is at fault", &tileiras, &ptxas, "libnvvm: not found"]);
}

#[test]
fn a_compiler_that_cannot_even_describe_itself_blames_the_installation() {
    let rig = Rig::stand_in("succeed");
    let working = fs::read_to_string(rig.path("bin/tileiras")).unwrap();
    let compiler = rig.compiler();
    let compile = || compiler.compile(&Sample::default().build(), SM_90, None);
    for (script, mode, problem) in [
        ("#!/bin/sh\nexit 5", 0o755, "`tileiras --version` exited with status 5"),
        ("#!/bin/sh\necho hello", 0o755, "names no release"),
        ("#!/bin/sh\necho 'release 14.0, V14.0.1'", 0o755, "no bytecode version from 13.1"),
        (&working, 0o644, "cannot be started: Permission denied"),
    ] {
        let path = rig.write("bin/tileiras", script);
        fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
        let error = compile().unwrap_err();
        assert!(matches!(error, Error::Installation { .. }), "{error}");
        assert_says(error, &[problem, &path.display().to_string(), "cargo cutile setup"]);
    }
    rig.script("bin/tileiras", &working);
    compile().unwrap();
}

#[test]
fn hopper_with_an_old_compiler_names_the_version_required() {
    let rig = Rig::stand_in("succeed");
    rig.write("bin/release", "13.2");
    let error = failure(&rig);
    assert!(matches!(error, Error::UnsupportedArch { .. }));
    assert_says(error, &["13.2.7 cannot compile for sm_90", "requires 13.3 or later"]);
}

#[test]
fn a_crash_names_its_signal() {
    let rig = Rig::stand_in("is_known_good && succeed; ulimit -c 0; echo boom; kill -SEGV $$");
    let error = failure(&rig);
    assert!(matches!(error, Error::Signaled { signal: 11, .. }));
    assert_eq!(triage(&error), [Some(true), Some(false), Some(true)]);
    assert_eq!(error.failure().unwrap().output(), "boom\n");
    let flags = "--gpu-name=sm_90 -O3 --lineinfo";
    assert_says(error, &["SIGSEGV", "`app::kernels::scale<f32, 128>`", "boom", "13.5.7", flags]);
}

#[test]
fn a_failure_only_above_o0_says_so() {
    let rig = Rig::stand_in("is_known_good && succeed; case $* in *-O0*) succeed; esac; exit 1");
    let error = failure(&rig);
    assert_eq!(triage(&error), [Some(true), Some(true), Some(true)]);
    assert_says(error, &["compiles at `-O0`", "CUTILE_DEBUG=full"]);
}

#[test]
fn success_without_a_whole_cubin_is_a_failure() {
    for body in ["exit 0", r#"head -c 2000 "$here/result" > kernel.cubin"#] {
        let error = failure(&Rig::stand_in(body));
        assert!(matches!(error, Error::Exited { code: 0, .. }), "{error}");
    }
}

#[test]
fn a_hang_in_a_child_times_out_once_and_leaves_nothing() {
    let mut rig = Rig::stand_in(HANG);
    rig.settings.compiler_timeout = Duration::from_secs(3);
    let error = failure(&rig);
    assert!(matches!(error, Error::TimedOut { .. }));
    assert_eq!(rig.compilations(), 2, "the kernel, and the known-good one");
    assert!(error.failure().unwrap().dump_path().unwrap().is_file());
    assert_nothing_is_left(&rig);
}

#[test]
fn killing_the_program_ends_its_compiler() {
    compile_if_child();
    let rig = Rig::stand_in(HANG);
    let mut program = rig.child_process("").spawn().unwrap();
    eventually("the compiler starts", || rig.path("bin/pids").exists());
    program.kill().unwrap();
    program.wait().unwrap();
    assert_nothing_is_left(&rig);
}

#[test]
fn a_flood_of_output_is_cut_short() {
    let error = failure(&Rig::stand_in("yes 'error: again' | head -n 200000; exit 1"));
    assert_eq!(error.failure().unwrap().output().len(), 256 << 10);
    assert!(error.to_string().lines().count() < 80);
}

#[test]
fn two_failures_are_followed_by_success_once_the_compiler_is_mended() {
    let rig = Rig::stand_in(r#"[ -e "$here/mended" ] && succeed; exit 5"#);
    let compiler = rig.compiler();
    let function = Sample::default().build();
    for _ in 0..2 {
        compiler.compile(&function, SM_90, None).unwrap_err();
    }
    rig.write("bin/mended", "");
    assert_eq!(&*compiler.compile(&function, SM_90, None).unwrap().cubin, STORED_ENTRY);
}

#[test]
fn what_the_compiler_would_refuse_never_reaches_it() {
    let rig = Rig::stand_in("succeed");
    rig.write("bin/release", "13.1");
    let mut function = Sample::default().build();
    let at = function.body.insts.iter().position(|inst| inst.op == Opcode::MulF).unwrap();
    function.body.insts[at].op = Opcode::AbsF;
    let error = rig.compiler().compile(&function, Arch(100), None).unwrap_err();
    assert!(matches!(error, Error::Invalid { .. }), "{error}");

    function.body.insts[at].op = Opcode::Atan2;
    let error = rig.compiler().compile(&function, Arch(100), None).unwrap_err();
    assert!(matches!(error, Error::Unsupported { .. }), "{error}");
    assert_says(error, &["atan2", "13.2", "src/kernels.rs:7:5"]);
    assert_eq!(rig.compilations(), 0);
}

#[test]
fn kernels_compile_in_parallel_up_to_the_limit() {
    // Each run waits until a second has started, then records how many are running.
    let mut rig = Rig::stand_in(
        r#"touch "$here/running/$$" "$here/started/$$"
        until [ "$(ls "$here/started" | wc -l)" -ge 2 ]; do sleep 0.01; done
        sleep 0.1
        ls "$here/running" | wc -l >> "$here/counts"
        rm "$here/running/$$"; succeed"#,
    );
    rig.settings.compiler_timeout = Duration::from_secs(60);
    ["bin/running", "bin/started"].into_iter().for_each(|d| fs::create_dir(rig.path(d)).unwrap());
    let compiler = &rig.compiler();
    thread::scope(|scope| {
        for factor in 0..6u8 {
            let function = Sample { factor: factor.into(), ..Sample::default() }.build();
            scope.spawn(move || compiler.compile(&function, SM_90, None).unwrap());
        }
    });
    let counts = fs::read_to_string(rig.path("bin/counts")).unwrap();
    assert_eq!(counts.lines().map(str::trim).max(), Some("2"));
}
