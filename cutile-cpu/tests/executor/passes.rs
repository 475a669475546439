//! The passes and the workarounds keep the meaning of random integer programs, whose values lie around the edges of
//! 32 and 64 bits. The executor runs each before and after.

use crate::builder::{Kernel, noise};
use cutile_cpu::{FaultKind, Options, Program, Region};
use cutile_ir::{
    Elem::*,
    Opcode::*,
    passes::{self, Fact, Specialization},
    *,
};

const PROGRAMS: u64 = 500;
const BLOCKS: usize = 3;
const EDGES: [i64; 8] = [0, 0, 0, 0, 1 << 7, 1 << 31, 1 << 32, i64::MIN];
const PARAMETERS: [Elem; 3] = [I64, I64, I32];

struct Writer<N> {
    noise: N,
    /// The values that the next op may use.
    visible: Vec<Value>,
    checks: u32,
}

impl<N: Iterator<Item = u64>> Writer<N> {
    fn below(&mut self, end: usize) -> usize {
        self.noise.next().unwrap() as usize % end
    }

    fn choose<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }

    fn number(&mut self) -> i64 {
        let edge = self.choose(&EDGES).wrapping_mul(self.choose(&[1, 1, -1]));
        edge.wrapping_add(self.choose(&[-2, -1, 0, 1, 1, 2, 3, 5, 8, 31]))
    }

    /// A constant, or one of the latest values, as an `elem`.
    fn operand(&mut self, k: &mut Kernel, elem: Elem) -> Value {
        if self.below(3) == 0 {
            return k.constant(elem, &[], &[self.number() as u64]);
        }
        let back = self.below(self.visible.len().min(6));
        let value = self.visible[self.visible.len() - 1 - back];
        let attrs = Attrs::signed(self.below(2) == 0);
        match k.tile(value).lane.elem() {
            from if from == elem => value,
            from if from.bits() < elem.bits() => k.op(ExtI, &[value], attrs, Type::scalar(elem)),
            _ => k.op(TruncI, &[value], Attrs::default(), Type::scalar(elem)),
        }
    }

    fn binary(&mut self, k: &mut Kernel, op: Opcode, a: Value, b: Value) -> Value {
        k.op(op, &[a, b], Attrs::signed(self.below(2) == 0), k.ty(a))
    }

    fn condition(&mut self, k: &mut Kernel, elem: Elem) -> Value {
        let (a, b) = (self.operand(k, elem), self.operand(k, elem));
        let attrs = match self.below(2) {
            0 => Attrs::compare(Predicate::Lt, false),
            _ => Attrs::compare(self.choose(Predicate::ALL), self.below(2) == 0),
        };
        k.op(CmpI, &[a, b], attrs, Type::scalar(I1))
    }

    fn check(&mut self, k: &mut Kernel, condition: Value) {
        let notes = Notes { check: Some(self.checks), ..Notes::default() };
        let attrs = Attrs { notes, ..Payload::Text("".into()).into() };
        self.checks += 1;
        k.inst(Assert, &[condition], &[], |inst| inst.attrs = attrs);
    }

    /// Appends ops, and gives `digest` with all of their values mixed in.
    fn block(&mut self, k: &mut Kernel, mut digest: Value, depth: u32, exit: Opcode) -> Value {
        let outer = self.visible.len();
        for _ in 0..=self.below(6) {
            let elem = self.choose(&[I64, I64, I64, I32, I8]);
            let (a, b) = (self.operand(k, elem), self.operand(k, elem));
            let value = match self.below(if depth < 2 { 12 } else { 8 }) {
                0 | 1 => self.binary(k, AddI, a, b),
                2 | 3 => {
                    let op = self.choose(&[SubI, MulI, MinI, MaxI, AndI, OrI, XorI]);
                    self.binary(k, op, a, b)
                }
                4 => {
                    let mask = k.constant(elem, &[], &[u64::from(elem.bits()) - 1]);
                    let (op, amount) = (self.choose(&[ShlI, ShrI]), self.binary(k, AndI, b, mask));
                    self.binary(k, op, a, amount)
                }
                5 => {
                    for refused in [0, u64::MAX] {
                        let refused = k.constant(elem, &[], &[refused]);
                        let usable = k.compare(Predicate::Ne, b, refused);
                        self.check(k, usable);
                    }
                    let op = self.choose(&[DivI, RemI]);
                    self.binary(k, op, a, b)
                }
                6 => {
                    let condition = self.condition(k, elem);
                    k.same(Select, &[condition, a, b])
                }
                7 => {
                    let condition = self.condition(k, elem);
                    self.check(k, condition);
                    condition
                }
                8 => {
                    let condition = self.condition(k, elem);
                    let carried = Vec::from_iter((exit == Continue).then_some(digest));
                    k.when(condition, |_| (exit, carried));
                    condition
                }
                9 => {
                    let (condition, types) = (self.condition(k, elem), k.types(&[digest, a]));
                    let regions = [a, b].map(|value| {
                        k.region(&[], |k, _| {
                            (Yield, vec![self.block(k, digest, depth + 1, exit), value])
                        })
                    });
                    let results =
                        k.inst(If, &[condition], &types, |inst| inst.regions = regions.into());
                    digest = results[0];
                    results[1]
                }
                _ => {
                    digest = self.counted_loop(k, a, digest, depth);
                    a
                }
            };
            self.visible.push(value);
            let wide = match k.tile(value).lane.elem() {
                I64 => value,
                _ => k.op(ExtI, &[value], Attrs::default(), Type::scalar(I64)),
            };
            let odd = k.constant(I64, &[], &[0x9e37_79b9_7f4a_7c15]);
            let stirred = k.same(MulI, &[digest, odd]);
            digest = k.same(AddI, &[stirred, wide]);
        }
        self.visible.truncate(outer);
        digest
    }

    /// A loop of a few iterations, or of none where its end wraps.
    fn counted_loop(&mut self, k: &mut Kernel, start: Value, digest: Value, depth: u32) -> Value {
        let elem = k.tile(start).lane.elem();
        let [step, mask] =
            [self.choose(&[1, 1, 2, 3]), 7].map(|bits| k.constant(elem, &[], &[bits]));
        let count = self.operand(k, elem);
        let count = self.binary(k, AndI, count, mask);
        let end = self.binary(k, AddI, start, count);
        let body = k.region(&k.types(&[start, digest]), |k, args| {
            self.visible.push(args[0]);
            let digest = self.block(k, args[1], depth + 1, Continue);
            self.visible.pop();
            (Continue, vec![digest])
        });
        k.inst(For, &[start, end, step, digest], &[Type::scalar(I64)], |inst| {
            (inst.regions, inst.attrs.unsigned_bounds) = (vec![body], self.below(2) == 0);
        })[0]
    }
}

/// Each block's digest, or `None` if a check failed. Any other fault fails the test.
fn run(function: &Function, arguments: &[u64]) -> Option<[u64; BLOCKS]> {
    verify_function(function).unwrap_or_else(|error| panic!("{error}\n{function}"));
    // The last word takes the number of a failed check.
    let mut words = [0u64; BLOCKS + 1];
    let address = words.as_mut_ptr() as u64;
    let mut arguments = [arguments, &[address, address + 8 * BLOCKS as u64]].concat();
    arguments.truncate(function.body.args.len());
    let memory = [Region { address, len: size_of_val(&words) as u64, writable: true }];
    let (program, options) = (Program::new(function).unwrap(), Options::new().threads(1));
    // SAFETY: the region is `words`, which holds plain integers.
    match unsafe { program.run([BLOCKS as u32, 1, 1], &arguments, &memory, &options) } {
        Ok(()) => words.first_chunk().copied(),
        Err(fault) if matches!(fault.kind, FaultKind::Assert { .. }) => None,
        Err(fault) => panic!("{fault}\n{arguments:x?}\n{function}"),
    }
}

#[test]
fn a_specialization_gives_what_its_function_gives_and_fails_where_it_fails() {
    let (mut passed, mut refused, mut faulted) = (0, 0, 0);
    for seed in 0..PROGRAMS {
        let mut k = Kernel::new();
        let visible = PARAMETERS.map(|elem| k.param(elem)).into();
        let mut writer = Writer { noise: noise(seed), visible, checks: 0 };
        let (out, block, zero) = (k.pointer(I64), k.block_id()[0], k.constant(I64, &[], &[0]));
        writer.visible.push(block);
        let (digest, place) = (writer.block(&mut k, zero, 0, Return), k.offset(out, block));
        k.store(place, digest, None);
        let original = k.finish();
        let mut prepared = original.clone();
        let checks = passes::prepare(&mut prepared).unwrap();

        for _ in 0..3 {
            let (mut arguments, mut facts) = (Vec::new(), Vec::new());
            for elem in PARAMETERS {
                let mut sorted =
                    [(); 3].map(|()| numeric::sign_extend(elem, writer.number() as u64));
                sorted.sort();
                arguments.push(numeric::truncate(elem, writer.choose(&sorted) as u64));
                facts.push(Fact { divisor: 1, range: Some((sorted[0], sorted[2])) });
            }
            facts.push(Fact::NONE);
            let (proven, failing) = checks.decide(&arguments, [BLOCKS as u32, 1, 1]);
            let launch = Specialization {
                facts: &facts,
                checks: &checks,
                proven,
                read_only: &[],
                hints: EntryHints::default(),
                fuse: true,
            };
            let mut specialized = prepared.clone();
            passes::specialize(&mut specialized, &launch).unwrap();
            let mut legalized = specialized.clone();
            legalize::legalize(&mut legalized, &legalize::Target::new(Arch(90), None)).unwrap();

            let (expected, found) = (run(&original, &arguments), run(&specialized, &arguments));
            assert!(
                found == expected && (failing.is_none() || expected.is_none()),
                "seed {seed} with {arguments:x?}: {found:x?}, {failing:?}, not {expected:x?}\n\
                 {original}\n{specialized}"
            );
            assert_eq!(run(&legalized, &arguments), expected, "seed {seed}\n{legalized}");
            match (expected, failing) {
                (Some(_), _) => passed += 1,
                (None, Some(_)) => refused += 1,
                (None, None) => faulted += 1,
            }
        }
    }
    assert!(passed > PROGRAMS && refused > 0 && faulted > 0, "{passed}, {refused}, {faulted}");
}
