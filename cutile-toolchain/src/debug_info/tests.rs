use super::*;
use crate::{
    DebugInfo,
    tests::{rig::*, sample::Sample},
    tileiras::flags,
};
use cutile_ir::{
    Arch, Module, Version, bytecode,
    variables::{Frames, Variable, VariableKind, VariableType},
};
use std::{collections::BTreeSet, path::Path, time::Duration};

fn compile(sample: Sample<'_>, arch: Arch, debug: DebugInfo) -> KernelInfo {
    let rig = Rig::real();
    let compiled = rig.compiler().compile(&sample.build(), arch, Some(debug)).unwrap();
    Cubin::parse(&compiled.cubin).unwrap().kernel(&compiled.symbol).unwrap().clone()
}

/// The distinct stacks of lines over all instructions.
fn stacks(kernel: &KernelInfo) -> BTreeSet<Vec<u32>> {
    let lines = |offset| kernel.frames_at(offset).iter().map(|frame| frame.line).collect();
    (0..kernel.code_bytes()).step_by(16).map(lines).collect()
}

#[test]
fn instructions_have_their_lines_and_the_calls_that_inlined_them() {
    let sample = Sample { first_line: 11, ..Sample::default() };
    for (arch, debug) in [(80, DebugInfo::Line), (100, DebugInfo::Line), (90, DebugInfo::Full)] {
        let kernel = compile(sample, Arch(arch), debug);
        assert_eq!(kernel.rust_path().unwrap(), "app::kernels::scale<f32, 128>");
        let location = kernel.location().unwrap();
        assert_eq!((&*location.file, location.line), (Path::new("/project/src/kernels.rs"), 11));
        let stacks = stacks(&kernel);
        for stack in [&[13][..], &[17, 14], &[14]] {
            assert!(stacks.contains(stack), "sm_{arch} {debug:?} lacks {stack:?}: {stacks:?}");
        }
        let mut frames = (0..kernel.code_bytes()).step_by(16).flat_map(|at| kernel.frames_at(at));
        assert!(frames.all(|frame| frame.file == location.file), "a helper's path is whole too");
        assert_eq!(kernel.frames_at(kernel.code_bytes()), []);
        assert_eq!(kernel.frames_at(u64::MAX), []);
        assert!(matches!(kernel.registers(), Some(4..=64)) && kernel.stack_bytes() == 0);
    }
}

#[test]
fn a_full_build_has_a_subprogram_with_the_functions_name_even_if_it_is_not_ascii() {
    let path = &["größe", "{{closure}}", "矩阵"];
    let sample = Sample { path, directory: "/pró ject", helper: "mäl", ..Sample::default() };
    let kernel = compile(sample, SM_90, DebugInfo::Full);
    assert_eq!(kernel.rust_path().unwrap(), "größe::{{closure}}::矩阵<f32, 128>");
    let file = "/pró ject/src/kernels.rs".into();
    assert_eq!(
        kernel.subprogram(),
        Some(&SourceFrame { function: Some("矩阵".into()), file, line: 1 })
    );
}

#[test]
fn a_build_without_debug_info_has_only_the_symbol() {
    let kernel = compile(Sample::default(), SM_90, DebugInfo::None);
    assert_eq!((kernel.location(), stacks(&kernel)), (None, BTreeSet::from([vec![]])));
}

#[test]
fn each_kernel_of_one_cubin_has_its_own_lines() {
    let samples = [
        Sample::default(),
        Sample { path: &["app", "other"], helper: "twice", first_line: 101, ..Sample::default() },
    ];
    let module = Module { functions: samples.map(Sample::build).into(), globals: Vec::new() };
    let bytes = bytecode::write(&module, Version::V13_3).unwrap();
    let rig = Rig::real();
    let flags = flags(SM_90, DebugInfo::Line);
    let run = rig.compiler().run(&bytes, &flags, Duration::MAX).unwrap();
    let cubin = Cubin::parse(&run.result.unwrap()).unwrap();
    for (function, first) in module.functions.iter().zip([1, 101]) {
        let stacks = stacks(cubin.kernel(&function.name).unwrap());
        assert!(stacks.contains(&vec![first + 6, first + 3]), "{stacks:?}");
        assert!(stacks.iter().flatten().all(|line| (first..first + 8).contains(line)));
    }
}

#[test]
fn a_damaged_cubin_gives_an_error_or_an_answer_but_no_panic() {
    let host = std::fs::read("/bin/sh").unwrap();
    for bytes in [&[][..], b"\x7fELF", &STORED_ENTRY[..1000], &host] {
        assert_says(Cubin::parse(bytes).unwrap_err(), &["not a readable cubin"]);
    }
    let rig = Rig::real();
    let full = rig.compiler().compile(&Sample::default().build(), SM_90, Some(DebugInfo::Full));
    for whole in [STORED_ENTRY, &full.unwrap().cubin] {
        let mut refused = 0;
        for at in (0..whole.len()).step_by(11) {
            let mut bytes = whole.to_vec();
            bytes[at] ^= [0xff, 0x80, 0x01][at % 3];
            match Cubin::parse(&bytes) {
                Ok(cubin) => {
                    cubin.kernels().iter().for_each(|k| drop((k.location(), k.frames_at(96))))
                }
                Err(_) => refused += 1,
            }
        }
        assert!(refused > 0);
    }
}

/// Bytecode has no name of a variable, so these two kernels have the same.
#[test]
fn the_cache_tells_kernels_apart_by_their_variables() {
    let rig = Rig::real();
    let with_variable = |name: &str| {
        let mut function = Sample::default().build();
        let ty = VariableType::Struct { name: "Unit".into(), fields: Vec::new() };
        let variable = Variable { name: name.into(), kind: VariableKind::Local, ty, line: 2 };
        function.variables.all.push(variable);
        let frames = Frames::add_to(&mut function).unwrap();
        rig.compiler().compile_with_variables(&function, &frames, SM_90).unwrap().is_from_cache
    };
    assert_eq!(["before", "after", "before"].map(with_variable), [false, false, true]);
}

#[test]
fn adding_variables_keeps_the_code_and_never_panics_on_a_damaged_cubin() {
    let mut function = Sample::default().build();
    let frames = Frames::add_to(&mut function).unwrap();
    let rig = Rig::real();
    let plain = rig.compiler().compile(&function, SM_90, Some(DebugInfo::Full)).unwrap().cubin;
    let finished = add_variables(&plain, &function, &frames).unwrap();
    let code = format!(".text.{}", function.name);
    let [before, after] =
        [&plain[..], &finished].map(|it| elf::File::parse(it).unwrap().section(&code));
    assert!(before == after && !before.unwrap().is_empty());

    let is_refused = |&at: &usize| {
        let mut bytes = plain.to_vec();
        bytes[at] ^= [0xff, 0x80, 0x01][at % 3];
        add_variables(&bytes, &function, &frames).is_err()
    };
    assert!((0..plain.len()).step_by(11).filter(is_refused).count() > 0);
}
