//! Turns each check into a branch that reports it and ends the block, so that the GPU stays usable.
//!
//! A failed `assert` costs a process its CUDA context, and Tile IR does not promise that it stops the
//! block. So a block that fails fills in a [`record`], and returns:
//!
//! ```text
//! assert ok    =>    if !ok { report(1); return }
//! ```
//!
//! The kernel gets two more parameters: the address of the record, and a number to add to those of its
//! checks, which count from 1 in source order. A check of a tile first reduces it.
//!
//! Tile IR cannot return from a loop, nor leave a `for` at all. So a `for` with a check becomes a `loop`,
//! and such a loop gives one more result, which says that the block is to stop:
//!
//! ```text
//! for i in a..b {            stopped = loop (i = a) {
//!     assert ok        =>        if i >= b { break false }
//! }                              if !ok { report(1); break true }
//!                                continue i + 1
//!                            }
//!                            if stopped { return }
//! ```
//!
//! One kind of check leaves its loop alone: a [deferrable](crate::Notes::deferrable) one, in a loop of products
//! that deals out tiles and has all the kernel's effects. If the loop's end depended on a tile, `tileiras` would
//! run out of registers. Each of its iterations is like a block of its own, so only the one that fails is cut short.
//!
//! Another block may be waiting for one that has stopped. So a `loop` that reads atomics looks at the
//! record now and then, and gives up if any block has failed.

use super::record;
use crate::{
    Attrs, Block, Builder, Effect, Elem, Function, Inst, Lane, MemoryOrder, MemoryScope, Opcode,
    Predicate, Signedness::Unsigned, Type, Value, Values,
};
use rustc_hash::FxHashSet;

/// A waiting loop looks at the record once in this many iterations, since that is in host memory.
const POLL_INTERVAL: i64 = 1024;

/// Rewrites every check. A function with none stays as it is, and gets no parameters.
pub(super) fn checks(function: &mut Function) {
    if !function.body.any(is_check) {
        return;
    }
    let has_products = function.body.any(|inst| inst.op.is_mma());
    let mut recovery = function.build(|b| Recovery {
        record_pointer: b.parameter(Lane::Ptr(Elem::I64)),
        first_number: b.parameter(Elem::I32),
        checks: 0,
        has_products,
        only_reported: FxHashSet::default(),
    });
    recovery.cut_iterations_short(function);
    function.rewrite_top_down(|b, inst| recovery.inst(b, inst, Place::OutsideLoops));
}

fn is_check(inst: &Inst) -> bool {
    inst.op == Opcode::Assert
}

/// Whether `inst` is a loop that may go on until another block does something.
fn may_wait(inst: &Inst) -> bool {
    // An atomic store gives only a token.
    let reads_atomic = |inner: &Inst| inner.attrs.order.is_some() && inner.results.len() > 1;
    inst.op == Opcode::Loop && inst.regions.iter().any(|body| body.any(reads_atomic))
}

/// Where code is, which decides how it stops the block.
#[derive(Clone, Copy)]
enum Place<'a> {
    OutsideLoops,
    /// In a loop that had results of these types before it got its flag.
    InLoop(&'a [Type]),
}

struct Recovery {
    /// The parameter with the address of the record.
    record_pointer: Value,
    /// The parameter that is added to the number of each check.
    first_number: Value,
    /// How many checks have been met.
    checks: i64,
    /// Whether the kernel has an `mma`.
    has_products: bool,
    /// The conditions of the checks that have failed where they stand, and stop nothing.
    only_reported: FxHashSet<Value>,
}

/// How many ops of `block` write or print.
fn effects(block: &Block) -> usize {
    let mut count = 0;
    block.walk(&mut |inst| count += usize::from(inst.op.info().effect == Effect::Write));
    count
}

/// Whether some lane of a check's condition does not hold.
fn fails(b: &mut Builder<'_>, mut holds: Value) -> Value {
    for axis in (0..b.shape(holds).len()).rev() {
        holds = b.reduce(holds, axis, 1, |b, x, y| b.and(x, y));
    }
    b.not(holds)
}

impl Recovery {
    /// In a loop whose iterations are like blocks, makes each deferrable check go on to the next one.
    fn cut_iterations_short(&mut self, function: &mut Function) {
        let all_effects = effects(&function.body);
        function.rewrite_op(Opcode::For, |b, mut inst| {
            let body = &mut inst.regions[0];
            let is_like_blocks = inst.attrs.notes.fresh_space.is_some()
                && inst.results.iter().all(|&carried| *b.ty(carried) == Type::Token)
                && body.any(|inner| inner.op.is_mma())
                && effects(body) == all_effects;
            if is_like_blocks {
                let tokens = body.args[1..].to_vec();
                b.rewrite_list(&mut body.insts, |b, check| {
                    let Some(holds) = check.condition().filter(|_| check.attrs.notes.deferrable)
                    else {
                        return b.push(check);
                    };
                    let fails = fails(b, holds);
                    when(b, fails, |b| {
                        let failed = flag(b, false);
                        self.only_reported.insert(failed);
                        b.push(Inst { operands: [failed][..].into(), ..check });
                        b.end(Opcode::Continue, &tokens);
                    });
                });
            }
            b.push(inst);
        });
    }

    fn stops_block(&self, inst: &Inst) -> bool {
        is_check(inst) && inst.condition().is_some_and(|holds| !self.only_reported.contains(&holds))
    }

    fn inst(&mut self, b: &mut Builder<'_>, mut inst: Inst, place: Place<'_>) {
        let can_stop = |inst: &Inst| self.stops_block(inst) || may_wait(inst);
        match (inst.op, place) {
            (Opcode::Assert, _) => return self.check(b, inst, place),
            (Opcode::For | Opcode::Loop, _) if may_wait(&inst) || inst.regions[0].any(can_stop) => {
                return self.stoppable_loop(b, inst, place);
            }
            // Nothing in it stops the block, but something may report a failure.
            (Opcode::For | Opcode::Loop, _) => {
                self.block(b, &mut inst.regions[0], Place::OutsideLoops)
            }
            (Opcode::If, _) => inst.regions.iter_mut().for_each(|arm| self.block(b, arm, place)),
            (Opcode::Break, Place::InLoop(_)) => inst.operands.push(flag(b, false)),
            _ => {}
        }
        b.push(inst);
    }

    fn block(&mut self, b: &mut Builder<'_>, block: &mut Block, place: Place<'_>) {
        b.rewrite_list(&mut block.insts, |b, inst| self.inst(b, inst, place));
    }

    /// Replaces one `assert` by its branch.
    fn check(&mut self, b: &mut Builder<'_>, check: Inst, place: Place<'_>) {
        let Some(holds) = check.condition() else { return b.push(check) };
        self.checks += 1;
        if !self.stops_block(&check) {
            return self.report(b, check);
        }
        let fails = fails(b, holds);
        when(b, fails, |b| {
            self.report(b, check);
            stop(b, place);
        });
    }

    /// Appends a loop with one more result, which says that the block is to stop, and the test of it.
    fn stoppable_loop(&mut self, b: &mut Builder<'_>, mut inst: Inst, place: Place<'_>) {
        let is_waiting = may_wait(&inst);
        if inst.op == Opcode::For {
            count_by_hand(b, &mut inst);
        }
        let types = b.types_of(&inst.results);
        let inside = Place::InLoop(&types);
        self.block(b, &mut inst.regions[0], inside);
        if is_waiting {
            self.give_up_in_time(b, &mut inst, inside);
        }
        let stopped = b.function_mut().new_value(Type::scalar(Elem::I1));
        inst.results.push(stopped);
        b.push(inst);
        when(b, stopped, |b| stop(b, place));
    }

    /// Makes a waiting loop count its turns, modulo [`POLL_INTERVAL`]. On the last of them it stops
    /// the block if another has failed.
    fn give_up_in_time(&self, b: &mut Builder<'_>, waiting: &mut Inst, place: Place<'_>) {
        let zero = b.number(0, Type::scalar(Elem::I32));
        let turn = b.function_mut().new_value(Type::scalar(Elem::I32));
        waiting.push_carried(zero, turn);
        let prologue = b.collect(|b| {
            let one = b.number_like(1, turn);
            let last_turn = b.number_like(POLL_INTERVAL - 1, turn);
            let next = b.add(turn, one);
            let next = b.and(next, last_turn);
            let body = &mut waiting.regions[0];
            body.for_each_exit(Opcode::Continue, &mut |operands| operands.push(next));
            let is_time = b.compare(Predicate::Eq, turn, last_turn, Unsigned);
            when(b, is_time, |b| {
                let record = self.record(b);
                let has_failed = is_set(b, record, record::CHECK);
                when(b, has_failed, |b| stop(b, place));
                b.end(Opcode::Yield, &[]);
            });
        });
        waiting.regions[0].insts.splice(..0, prologue);
    }

    /// The address of the record's first word.
    fn record(&self, b: &mut Builder<'_>) -> Value {
        let address = load_word(b, self.record_pointer, record::ADDRESS);
        b.bitcast(address, Lane::Ptr(Elem::I64))
    }

    /// Writes the number of the current check to the record, if that has none. Returns whether it
    /// did, and the token of the attempt.
    fn claim(&self, b: &mut Builder<'_>, record: Value) -> (Value, Value) {
        let own_number = b.number_like(self.checks, self.first_number);
        let number = b.add(self.first_number, own_number);
        let number = b.convert(number, Elem::I64, Unsigned);
        let zero = b.number_like(0, number);
        let word = word_pointer(b, record, record::CHECK);
        let mut swap = atomic(b, Opcode::AtomicCas, &[word, zero, number], MemoryOrder::Relaxed);
        // Only blocks compete for it. Over PCIe, nothing can be atomic with the host.
        swap.attrs.scope = Some(MemoryScope::Device);
        let results = b.emit(swap, [Type::scalar(Elem::I64), Type::Token]);
        let was_empty = b.compare(Predicate::Eq, results[0], zero, Unsigned);
        (was_empty, results[1])
    }

    /// Fills in the record, unless another block has. What is left of `check` is for a debugger.
    fn report(&self, b: &mut Builder<'_>, check: Inst) {
        let record = self.record(b);
        let (is_first, claimed) = self.claim(b, record);
        when(b, is_first, |b| {
            let word = word_pointer(b, record, record::BLOCK);
            let block = block_word(b);
            let store = atomic(b, Opcode::StorePtr, &[word, block], MemoryOrder::Release);
            let stored = b.emit(Inst { token: Some(claimed), ..store.clone() }, [Type::Token])[0];

            let goes_on = fault_if_watched(b, record);
            if self.has_products {
                // An `assert` calls `vprintf`. In a kernel with such a call, `ptxas` waits for each of
                // Hopper's matrix instructions before it starts the next. So a store that is never
                // made uses the result.
                let never = b.not(goes_on);
                when(b, never, |b| {
                    b.emit(Inst { token: Some(stored), ..store }, [Type::Token]);
                    b.end(Opcode::Yield, &[]);
                });
            } else {
                b.push(Inst { operands: [goes_on][..].into(), ..check });
            }
            b.end(Opcode::Yield, &[]);
        });
    }
}

/// Makes a misaligned load if the [`record::TRAP`] word is 1, and otherwise gives true.
///
/// `tileiras` gives the trap of an `assert` the wrong line. A debugger does stop on the line of a bad
/// load, if the next thing that each thread does needs its result.
fn fault_if_watched(b: &mut Builder<'_>, record: Value) -> Value {
    let misalignment = load_word(b, record, record::TRAP);
    let word = word_pointer(b, record, record::TRAP);
    let address = b.bitcast(word, Elem::I64);
    let address = b.add(address, misalignment);
    let pointer = b.bitcast(address, Lane::Ptr(Elem::I64));
    let loaded = b.load_pointers(pointer);
    let zero = b.number_like(0, loaded);
    b.compare(Predicate::Eq, loaded, zero, Unsigned)
}

/// `if condition { then }`, where `then` ends its block.
fn when(b: &mut Builder<'_>, condition: Value, then: impl FnOnce(&mut Builder<'_>)) {
    let then = b.block([], |b, _| then(b));
    let otherwise = b.block([], |b, _| b.end(Opcode::Yield, &[]));
    b.push(Inst { regions: vec![then, otherwise], ..b.inst(Opcode::If, &[condition]) });
}

/// A constant `i1`.
fn flag(b: &mut Builder<'_>, holds: bool) -> Value {
    b.number(holds.into(), Type::scalar(Elem::I1))
}

/// Ends the current block by leaving the kernel, or the innermost loop on the way there.
fn stop(b: &mut Builder<'_>, place: Place<'_>) {
    let Place::InLoop(types) = place else { return b.ret() };
    let mut results: Values = types.iter().map(|ty| unused_value(b, ty)).collect();
    results.push(flag(b, true));
    b.end(Opcode::Break, &results);
}

/// Any value of type `ty`, for a result that nothing reads once the block is to stop.
fn unused_value(b: &mut Builder<'_>, ty: &Type) -> Value {
    match ty.as_tile().map(|tile| (tile.lane, &tile.shape)) {
        None => b.join_tokens(&[]),
        Some((Lane::Num(_), _)) => b.splat(0, ty.clone()),
        Some((pointer, shape)) => {
            let null = b.splat(0, Type::tile(Elem::I64, shape));
            b.bitcast(null, pointer)
        }
    }
}

/// Makes a `for` into a `loop` that carries its counter first, and so has the same region arguments.
fn count_by_hand(b: &mut Builder<'_>, inst: &mut Inst) {
    let Some(counted) = inst.as_for() else { return };
    let Some(repeated) = inst.as_loop() else { return };
    let operands = [&[counted.bounds.start], repeated.initial].concat();
    let mut next = counted.counter;
    let prologue = b.collect(|b| {
        let is_over = b.compare(Predicate::Ge, counted.counter, counted.bounds.end, counted.sign);
        when(b, is_over, |b| b.end(Opcode::Break, repeated.carried));
        next = b.add(counted.counter, counted.bounds.step);
    });
    let body = &mut inst.regions[0];
    body.for_each_exit(Opcode::Continue, &mut |operands| operands.insert(0, next));
    body.insts.splice(..0, prologue);
    inst.op = Opcode::Loop;
    inst.operands = operands.into();
    inst.attrs.unsigned_bounds = false;
}

/// An access that the host, and the blocks that fail at the same time, do not race with.
fn atomic(b: &Builder<'_>, op: Opcode, operands: &[Value], order: MemoryOrder) -> Inst {
    let attrs = Attrs { order: Some(order), scope: Some(MemoryScope::System), ..Attrs::default() };
    Inst { attrs, ..b.inst(op, operands) }
}

/// The address of one word of the record.
fn word_pointer(b: &mut Builder<'_>, record: Value, position: usize) -> Value {
    let position = b.number(position as i64, Type::scalar(Elem::I32));
    b.offset(record, position)
}

fn load_word(b: &mut Builder<'_>, record: Value, position: usize) -> Value {
    let word = word_pointer(b, record, position);
    let load = atomic(b, Opcode::LoadPtr, &[word], MemoryOrder::Relaxed);
    b.emit(load, [Type::scalar(Elem::I64), Type::Token])[0]
}

/// Whether one word of the record is not zero.
fn is_set(b: &mut Builder<'_>, record: Value, position: usize) -> Value {
    let word = load_word(b, record, position);
    let zero = b.number_like(0, word);
    b.compare(Predicate::Ne, word, zero, Unsigned)
}

/// This block's index, as [`record::BLOCK`] holds it.
fn block_word(b: &mut Builder<'_>) -> Value {
    let index = b.emit(b.inst(Opcode::BlockId, &[]), vec![Type::scalar(Elem::I32); 3]);
    let written = b.number(1, Type::scalar(Elem::I64));
    index.into_iter().zip(record::BLOCK_SHIFTS).fold(written, |word, (along, shift)| {
        let along = b.convert(along, Elem::I64, Unsigned);
        let shift = b.number_like(shift.into(), along);
        let field = b.shl(along, shift);
        b.or(word, field)
    })
}
