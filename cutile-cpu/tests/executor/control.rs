//! Branches, loops and the grid.

use crate::builder::{Buffer, Kernel, run};
use cutile_cpu::{FaultKind, Options, PrepareError, Program};
use cutile_ir::{Elem::*, Opcode::*, Predicate::*, *};

#[test]
fn counted_loops_cover_their_range() {
    for (start, end, step) in
        [(0, 5, 1), (-7, 9, 3), (4, 4, 1), (9, 2, 1), (i32::MAX - 3, i32::MAX, 2)]
    {
        let mut k = Kernel::new();
        let (seed, three) = (k.int(1), k.int(3));
        let hash = k.count([start, end, step], &[seed], |k, args| {
            let scaled = k.same(MulI, &[args[1], three]);
            vec![k.same(AddI, &[scaled, args[0]])]
        });
        let expected = (start..end)
            .step_by(step as usize)
            .fold(1, |hash: i32, i| hash.wrapping_mul(3).wrapping_add(i));
        assert_eq!(k.eval_ints(hash[0], &mut []), [expected]);
    }
}

#[test]
fn unsigned_bounds_pass_the_sign_bit() {
    let mut k = Kernel::new();
    let ins = [100, 200, 30, 0].map(|bits| k.constant(I8, &[], &[bits]));
    let body = k.region(&k.types(&ins[2..]), |_, args| (Continue, vec![args[0]]));
    let last = k.inst(For, &ins, &[Type::scalar(I8)], |inst| {
        (inst.attrs.unsigned_bounds, inst.regions) = (true, vec![body]);
    });
    assert_eq!(k.eval(last[0]), [190]);
}

/// Slots are reused and swapped, which must not disturb values that are rotated, repeated or still needed.
#[test]
fn carried_values_are_assigned_all_at_once() {
    for wanted in 0..5 {
        let mut k = Kernel::new();
        let (outer, other) = (k.iota(&[2]), k.ints(&[2], &[5, 7]));
        let results = k.count([0, 4, 1], &[outer, other, other, outer, outer], |k, args| {
            let sum = k.same(AddI, &[args[1], args[3]]);
            let inner =
                k.count([0, 2, 1], &[sum], |k, inner| vec![k.same(AddI, &[inner[1], outer])]);
            vec![args[2], args[1], inner[0], inner[0], other]
        });
        let result = k.same(SubI, &[results[wanted], other]);
        let expected = [(0, 5), (1, 7)].map(|(outer, other)| {
            let step =
                |[a, b, c, ..]: [i32; 5], _| [b, a, a + c + 2 * outer, a + c + 2 * outer, other];
            (0..4).fold([outer, other, other, outer, outer], step)[wanted] - other
        });
        assert_eq!(k.eval_ints(result, &mut []), expected);
    }
}

#[test]
fn loops_break_and_continue_from_inside_branches() {
    let mut k = Kernel::new();
    let [start, zero, one, three] = [27, 0, 1, 3].map(|value| k.int(value));
    let body = k.region(&k.types(&[start, zero]), |k, args| {
        let (done, steps) = (k.compare(Eq, args[0], one), k.same(AddI, &[args[1], one]));
        k.when(done, |_| (Break, vec![args[1]]));
        let low = k.same(AndI, &[args[0], one]);
        let even = k.compare(Eq, low, zero);
        k.when(even, |k| (Continue, vec![k.same(ShrI, &[args[0], one]), steps]));
        let tripled = k.same(MulI, &[args[0], three]);
        (Continue, vec![k.same(AddI, &[tripled, one]), steps])
    });
    let steps =
        k.inst(Loop, &[start, zero], &[Type::scalar(I32)], |inst| inst.regions = vec![body]);
    assert_eq!(k.eval_ints(steps[0], &mut []), [111]);
}

#[test]
fn a_return_guards_what_follows_it() {
    let mut k = Kernel::new();
    let (out, zero, block) = (k.pointer(I32), k.int(0), k.block_id()[0]);
    let one = k.int(1);
    let (later, always) = (k.compare(Ge, block, one), k.compare(Eq, one, one));
    k.when(later, |_| (Return, vec![]));
    let at = k.offset(out, block);
    k.store(at, one, None);
    k.when(always, |_| (Return, vec![]));
    let never = k.same(DivI, &[one, zero]);
    k.store(at, never, None);
    let program = k.program();
    for options in [Options::new(), Options::new().shuffle(1)] {
        let mut out = Buffer::of(&[0; 2]);
        run(&program, [2, 1, 1], &mut [&mut out], &options).unwrap();
        assert_eq!(out.read::<i32>(), [1, 0]);
    }
}

#[test]
fn every_block_runs_once_with_its_index() {
    let mut k = Kernel::new();
    let (out, id) = (k.pointer(I32), k.block_id());
    let count = k.inst(BlockCount, &[], &k.types(&id), |_| {});
    let number = [1, 0].into_iter().fold(id[2], |number, axis| {
        let scaled = k.same(MulI, &[number, count[axis]]);
        k.same(AddI, &[scaled, id[axis]])
    });
    let at = k.offset(out, number);
    let (old, token) = k.load(at, None);
    let new = k.same(AddI, &[old, number]);
    k.store(at, new, Some(token));
    let program = k.program();
    for options in [Options::new(), Options::new().threads(1), Options::new().shuffle(5)] {
        for grid in [[37, 41, 11], [1, 1, 1], [3, 0, 2]] {
            let len = grid.iter().product::<u32>() as i32;
            let mut out = Buffer::of(&vec![1; len as usize]);
            run(&program, grid, &mut [&mut out], &options).unwrap();
            assert!(out.read::<i32>().iter().copied().eq(1..=len), "{options:?}, {grid:?}");
        }
    }
}

#[test]
fn scalar_arguments_keep_only_their_own_bits() {
    let mut k = Kernel::new();
    let (narrow, wide) = (k.param(I16), k.param(I64));
    let extended = k.op(ExtI, &[narrow], Attrs::signed(false), Type::scalar(I64));
    let equal = k.compare(Eq, extended, wide);
    k.assert(equal, "differ");
    let program = k.program();
    // SAFETY: there are no regions.
    let launch = |grid, args: &[u64]| unsafe { program.run(grid, args, &[], &Options::new()) };
    assert_eq!(launch([1; 3], &[!0, 0xffff]), Ok(()));
    assert!(matches!(launch([1; 3], &[1, 2]).unwrap_err().kind, FaultKind::Assert { .. }));
    assert_eq!(
        launch([1; 3], &[1]).unwrap_err().to_string(),
        "invalid launch: the kernel takes 2 arguments, not 1"
    );
    assert!(matches!(launch([!0; 3], &[1, 1]).unwrap_err().kind, FaultKind::Launch { .. }));
}

#[test]
fn an_unsupported_op_is_refused_by_name() {
    let mut k = Kernel::new();
    let attrs = Payload::Allocation { elements: 4, alignment: 16 }.into();
    k.op(Alloca, &[], attrs, Type::scalar(Lane::Ptr(I32)));
    let error = Program::new(&k.finish()).unwrap_err();
    assert!(matches!(error, PrepareError::Unsupported { op: "alloca", .. }), "{error}");
}
