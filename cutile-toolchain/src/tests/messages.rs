//! Snippets, warnings and dumped stages.

use super::{rig::*, sample::*};
use crate::diagnostics;
use cutile_ir::EntryHints;

#[test]
fn locations_in_the_output_become_snippets_with_their_callers() {
    let rig = Rig::new();
    rig.write("src/kérnels.rs", SOURCE);
    let directory = rig.path("").display().to_string();
    let function =
        Sample { directory: &directory, file: "src/kérnels.rs", ..Sample::default() }.build();
    let snippet = "
 --> src/kérnels.rs:7:5
  |
7 |     tile * FACTOR
  |     ^
  = in `times`, called from src/kérnels.rs:4:14";
    let absolute = rig.path("src/kérnels.rs").display().to_string().replace('é', r"\C3\A9");
    for line in [
        r#"loc("src/k\C3\A9rnels.rs":7:5): error: bad"#.to_owned(),
        format!(r#"error: loc(callsite("{absolute}":7:5 at "{absolute}":4:14)): bad"#),
    ] {
        assert_eq!(diagnostics::render(&line, &function), format!("\n{line}{snippet}"));
    }
    let warning =
        format!("    warning[]: High\n      --> \"{absolute}\":7:5\n       |\n  = name: X\n");
    let expected = format!("\nwarning: High{snippet}\n   = name: X");
    assert_eq!(diagnostics::render(&warning, &function), expected);
    assert_says(diagnostics::render("error: bad", &function), &["1 | fn scale(", "\nerror: bad"]);
}

#[test]
fn a_warning_reaches_the_user_once() {
    let mut rig = Rig::stand_in(
        r#"printf 'warning[]: High register usage\n --> "src/kernels.rs":3:16\n' >&2; succeed"#,
    );
    rig.settings.cache_size = 0;
    let compiler = rig.compiler();
    for _ in 0..2 {
        compiler.compile(&Sample::default().build(), SM_90, None).unwrap();
    }
    let [warning] = &compiler.console.transcript()[..] else { panic!("not one warning") };
    assert_says(warning, &["app::kernels::scale", "High register usage", "src/kernels.rs:3:16"]);
}

#[test]
fn a_kernel_that_spills_is_told_which_hint_to_try() {
    let rig = Rig::real();
    let mut function = Sample { elements: 1 << 16, in_place: false, ..Sample::default() }.build();
    let compiler = rig.compiler();
    compiler.compile(&function, SM_90, None).unwrap();
    let [warning] = &compiler.console.transcript()[..] else { panic!("not one warning") };
    assert_says(warning, &["spills", "`#[tile_kernel(worker_warps = 8)]`, or smaller tiles"]);
    assert_says(warning, &["warning: High register usage\n --> src/kernels.rs:"]);

    function.hints.push(EntryHints { worker_warps: Some(8), ..EntryHints::default() });
    assert_eq!(crate::spill_remedy(&function, Some(SM_90)), "try smaller tiles");
}

#[test]
fn each_dumped_stage_is_printed_even_on_a_warm_cache() {
    let mut rig = Rig::stand_in("succeed");
    rig.compile(Sample::default()).unwrap();
    rig.settings.dump = crate::settings::DumpStages { ir: true, bytecode: true, timing: true };
    let compiler = rig.compiler();
    compiler.compile(&Sample::default().build(), SM_90, None).unwrap();
    let [ir, bytecode, timing] = &compiler.console.transcript()[..] else { panic!("not three") };
    assert_says(ir, &["Tile IR of app::kernels::scale<f32, 128>", "mulf"]);
    assert_says(bytecode, &["bytecode 13.5 of", "mulf"]);
    assert_says(timing, &["for sm_90", "disk cache"]);
}
