//! Loops, labelled blocks and the jumps out of them.
//!
//! Tile IR can leave only the innermost loop, and a `for` not at all. So a jump is first written as
//! a placeholder that remembers its target and the variables that go with it. When a loop is closed,
//! each placeholder in it becomes a `continue` or `break` of that loop. One that aims further out
//! breaks with a code, and is made again after the loop, under a test of that code. A `for` with any
//! `break` becomes a `loop` with a counter, and a labelled block becomes a `loop` that runs once.

use super::{
    Binary, Handle, Tracer, Ty, Val,
    branch::{Slot, is_terminated, result_types},
};
use crate::LowerErrorKind;
use cutile_ir::{Block, Inst, Loc, Notes, Opcode, Predicate, Values};

/// Names a loop, a labelled block or a function body.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Target(u32);

/// Where a jump goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exit {
    Break(Target),
    Continue(Target),
}

#[derive(Default)]
pub(super) struct Jumps {
    targets: u32,
    made: Vec<(Exit, Vec<Val>)>,
}

/// The bounds of a counted loop. `end - 1 + step` must not overflow.
#[derive(Clone, Copy)]
pub(crate) struct Counter {
    pub(crate) start: Val,
    pub(crate) end: Val,
    pub(crate) step: Val,
}

/// A loop whose body is being written.
pub(crate) struct OpenLoop {
    pub(crate) target: Target,
    /// The variables at the top of each iteration.
    pub(crate) state: Vec<Val>,
    /// The bounds, and the counter in the body.
    pub(crate) counter: Option<(Counter, Val)>,
    pub(crate) notes: Notes,
    /// The first values of the carried variables.
    initial: Values,
    loc: Loc,
}

/// Visits each block that ends in a placeholder, with the jump's number. Closed loops hold none.
fn each_jump(block: &mut Block, visit: &mut impl FnMut(&mut Block, usize)) {
    for inst in block.insts.iter_mut().filter(|inst| inst.op == Opcode::If) {
        inst.regions.iter_mut().for_each(|region| each_jump(region, visit));
    }
    if let Some(number) = block.insts.last().and_then(|inst| inst.attrs.notes.jump) {
        visit(block, number as usize);
    }
}

impl Tracer {
    pub(crate) fn target(&mut self) -> Target {
        self.jumps.targets += 1;
        Target(self.jumps.targets)
    }

    /// Ends the current block with a jump that takes `state` along.
    pub(crate) fn jump(&mut self, exit: Exit, state: Vec<Val>) {
        self.check_state(&state);
        let notes = Notes { jump: Some(self.jumps.made.len() as u32), ..Notes::default() };
        self.push(self.inst(Opcode::Break, &[], notes.into()), []);
        if !self.halted() {
            self.jumps.made.push((exit, state));
        }
        self.end_block();
    }

    /// The different exits that the current block takes, in order, each with its jumps.
    fn exits(&mut self) -> Vec<(Exit, Vec<usize>)> {
        let mut exits: Vec<(Exit, Vec<usize>)> = Vec::new();
        each_jump(&mut self.current.block, &mut |_, number| {
            let exit = self.jumps.made[number].0;
            match exits.iter_mut().find(|(known, _)| *known == exit) {
                Some((_, numbers)) => numbers.push(number),
                None => exits.push((exit, vec![number])),
            }
        });
        exits
    }

    /// Begins a loop that carries the data in `state`.
    pub(crate) fn open_loop(&mut self, state: &[Val], counter: Option<Counter>) -> OpenLoop {
        let initial =
            state.iter().filter(|val| val.is_data()).map(|&val| self.value(val)).collect();
        self.open();
        let counter = counter.map(|bounds| (bounds, self.argument(bounds.start.ty)));
        let state = state
            .iter()
            .map(|&val| if val.is_data() { self.argument(val.ty) } else { val })
            .collect();
        OpenLoop {
            target: self.target(),
            state,
            counter,
            notes: Notes::default(),
            initial,
            loc: self.loc,
        }
    }

    /// Closes a loop whose body has ended. Returns what its `break`s gave, or the carried variables
    /// of a counted loop, unless control never comes out of it here.
    pub(crate) fn close_loop(&mut self, mut open: OpenLoop) -> Option<Vec<Val>> {
        self.loc = open.loc;
        let again = Exit::Continue(open.target);
        let breaks = self.exits().iter().any(|(exit, _)| *exit != again);
        let by_hand = open.counter.take_if(|_| breaks);
        let by_hand =
            by_hand.map(|(bounds, count)| (bounds.start, self.count_by_hand(&open, bounds, count)));
        self.finish_loop(open, by_hand)
    }

    /// Puts the test and the step of a counted loop at the top of its body, and returns the next count.
    fn count_by_hand(&mut self, open: &OpenLoop, bounds: Counter, count: Val) -> Val {
        let rest = std::mem::take(&mut self.current.block.insts);
        let args = self.current.block.args.len();
        for value in self.scope.drain(self.current.scope + args..) {
            self.in_scope[value.index()] = false;
        }
        self.current.ended = false;
        let more = self.compare(Predicate::Lt, count, bounds.end);
        self.either(more, |tracer, more| {
            if !more {
                tracer.jump(Exit::Break(open.target), open.state.clone());
            }
        });
        let next = self.binary(Binary::Add, count, bounds.step);
        self.current.block.insts.extend(rest);
        next
    }

    /// `by_hand` is the first and the next value of a counter that the loop carries itself.
    fn finish_loop(&mut self, open: OpenLoop, by_hand: Option<(Val, Val)>) -> Option<Vec<Val>> {
        let (own, again) = (Exit::Break(open.target), Exit::Continue(open.target));
        if !is_terminated(&self.current.block) {
            self.current.ended = false;
            self.jump(again, open.state.clone());
        }
        let mut exits = self.exits();
        let mut body = self.close();
        exits.retain(|(exit, _)| *exit != again);
        if let Some(at) = exits.iter().position(|(exit, _)| *exit == own) {
            let last = exits.remove(at);
            exits.push(last);
        }

        let made = std::mem::take(&mut self.jumps.made);
        let slots_of = |(_, numbers): &(Exit, Vec<usize>)| {
            self.merge(&numbers.iter().map(|&number| &made[number].1[..]).collect::<Vec<_>>())
        };
        let slots: Vec<Vec<Slot>> = exits.iter().map(slots_of).collect();
        let carried: Vec<Slot> = open
            .state
            .iter()
            .map(|&val| if val.is_data() { Slot::Result(val.ty) } else { Slot::Same(val) })
            .collect();
        let coded = exits.len() > 1;

        each_jump(&mut body, &mut |block, number| {
            let (exit, state) = &made[number];
            let Some(mut inst) = block.insts.pop() else { return };
            inst.attrs.notes.jump = None;
            if *exit == again {
                if !self.can_continue(&open.state, state) {
                    return;
                }
                inst.op = Opcode::Continue;
                inst.operands.extend(by_hand.map(|(_, next)| self.value_in(block, next)));
                inst.operands.extend(self.operands_in(block, &carried, Some(state)));
            }
            for (code, ((known, _), slots)) in
                exits.iter().zip(&slots).enumerate().filter(|_| *exit != again)
            {
                if coded && known == exit {
                    inst.operands.insert(0, self.value_in(block, Ty::I32.int(code as i128)));
                }
                inst.operands.extend(self.operands_in(
                    block,
                    slots,
                    (known == exit).then_some(state),
                ));
            }
            block.insts.push(inst);
        });
        self.jumps.made = made;

        let mut inst = self.inst(Opcode::Loop, &[], open.notes.into());
        inst.operands.extend(by_hand.map(|(start, _)| self.value(start)));
        inst.regions.push(body);
        if let Some((Counter { start, end, step }, _)) = open.counter {
            inst.op = Opcode::For;
            inst.attrs.unsigned_bounds = !start.ty.signed;
            inst.operands = self.values(&[start, end, step]);
            inst.operands.extend(open.initial);
            let results = self.push(inst, result_types(&carried).map(Ty::ir));
            return (!self.halted()).then(|| self.merged(&carried, &mut results.into_iter()));
        }
        inst.operands.extend(open.initial);
        let types = coded
            .then_some(Ty::I32)
            .into_iter()
            .chain(slots.iter().flat_map(|slots| result_types(slots)));
        let mut results = self.push(inst, types.map(Ty::ir)).into_iter();
        let code = if coded { results.next().map(|code| self.wrap(code, Ty::I32)) } else { None };

        for (index, ((exit, _), slots)) in exits.iter().zip(&slots).enumerate() {
            let state = self.merged(slots, &mut results);
            match code.filter(|_| index + 1 < exits.len()) {
                Some(code) => {
                    let taken = self.compare(Predicate::Eq, code, Ty::I32.int(index as i128));
                    self.when(taken, |tracer| tracer.jump(*exit, state.clone()));
                }
                None if *exit == own => return (!self.halted()).then_some(state),
                None => self.jump(*exit, state),
            }
        }
        self.end_block();
        None
    }

    /// Whether an iteration that began with `top` may hand `state` to the next.
    fn can_continue(&mut self, top: &[Val], state: &[Val]) -> bool {
        let fits = |(before, after): (&Val, &Val)| match before.handle {
            Handle::Unset => true,
            _ if before.is_data() => after.is_data(),
            _ => before == after,
        };
        let fits = top.len() == state.len() && top.iter().zip(state).all(fits);
        if !fits {
            self.fail(LowerErrorKind::RuntimeChoice);
        }
        fits
    }

    /// Closes a labelled block that was begun with [`open`](Self::open) at `loc`. `state` is what
    /// reaches its end. The second result is whether any run-time branch leaves it early.
    pub(crate) fn close_label(
        &mut self,
        target: Target,
        state: Option<Vec<Val>>,
        loc: Loc,
    ) -> (Option<Vec<Val>>, bool) {
        let own = Exit::Break(target);
        self.loc = loc;
        match state {
            Some(state) => self.jump(own, state),
            None => self.end_block(),
        }
        let jumps =
            self.exits().into_iter().find(|(exit, _)| *exit == own).map(|(_, numbers)| numbers);
        let last = self.current.block.insts.last().and_then(|inst| inst.attrs.notes.jump);
        match jumps.as_deref() {
            None => {
                self.inline();
                (None, false)
            }
            Some(&[only]) if last == Some(only as u32) => {
                self.current.block.insts.pop();
                self.current.ended = false;
                self.inline();
                (Some(std::mem::take(&mut self.jumps.made[only].1)), false)
            }
            Some(_) => {
                let (state, initial) = (Vec::new(), Values::new());
                let open = OpenLoop {
                    target,
                    state,
                    counter: None,
                    notes: Notes::default(),
                    initial,
                    loc,
                };
                (self.finish_loop(open, None), true)
            }
        }
    }

    /// Closes the kernel's body, in which every jump that is left is a `return`.
    pub(crate) fn close_kernel(&mut self) -> Block {
        let mut body = self.close();
        each_jump(&mut body, &mut |block, _| {
            if let Some(inst) = block.insts.last_mut() {
                *inst = Inst::new(Opcode::Return, &[], inst.loc);
            }
        });
        if !is_terminated(&body) {
            body.insts.push(Inst::new(Opcode::Return, &[], self.loc));
        }
        body
    }
}
