//! The builder, rewrites, and operands by name. The verifier judges the types that are inferred.

use cutile_ir::{Signedness::*, *};
use std::sync::Arc;

fn built(build: impl FnOnce(&mut Builder<'_>)) -> Function {
    let mut function = Function { name: "k".into(), ..Function::default() };
    function.build(|b| {
        build(b);
        b.ret();
    });
    assert_verifies(&function);
    function
}

#[track_caller]
fn assert_verifies(function: &Function) {
    verify_function(function).unwrap_or_else(|error| panic!("{error}\n{function}"));
}

/// The lines between the kernel's first and its `return`.
fn lines(function: &Function) -> Vec<String> {
    let text = function.to_string();
    let lines = text.lines().skip(1).take_while(|line| *line != "  return");
    lines.map(|line| line.trim().to_owned()).collect()
}

#[test]
fn arithmetic_picks_the_op_for_its_element_type() {
    for (elem, expected) in [
        (Elem::I32, "addi subi muli divi remi mini maxi constant subi cmpi select"),
        (Elem::F16, "addf subf mulf divf remf minf maxf negf cmpf select"),
    ] {
        let function = built(|b| {
            let x = b.parameter(elem);
            for op in [Builder::add, Builder::sub, Builder::mul] {
                op(b, x, x);
            }
            for op in [Builder::div, Builder::rem, Builder::min, Builder::max] {
                op(b, x, x, Signed);
            }
            let negated = b.neg(x);
            let less = b.compare(Predicate::Lt, x, negated, Signed);
            b.select(less, x, negated);
        });
        let ops = Vec::from_iter(function.body.insts.iter().map(|inst| inst.op.info().name));
        assert_eq!(ops.join(" "), format!("{expected} return"));
    }
}

#[test]
fn a_conversion_is_the_one_op_that_suits_its_types() {
    let function = built(|b| {
        let mut x = b.parameter(Elem::I16);
        for to in [Elem::I16, Elem::I64, Elem::I8, Elem::F32, Elem::F64, Elem::I64] {
            x = b.convert(x, to, Signed);
        }
        for to in [Lane::Ptr(Elem::I8), Lane::Ptr(Elem::F32), Elem::I64.into(), Elem::F64.into()] {
            x = b.bitcast(x, to);
        }
    });
    let expected = [
        "%1 = exti %0 signed : tile<i64>",
        "%2 = trunci %1 : tile<i8>",
        "%3 = itof %2 signed : tile<f32>",
        "%4 = ftof %3 : tile<f64>",
        "%5 = ftoi %4 signed : tile<i64>",
        "%6 = int_to_ptr %5 : tile<ptr<i8>>",
        "%7 = ptr_to_ptr %6 : tile<ptr<f32>>",
        "%8 = ptr_to_int %7 : tile<i64>",
        "%9 = bitcast %8 : tile<f64>",
    ];
    assert_eq!(lines(&function), expected);
}

#[test]
fn shapes_follow_from_the_operands() {
    built(|b| {
        let rows = b.positions(Elem::F32, &[2, 4, 8], 1);
        let permuted = b.permute(rows, &[2, 0, 1]);
        let joined = b.cat(permuted, permuted, 1);
        let zero = b.number(0, Type::scalar(Elem::I32));
        let part = b.extract(joined, &[4, 4, 4], &[zero; 3]);
        let whole = b.insert(joined, part, &[zero; 3]);
        let sums = b.reduce(whole, 1, 0, |b, x, y| b.add(x, y));
        let running = b.scan(sums, 0, 0, |b, x, y| b.add(x, y));
        let right = b.reshape(running, &[4, 8]);
        let accumulator = b.number(0, Type::tile(Elem::F32, &[8, 8]));
        let product = b.mma(running, right, accumulator);
        let shapes = [permuted, joined, whole, sums, product].map(|tile| b.shape(tile).to_vec());
        assert_eq!(shapes, [&[8, 2, 4][..], &[8, 4, 4], &[8, 4, 4], &[8, 4], &[8, 8]]);
    });
}

fn copy_loop() -> Function {
    built(|b| {
        let base = b.parameter(Lane::Ptr(Elem::F32));
        let length = b.parameter(Elem::I32);
        let shape = vec![None];
        let strides = vec![Some(1)];
        let tensor = Arc::new(TensorType { elem: Elem::F32, shape, strides });
        let ty = Type::Tensor(tensor.clone());
        let whole = b.op(Opcode::MakeTensor, &[base, length], Attrs::default(), ty);
        let tile = [4][..].into();
        let axes = [0][..].into();
        let view = ViewType { kind: ViewKind::Partition, tile, tensor, axes, padding: None };
        let view = b.make_view(whole, view.into());
        let [start, step] = [0, 1].map(|number| b.number_like(number, length));
        let first = b.load_view(view, &[start]);
        b.for_loop(Bounds { start, end: length, step }, &[first], |b, counter, carried| {
            let odd = b.convert(counter, Elem::I1, Unsigned);
            let next =
                b.if_else(odd, |b| [b.neg(carried[0])][..].into(), |_| Values::from(carried));
            b.store_view(view, &[counter], next[0]);
            next
        });
    })
}

#[test]
fn regions_take_and_give_the_types_of_their_values() {
    let expected = [
        "%8 = for %4, %1, %5, %6 : tile<4xf32> (%9: tile<i32>, %10: tile<4xf32>) {",
        "%11 = trunci %9 : tile<i1>",
        "%12 = if %11 : tile<4xf32> {",
        "%13 = negf %10 : tile<4xf32>",
        "yield %13",
        "} else {",
        "yield %10",
        "}",
        "%14 = store_view_tko %12, %3, %9 : token",
        "continue %12",
        "}",
    ];
    assert_eq!(lines(&copy_loop())[5..], expected);
}

#[test]
fn operands_are_found_by_name() {
    let function = copy_loop();
    let [_, view, zero, one, load, repeat, _] = &function.body.insts[..] else { panic!() };
    let length = function.body.args[1];
    let counted = repeat.as_for().unwrap();
    assert_eq!(counted.bounds.to_array(), [zero.result(), length, one.result()]);
    assert_eq!(repeat.as_loop().unwrap().initial, [load.result()]);

    let [odd, branch, store, _] = &counted.body.insts[..] else { panic!() };
    assert_eq!(branch.condition(), Some(odd.result()));
    let access = store.view_access().unwrap();
    assert_eq!(access.view, view.result());
    assert_eq!(access.index, [counted.counter]);
    assert_eq!(access.stored, Some(branch.result()));
    assert!(load.as_for().is_none() && odd.condition().is_none() && odd.view_access().is_none());

    let extent = analysis::Definitions::of(&function).extent(access.view, 0);
    assert_eq!(extent, Some(analysis::Extent::Given(length)));
}

#[test]
fn new_code_defines_the_old_result_itself() {
    let mut function = copy_loop();
    let mut negated = Vec::new();
    function.rewrite_op(Opcode::NegF, |b, inst| {
        let x = inst.unary().unwrap();
        let zero = b.number_like(0, x);
        let difference = b.sub(zero, x);
        b.define(inst.result(), difference);
        negated.push(inst.result());
    });
    assert_verifies(&function);
    assert!(function.body.any(|inst| inst.op == Opcode::SubF && inst.results[..] == negated));
}

#[test]
fn an_old_result_may_become_a_value_that_exists() {
    let mut function = built(|b| {
        let x = b.parameter(Elem::F32);
        let root = b.unary(Opcode::Sqrt, x);
        let once = b.neg(root);
        let twice = b.neg(once);
        b.mul(twice, root);
    });
    function.rewrite_op(Opcode::NegF, |b, inst| b.define(inst.result(), inst.unary().unwrap()));
    assert_verifies(&function);
    assert_eq!(lines(&function), ["%1 = sqrt %0 : tile<f32>", "%2 = mulf %1, %1 : tile<f32>"]);
}

#[test]
fn operands_that_do_not_suit_an_op_are_for_the_verifier_to_refuse() {
    let mut function = Function { name: "k".into(), ..Function::default() };
    function.build(|b| {
        let token = b.join_tokens(&[]);
        let joined = b.cat(token, token, 7);
        b.permute(joined, &[3, 9]);
        b.positions(Elem::I32, &[4], 2);
        b.reduce(token, 5, 0, |_, x, _| x);
        b.load_view(token, &[]);
        b.ret();
    });
    let message = verify_function(&function).unwrap_err().message;
    assert!(message.starts_with("`cat` needs a tile"), "{message}");
}
