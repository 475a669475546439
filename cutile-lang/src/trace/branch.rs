//! Run-time `if`, and how the variables of several paths become one set.
//!
//! Each arm is traced from the same variables, and ends with a *state*: a list of what each variable
//! then holds. A variable that differs between the arms becomes a result of the `if`, as it would
//! become a phi in a flow graph. One that is the same in all of them needs no result.
//!
//! ```text
//! let mut b = 7;                 a1 = if c {
//! if c {                             t = addi a, b
//!     a += b;            =>          yield t
//!     b = 7;                     } else {
//! }                                  yield a
//!                                }                  // `a` is a1 from here on, and `b` is still 7
//! ```
//!
//! The jumps out of a loop meet in the same way: see [`jump`](super::jump).

use super::{Handle, Tracer, Ty, Val};
use crate::error::LowerErrorKind;
use cutile_ir::{Attrs, Block, Builder, Effect, Inst, Lane, Opcode, Value, Values};

/// What one variable is where paths meet.
#[derive(Clone, Copy)]
pub(super) enum Merged {
    /// The same on every path.
    Same(Val),
    /// A result of the op whose regions the paths lie in.
    Result(Ty),
}

/// One finished side of an `if`.
pub(crate) struct Arm {
    block: Block,
    /// The variables at its end, unless control never reaches that.
    state: Option<Vec<Val>>,
}

impl Arm {
    /// Whether control can reach its end.
    pub(crate) fn falls_through(&self) -> bool {
        self.state.is_some()
    }
}

pub(super) fn is_terminated(block: &Block) -> bool {
    block.insts.last().is_some_and(|inst| inst.op.info().effect == Effect::Terminator)
}

/// The types of those `variables` that are results.
pub(super) fn result_types(variables: &[Merged]) -> impl Iterator<Item = Ty> + '_ {
    variables.iter().filter_map(|variable| match variable {
        Merged::Result(ty) => Some(*ty),
        Merged::Same(_) => None,
    })
}

impl Tracer {
    /// Refuses a state that holds a value from a block that has ended.
    pub(super) fn check_state(&mut self, state: &[Val]) {
        if !state.iter().all(|&val| self.can_use(val)) {
            self.fail(LowerErrorKind::Escaped);
        }
    }

    /// Decides how each variable gets out of closed blocks that end with these states.
    pub(super) fn merge(&mut self, states: &[&[Val]]) -> Vec<Merged> {
        let Some(first) = states.first() else { return Vec::new() };
        // States differ in length when an `Option` is `Some` on only some paths.
        if states.iter().any(|state| state.len() != first.len()) {
            self.fail(LowerErrorKind::RuntimeChoice);
            return Vec::new();
        }
        (0..first.len()).map(|position| self.merge_variable(states, position)).collect()
    }

    fn merge_variable(&mut self, states: &[&[Val]], position: usize) -> Merged {
        let first = states[0][position];
        let on_each_path = || states.iter().map(|state| state[position]);
        if on_each_path().all(|val| val == first) && self.can_use(first) {
            Merged::Same(first)
        } else if on_each_path().any(|val| val.handle == Handle::Unset) {
            // This is a mistake only if the variable is read afterwards.
            Merged::Same(first.ty.unset())
        } else if on_each_path().all(Val::is_data) {
            self.check_shape(first.ty.dims);
            Merged::Result(first.ty)
        } else {
            self.fail(LowerErrorKind::RuntimeChoice);
            Merged::Same(first)
        }
    }

    /// The IR value of `val` at the end of a closed block. A constant is appended to the block, and
    /// anything unset is zero.
    pub(super) fn value_in(&mut self, block: &mut Block, val: Val) -> Value {
        let bits = match val.handle {
            Handle::Ssa { value, .. } => return value,
            Handle::Const(bits) => bits,
            _ => 0,
        };
        let mut builder = Builder::new(&mut self.function, self.loc);
        let value = match val.ty.lane {
            Lane::Num(_) => builder.splat(bits, val.ty.ir()),
            // Tile IR has no constant pointers.
            Lane::Ptr(_) => {
                let address = builder.splat(bits, Ty::I64.shaped(val.ty.dims).ir());
                builder.bitcast(address, val.ty.lane)
            }
        };
        block.insts.extend(builder.finish());
        value
    }

    /// What a closed block gives for the results among `variables`: the values in its `state`, or
    /// zeros if it has none.
    pub(super) fn operands_in(
        &mut self,
        block: &mut Block,
        variables: &[Merged],
        state: Option<&[Val]>,
    ) -> Values {
        let mut operands = Values::new();
        for (position, variable) in variables.iter().enumerate() {
            if let Merged::Result(ty) = *variable {
                let val = state.map_or(ty.unset(), |state| state[position]);
                operands.push(self.value_in(block, val));
            }
        }
        operands
    }

    /// The state after an op. Each of the `variables` that is a result takes the next of `results`.
    pub(super) fn merged(
        &self,
        variables: &[Merged],
        results: &mut impl Iterator<Item = Value>,
    ) -> Vec<Val> {
        let afterwards = |variable: &Merged| match *variable {
            Merged::Same(val) => val,
            Merged::Result(ty) => results.next().map_or(ty.unset(), |value| self.wrap(value, ty)),
        };
        variables.iter().map(afterwards).collect()
    }

    /// Closes an arm that was begun with [`open`](Self::open). `state` is what reaches its end.
    pub(crate) fn close_arm(&mut self, state: Option<Vec<Val>>) -> Arm {
        let state = state.filter(|_| !self.halted());
        self.check_state(state.as_deref().unwrap_or_default());
        Arm { block: self.close(), state }
    }

    /// Emits an `if`, and returns the variables after it unless neither arm reaches its end.
    pub(crate) fn branch(&mut self, condition: Val, arms: Vec<Arm>) -> Option<Vec<Val>> {
        let states: Vec<&[Val]> = arms.iter().filter_map(|arm| arm.state.as_deref()).collect();
        let variables = self.merge(&states);
        let falls_through = !states.is_empty();

        let condition = self.value(condition);
        let mut inst = self.inst(Opcode::If, &[condition], Attrs::default());
        for Arm { mut block, state } in arms {
            if !is_terminated(&block) {
                let operands = self.operands_in(&mut block, &variables, state.as_deref());
                block.insts.push(Inst::new(Opcode::Yield, &operands, self.loc));
            }
            inst.regions.push(block);
        }
        let results = self.push(inst, result_types(&variables).map(Ty::ir));

        if !falls_through {
            self.end_block();
        }
        (!self.halted()).then(|| self.merged(&variables, &mut results.into_iter()))
    }

    /// Emits `if condition { emit(true) } else { emit(false) }`, for ops of our own that change no
    /// variable. A constant condition emits only its own side.
    pub(crate) fn either(&mut self, condition: Val, mut emit: impl FnMut(&mut Self, bool)) {
        if let Some(known) = condition.as_int() {
            return emit(self, known != 0);
        }
        let arms = [true, false].map(|holds| {
            self.open();
            emit(self, holds);
            self.close_arm(Some(Vec::new()))
        });
        self.branch(condition, arms.into());
    }

    /// Emits `if condition { then }`, for ops of our own that change no variable.
    pub(crate) fn when(&mut self, condition: Val, mut then: impl FnMut(&mut Self)) {
        self.either(condition, |t, holds| {
            if holds {
                then(t);
            }
        });
    }
}
