//! The verifier refuses each kind of bad IR, says where, and never panics.

use crate::builder::{Builder, ty};
use crate::kernels::{self, with_regions};
use crate::{cases, random::Random};
use cutile_ir::{Opcode::*, *};

#[track_caller]
fn refuses(function: &Function, message: &str) {
    let error = verify_function(function).expect_err(message);
    assert!(error.message.contains(message), "expected {message:?}: {error}");
}

#[test]
fn a_bad_op_is_refused_at_its_line() {
    for case in cases::parse(include_str!("invalid.txt")) {
        let line =
            case.function.locations.frames(case.function.body.insts.last().unwrap().loc)[0].line;
        let error = verify(&case.function.into()).expect_err(case.line);
        let expected = case.expected;
        assert!(error.message.contains(expected), "{}: no {expected:?} in: {error}", case.line);
        assert!(error.message.starts_with(&format!("`{}` ", case.op.info().name)), "{error}");
        assert_eq!(error.frames[0].line, line - 1, "{}", case.line);
    }
}

#[test]
fn an_error_in_a_helper_shows_the_calls_that_led_there() {
    let mut b = Builder::new("kernel");
    b.call("helper", |b| b.op(Iota, &[], ty("3xi32")));
    let expected =
        "`iota` has the type tile<3xi32>, which has the extent 3: each must be a power of two
 --> src/helper.rs:2:9
  = in `helper`, called from src/kernel.rs:2:5";
    assert_eq!(verify_function(&b.finish()).unwrap_err().to_string(), expected);
}

/// A kernel in which `inner` ends the innermost of these ops' regions.
fn within(owners: &[Opcode], inner: &dyn Fn(&mut Builder)) -> Function {
    fn build(b: &mut Builder, owners: &[Opcode], inner: &dyn Fn(&mut Builder)) {
        let body = |b: &mut Builder, _: &[Value]| match owners {
            [_] => inner(b),
            _ => {
                build(b, &owners[1..], inner);
                let value = b.param(ty("i32"));
                b.end(
                    if matches!(owners[0], For | Loop) { Continue } else { Yield },
                    &[value][..usize::from(owners[0] == Reduce)],
                );
            }
        };
        let op = owners[0];
        let int = b.param(ty("i32"));
        let mut attrs = Attrs::default();
        let mut results = vec![];
        let (operands, regions) = match op {
            If => (
                vec![b.param(ty("i1"))],
                vec![b.block(&[], body), b.block(&[], |b, _| b.end(Yield, &[]))],
            ),
            For => (vec![int; 3], vec![b.block(&[ty("i32")], body)]),
            Loop => (vec![], vec![b.block(&[], body)]),
            _ => {
                (attrs.payload, results) =
                    (Payload::Identities(vec![(Elem::I32, 0)]), vec![ty("i32")]);
                (vec![b.input(&ty("4xi32"))], vec![b.block(&[ty("i32"), ty("i32")], body)])
            }
        };
        b.push(Inst { attrs, ..with_regions(op, &operands, regions) }, &results);
    }
    let mut b = Builder::new("kernel");
    build(&mut b, owners, inner);
    b.finish()
}

#[test]
fn a_terminator_leaves_only_what_it_may() {
    for (owners, terminator, message) in [
        (&[Loop, If, If][..], Break, None),
        (&[For, If], Continue, None),
        (&[For, Loop], Break, None),
        (&[If, If], Return, None),
        (&[Loop, For, If], Break, Some("cannot leave a `for`")),
        (&[Loop, If], Return, Some("cannot leave a `loop`")),
        (&[If], Continue, Some("cannot leave the kernel")),
        (&[If, For], Yield, Some("cannot leave a `for`")),
        (&[Loop, Reduce], Break, Some("cannot leave a `reduce`")),
        (&[Reduce], Yield, Some("must pass on (tile<i32>)")),
    ] {
        let function = within(owners, &|b| b.end(terminator, &[]));
        match message {
            Some(message) => refuses(&function, message),
            None => assert_eq!(verify_function(&function), Ok(())),
        }
    }
    refuses(&within(&[If], &|_| {}), "does not end in a terminator");
    refuses(&within(&[If], &|b| (0..2).for_each(|_| b.end(Yield, &[]))), "must be the last op");
}

#[test]
fn a_reduction_has_no_effects() {
    let printing = within(&[Reduce], &|b| {
        b.emit(Print, &[], kernels::text(""), &[Type::Token]);
        let value = b.param(ty("i32"));
        b.end(Yield, &[value]);
    });
    refuses(&printing, "`print_tko` cannot be in a reduction");
    refuses(&within(&[Reduce, If, For], &|b| b.end(Continue, &[])), "`for` cannot be in");
    assert_eq!(verify_function(&within(&[Reduce, If], &|b| b.end(Yield, &[]))), Ok(()));
}

#[test]
fn a_value_is_defined_once_before_its_uses_in_an_enclosing_block() {
    let edited = |edit: &dyn Fn(&mut Vec<Inst>, usize)| {
        let mut function = kernels::pipeline("kernel", 1);
        let at = function.body.insts.iter().position(|inst| inst.op == For).unwrap();
        edit(&mut function.body.insts, at);
        function
    };
    refuses(&edited(&|insts, at| insts.swap(at - 1, at)), "before it is defined");
    refuses(&edited(&|insts, at| insts[at].operands[0] = Value(u32::MAX)), "before it is defined");
    let own_result = edited(&|insts, at| {
        insts[at].regions[0].insts.last_mut().unwrap().operands[0] = insts[at].results[0];
    });
    refuses(&own_result, "before it is defined");
    let escaped = edited(&|insts, at| insts[at + 1].operands[0] = insts[at].regions[0].args[1]);
    refuses(&escaped, "outside its region");
    refuses(&edited(&|insts, at| insts.insert(at, insts[at].clone())), "a second time");
    refuses(&edited(&|insts, at| insts[at].results[0] = Value(u32::MAX)), "has no type");
}

#[test]
fn limits_and_tables_are_checked() {
    assert_eq!(verify_function(&kernels::nested(MAX_NESTING)), Ok(()));
    refuses(&kernels::nested(MAX_NESTING + 1), "more than 256 deep");

    let function = kernels::pipeline("kernel", 1);
    let last = function.body.insts.last().unwrap().loc;
    refuses(&Function { loc: last, ..Builder::new("k").finish() }, "not in the function's table");
    refuses(&Function { name: String::new(), ..function.clone() }, "needs a name");
    let mut cyclic = Builder::new("k").function;
    let at = *cyclic.locations.get(cyclic.loc).unwrap();
    for line in 0..100 {
        cyclic.locations.intern(Location { line, caller: last, ..at });
    }
    refuses(&Function { loc: last, ..cyclic }, "does not come after its caller");

    let mut b = Builder::new("k");
    b.param(ty("4xf32"));
    refuses(&b.finish(), "only scalars as parameters");
    let twice = Module { functions: vec![function; 2], globals: Vec::new() };
    assert!(verify(&twice).unwrap_err().message.contains("defined twice"));
}

#[test]
fn scrambled_functions_never_cause_a_panic() {
    let mut functions: Vec<_> = cases::valid().into_iter().map(|case| case.function).collect();
    functions.extend(cases::parse(include_str!("invalid.txt")).into_iter().map(|c| c.function));
    functions.extend(vec![kernels::pipeline("kernel", 1); 30]);
    let mut insts = Vec::new();
    let mut types = Vec::new();
    for function in &functions {
        insts.extend(function.body.insts.iter().rev().nth(1));
        types.extend(&function.types);
    }
    let mut random = Random(2);
    let mut valid = 0;
    let mut unsupported = 0;
    for _ in 0..30_000 {
        let mut function = functions[random.below(functions.len())].clone();
        let count = function.types.len();
        if count > 0 && random.below(2) == 0 {
            function.types[random.below(count)] = random.choose(&types).clone();
        }
        function.body.walk_mut(&mut |inst| {
            let other = random.choose(&insts);
            let value = Value(random.below(count + 1) as u32);
            match random.below(40) {
                0 | 1 => inst.op = random.choose(Opcode::ALL),
                2 => inst.attrs = other.attrs.clone(),
                3 => (inst.op, inst.attrs) = (other.op, other.attrs.clone()),
                4 => inst.operands.push(value),
                5 => inst.operands.truncate(random.below(3)),
                6 => inst.results.truncate(random.below(2)),
                7 => inst.regions = other.regions.clone(),
                8 => inst.uses_mut().take(1).for_each(|used| *used = value),
                9 => inst.loc = other.loc,
                _ => {}
            }
        });
        assert!(format!("{function:#}").starts_with("entry"));
        unsupported +=
            usize::from(check_support(&function, Some(Arch(80)), Version::V13_1).is_err());
        if let Ok(bytes) = bytecode::write_function(&function, Version::LATEST) {
            let (module, _) = bytecode::read(&bytes).unwrap();
            assert!(verify(&module).is_ok(), "{function}");
            valid += 1;
        }
    }
    assert!(valid > 1000 && unsupported > 1000, "{valid} {unsupported}");
}
