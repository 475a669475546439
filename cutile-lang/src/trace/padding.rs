//! Checks that pass over padded lanes, which are no part of the user's data.
//!
//! Which lanes those are depends on the launch, so the ops here only carry
//! [a note](Notes::spares_padding) for the passes.

use super::{Handle, Tracer, Val};
use cutile_ir::{Notes, Opcode, Predicate};

/// Whether `val` is a tile that may come from a load.
fn may_be_padded(val: Val) -> bool {
    !val.ty.dims.is_empty() && !matches!(val.handle, Handle::Const(_))
}

impl Tracer {
    /// As [`check`](Self::check), but lanes of padding may fail. What is computed on the strength
    /// of it must go through [`checked_by`](Self::checked_by).
    pub(crate) fn check_data(&mut self, condition: Val, message: &str) {
        let notes = Notes { spares_padding: may_be_padded(condition), ..Notes::default() };
        self.noted_check(condition, message, notes);
    }

    /// `val`, with `stand_in` in the lanes of padding that failed the check of `condition`. It is
    /// an error to store what comes of those lanes.
    pub(crate) fn checked_by(&mut self, condition: Val, val: Val, stand_in: Val) -> Val {
        if !may_be_padded(condition) {
            return val;
        }
        let operands = self.align([condition, val, stand_in]);
        let notes = Notes { spares_padding: true, ..Notes::default() };
        self.op(Opcode::Select, &operands, notes.into(), operands[1].ty)
    }

    /// `val`, whose lanes count as padding where those of `model` do.
    pub(crate) fn padded_as(&mut self, model: Val, val: Val) -> Val {
        if !may_be_padded(model) {
            return val;
        }
        let any_test = self.compare(Predicate::Eq, model, model);
        self.checked_by(any_test, val, val)
    }
}
