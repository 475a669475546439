//! A kernel that `tileiras` fails on is compiled in a more cautious form.

use super::rig::*;
use crate::{
    Attempt, CautiousForm, DebugInfo, Error, cache::Entry, diagnostics::disassemble, known_good,
    process::Ending, symbol::mangle,
};
use cutile_ir::{
    Function,
    legalize::{Target, legalize},
};
use std::{fs, time::Duration};

/// It has hints, and leaves the compiler free to use TMA.
fn kernel() -> Function {
    let text = r#"
entry @hinted(%in: tile<ptr<f16>>, %out: tile<ptr<f32>>, %i: tile<i32>) hints<sm_90 = {occupancy = 2}> loc("hinted.rs":1:1) {
  %input = make_tensor_view %in : tensor_view<16x16xf16, strides=[16,1]>
  %input_tiles = make_partition_view %input : partition_view<tile=(16x16), tensor_view<16x16xf16, strides=[16,1]>>
  %a, %loaded = load_view_tko %input_tiles, %i, %i hints<sm_90 = {latency = 3}> : tile<16x16xf16>, token
  %zeros = constant 0.0 : tile<16x16xf32>
  %product = mmaf %a, %a, %zeros : tile<16x16xf32>
  %output = make_tensor_view %out : tensor_view<16x16xf32, strides=[16,1]>
  %output_tiles = make_partition_view %output : partition_view<tile=(16x16), tensor_view<16x16xf32, strides=[16,1]>>
  %stored = store_view_tko %product, %output_tiles, %i, %i : token
  return
}"#;
    Function { name: mangle(&["app", "hinted"], &[], ""), ..parse(text) }
}

fn parse(text: &str) -> Function {
    cutile_ir::parse(text).unwrap().functions.remove(0)
}

/// Shell conditions on the bytecode, which spells out the name of each hint that it has.
const HAS_HINTS: &str = "grep -q -e occupancy -e latency kernel.tileirbc";
const HAS_TMA: &str = "! grep -q allow_tma kernel.tileirbc";

/// With a compiler that crashes on the kernels for which `condition` holds.
fn crashing_if(condition: &str) -> Rig {
    Rig::stand_in(&format!(
        "is_known_good && succeed; ulimit -c 0; if {condition}; then kill -SEGV $$; fi; succeed"
    ))
}

fn files_ending(rig: &Rig, extension: &str) -> Vec<std::path::PathBuf> {
    let mut files = files_in(rig.path("home/.cache/cutile/kernels-v1"));
    files.retain(|file| file.extension().is_some_and(|own| own == extension));
    files
}

#[test]
fn the_first_form_that_compiles_is_taken_and_changes_no_more_than_it_says() {
    let mut original = kernel();
    legalize(&mut original, &Target { arch: SM_90, release: None, skipped: Vec::new() }).unwrap();
    let has_either = format!("{HAS_HINTS} || {HAS_TMA}");
    for (condition, form, hints, accesses_without_tma) in [
        (HAS_HINTS, CautiousForm::NoHints, 0, 0),
        (HAS_TMA, CautiousForm::NoTma, 2, 2),
        (&has_either, CautiousForm::NoHintsOrTma, 0, 2),
    ] {
        let rig = crashing_if(condition);
        let compiled = rig.compiler().compile(&kernel(), SM_90, None).unwrap();
        assert_eq!(compiled.form, Some(form));
        assert_eq!(&*compiled.symbol, kernel().name);

        let entry =
            Entry::decode(&fs::read(compiled.cache_path.as_deref().unwrap()).unwrap()).unwrap();
        let text = disassemble(&entry.key.bytecode).unwrap();
        let count = |word| text.matches(word).count();
        assert_eq!(count("occupancy = 2") + count("latency = 3"), hints, "{text}");
        assert_eq!(count("allow_tma = false"), accesses_without_tma, "{text}");
        assert_eq!(text.lines().count(), original.to_string().lines().count(), "{text}");
    }
}

/// A product whose right operand is a transposed tile of a ragged tensor.
const TIMES_TRANSPOSE: &str = "
entry @times_transpose(%in: tile<ptr<f16>>, %out: tile<ptr<f32>>, %rows: tile<i32>, %i: tile<i32>) {
  %aligned = assume %in div_by<16> : tile<ptr<f16>>
  %input = make_tensor_view %aligned, %rows : tensor_view<?x128xf16, strides=[128,1]>
  %input_tiles = make_partition_view %input : partition_view<tile=(64x64), padding_value = zero, tensor_view<?x128xf16, strides=[128,1]>>
  %b, %loaded = load_view_tko %input_tiles, %i, %i : tile<64x64xf16>, token
  %transposed = permute %b [1, 0] : tile<64x64xf16>
  %ones = constant 1.0 : tile<64x64xf16>
  %zeros = constant 0.0 : tile<64x64xf32>
  %product = mmaf %ones, %transposed, %zeros : tile<64x64xf32>
  %output = make_tensor_view %out : tensor_view<64x64xf32, strides=[64,1]>
  %output_tiles = make_partition_view %output : partition_view<tile=(64x64), tensor_view<64x64xf32, strides=[64,1]>>
  %stored = store_view_tko %product, %output_tiles, %i, %i : token
  return
}";

#[test]
fn a_form_gets_the_workarounds_that_the_original_did_not_need() {
    let mut original = parse(TIMES_TRANSPOSE);
    legalize(&mut original, &Target { arch: SM_90, release: None, skipped: Vec::new() }).unwrap();
    assert!(original.to_string().contains("permute"), "{original}");

    // Without TMA, `tileiras` would read past the edge of a ragged operand that is permuted.
    let rig = crashing_if(HAS_TMA);
    let compiled = rig.compiler().compile(&original, SM_90, None).unwrap();
    assert_eq!(compiled.form, Some(CautiousForm::NoTma));
    let entry = Entry::decode(&fs::read(compiled.cache_path.as_deref().unwrap()).unwrap()).unwrap();
    let text = disassemble(&entry.key.bytecode).unwrap();
    assert!(!text.contains("permute") && !text.contains("dim_map"), "{text}");
}

#[test]
fn a_fallback_warns_once_and_leaves_a_dump_of_the_original() {
    let mut rig = crashing_if(HAS_HINTS);
    rig.settings.cache_size = 0;
    let compiler = rig.compiler();
    for _ in 0..2 {
        compiler.compile(&kernel(), SM_90, None).unwrap();
    }
    let [dump] = &files_in(rig.path("dumps"))[..] else { panic!("not one dump") };
    assert_says(String::from_utf8_lossy(&fs::read(dump).unwrap()), &["occupancy = 2", "signal 11"]);
    let [warning] = &compiler.console.transcript()[..] else { panic!("not one warning") };
    assert_says(warning, &["SIGSEGV", "app::hinted`", "without its hints", "hinted.rs:1"]);
    assert_says(warning, &[dump.to_str().unwrap()]);
}

#[test]
fn a_kernel_that_fails_only_in_a_debug_build_is_optimized() {
    let rig = crashing_if(r#"echo "$*" | grep -q -e -O0"#);
    let compiler = rig.compiler();
    let compiled = compiler.compile(&kernel(), SM_90, Some(DebugInfo::Full)).unwrap();
    assert_eq!(compiled.form, Some(CautiousForm::Optimized));
    let entry = Entry::decode(&fs::read(compiled.cache_path.as_deref().unwrap()).unwrap()).unwrap();
    assert_eq!(entry.key.flags, ["--gpu-name=sm_90", "-O3", "--lineinfo"]);
    let [warning] = &compiler.console.transcript()[..] else { panic!("not one warning") };
    assert_says(warning, &["with optimization", "harder to debug"]);
}

#[test]
fn a_later_process_does_not_pay_for_the_crash() {
    let rig = crashing_if(HAS_TMA);
    rig.compiler().compile(&kernel(), SM_90, None).unwrap();
    let first = rig.compilations();

    let later = rig.compiler();
    let compiled = later.compile(&kernel(), SM_90, None).unwrap();
    assert!(compiled.is_from_cache);
    assert_eq!(compiled.form, Some(CautiousForm::NoTma));
    assert_eq!(rig.compilations(), first);
    assert_eq!(later.console.transcript(), [""; 0]);

    // With the cubin evicted, only the form that worked is compiled again.
    fs::remove_file(compiled.cache_path.as_deref().unwrap()).unwrap();
    assert!(!rig.compiler().compile(&kernel(), SM_90, None).unwrap().is_from_cache);
    assert_eq!(rig.compilations(), first + 1);
    assert_eq!(files_in(rig.path("dumps")).len(), 1);
}

#[test]
fn a_damaged_note_costs_one_more_crash_and_clearing_the_cache_removes_it() {
    let rig = crashing_if(HAS_TMA);
    rig.compiler().compile(&kernel(), SM_90, None).unwrap();
    let [note] = &files_ending(&rig, "fallback")[..] else { panic!("not one note") };
    let whole = fs::read(note).unwrap();
    fs::write(note, &whole[1..]).unwrap();
    rig.compiler().compile(&kernel(), SM_90, None).unwrap();
    assert_eq!(fs::read(note).unwrap(), whole);

    rig.compiler().cache().unwrap().clear().unwrap();
    assert!(!note.exists());
}

#[test]
fn a_new_compiler_is_given_the_original_again() {
    let rig = crashing_if(HAS_TMA);
    rig.compiler().compile(&kernel(), SM_90, None).unwrap();
    let script = fs::read_to_string(rig.path("bin/tileiras")).unwrap();
    rig.script("bin/tileiras", &script.replace(HAS_TMA, "false"));
    let compiled = rig.compiler().compile(&kernel(), SM_90, None).unwrap();
    assert_eq!(compiled.form, None);
}

#[test]
fn a_failure_that_does_not_repeat_slows_nothing_down() {
    for crash_dumps in [true, false] {
        let mut rig = crashing_if(r#"mkdir "$here/has-crashed""#);
        rig.settings.crash_dumps = crash_dumps;
        let compiled = rig.compiler().compile(&kernel(), SM_90, None).unwrap();
        assert_eq!(compiled.form, None);
        assert_eq!(files_ending(&rig, "fallback").len(), 0);
    }
}

#[test]
fn if_every_form_fails_the_error_is_that_of_the_original() {
    let rig = Rig::stand_in(&format!(
        "is_known_good && succeed; {HAS_HINTS} && {HAS_TMA} && exit 5; exit 6"
    ));
    let error = rig.compiler().compile(&kernel(), SM_90, None).unwrap_err();
    assert!(matches!(error, Error::Exited { code: 5, .. }), "{error}");
    assert_says(error, &["fails without TMA too", "fails without its hints or TMA too"]);
    assert_eq!(files_ending(&rig, "fallback").len(), 0);
}

#[test]
fn no_form_is_tried_after_a_timeout_or_on_a_broken_installation() {
    let hangs = format!("is_known_good && succeed; {HAS_HINTS} && exec sleep 600; succeed");
    for body in [&hangs, "exit 5"] {
        let mut rig = Rig::stand_in(body);
        rig.settings.compiler_timeout = Duration::from_secs(2);
        rig.compiler().compile(&kernel(), SM_90, None).unwrap_err();
        assert_eq!(rig.compilations(), 2, "the kernel, and the known-good one");
    }
}

#[test]
fn a_form_that_times_out_is_the_last() {
    let mut rig = Rig::stand_in(&format!("{HAS_HINTS} && exit 5; exec sleep 600"));
    rig.settings.compiler_timeout = Duration::from_secs(2);
    let attempt = rig.compiler().attempt(&kernel(), SM_90, None, &CautiousForm::ALL);
    assert!(matches!(attempt, Ok(Attempt::Failed(failure)) if failure.ending == Ending::Exited(5)));
    assert_eq!(rig.compilations(), 2);
}

#[test]
fn an_attempt_says_what_happened_and_leaves_no_trace() {
    let rig = crashing_if(HAS_HINTS);
    let compiler = rig.compiler();
    let attempt = |function: &Function, forms: &[CautiousForm]| {
        compiler.attempt(function, SM_90, None, forms).unwrap()
    };
    assert!(matches!(attempt(&known_good(), &CautiousForm::ALL), Attempt::Compiled(_)));
    assert!(matches!(attempt(&kernel(), &[]), Attempt::Failed(_)));
    let Attempt::FellBack { compiled, form, failure } = attempt(&kernel(), &CautiousForm::ALL)
    else {
        panic!("no fallback")
    };
    assert_eq!(&*compiled.cubin, STORED_ENTRY);
    assert_eq!(form, CautiousForm::NoHints);
    assert_eq!(failure.ending, Ending::Signaled(11));

    assert_eq!(rig.compilations(), 1 + 1 + 2);
    assert_eq!(compiler.console.transcript(), [""; 0]);
    assert_eq!(files_in(rig.path("dumps")).len(), 0);
    assert_eq!(files_ending(&rig, "cubin").len() + files_ending(&rig, "fallback").len(), 0);
}
