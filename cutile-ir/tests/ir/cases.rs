//! Turns each line of `valid.txt` and `invalid.txt` into a kernel around one op.
//!
//! A line is `op attributes : operand types -> result types  => expectation`. Ops with regions get
//! the simplest bodies that fit.

use crate::builder::{Builder, named, shape, ty};
use cutile_ir::{bytecode::WriteError, *};

pub struct Case {
    pub line: &'static str,
    pub op: Opcode,
    /// The op is the last before the `return`.
    pub function: Function,
    pub expected: &'static str,
}

pub fn valid() -> Vec<Case> {
    parse(include_str!("valid.txt"))
}

/// The valid cases that `version` has, in one module with the global that they use.
pub fn module(version: Version) -> (Module, Vec<Case>) {
    let mut cases = valid();
    cases.retain(|case| {
        !matches!(
            bytecode::write_function(&case.function, version),
            Err(WriteError::Unsupported(_))
        )
    });
    let marked = version >= Version::V13_3;
    let table = Global {
        name: "table".into(),
        elem: Elem::I16,
        len: 4,
        lanes: vec![1, 2, 3, 0xffff],
        alignment: 64,
        constant: marked,
        private: false,
    };
    let flag = Global { name: "flag".into(), lanes: vec![7], alignment: 0, ..table.clone() };
    let globals = vec![table, Global { constant: false, private: marked, ..flag }];
    (Module { functions: cases.iter().map(|case| case.function.clone()).collect(), globals }, cases)
}

pub fn parse(text: &'static str) -> Vec<Case> {
    let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.enumerate().map(|(index, line)| case(&format!("case{index}"), line)).collect()
}

fn case(name: &str, line: &'static str) -> Case {
    let (line, expected) = line.split_once("=>").unwrap_or((line, ""));
    let (head, signature) = line.split_once(" :").unwrap();
    let (operands, results) = signature.split_once("->").unwrap();
    let results: Vec<_> = results.split_whitespace().map(ty).collect();
    let mut words = head.split_whitespace();
    let op = named(Opcode::ALL, |op| op.info().name, words.next().unwrap());

    let mut b = Builder::new(name);
    let mut inst = Inst::new(op, &[], Loc::UNKNOWN);
    for operand in operands.split_whitespace() {
        match operand.split_once(':') {
            Some(("mask", text)) => inst.mask = Some(b.input(&ty(text))),
            Some(("padding", text)) => inst.padding = Some(b.input(&ty(text))),
            Some(("after", text)) => inst.token = Some(b.input(&ty(text))),
            _ => inst.operands.push(b.input(&ty(operand))),
        }
    }
    words.for_each(|word| attribute(&mut inst.attrs, word, &results));
    inst.regions = regions(&mut b, &inst, &results);
    b.push(inst, &results);
    Case { line: line.trim(), op, function: b.finish(), expected: expected.trim() }
}

fn lane(elem: Elem, text: &str) -> u64 {
    match text.strip_prefix("0x") {
        Some(bits) => u64::from_str_radix(bits, 16).unwrap(),
        None if elem.is_int() => numeric::truncate(elem, text.parse::<i64>().unwrap() as u64),
        None => numeric::exact_float_bits(elem, text.parse().unwrap()).unwrap(),
    }
}

fn attribute(attrs: &mut Attrs, word: &str, results: &[Type]) {
    let (key, value) = word.split_once('=').unwrap_or((word, ""));
    let parts: Vec<_> = value.split(',').collect();
    let number = |index: usize| parts.get(index).and_then(|part| part.parse::<i64>().ok());
    match key {
        "round" => attrs.rounding = Some(named(Rounding::ALL, Rounding::name, value)),
        "overflow" => attrs.overflow = Some(named(Overflow::ALL, Overflow::name, value)),
        "is" => attrs.predicate = Some(named(Predicate::ALL, Predicate::name, value)),
        "order" => attrs.order = Some(named(MemoryOrder::ALL, MemoryOrder::name, value)),
        "scope" => attrs.scope = Some(named(MemoryScope::ALL, MemoryScope::name, value)),
        "mode" => attrs.mode = Some(named(AtomicMode::ALL, AtomicMode::name, value)),
        "axis" => attrs.axis = value.parse().unwrap(),
        "in_bounds" => attrs.in_bounds = value.parse().unwrap(),
        "signed" => attrs.signed = true,
        "rhs_signed" => attrs.rhs_signed = true,
        "ordered" => attrs.ordered = true,
        "reverse" => attrs.reverse = true,
        "flush" => attrs.flush = true,
        "propagate_nan" => attrs.propagate_nan = true,
        "saturate" => attrs.saturate = true,
        "unsigned_bounds" => attrs.unsigned_bounds = true,
        "fast" => attrs.fast_accumulate = true,
        "shared" => attrs.shared = true,
        _ => attrs.payload = payload(key, &parts, number, results),
    }
}

fn payload(
    key: &str,
    parts: &[&str],
    number: impl Fn(usize) -> Option<i64>,
    results: &[Type],
) -> Payload {
    let elem = |index: usize| results[index].elem().unwrap();
    let size = |index| number(index).unwrap() as u64;
    match key {
        "lanes" => Payload::Constant(parts.iter().map(|text| lane(elem(0), text)).collect()),
        "text" => Payload::Text(parts.join(",").into()),
        "permutation" => Payload::Permutation(shape(parts[0])),
        "identities" => Payload::Identities(
            parts.iter().enumerate().map(|(i, text)| (elem(i), lane(elem(i), text))).collect(),
        ),
        "div_by" => Payload::Assumption(Assumption::DivBy {
            divisor: size(0),
            every: number(1),
            along: number(2),
        }),
        "bounded" => Payload::Assumption(Assumption::Bounded { min: number(0), max: number(1) }),
        "same" => Payload::Assumption(Assumption::SameElements((0..).map_while(&number).collect())),
        "allocation" => Payload::Allocation { elements: size(0), alignment: size(1) },
        "hints" => Payload::Hints(vec![AccessHints {
            arch: parts[0].parse().ok(),
            allow_tma: parts[1].parse().ok(),
            latency: parts[2].parse().ok(),
        }]),
        _ => panic!("unknown attribute {key}"),
    }
}

fn regions(b: &mut Builder, inst: &Inst, results: &[Type]) -> Vec<Block> {
    let types: Vec<_> = inst.operands.iter().map(|&value| b.function.ty(value).clone()).collect();
    let mut fresh = |args: &[Type], terminator| {
        b.block(args, |b, _| {
            let values: Vec<_> = results.iter().map(|ty| b.input(ty)).collect();
            b.end(terminator, &values);
        })
    };
    match inst.op {
        Opcode::If => vec![fresh(&[], Opcode::Yield), fresh(&[], Opcode::Yield)],
        Opcode::Loop => vec![fresh(&types, Opcode::Break)],
        Opcode::For => vec![b.block(&types[2..], |b, args| b.end(Opcode::Continue, &args[1..]))],
        Opcode::Reduce | Opcode::Scan => {
            let scalars = types.iter().map(|ty| Type::scalar(ty.elem().unwrap()));
            let args: Vec<_> = scalars.flat_map(|ty| [ty.clone(), ty]).collect();
            vec![b.block(&args, |b, args| {
                b.end(Opcode::Yield, &args.iter().copied().step_by(2).collect::<Vec<_>>());
            })]
        }
        _ => Vec::new(),
    }
}
