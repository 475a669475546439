//! `symbols`, `addr2line`, `explain` and `gdb`.

use crate::{home::Home, sample::Sample, symbol::GenericArg};
use cutile_ir::Arch;
use cutile_toolchain::{
    Compiler, Settings,
    debug_info::Cubin,
    debugger::{BREAK_HOOK, BREAK_VARIABLE},
};
use serde_json::json;
use std::{hint::black_box, io::Write, process::Command};

const NARROW: &[GenericArg<'_>] = &[GenericArg::Type("f32"), GenericArg::Int(64)];
const OTHER: &[&str] = &["app", "other", "scale"];

#[test]
fn symbols_and_addresses_lead_back_to_the_source() {
    let home = Home::new();
    let compiled = home.compile(&home.sample().build(), 90).unwrap();
    home.compile(&Sample { path: OTHER, first_line: 21, ..home.sample() }.build(), 80).unwrap();
    let symbol = &*compiled.symbol;
    let source = home.path("src/kernels.rs").display().to_string();

    let listed = home.run(&["symbols", "kernels::*<f32"]);
    let listed =
        listed.expect(0, &[symbol, "app::kernels::scale<f32, 128>", &format!("{source}:1")]);
    assert_eq!(listed.stdout.lines().count(), 2);
    assert_eq!(home.run(&["symbols", "--arch", "sm_80", "--json"]).json(0)[0]["line"], 21);
    home.run(&["symbols", "gemm"]).expect(1, &["no kernel in the cache matches `gemm`"]);
    home.run(&["symbols", "scale", "--arch", "sm_120"]).expect(1, &["matches `scale` for sm_120"]);
    assert_eq!(home.run(&["addr2line", "gemm+0x10", "--json"]).json(1)["frames"], json!([]));
    home.write("k.cubin", &compiled.cubin);
    home.run(&["symbols", "--cubin", "k.cubin"]).expect(0, &[symbol]);
    home.run(&["symbols", "--cubin", "src/kernels.rs"]).expect(2, &["not a readable cubin"]);

    let cubin = Cubin::parse(&compiled.cubin).unwrap();
    let kernel = &cubin.kernels()[0];
    let offset = (0..kernel.code_bytes()).find(|&at| kernel.frames_at(at).len() == 2).unwrap();
    let address = format!("at void app::kernels::scale<f32, (int)128>(a16)+{offset:#x}");
    let expected = format!(
        "times at {source}:7\n  inlined into app::kernels::scale<f32, 128> at {source}:4\n"
    );
    home.run(&["addr2line", &address]).expect(0, &[&expected]);
    let found =
        home.run(&["addr2line", "--json", "--cubin", "k.cubin", symbol, &format!("{offset:x}")]);
    assert_eq!(found.json(0)["frames"][1]["line"], 4);
    home.run(&["addr2line", "scale+0x10"]).expect(2, &["could be any of these", symbol]);
    home.run(&["addr2line", symbol, "0xffffff"]).expect(2, &["is outside"]);
}

#[test]
fn explain_puts_each_remark_under_its_line() {
    let home = Home::new();
    home.compile(&home.sample().build_mma(16), 90).unwrap();
    let text = home
        .run(&["explain", "scale"])
        .expect(0, &["registers:", "shared memory:", "spills:"])
        .stdout;
    let under = text.split_once("4 |     at.store(times(tile));\n").unwrap().1;
    let remark = under.lines().find(|line| line.contains("Tensor Cores")).unwrap();
    assert!(remark.starts_with(&format!("  | {:13}^ ", "")), "{text}");
    assert!(text.ends_with("5 | }\n"), "{text}");

    home.run(&["explain", "gemm"]).expect(1, &["no kernel in the cache matches `gemm`"]);
    let kernels = home.run(&["explain", "kernels::", "--json"]).json(0);
    let remarks = kernels[0]["remarks"].as_array().unwrap();
    assert!(remarks.iter().any(|remark| remark["line"] == 4 && remark["column"] == 14));
    assert!(remarks.iter().all(|remark| remark["file"] == kernels[0]["file"]), "{kernels}");
    home.write("src/kernels.rs", "");
    home.run(&["explain", "scale"]).expect(0, &["the source has moved or changed", "line 4: "]);
}

#[test]
fn gdb_starts_the_debugger_in_full_debug_mode_with_the_programs_arguments_intact() {
    let home = Home::new();
    let echo = r#"echo "$CUTILE_DEBUG $CUTILE_GDB_BREAK"; printf '[%s]' "$@"; cat "$5"; exit 7"#;
    home.script("cuda/bin/cuda-gdb", echo);
    let toolkit = home.path("cuda/bin").display().to_string() + ":/usr/bin:/bin";
    let args = ["gdb", "--break", "a::k", "--", "./program", "two words", "--ex"];
    let parts = ["full a::k", "[--args][./program][two words][--ex]", BREAK_HOOK];
    home.run_with(&[("PATH", &toolkit)], &args).expect(7, &parts);
    home.run(&["gdb", "--break", "k", "--", "./program"]).expect(2, &["a whole path"]);
    home.run(&["gdb", "--debugger", "/nowhere", "--", "./program"]).expect(2, &["cannot run"]);
}

/// Host functions that have the symbols of three kernels, so that plain gdb can stop in them.
macro_rules! stand_ins {
    ($($name:ident = $symbol:literal;)*) => {$(
        // SAFETY: nothing else defines this symbol.
        #[unsafe(export_name = $symbol)]
        #[inline(never)]
        extern "C" fn $name() {
            black_box($symbol);
        }
    )*};
}

stand_ins! {
    wide = "_ZN3app7kernels5scaleI3f32Li128EEEv3a16";
    narrow = "_ZN3app7kernels5scaleI3f32Li64EEEv3a16";
    other = "_ZN3app5other5scaleI3f32Li128EEEv3a16";
}

#[test]
fn gdb_stops_in_every_specialization_of_exactly_that_path_on_a_cold_cache() {
    let wide_sample = Sample::default();
    if std::env::var_os(BREAK_VARIABLE).is_some() {
        // This is the program under the debugger.
        let launches: [(_, extern "C" fn()); 4] = [
            (Sample { path: OTHER, ..wide_sample }, other),
            (wide_sample, wide),
            (Sample { generics: NARROW, ..wide_sample }, narrow),
            (wide_sample, wide),
        ];
        for (sample, launch) in launches {
            Compiler::new(Settings::from_env().unwrap())
                .compile(&sample.build(), Arch(90), None)
                .unwrap();
            black_box(launch)();
        }
        return;
    }
    if Command::new("gdb").arg("--version").output().is_err() {
        return writeln!(std::io::stderr(), "skipped: gdb is not installed").unwrap();
    }
    let program = std::env::current_exe().unwrap();
    let test = std::thread::current();
    let mut args = vec!["gdb", "--debugger", "gdb", "--batch", "--break", "app::kernels::scale"];
    args.extend(["run", "continue", "continue", "continue"].into_iter().flat_map(|c| ["--ex", c]));
    args.extend(["--ex", "info breakpoints", "--", program.to_str().unwrap()]);
    args.extend(["--exact", test.name().unwrap()]);
    let text = Home::new().run(&args).expect(0, &["exited normally"]).stdout;
    let stops =
        text.lines().filter_map(|line| line.split_once("hit Breakpoint ")?.1.split(',').next());
    assert_eq!(stops.collect::<Vec<_>>(), ["2", "3", "2"], "{text}");
    assert!(!text.contains("Breakpoint 4"), "{text}");
}

#[test]
fn explain_does_without_remarks_where_the_compiler_has_none() {
    let mut home = Home::new();
    home.write("good.cubin", home.compile(&home.sample().build(), 100).unwrap().cubin);
    let old = r#"case $* in --version) echo V13.2.1; exit ;; --*|*--remarks*) exit 1 ;; esac
        cp "$(dirname "$0")/good.cubin" kernel.cubin"#;
    home.tileiras = home.script("tileiras", old);
    home.compile(&home.sample().build(), 100).unwrap();
    home.run(&["explain", "scale"]).expect(0, &["registers:", "remarks need tileiras 13.3"]);
}

#[test]
fn explain_says_that_a_kernel_is_a_fallback() {
    let mut home = Home::new();
    let mut function = home.sample().build();
    home.compile(&function, 90).unwrap();
    assert!(home.run(&["explain", "scale", "--json"]).json(0)[0]["fallback"].is_null());

    let real = home.tileiras.display();
    let broken = format!("grep -qs occupancy kernel.tileirbc && exit 5\nexec '{real}' \"$@\"");
    home.tileiras = home.script("tileiras", &broken);
    function.hints.push(cutile_ir::EntryHints { occupancy: Some(2), ..Default::default() });
    home.compile(&function, 90).unwrap();
    home.run(&["explain", "scale"]).expect(0, &["fallback:      compiled without its hints"]);
}

#[test]
fn gdb_finds_the_kernels_of_a_stripped_program_and_names_a_path_that_matched_none() {
    if std::env::var_os(BREAK_VARIABLE).is_some() {
        // This is the program under the debugger.
        let function = Sample::default().build();
        Compiler::new(Settings::from_env().unwrap()).compile(&function, Arch(90), None).unwrap();
        return;
    }
    if Command::new("gdb").arg("--version").output().is_err() {
        return writeln!(std::io::stderr(), "skipped: gdb is not installed").unwrap();
    }
    let home = Home::new();
    let mut strip = Command::new("strip");
    strip.arg(std::env::current_exe().unwrap()).arg("-o").arg(home.path("stripped"));
    assert!(strip.status().unwrap().success());
    let test = std::thread::current();
    let mut args = vec!["gdb", "--debugger", "gdb", "--batch", "--ex", "run"];
    args.extend(["--break", "app::kernels::typo", "--break", "app::kernels::scale"]);
    args.extend(["--", "./stripped", "--exact", test.name().unwrap()]);
    // Stripping took the stand-ins' names too, so the breakpoint waits for a cubin that has it.
    let set = "Breakpoint 2 (_ZN3app7kernels5scaleI3f32Li128EEEv3a16) pending";
    let text = home.run(&args).expect(0, &[set, "exited normally"]).stdout;
    let warnings = Vec::from_iter(text.lines().filter(|line| line.contains("matched no kernel")));
    assert!(warnings.len() == 1 && warnings[0].contains("`--break app::kernels::typo`"), "{text}");
}
