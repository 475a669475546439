//! Run-time checks, which stop a kernel where Rust would panic.
//!
//! A check is an `assert` with a number, by which a launch can say that it is proven. A check on a
//! tile that was loaded must pass over *padding*, the lanes past the tensor's edge, which are no part
//! of the user's data. Which lanes those are depends on the launch, so the ops here only carry
//! [a note](Notes::spares_padding) for the passes. For tiles of unsigned integers:
//!
//! ```text
//!                    ok = cmpi b != 0
//! a / b      =>      assert ok                   spares_padding
//!                    safe = select ok, b, 1      spares_padding
//!                    divi a, safe
//! ```

use super::{Handle, Tracer, Val};
use cutile_ir::{Attrs, Notes, Opcode, Payload, Predicate};

/// Whether `val` is a tile that may come from a load.
fn may_be_padded(val: Val) -> bool {
    !val.ty.dims.is_empty() && !matches!(val.handle, Handle::Const(_))
}

impl Tracer {
    /// Stops the kernel with `message` unless every lane of `condition` holds.
    pub(crate) fn check(&mut self, condition: Val, message: &str) {
        self.emit_check(condition, message, Notes::default());
    }

    /// As [`check`](Self::check), but lanes of padding may fail. What is computed on the strength
    /// of it must go through [`checked_by`](Self::checked_by).
    pub(crate) fn check_data(&mut self, condition: Val, message: &str) {
        let notes = Notes { spares_padding: may_be_padded(condition), ..Notes::default() };
        self.emit_check(condition, message, notes);
    }

    /// As [`check_data`](Self::check_data), for a load that is safe even in the lanes that fail.
    pub(crate) fn check_masked_load(&mut self, condition: Val, message: &str) {
        let is_tile = may_be_padded(condition);
        let notes = Notes { spares_padding: is_tile, deferrable: is_tile, ..Notes::default() };
        self.emit_check(condition, message, notes);
    }

    fn emit_check(&mut self, condition: Val, message: &str, notes: Notes) {
        let always_holds = condition.as_int() == Some(1);
        if always_holds {
            return;
        }
        let condition = self.value(condition);
        let notes = Notes { check: Some(self.checks), ..notes };
        self.checks += 1;
        let attrs = Attrs { notes, ..Payload::Text(message.into()).into() };
        self.push(self.inst(Opcode::Assert, &[condition], attrs), []);
    }

    /// `val`, with `stand_in` in the lanes of padding that failed the check of `condition`. It is
    /// an error to store what comes of those lanes.
    pub(crate) fn checked_by(&mut self, condition: Val, val: Val, stand_in: Val) -> Val {
        if !may_be_padded(condition) {
            return val;
        }
        let [condition, val, stand_in] = self.align([condition, val, stand_in]);
        let notes = Notes { spares_padding: true, ..Notes::default() };
        self.op(Opcode::Select, &[condition, val, stand_in], notes.into(), val.ty)
    }

    /// `val`, whose lanes count as padding where those of `model` do.
    pub(crate) fn padded_as(&mut self, model: Val, val: Val) -> Val {
        if !may_be_padded(model) {
            return val;
        }
        // The outcome of this test is not used. It only makes the result depend on `model`.
        let any_test = self.compare(Predicate::Eq, model, model);
        self.checked_by(any_test, val, val)
    }
}
