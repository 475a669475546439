//! The reducer gets far, with few trials, and offers only modules that verify.

use crate::kernels::{count, pipeline};
use crate::{cases, tools::compile};
use cutile_ir::*;

/// The reduced module and the number of trials.
fn shrink(module: Module, fails: impl Fn(&Module) -> bool) -> (Module, usize) {
    assert!(fails(&module));
    let mut trials = 0;
    let reduced = reduce(module, &mut |candidate| {
        assert_eq!(verify(candidate), Ok(()));
        trials += 1;
        fails(candidate)
    });
    assert!(fails(&reduced));
    (reduced, trials)
}

#[test]
fn a_large_kernel_that_fails_on_any_one_op_shrinks_to_ten() {
    let module = Module::from(pipeline("kernel", 10));
    assert!(count(&module, |_| true) > 200);
    let mut insts = Vec::new();
    module.functions[0].body.walk(&mut |inst| insts.push((inst.op, inst.loc)));
    // The ops before and after the stages, and a whole stage in the middle.
    let culprits = [&insts[..6], &insts[100..123], &insts[insts.len() - 2..]].concat();
    for culprit in culprits {
        let fails = |module: &Module| count(module, |inst| (inst.op, inst.loc) == culprit) > 0;
        let (reduced, trials) = shrink(module.clone(), fails);
        let ops = count(&reduced, |_| true);
        println!("{:?}: {ops} ops after {trials} trials", culprit.0);
        assert!(ops <= 10 && trials <= 60, "{culprit:?} after {trials} trials:\n{reduced}");
    }
}

/// Marks values that come from a load 1, and those that then went through a sine 2. Gives the
/// highest mark that a store takes or that leaves `block`.
fn follow(block: &Block, marks: &mut [u8]) -> u8 {
    let mut highest = 0;
    for inst in &block.insts {
        let mut mark = inst.operands.iter().map(|value| marks[value.index()]).max().unwrap_or(0);
        for region in &inst.regions {
            region.args.iter().for_each(|arg| marks[arg.index()] = mark);
            mark = mark.max(follow(region, marks));
        }
        match inst.op {
            Opcode::LoadView => mark = 1,
            Opcode::Sin if mark == 1 => mark = 2,
            _ if inst.op == Opcode::StoreView || inst.results.is_empty() => {
                highest = highest.max(mark)
            }
            _ => {}
        }
        inst.results.iter().for_each(|result| marks[result.index()] = mark);
    }
    highest
}

#[test]
fn a_fault_that_needs_a_path_from_a_load_to_a_store_keeps_only_that_path() {
    let stores_a_loaded_sine = |module: &Module| {
        let function = &module.functions[0];
        count(module, |inst| inst.op == Opcode::StoreView) == 1
            && follow(&function.body, &mut vec![0; function.types.len()]) == 2
    };
    let (reduced, trials) = shrink(pipeline("kernel", 10).into(), stores_a_loaded_sine);
    println!("{trials} trials:\n{reduced}");
    assert!(count(&reduced, |_| true) <= 10 && trials <= 150, "{trials} trials:\n{reduced}");
    let bytes = bytecode::write(&reduced, Version::LATEST).unwrap();
    assert_eq!(compile(&bytes, &["--gpu-name", "sm_90"]), Ok(()));
}

#[test]
fn a_fault_on_an_op_that_must_reach_a_store_keeps_little_else() {
    let module = Module::from(pipeline("kernel", 10));
    let reductions = module.functions[0].body.insts.iter().filter(|i| i.op == Opcode::Reduce);
    let culprit = reductions.map(|inst| inst.results[0]).nth(4).unwrap();
    let is_live = |module: &Module| {
        let mut live = Vec::new();
        for inst in module.functions[0].body.insts.iter().rev() {
            let stores = matches!(inst.op, Opcode::StorePtr | Opcode::StoreView);
            if stores || inst.results.iter().any(|result| live.contains(result)) {
                live.extend(inst.uses());
            }
        }
        live.contains(&culprit)
    };
    let (reduced, _) = shrink(module, is_live);
    assert!(count(&reduced, |_| true) <= 6, "{reduced}");
}

#[test]
fn other_functions_globals_and_parameters_go() {
    let (module, _) = cases::module(Version::LATEST);
    let (reduced, _) = shrink(module, |m| count(m, |inst| inst.op == Opcode::GetGlobal) > 0);
    assert_eq!((reduced.functions.len(), reduced.globals.len()), (1, 1));

    let (reduced, _) = shrink(pipeline("kernel", 2).into(), |_| true);
    assert_eq!(reduced.to_string(), "entry @kernel() {\n  return\n}\n");
}

#[test]
fn every_op_can_be_what_fails_and_what_goes() {
    let (all, cases) = cases::module(Version::LATEST);
    for case in cases {
        let module = Module { functions: vec![case.function], globals: all.globals.clone() };
        let has_op = |module: &Module| count(module, |inst| inst.op == case.op) > 0;
        let (reduced, _) = shrink(module.clone(), has_op);
        assert!(count(&reduced, |_| true) <= 10, "{reduced}");
        assert_eq!(count(&shrink(module, |_| true).0, |_| true), 1);
    }
}

#[test]
fn a_module_that_does_not_verify_is_never_offered() {
    let mut function = pipeline("kernel", 1);
    function.body.insts.pop();
    let text = function.to_string();
    assert_eq!(reduce(function.into(), &mut |_| panic!("offered")).to_string(), text);
}
