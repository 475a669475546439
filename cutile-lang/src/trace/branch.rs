//! Run-time `if`, and how the variables of several paths become one set.

use super::{Handle, Tracer, Ty, Val};
use crate::LowerErrorKind;
use cutile_ir::{Attrs, Block, Builder, Effect, Inst, Opcode, Value, Values};

/// What a variable is where paths meet.
#[derive(Clone, Copy)]
pub(super) enum Slot {
    /// The same on every path.
    Same(Val),
    /// A result of the op whose regions the paths lie in.
    Result(Ty),
}

/// A finished branch, with its variables unless control never reaches its end.
pub(crate) struct Arm {
    block: Block,
    state: Option<Vec<Val>>,
}

impl Arm {
    pub(crate) fn falls_through(&self) -> bool {
        self.state.is_some()
    }
}

pub(super) fn is_terminated(block: &Block) -> bool {
    block.insts.last().is_some_and(|inst| inst.op.info().effect == Effect::Terminator)
}

pub(super) fn result_types(slots: &[Slot]) -> impl Iterator<Item = Ty> + '_ {
    slots.iter().filter_map(|slot| match slot {
        Slot::Result(ty) => Some(*ty),
        Slot::Same(_) => None,
    })
}

impl Tracer {
    /// Refuses a state that holds a value from a block that has ended.
    pub(super) fn check_state(&mut self, state: &[Val]) {
        if !state.iter().all(|&val| self.reaches(val)) {
            self.fail(LowerErrorKind::Escaped);
        }
    }

    /// Decides how each variable gets out of closed blocks that end with these states.
    pub(super) fn merge(&mut self, states: &[&[Val]]) -> Vec<Slot> {
        let Some(first) = states.first() else { return Vec::new() };
        if states.iter().any(|state| state.len() != first.len()) {
            self.fail(LowerErrorKind::RuntimeChoice);
            return Vec::new();
        }
        let slot = |(index, &val): (usize, &Val)| {
            let mut all = states.iter().map(|state| state[index]);
            if all.clone().all(|other| other == val) && self.reaches(val) {
                Slot::Same(val)
            } else if all.clone().any(|other| other.handle == Handle::Unset) {
                Slot::Same(val.ty.unset())
            } else if all.all(Val::is_data) {
                self.check_shape(val.ty.dims);
                Slot::Result(val.ty)
            } else {
                self.fail(LowerErrorKind::RuntimeChoice);
                Slot::Same(val)
            }
        };
        first.iter().enumerate().map(slot).collect()
    }

    /// The IR value of `val` at the end of a closed block. Anything unset is zero.
    pub(super) fn value_in(&mut self, block: &mut Block, val: Val) -> Value {
        let bits = match val.handle {
            Handle::Ssa { value, .. } => return value,
            Handle::Const(bits) => bits,
            _ => 0,
        };
        let mut b = Builder::new(&mut self.function, self.loc);
        let value = if val.ty == val.ty.pointee() {
            b.splat(bits, val.ty.ir())
        } else {
            let address = b.splat(bits, Ty::I64.shaped(val.ty.dims).ir());
            b.bitcast(address, val.ty.lane)
        };
        block.insts.extend(b.finish());
        value
    }

    /// What a closed block gives for the results among `slots`: its own state's, or else zeros.
    pub(super) fn operands_in(
        &mut self,
        block: &mut Block,
        slots: &[Slot],
        state: Option<&[Val]>,
    ) -> Values {
        let mut operands = Values::new();
        for (index, slot) in slots.iter().enumerate() {
            if let Slot::Result(ty) = *slot {
                operands.push(self.value_in(block, state.map_or(ty.unset(), |state| state[index])));
            }
        }
        operands
    }

    /// The variables after the op, taking as many of its `results` as `slots` has.
    pub(super) fn merged(
        &self,
        slots: &[Slot],
        results: &mut impl Iterator<Item = Value>,
    ) -> Vec<Val> {
        let val = |slot: &Slot| match *slot {
            Slot::Same(val) => val,
            Slot::Result(ty) => results.next().map_or(ty.unset(), |value| self.wrap(value, ty)),
        };
        slots.iter().map(val).collect()
    }

    /// Closes a branch that was begun with [`open`](Self::open).
    pub(crate) fn close_arm(&mut self, state: Option<Vec<Val>>) -> Arm {
        let state = state.filter(|_| !self.halted());
        self.check_state(state.as_deref().unwrap_or_default());
        Arm { block: self.close(), state }
    }

    /// Emits an `if`, and returns the variables after it unless neither arm reaches its end.
    pub(crate) fn branch(&mut self, condition: Val, arms: Vec<Arm>) -> Option<Vec<Val>> {
        let states: Vec<&[Val]> = arms.iter().filter_map(|arm| arm.state.as_deref()).collect();
        let (slots, continues) = (self.merge(&states), !states.is_empty());
        let condition = self.value(condition);
        let mut inst = self.inst(Opcode::If, &[condition], Attrs::default());
        for Arm { mut block, state } in arms {
            if !is_terminated(&block) {
                let operands = self.operands_in(&mut block, &slots, state.as_deref());
                block.insts.push(Inst::new(Opcode::Yield, &operands, self.loc));
            }
            inst.regions.push(block);
        }
        let results = self.push(inst, result_types(&slots).map(Ty::ir));
        if !continues {
            self.end_block();
        }
        (!self.halted()).then(|| self.merged(&slots, &mut results.into_iter()))
    }

    /// Emits `if condition { then } else { otherwise }`, for ops of our own that change no variable.
    pub(crate) fn either(&mut self, condition: Val, mut emit: impl FnMut(&mut Self, bool)) {
        if let Some(known) = condition.as_int() {
            return emit(self, known != 0);
        }
        let arms = [true, false].map(|taken| {
            self.open();
            emit(self, taken);
            self.close_arm(Some(Vec::new()))
        });
        self.branch(condition, arms.into());
    }

    /// Emits `if condition { then }`, for ops of our own that change no variable.
    pub(crate) fn when(&mut self, condition: Val, mut then: impl FnMut(&mut Self)) {
        self.either(condition, |tracer, taken| {
            if taken {
                then(tracer);
            }
        });
    }
}
