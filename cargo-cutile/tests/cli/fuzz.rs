//! `cargo cutile fuzz`, with no GPU, with a stand-in for one, and with a real one.

use crate::home::Home;
use cutile_ir::legalize::WORKAROUNDS;
use std::{fs, path::Path};

const NO_GPU: [&str; 3] = ["fuzz", "--arch", "sm_90"];

/// Each saved failure of `tileiras`, after the names of the workarounds that keep it away.
///
/// A file's name starts with one. If another would do as well, that follows after a `+`.
fn faults() -> Vec<(Vec<&'static str>, String)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/faults");
    let workaround = |part: &str| {
        let names = WORKAROUNDS.iter().map(|workaround| workaround.name);
        let longest = names.filter(|name| part.starts_with(name)).max_by_key(|name| name.len());
        longest.unwrap_or_else(|| panic!("{part} names no workaround"))
    };
    let fault = |entry: std::io::Result<fs::DirEntry>| {
        let path = entry.unwrap().path();
        let name = path.file_name().unwrap().to_str().unwrap();
        (name.split('+').map(workaround).collect(), path.display().to_string())
    };
    fs::read_dir(folder).unwrap().map(fault).collect()
}

fn fault(name: &str) -> String {
    format!("{}/tests/faults/{name}.tir", env!("CARGO_MANIFEST_DIR"))
}

#[test]
fn our_passes_keep_the_meaning_of_generated_kernels_and_tileiras_compiles_a_sample() {
    let options = ["--seed", "1", "--count", "600", "--compile-every", "20", "--json"];
    let report = Home::new().run(&[&NO_GPU[..], &options].concat()).json(0);
    assert_eq!([&report["programs"], &report["compiled"], &report["launched"]], [600, 30, 0]);
}

#[test]
fn a_run_goes_on_from_the_kernels_that_it_skips() {
    // Of the numbers 5 to 9, none is a multiple of 10. The first five would have had one.
    let options =
        ["--seed", "1", "--count", "10", "--skip", "5", "--compile-every", "10", "--json"];
    let report = Home::new().run(&[&NO_GPU[..], &options].concat()).json(0);
    assert_eq!([&report["programs"], &report["compiled"]], [5, 0]);
}

#[test]
fn every_saved_fault_compiles() {
    let faults = faults();
    let files = faults.iter().map(|(_, file)| file.as_str());
    let args: Vec<&str> = NO_GPU.into_iter().chain(["--json"]).chain(files).collect();
    assert_eq!(Home::new().run(&args).json(0)["compiled"], faults.len());
}

#[test]
#[ignore = "needs a GPU"]
fn every_saved_fault_is_right_on_the_gpu_but_not_without_its_workaround() {
    let home = Home::new();
    let faults = faults();
    let files = faults.iter().map(|(_, file)| file.as_str());
    let all = Vec::from_iter(["fuzz", "--shrink", "0"].into_iter().chain(files));
    home.run(&all).expect(0, &[&format!("{} on the GPU", faults.len())]);

    let is_right_without = |(workarounds, file): &&(Vec<&str>, String)| {
        let skip = [("CUTILE_SKIP_WORKAROUNDS", &*workarounds.join(","))];
        home.run_with(&skip, &["fuzz", "--shrink", "0", file]).status != 1
    };
    // A hang takes ten seconds to notice, so several run at a time.
    let still_right: Vec<_> = std::thread::scope(|scope| {
        let check =
            |some| scope.spawn(move || Vec::from_iter(<[_]>::iter(some).filter(is_right_without)));
        let threads = Vec::from_iter(faults.chunks(6).map(check));
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert!(still_right.is_empty(), "right without their workarounds: {still_right:#?}");
}

/// Its loop goes on only in block 0. There, a test of the block's index alone is one that the compiler can decide.
#[test]
#[ignore = "needs a GPU"]
fn a_workaround_holds_in_a_branch_for_one_block() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mended/select-in-block-zero.tir");
    Home::new().run(&["fuzz", "--shrink", "0", file]).expect(0, &["1 on the GPU"]);
}

#[test]
fn a_failure_is_shrunk_and_saved_in_a_file_that_shows_it_again() {
    let home = Home::new();
    let skip = [("CUTILE_SKIP_WORKAROUNDS", "scans")];
    let generated = fault("scans-as-generated");
    let options = ["--json", "--shrink", "1000", "-o", "found", &generated];
    let report = home.run_with(&skip, &[&NO_GPU[..], &options].concat()).json(1);

    let kind = &report["kinds"][0];
    assert_eq!(kind["kind"], "tileiras died of SIGSEGV (signal 11): cat, scan");
    let ops = |key: &str| kind["findings"][0][key].as_u64().unwrap();
    assert!(ops("ops_before") > 150 && ops("ops_after") < 20, "{kind}");

    let again = [&NO_GPU[..], &["--shrink", "0", "found/scans-as-generated-shrunk.tir"]].concat();
    home.run_with(&skip, &again).expect(1, &["1 × tileiras died of SIGSEGV", "1 did not compile"]);
    home.run(&again).expect(0, &["0 did not compile"]);
}

#[test]
fn a_campaign_goes_on_after_wrong_values_lost_contexts_crashes_and_hangs() {
    let home = Home::new();
    let folder = &home.mock_driver();

    let file = fault("handed-on");
    for (failure, count, kind) in [
        ("", 2, "wrong values"),
        ("fault", 6, "CUDA_ERROR_ILLEGAL_ADDRESS"),
        ("crash", 6, "the driver crashed"),
        ("hang", 2, "a hang"),
    ] {
        let args = [vec!["fuzz", "--shrink", "0", "-j", "2"], vec![&file; count]].concat();
        let variables = [("LD_LIBRARY_PATH", folder.as_str()), ("MOCK_FAILURE", failure)];
        let expected = [&format!("{count} × {kind}: for")[..], &format!("{count} on the GPU")];
        home.run_with(&variables, &args).expect(1, &expected);
    }
}

#[test]
fn a_file_that_is_no_case_is_an_error_that_says_why() {
    let home = Home::new();
    let good = fs::read_to_string(fault("handed-on")).unwrap();
    let run = |text: &str| {
        home.write("case.tir", text);
        home.run(&[&NO_GPU[..], &["case.tir"]].concat())
    };
    run(&format!("\u{feff}{}", good.replace('\n', "\r\n"))).expect(0, &["1 programs"]);
    for (old, new, problem) in [
        ("// launch:", "//", "no line starts with `// launch: `"),
        ("\"grid\":[1,1,1]", "\"grid\":[0,1,1]", "its grid must have 1 to"),
        ("\"offset\":0", "\"offset\":99999999999", "a tensor may span"),
        ("\"elem\":\"f32\"", "\"elem\":\"f64\"", "is no such tensor"),
        ("\"arguments\":[", "\"arguments\":[7,", "arguments for"),
        ("continue", "go_on", "go_on"),
        ("mulf", "atan2", "it has no one right answer"),
    ] {
        assert!(good.contains(old), "{old}");
        run(&good.replace(old, new)).expect(2, &["case.tir", problem]);
    }
}
