//! Each report, planted, beside the nearest correct code.

use crate::builder::{Buffer, Kernel, atomic, run};
use cutile_cpu::{AccessKind, Fault, FaultKind, Options, UseKind};
use cutile_ir::{Elem::*, Opcode::*, Predicate::*, *};

/// Stores what `build` makes, which may use a pointer to the integers 1 to 6.
fn outcome(
    options: &Options,
    build: impl FnOnce(&mut Kernel, Value) -> Value,
) -> Result<Vec<u64>, Fault> {
    let mut k = Kernel::new();
    let base = k.pointer(I32);
    let result = build(&mut k, base);
    k.try_eval(result, &mut [&mut Buffer::of(&[1, 2, 3, 4, 5, 6])], options)
}

fn plain(build: impl FnOnce(&mut Kernel, Value) -> Value) -> Result<Vec<u64>, Fault> {
    outcome(&Options::new(), build)
}

#[track_caller]
fn message(outcome: Result<Vec<u64>, Fault>) -> String {
    outcome.unwrap_err().kind.to_string()
}

#[test]
fn a_failed_assert_shows_its_source_block_and_lane() {
    let mut k = Kernel::new();
    let (block, lanes, limit) = (k.block_id()[1], k.iota(&[2, 4]), k.ints(&[2, 4], &[3000]));
    let blocks = k.splat(block, &[2, 4]);
    let sums = k.same(AddI, &[blocks, lanes]);
    let (small, line) = (k.compare(Lt, sums, limit), line!() + 1);
    k.assert(small, "too large");
    let program = k.program();
    assert_eq!(run(&program, [2, 2993, 1], &mut [], &Options::new()), Ok(()));
    for options in [Options::new(), Options::new().shuffle(3)] {
        let fault = run(&program, [2, 9000, 1], &mut [], &options).unwrap_err();
        let expected = format!(
            "too large, in block [0, 2993, 0], lane [1, 3]\n  --> {}:{line}:7\n   |\n\
             {line} |     k.assert(small, \"too large\");\n   |       ^",
            file!()
        );
        assert_eq!(fault.to_string(), expected);
    }
}

#[test]
fn a_block_that_waits_for_a_failed_one_is_stopped() {
    let mut k = Kernel::new();
    let (flag, zero, block) = (k.pointer(I32), k.int(0), k.block_id()[0]);
    k.count([0, 300_000, 1], &[], |_, _| vec![]);
    let later = k.compare(Gt, block, zero);
    k.assert(later, "the first block fails");
    let body = k.region(&[], |k, _| {
        let seen = k.access(LoadPtr, &[flag], atomic(MemoryOrder::Acquire, None, None)).0;
        let set = k.compare(Ne, seen, zero);
        k.when(set, |_| (Break, vec![]));
        (Continue, vec![])
    });
    k.inst(Loop, &[], &[], |inst| inst.regions = vec![body]);
    let fault =
        run(&k.program(), [4000, 1, 1], &mut [&mut Buffer::of(&[0])], &Options::new()).unwrap_err();
    assert_eq!(fault.block, [0; 3]);
}

#[test]
fn a_stray_store_is_reported_and_not_performed() {
    let store = |start: i32, writable| {
        let mut k = Kernel::new();
        let (base, offsets) =
            (k.pointer(I32), k.ints(&[4], &[0, 1, 2, 3].map(|lane| start + lane)));
        let pointers = k.offset(base, offsets);
        k.store(pointers, offsets, None);
        let mut buffer = Buffer::of(&[9; 5]);
        buffer.writable = writable;
        let outcome = run(&k.program(), [1; 3], &mut [&mut buffer], &Options::new());
        assert_eq!(buffer.read::<i32>(), if outcome.is_ok() { [9, 1, 2, 3, 4] } else { [9; 5] });
        outcome
    };
    assert_eq!(store(1, true), Ok(()));
    for (start, lane) in [(2, 3), (-1, 0)] {
        let fault = store(start, true).unwrap_err();
        assert!(matches!(
            fault.kind,
            FaultKind::OutOfBounds { access: AccessKind::Write, bytes: 4, .. }
        ));
        assert_eq!(fault.lane, [lane]);
    }
    assert!(matches!(store(1, false).unwrap_err().kind, FaultKind::ReadOnly { .. }));
}

#[test]
fn a_pointer_must_be_aligned() {
    let load = |distance| {
        plain(|k, base| {
            let bytes = k.op(PtrToPtr, &[base], Attrs::default(), Type::scalar(Lane::Ptr(I8)));
            let distance = k.int(distance);
            let moved = k.offset(bytes, distance);
            let pointer = k.op(PtrToPtr, &[moved], Attrs::default(), k.ty(base));
            k.load(pointer, None).0
        })
    };
    assert_eq!(load(4), Ok(vec![2]));
    assert!(message(load(2)).starts_with("misaligned read of 4 bytes"));
}

#[test]
fn a_view_access_must_keep_within_its_tensor_and_memory() {
    let load = |extent, stride, index, in_bounds| {
        plain(|k, base| {
            let tensor = k.tensor(base, &[extent], &[stride]);
            let ins = [k.view(tensor, &[4], |_| {}), k.int(index)];
            k.inst(LoadView, &ins, &[Type::tile(I32, &[4]), Type::Token], |inst| {
                inst.attrs.in_bounds = in_bounds
            })[0]
        })
    };
    assert_eq!(load(6, 1, 1, 0), Ok(vec![5, 6, 0, 0]));
    assert_eq!(load(6, 1, 0, 1), Ok(vec![1, 2, 3, 4]));
    assert_eq!(load(6, 0, 0, 1), Ok(vec![1; 4]));
    assert_eq!(message(load(6, 1, 2, 0)), "tile index 2 is out of bounds: axis 0 has 2 tiles");
    assert_eq!(message(load(6, 1, -1, 0)), "tile index -1 is out of bounds: axis 0 has 2 tiles");
    assert_eq!(
        message(load(6, 1, 1, 1)),
        "a tile promised to be in bounds passes the extent 6 of axis 0"
    );
    for (extent, stride, index) in
        [(7, 1, 1), (4, 2, 0), (4, 1 << 62, 0), (8, !0, 1), (!0, 1 << 40, i32::MAX)]
    {
        assert!(message(load(extent, stride, index, 0)).starts_with("out-of-bounds read"));
    }
}

#[test]
fn a_slice_index_must_name_a_slice() {
    for op in [Extract, Insert] {
        let slice = |index| {
            plain(|k, _| {
                let ins = [k.iota(&[2]), k.iota(&[8]), k.int(index)];
                if op == Insert { k.shaped(op, &ins, &[8]) } else { k.shaped(op, &ins[1..], &[2]) }
            })
        };
        assert!(slice(3).is_ok());
        assert_eq!(message(slice(4)), "slice index 4 is out of bounds: axis 0 has 4 slices");
    }
}

fn binary(options: &Options, op: Opcode, attrs: Attrs, a: i32, b: i32) -> Result<Vec<u64>, Fault> {
    outcome(options, |k, _| {
        let ins = [k.ints(&[2], &[1, a]), k.ints(&[2], &[1, b])];
        k.op(op, &ins[..if op == NegI { 1 } else { 2 }], attrs, Type::tile(I32, &[2]))
    })
}

#[test]
fn division_needs_a_quotient() {
    for op in [DivI, RemI] {
        let divide = |signed, a, b| binary(&Options::new(), op, Attrs::signed(signed), a, b);
        let fault = divide(false, 7, 0).unwrap_err();
        assert_eq!((fault.kind, fault.lane), (FaultKind::DivisionByZero, vec![1]));
        assert_eq!(divide(true, i32::MIN, -1).unwrap_err().kind, FaultKind::DivisionOverflow);
        assert!(divide(false, i32::MIN, -1).is_ok() && divide(true, i32::MIN + 1, -1).is_ok());
    }
}

#[test]
fn a_loop_must_advance() {
    let last = |step| {
        plain(|k, _| {
            let zero = k.int(0);
            k.count([0, 4, step], &[zero], |_, args| vec![args[0]])[0]
        })
    };
    assert_eq!(last(3), Ok(vec![3]));
    assert_eq!(message(last(0)), "a loop's step must be positive, but is 0");
}

#[test]
fn assumptions_are_checked() {
    let assume = |assumption: &Assumption, lanes: [i32; 4]| {
        plain(|k, _| {
            let tile = k.ints(&[4], &lanes);
            k.op(Assume, &[tile], Payload::Assumption(assumption.clone()).into(), k.ty(tile))
        })
    };
    let multiples = |every| Assumption::DivBy { divisor: 4, every, along: every.map(|_| 0) };
    let bounded = Assumption::Bounded { min: Some(0), max: Some(9) };
    let cases = [
        (multiples(None), [0, -4, 8, 12], 14, "a multiple of 4"),
        (multiples(Some(2)), [4, 5, 16, 17], 20, "1 more than 16, the first of its run"),
        (bounded.clone(), [0, 1, 2, 9], 10, "at most 9"),
        (bounded, [0, 1, 2, 9], -1, "at least 0"),
        (Assumption::SameElements(vec![2]), [1, 1, 5, 5], 1, "equal to 5, the first of its run"),
    ];
    for (assumption, [a, b, c, d], wrong, promise) in cases {
        assert!(assume(&assumption, [a, b, c, d]).is_ok());
        let expected = format!("{wrong} breaks the assumption that it is {promise}");
        assert_eq!(message(assume(&assumption, [a, b, c, wrong])), expected);
    }
}

#[test]
fn promises_not_to_wrap_are_checked() {
    use Overflow::*;
    let cases = [
        (AddI, NoSignedWrap, [-1, 1], [i32::MAX, 1]),
        (AddI, NoUnsignedWrap, [i32::MAX, 1], [-1, 1]),
        (MulI, NoWrap, [3, 4], [-3, 4]),
        (ShlI, NoSignedWrap, [-1, 31], [1, 31]),
    ];
    for (op, promise, kept, broken) in cases {
        let attrs = Attrs { overflow: Some(promise), ..Attrs::default() };
        let apply = |[a, b]: [i32; 2]| binary(&Options::new(), op, attrs.clone(), a, b);
        assert!(apply(kept).is_ok());
        assert!(matches!(apply(broken).unwrap_err().kind, FaultKind::Wrapped { .. }));
    }
    let narrow = |value| {
        plain(|k, _| {
            let (wide, attrs) =
                (k.int(value), Attrs { overflow: Some(NoSignedWrap), ..Attrs::default() });
            k.op(TruncI, &[wide], attrs, Type::scalar(I8))
        })
    };
    assert_eq!(narrow(-128), Ok(vec![128]));
    assert_eq!(message(narrow(128)), "`trunci` wrapped, although it was promised not to");
}

#[test]
fn overflow_is_reported_on_request() {
    let cases = [
        (AddI, true, i32::MAX, 1, "2147483647_i32 + 1_i32"),
        (SubI, false, 1, 2, "1_u32 - 2_u32"),
        (MulI, true, 1 << 16, 1 << 15, "65536_i32 * 32768_i32"),
    ];
    let checked = Options::new().check_overflow(true);
    for (op, signed, a, b, expression) in cases {
        let expected = format!("attempt to compute `{expression}`, which overflows");
        assert_eq!(message(binary(&checked, op, Attrs::signed(signed), a, b)), expected);
        let meant = Attrs { signed, ..Attrs::wrapping() };
        assert!(binary(&checked, op, meant, a, b).is_ok());
        assert!(binary(&checked, op, Attrs::signed(!signed), a, b).is_ok());
        assert!(binary(&Options::new(), op, Attrs::signed(signed), a, b).is_ok());
    }
    assert!(
        message(binary(&checked, NegI, Attrs::signed(true), i32::MIN, 0))
            .contains("-(-2147483648_i32)")
    );
}

#[test]
fn the_first_nan_is_reported_on_request() {
    let multiply = |on, op, a, b| {
        outcome(&Options::new().check_nan(on), |k, _| {
            let ins = [a, b, 1.0].map(|value| k.floats(F32, &[1, 1], &[value]));
            k.same(op, &ins[..if op == MmaF { 3 } else { 2 }])
        })
    };
    for (op, expected) in
        [(MulF, "`mulf` made a NaN from inf and 0.0"), (MmaF, "`mmaf` made a NaN")]
    {
        assert_eq!(message(multiply(true, op, f64::INFINITY, 0.0)), expected);
        assert!(multiply(false, op, f64::INFINITY, 0.0).is_ok());
        assert!(
            multiply(true, op, f64::NAN, 0.0).is_ok()
                && multiply(true, op, f64::INFINITY, 2.0).is_ok()
        );
    }
}

/// `[[1, 2], [3, ?]]`, and which of its lanes are defined.
#[track_caller]
fn ragged(k: &mut Kernel, base: Value) -> (Value, Value) {
    let (offsets, mask) = (k.iota(&[2, 2]), k.constant(I1, &[2, 2], &[1, 1, 1, 0]));
    let pointers = k.offset(base, offsets);
    (k.access(LoadPtr, &[pointers], |inst| inst.mask = Some(mask)).0, mask)
}

#[track_caller]
fn undefined_use(outcome: Result<Vec<u64>, Fault>) -> (UseKind, Vec<u32>) {
    match outcome.unwrap_err() {
        Fault { kind: FaultKind::Undefined { usage, .. }, lane, .. } => (usage, lane),
        fault => panic!("{fault}"),
    }
}

#[test]
fn a_store_of_undefined_lanes_names_their_origin() {
    let line = line!() + 2;
    let fault = plain(|k, base| {
        let (tile, _) = ragged(k, base);
        k.same(DivI, &[tile, tile])
    });
    let text = fault.unwrap_err().to_string();
    assert!(text.starts_with(
        "a store depends on a value that was never defined, in block [0, 0, 0], lane [1, 1]"
    ));
    assert!(
        text.contains(&format!("note: this left lanes undefined\n   --> {}:{line}:", file!())),
        "{text}"
    );
}

#[test]
fn unpadded_views_wild_casts_and_wide_shifts_leave_lanes_undefined() {
    let load = |index| {
        plain(|k, base| {
            let (tensor, index) = (k.tensor(base, &[6], &[1]), k.int(index));
            let view = k.view(tensor, &[4], |view| view.padding = None);
            k.load_view(view, &[index])
        })
    };
    assert!(load(0).is_ok());
    assert_eq!(undefined_use(load(1)), (UseKind::Store, vec![2]));
    let cast = |value| {
        plain(|k, _| {
            let tile = k.floats(F32, &[2], &[1.0, value]);
            k.op(FToI, &[tile], Attrs::signed(true), Type::tile(I32, &[2]))
        })
    };
    assert_eq!(cast(-2147483648.0), Ok(vec![1, 1 << 31]));
    for value in [2147483648.0, f64::NAN] {
        assert_eq!(undefined_use(cast(value)), (UseKind::Store, vec![1]));
    }
    for op in [ShlI, ShrI] {
        assert!(binary(&Options::new(), op, Attrs::default(), 1, 31).is_ok());
        assert_eq!(
            undefined_use(binary(&Options::new(), op, Attrs::default(), 1, 32)),
            (UseKind::Store, vec![1])
        );
    }
}

#[test]
fn undefined_lanes_follow_the_data() {
    type Build = fn(&mut Kernel, Value) -> Value;
    let cases: [(Build, &[u32]); 6] = [
        (|k, tile| k.fold(&[tile], 0, None, |k, args| vec![k.same(AddI, args)])[0], &[1]),
        (|k, tile| k.fold(&[tile], 1, Some(true), |k, args| vec![k.same(AddI, args)])[0], &[1, 0]),
        (|k, tile| k.shaped(Cat, &[tile, tile], &[4, 2]), &[1, 1]),
        (
            |k, tile| k.count([0, 2, 1], &[tile], |k, args| vec![k.same(NegI, &args[1..])])[0],
            &[1, 1],
        ),
        (
            |k, tile| {
                let line = k.shaped(Reshape, &[tile], &[4]);
                k.op(Pack, &[line], Attrs::default(), Type::tile(I8, &[16]))
            },
            &[12],
        ),
        (
            |k, tile| {
                let ones = k.floats(F32, &[2, 2], &[1.0]);
                let right = k.op(IToF, &[tile], Attrs::default(), k.ty(ones));
                k.same(MmaF, &[ones, right, ones])
            },
            &[0, 1],
        ),
    ];
    for (build, lane) in cases {
        let outcome = plain(|k, base| {
            let (tile, _) = ragged(k, base);
            build(k, tile)
        });
        assert_eq!(undefined_use(outcome), (UseKind::Store, lane.to_vec()));
    }
}

#[test]
fn undefined_lanes_may_be_discarded() {
    let selected = plain(|k, base| {
        let ((tile, mask), other) = (ragged(k, base), k.ints(&[2, 2], &[9]));
        k.same(Select, &[mask, tile, other])
    });
    assert_eq!(selected, Ok(vec![1, 2, 3, 9]));
    let masked = plain(|k, base| {
        let ((tile, mask), one) = (ragged(k, base), k.ints(&[2, 2], &[1]));
        let large = k.compare(Gt, tile, one);
        k.same(AndI, &[large, mask])
    });
    assert_eq!(masked, Ok(vec![0, 1, 1, 0]));
}

#[test]
fn branches_addresses_and_asserts_need_defined_lanes() {
    for usage in [UseKind::Branch, UseKind::Address, UseKind::Assert] {
        let with_column = |column| {
            plain(|k, base| {
                let ins = [ragged(k, base).0, k.int(1), k.int(column)];
                let lane = k.shaped(Extract, &ins, &[1, 1]);
                let scalar = k.shaped(Reshape, &[lane], &[]);
                let (test, pointer) = (k.compare(Eq, scalar, scalar), k.offset(base, scalar));
                match usage {
                    UseKind::Branch => k.when(test, |_| (Yield, vec![])),
                    UseKind::Address => _ = k.load(pointer, None),
                    _ => k.assert(test, "unequal"),
                }
                ins[1]
            })
        };
        assert!(with_column(0).is_ok());
        assert_eq!(undefined_use(with_column(1)).0, usage);
    }
}
