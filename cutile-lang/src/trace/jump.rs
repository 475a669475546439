//! Loops, labelled blocks and the jumps out of them.
//!
//! Rust can `break` out of any enclosing loop or labelled block, and `return` from anywhere. Tile IR
//! can leave only the innermost `loop`, and a `for` not at all. Nor is it known, when a jump is
//! traced, which variables its loop will have to hand on. So a jump is first written as a
//! *placeholder*: a `break` without operands, whose note numbers a [`Jump`] that remembers the target
//! and the variables. Closing a loop then resolves each placeholder in it:
//!
//! - A jump to the loop's own next iteration becomes a `continue`.
//! - Any other becomes a `break`. If the loop has several exits, its first result is an *exit code*
//!   that says which was taken. A jump that aims further out is made again after the loop, under a
//!   test of that code, and so becomes a placeholder of the next loop out.
//!
//! ```text
//! 'outer: loop {                      r = loop (n = n0) {
//!     loop {                              code, a, b = loop (m = n) {
//!         n += 1;                             m1 = addi m, 1
//!         if n > 9 { break 'outer }           if m1 > 9 { break 0, m1, 0 }
//!         if n > 4 { break }         =>       if m1 > 4 { break 1, 0, m1 }
//!     }                                       continue m1
//! }                                       }
//!                                         if code == 0 { break a }
//!                                         continue b
//!                                     }
//! ```
//!
//! Two more forms follow from this. A `for` that anything breaks out of becomes a `loop` that carries
//! its own counter. A labelled block that a branch leaves early becomes a `loop` that runs once.

use super::{
    Binary, Handle, Tracer, Ty, Val,
    branch::{Merged, is_terminated, result_types},
};
use crate::error::LowerErrorKind;
use cutile_ir::{Block, Inst, Loc, Notes, Opcode, Predicate, Values};
use std::mem;

/// Names a loop, a labelled block or a function body.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Target(u32);

/// Where a jump goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exit {
    /// To what follows the target. A `return` is a break out of a function body.
    Break(Target),
    /// To the target's next iteration.
    Continue(Target),
}

/// What a placeholder stands for.
struct Jump {
    exit: Exit,
    /// The variables that it takes along.
    state: Vec<Val>,
}

/// The targets and the jumps of one lowering.
#[derive(Default)]
pub(super) struct Jumps {
    /// How many targets have been named.
    targets: u32,
    /// Every jump so far, by the number in its placeholder.
    made: Vec<Jump>,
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
    /// The bounds of a `for`, and its counter in the body.
    pub(crate) counter: Option<(Counter, Val)>,
    /// The notes that the loop's op will have.
    pub(crate) notes: Notes,
    /// The first values of the carried variables.
    initial: Values,
    loc: Loc,
}

/// The counter of a `for` that has become a `loop`, which carries it as its first value.
#[derive(Clone, Copy)]
struct CarriedCounter {
    first: Val,
    next: Val,
}

/// The jumps in one block that take the same exit.
struct JumpGroup {
    exit: Exit,
    numbers: Vec<usize>,
}

/// One way out of a loop.
struct LoopExit {
    exit: Exit,
    /// How each variable gets out that way. Each exit has results of its own.
    variables: Vec<Merged>,
}

/// The values that a loop hands to its next iteration, and to what follows it.
struct LoopInterface {
    counter: Option<CarriedCounter>,
    /// How each variable gets to the next iteration.
    carried: Vec<Merged>,
    /// The ways out, by exit code. The loop's own `break` is last, so it needs no test.
    exits: Vec<LoopExit>,
}

impl LoopInterface {
    fn has_exit_code(&self) -> bool {
        self.exits.len() > 1
    }
}

/// The number of the jump that `block` ends in, if it ends in a placeholder.
fn final_jump(block: &Block) -> Option<usize> {
    let number = block.insts.last()?.attrs.notes.jump?;
    Some(number as usize)
}

/// Visits each block that ends in a placeholder, with the jump's number. Only branches are searched,
/// since a loop that has been closed holds no placeholder.
fn each_jump(block: &mut Block, visit: &mut impl FnMut(&mut Block, usize)) {
    for inst in block.insts.iter_mut().filter(|inst| inst.op == Opcode::If) {
        inst.regions.iter_mut().for_each(|region| each_jump(region, visit));
    }
    if let Some(number) = final_jump(block) {
        visit(block, number);
    }
}

impl Tracer {
    /// A new name for something that jumps can leave.
    pub(crate) fn target(&mut self) -> Target {
        self.jumps.targets += 1;
        Target(self.jumps.targets)
    }

    /// Ends the current block with the placeholder of a jump that takes `state` along.
    pub(crate) fn jump(&mut self, exit: Exit, state: Vec<Val>) {
        self.check_state(&state);
        let notes = Notes { jump: Some(self.jumps.made.len() as u32), ..Notes::default() };
        self.push(self.inst(Opcode::Break, &[], notes.into()), []);
        if !self.halted() {
            self.jumps.made.push(Jump { exit, state });
        }
        self.end_block();
    }

    /// The current block's jumps, grouped by exit, in the order in which each exit first occurs.
    fn jump_groups(&mut self) -> Vec<JumpGroup> {
        let mut groups: Vec<JumpGroup> = Vec::new();
        each_jump(&mut self.current.block, &mut |_, number| {
            let exit = self.jumps.made[number].exit;
            match groups.iter_mut().find(|group| group.exit == exit) {
                Some(group) => group.numbers.push(number),
                None => groups.push(JumpGroup { exit, numbers: vec![number] }),
            }
        });
        groups
    }

    /// Begins a loop that carries the data in `state`. With a `counter` it is a `for`.
    pub(crate) fn open_loop(&mut self, state: &[Val], counter: Option<Counter>) -> OpenLoop {
        let data = state.iter().filter(|val| val.is_data());
        let initial = data.map(|&val| self.value(val)).collect();

        // The body's arguments are the counter, and then the carried variables.
        self.open();
        let counter = counter.map(|bounds| (bounds, self.argument(bounds.start.ty)));
        let in_body = |&val: &Val| if val.is_data() { self.argument(val.ty) } else { val };
        let state = state.iter().map(in_body).collect();

        let target = self.target();
        OpenLoop { target, state, counter, notes: Notes::default(), initial, loc: self.loc }
    }

    /// Closes a loop whose body has ended. Returns what its `break`s gave, or the carried variables
    /// of a counted loop. Returns `None` if control never comes out of it here.
    pub(crate) fn close_loop(&mut self, mut open: OpenLoop) -> Option<Vec<Val>> {
        self.loc = open.loc;
        let again = Exit::Continue(open.target);
        let breaks = self.jump_groups().iter().any(|group| group.exit != again);

        // Without its counter, the loop is no longer emitted as a `for`.
        let counter = open.counter.take_if(|_| breaks);
        let counter = counter.map(|(bounds, count)| self.carry_counter(&open, bounds, count));
        self.finish_loop(open, counter)
    }

    /// Puts the test and the step of a counted loop at the top of its body.
    fn carry_counter(&mut self, open: &OpenLoop, bounds: Counter, count: Val) -> CarriedCounter {
        // Rewind to the top of the body, where only its arguments are in scope.
        let body = mem::take(&mut self.current.block.insts);
        self.truncate_scope(self.current.scope + self.current.block.args.len());
        self.current.ended = false;

        let in_range = self.compare(Predicate::Lt, count, bounds.end);
        self.either(in_range, |t, in_range| {
            if !in_range {
                t.jump(Exit::Break(open.target), open.state.clone());
            }
        });
        let next = self.binary(Binary::Add, count, bounds.step);

        self.current.block.insts.extend(body);
        CarriedCounter { first: bounds.start, next }
    }

    /// Closes the body, resolves its placeholders, and emits the loop.
    fn finish_loop(&mut self, open: OpenLoop, counter: Option<CarriedCounter>) -> Option<Vec<Val>> {
        // Control never reaches the end of such a body, but every block needs a terminator.
        if !is_terminated(&self.current.block) {
            self.current.ended = false;
            self.jump(Exit::Continue(open.target), open.state.clone());
        }
        let groups = self.jump_groups();
        let mut body = self.close();

        // The jumps are set aside so that they can be read while the tracer emits.
        let jumps = mem::take(&mut self.jumps.made);
        let exits = self.loop_exits(open.target, groups, &jumps);
        let carry =
            |&val: &Val| if val.is_data() { Merged::Result(val.ty) } else { Merged::Same(val) };
        let carried = open.state.iter().map(carry).collect();
        let interface = LoopInterface { counter, carried, exits };
        each_jump(&mut body, &mut |block, number| {
            self.resolve(block, &jumps[number], &open, &interface);
        });
        self.jumps.made = jumps;

        match open.counter {
            Some((bounds, _)) => self.emit_for(open, bounds, body, &interface.carried),
            None => self.emit_loop(open, body, &interface),
        }
    }

    /// The ways out of the loop `target`, whose closed body has these `groups` of `jumps`.
    fn loop_exits(
        &mut self,
        target: Target,
        mut groups: Vec<JumpGroup>,
        jumps: &[Jump],
    ) -> Vec<LoopExit> {
        groups.retain(|group| group.exit != Exit::Continue(target));
        // The sort is stable, so it only moves the loop's own `break` to the end.
        groups.sort_by_key(|group| group.exit == Exit::Break(target));

        let way_out = |JumpGroup { exit, numbers }| {
            let states: Vec<&[Val]> =
                numbers.iter().map(|&number| &jumps[number].state[..]).collect();
            LoopExit { exit, variables: self.merge(&states) }
        };
        groups.into_iter().map(way_out).collect()
    }

    /// Turns the placeholder at the end of `block` into a `continue` or a `break` of the loop.
    fn resolve(
        &mut self,
        block: &mut Block,
        jump: &Jump,
        open: &OpenLoop,
        interface: &LoopInterface,
    ) {
        // Constants among the operands are appended to the block, and must come before the jump.
        let Some(mut inst) = block.insts.pop() else { return };
        inst.attrs.notes.jump = None;
        if jump.exit == Exit::Continue(open.target) {
            if !self.can_continue(&open.state, &jump.state) {
                return;
            }
            inst.op = Opcode::Continue;
            inst.operands
                .extend(interface.counter.map(|counter| self.value_in(block, counter.next)));
            inst.operands.extend(self.operands_in(block, &interface.carried, Some(&jump.state)));
        } else {
            inst.operands = self.break_operands(block, jump, interface);
        }
        block.insts.push(inst);
    }

    /// The exit code, then the results of every exit. Those of the exits not taken are zeros.
    fn break_operands(
        &mut self,
        block: &mut Block,
        jump: &Jump,
        interface: &LoopInterface,
    ) -> Values {
        let mut operands = Values::new();
        for (code, way_out) in interface.exits.iter().enumerate() {
            let is_taken = way_out.exit == jump.exit;
            if is_taken && interface.has_exit_code() {
                operands.insert(0, self.value_in(block, Ty::I32.int(code as i128)));
            }
            let state = is_taken.then_some(&jump.state[..]);
            operands.extend(self.operands_in(block, &way_out.variables, state));
        }
        operands
    }

    /// Whether an iteration that began with `top` may hand `state` to the next. Only data is
    /// carried, so anything else must not have changed.
    fn can_continue(&mut self, top: &[Val], state: &[Val]) -> bool {
        let can_carry = |(before, after): (&Val, &Val)| match before.handle {
            Handle::Unset => true,
            _ if before.is_data() => after.is_data(),
            _ => before == after,
        };
        let fits = top.len() == state.len() && top.iter().zip(state).all(can_carry);
        if !fits {
            self.fail(LowerErrorKind::RuntimeChoice);
        }
        fits
    }

    /// Emits a `for`, whose results are its carried variables.
    fn emit_for(
        &mut self,
        open: OpenLoop,
        bounds: Counter,
        body: Block,
        carried: &[Merged],
    ) -> Option<Vec<Val>> {
        let mut inst = self.inst(Opcode::For, &[], open.notes.into());
        inst.attrs.unsigned_bounds = !bounds.start.ty.signed;
        inst.operands = self.values(&[bounds.start, bounds.end, bounds.step]);
        inst.operands.extend(open.initial);
        inst.regions.push(body);

        let results = self.push(inst, result_types(carried).map(Ty::ir));
        (!self.halted()).then(|| self.merged(carried, &mut results.into_iter()))
    }

    /// Emits a `loop`, and after it the jumps that aim further out.
    fn emit_loop(
        &mut self,
        open: OpenLoop,
        body: Block,
        interface: &LoopInterface,
    ) -> Option<Vec<Val>> {
        let mut inst = self.inst(Opcode::Loop, &[], open.notes.into());
        inst.operands.extend(interface.counter.map(|counter| self.value(counter.first)));
        inst.operands.extend(open.initial);
        inst.regions.push(body);

        let code_type = interface.has_exit_code().then_some(Ty::I32);
        let variable_types =
            interface.exits.iter().flat_map(|way_out| result_types(&way_out.variables));
        let types = code_type.into_iter().chain(variable_types).map(Ty::ir);
        let mut results = self.push(inst, types).into_iter();
        let exit_code = code_type.and_then(|ty| Some(self.wrap(results.next()?, ty)));

        // Each exit but the last is tested for, and the last is what remains.
        for (code, way_out) in interface.exits.iter().enumerate() {
            let state = self.merged(&way_out.variables, &mut results);
            let is_last = code + 1 == interface.exits.len();
            if let Some(exit_code) = exit_code.filter(|_| !is_last) {
                let is_taken = self.compare_to(Predicate::Eq, exit_code, code as i128);
                self.when(is_taken, |t| t.jump(way_out.exit, state.clone()));
            } else if way_out.exit == Exit::Break(open.target) {
                return (!self.halted()).then_some(state);
            } else {
                self.jump(way_out.exit, state);
            }
        }
        self.end_block();
        None
    }

    /// Closes a labelled block that was begun with [`open`](Self::open) at `loc`. `state` is what
    /// reaches its end.
    ///
    /// Returns the variables after the block, unless control never comes out of it here, and whether
    /// any run-time branch leaves it early.
    pub(crate) fn close_label(
        &mut self,
        target: Target,
        state: Option<Vec<Val>>,
        loc: Loc,
    ) -> (Option<Vec<Val>>, bool) {
        // Reaching the end counts as one more `break`.
        let own_break = Exit::Break(target);
        self.loc = loc;
        match state {
            Some(state) => self.jump(own_break, state),
            None => self.end_block(),
        }

        let breaks = self.jump_groups().into_iter().find(|group| group.exit == own_break);
        match breaks.as_ref().map(|group| &group.numbers[..]) {
            // Every path jumps further out.
            None => {
                self.inline();
                (None, false)
            }
            // The only `break` is at the end, so the block is straight-line code.
            Some(&[only]) if final_jump(&self.current.block) == Some(only) => {
                self.current.block.insts.pop();
                self.current.ended = false;
                self.inline();
                (Some(mem::take(&mut self.jumps.made[only].state)), false)
            }
            Some(_) => {
                let runs_once = OpenLoop {
                    target,
                    state: Vec::new(),
                    counter: None,
                    notes: Notes::default(),
                    initial: Values::new(),
                    loc,
                };
                (self.finish_loop(runs_once, None), true)
            }
        }
    }

    /// Closes the kernel's body, in which every placeholder that is left is a `return`.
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
