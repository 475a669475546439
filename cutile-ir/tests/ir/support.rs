//! What a target lacks is named, with what it would take.

use crate::{builder::Builder, cases, kernels};
use cutile_ir::{Version::*, *};

fn complaint(function: &Function, arch: u16, version: Version) -> Option<String> {
    let error = check_support(function, Some(Arch(arch)), version).err()?;
    assert!(!error.frames.is_empty());
    Some(format!("{} requires {}", error.feature, error.requires))
}

#[test]
fn a_feature_is_refused_just_below_the_version_that_has_it() {
    for (line, feature, since) in [
        ("atan2 : f32 f32 -> f32", "`atan2`", V13_2),
        ("for unsigned_bounds : i32 i32 i32 ->", "`for` with `unsigned`", V13_2),
        ("exp round=approx : f32 -> f32", "`exp` with `approx`", V13_3),
        ("exti : 4xi4 -> 4xi8", "the type i4", V13_3),
        ("ftoi saturate : f32 -> i32", "`ftoi` with `saturating`", V13_4),
        ("ftof round=zero : f32 -> f16", "converting f32 to f16 with `zero`", V13_4),
    ] {
        let function = cases::parse(line).remove(0).function;
        let before = Version::ALL[since as usize - 2];
        let message = format!(
            "{feature} requires tileiras {since} or later, but the bytecode version is {before}"
        );
        assert_eq!(complaint(&function, 100, before), Some(message.clone()));
        assert_eq!(complaint(&function, 100, since), None);
        let error = bytecode::write_function(&function, before).unwrap_err();
        assert!(error.to_string().starts_with(&message), "{error}");
    }
}

#[test]
fn a_feature_is_refused_on_the_architecture_before_the_first_that_has_it() {
    let atomic = "atomic_rmw_tko order=relaxed scope=sys mode=addf : *bf16 bf16 -> bf16 token";
    for (line, feature, version, before, since) in [
        ("ftof : f32 -> f8E4M3FN", "the type f8E4M3FN", V13_5, 88, 89),
        ("ftof : f32 -> f8E5M2", "the type f8E5M2", V13_4, 89, 90),
        ("ftof : 2xf32 -> 2xf4E2M1FN", "the type f4E2M1FN", V13_5, 90, 100),
        (atomic, "an atomic addition of bf16", V13_5, 89, 90),
    ] {
        let function = cases::parse(line).remove(0).function;
        let message =
            format!("{feature} requires sm_{since} or later, but the target is sm_{before}");
        assert_eq!(complaint(&function, before, version), Some(message));
        assert_eq!(complaint(&function, since, version), None);
        assert_eq!(check_support(&function, None, version), Ok(()));
    }
}

#[test]
fn a_hint_that_the_compiler_would_ignore_is_refused() {
    let none = EntryHints::default();
    let check = |hints, arch| {
        complaint(&Function { hints: vec![hints], ..Builder::new("k").finish() }, arch, V13_2)
    };
    for (hints, message) in [
        (EntryHints { ctas: Some(3), ..none }, "`ctas = 3` requires 1, 2, 4, 8 or 16"),
        (EntryHints { ctas: Some(2), ..none }, "`ctas = 2` requires sm_90 or later"),
        (EntryHints { occupancy: Some(0), ..none }, "`occupancy = 0` requires a number from 1"),
        (EntryHints { worker_warps: Some(16), ..none }, "`worker_warps = 16` requires 4 or 8"),
    ] {
        assert!(check(hints, 80).unwrap().contains(message), "{message}");
    }
    let for_hopper =
        EntryHints { arch: Some(Arch(90)), ctas: Some(2), worker_warps: Some(8), ..none };
    assert_eq!((check(for_hopper, 80), check(for_hopper, 90)), (None, None));
    let slow = cases::parse("load_ptr_tko hints=default,?,11 : *f32 -> f32 token").remove(0);
    assert!(complaint(&slow.function, 90, V13_5).unwrap().contains("`latency = 11`"));
}

#[test]
fn what_no_newer_target_would_mend_says_what_it_takes() {
    for (line, message) in [
        ("ftof : f32 -> f8E5M3FNU", "the type f8E5M3FNU requires sm_107"),
        ("reduce identities=0 : 4xtf32 -> tf32", "`reduce` of tf32 requires a conversion"),
        ("scan identities=0 : 4xf8E5M2 -> 4xf8E5M2", "`scan` of f8E5M2 requires a conversion"),
    ] {
        let found = complaint(&cases::parse(line).remove(0).function, 120, V13_5).unwrap();
        assert!(found.starts_with(message), "{found}");
    }
}

#[test]
fn only_13_3_refuses_a_branch_in_a_reduction() {
    let mut function = kernels::nested(1);
    let branch = function.body.insts[0].clone();
    function.body.insts[0] = Inst { op: Opcode::Reduce, ..branch.clone() };
    function.body.insts[0].regions = vec![Block { insts: vec![branch], ..Block::default() }];
    let found = Version::ALL.map(|version| complaint(&function, 100, version).is_some());
    assert_eq!(found, [false, false, true, false, false]);
}
