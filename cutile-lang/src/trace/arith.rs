//! Element-wise arithmetic with Rust's meaning, folded where the operands are constants.
//!
//! Most operators are one op, chosen by the element type. Where Tile IR leaves undefined what Rust
//! defines, more are added: a division is checked, and the amount of a shift is wrapped. For `a` and
//! `n` of type `u32`:
//!
//! ```text
//! a * (3 - 2)     =>     a
//! a >> n          =>     amount = andi n, 31
//!                        shri a, amount, unsigned
//! ```

use super::{Dims, Handle, Tracer, Ty, Val};
use cutile_ir::{Attrs, Notes, Opcode, Predicate, fold::Operation};

/// An operation on two values of one element type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Binary {
    Add,
    Sub,
    Mul,
    /// Undefined for the integers that [`Tracer::divide`] checks for.
    Div,
    Rem,
    And,
    Or,
    Xor,
    /// The amount must be below the width: see [`Tracer::shift`].
    Shl,
    Shr,
    Min,
    Max,
}

impl Binary {
    fn opcode(self, is_float: bool) -> Opcode {
        let (for_ints, for_floats) = match self {
            Self::Add => (Opcode::AddI, Opcode::AddF),
            Self::Sub => (Opcode::SubI, Opcode::SubF),
            Self::Mul => (Opcode::MulI, Opcode::MulF),
            Self::Div => (Opcode::DivI, Opcode::DivF),
            Self::Rem => (Opcode::RemI, Opcode::RemF),
            Self::Min => (Opcode::MinI, Opcode::MinF),
            Self::Max => (Opcode::MaxI, Opcode::MaxF),
            Self::And => return Opcode::AndI,
            Self::Or => return Opcode::OrI,
            Self::Xor => return Opcode::XorI,
            Self::Shl => return Opcode::ShlI,
            Self::Shr => return Opcode::ShrI,
        };
        if is_float { for_floats } else { for_ints }
    }

    /// The result, where one integer constant decides it: as `a` is that of `a + 0` or of `0 & b`.
    fn shortcut(self, a: Val, b: Val) -> Option<Val> {
        let is = |val: Val, constant: i128| {
            val.as_int().is_some_and(|known| Some(known) == val.ty.int(constant).as_int())
        };
        match self {
            Self::Add | Self::Sub | Self::Or | Self::Xor | Self::Shl | Self::Shr if is(b, 0) => {
                Some(a)
            }
            Self::Add | Self::Or | Self::Xor if is(a, 0) => Some(b),
            Self::Mul | Self::Div if is(b, 1) => Some(a),
            Self::Mul if is(a, 1) => Some(b),
            // -1 has every bit set.
            Self::And if is(a, 0) || is(b, -1) => Some(a),
            Self::And if is(b, 0) || is(a, -1) => Some(b),
            Self::Or if is(a, -1) => Some(a),
            Self::Or if is(b, -1) => Some(b),
            _ => None,
        }
    }
}

/// The constant that `op` gives, if all of its operands are constants and it can be folded.
pub(super) fn folded<const N: usize>(
    op: Opcode,
    operands: [Val; N],
    attrs: &Attrs,
    result: Ty,
) -> Option<Val> {
    let mut lanes = [0; N];
    for (lane, operand) in lanes.iter_mut().zip(&operands) {
        let Handle::Const(bits) = operand.handle else { return None };
        *lane = bits;
    }
    let operation = Operation { op, attrs, from: operands[0].ty.elem(), to: result.elem() };
    operation.fold(&lanes).map(|bits| result.bits(bits))
}

impl Tracer {
    /// The [`folded`] constant if there is one, and otherwise the op.
    pub(super) fn fold_or_emit<const N: usize>(
        &mut self,
        op: Opcode,
        operands: [Val; N],
        attrs: Attrs,
        result: Ty,
    ) -> Val {
        folded(op, operands, &attrs, result)
            .unwrap_or_else(|| self.op(op, &operands, attrs, result))
    }

    /// Broadcasts the operands to one shape.
    pub(crate) fn align<const N: usize>(&mut self, vals: [Val; N]) -> [Val; N] {
        let dims = vals.iter().fold(Dims::NONE, |dims, val| dims.common(&val.ty.dims));
        vals.map(|val| self.broadcast(val, dims))
    }

    /// An op whose operands broadcast together, and whose result has the first one's element type.
    pub(crate) fn map<const N: usize>(&mut self, op: Opcode, vals: [Val; N], attrs: Attrs) -> Val {
        let vals = self.align(vals);
        self.op(op, &vals, attrs, vals[0].ty)
    }

    /// An operation of our own. If it wraps, that is on purpose, and no overflow to report.
    pub(crate) fn binary(&mut self, kind: Binary, a: Val, b: Val) -> Val {
        let wraps = a.ty.elem().is_int() && matches!(kind, Binary::Add | Binary::Sub | Binary::Mul);
        self.binary_with_notes(kind, a, b, Notes { wraps, ..Notes::default() })
    }

    /// The user's own operator, whose overflow the CPU device can report.
    pub(crate) fn operator(&mut self, kind: Binary, a: Val, b: Val) -> Val {
        self.binary_with_notes(kind, a, b, Notes::default())
    }

    fn binary_with_notes(&mut self, kind: Binary, a: Val, b: Val, notes: Notes) -> Val {
        let [a, b] = self.align([a, b]);
        let is_float = a.ty.elem().is_float();
        let is_bitwise = matches!(kind, Binary::And | Binary::Or | Binary::Xor | Binary::Shl);
        let signed = a.ty.signed && !is_float && !is_bitwise;
        let op = kind.opcode(is_float);
        let attrs = Attrs { notes, ..Attrs::signed(signed) };
        // Which of two zeros these choose is left to the device.
        let may_fold = !matches!(op, Opcode::MinF | Opcode::MaxF);
        if may_fold && let Some(constant) = folded(op, [a, b], &attrs, a.ty) {
            return constant;
        }
        kind.shortcut(a, b).unwrap_or_else(|| self.op(op, &[a, b], attrs, a.ty))
    }

    /// As [`binary`](Self::binary), with a constant on the right.
    pub(crate) fn by(&mut self, kind: Binary, a: Val, b: i128) -> Val {
        self.binary(kind, a, a.ty.int(b))
    }

    /// `/` or `%`, which stop the kernel where Rust panics. A zero that a load padded the divisor
    /// with is no part of the user's data, and divides as one.
    pub(crate) fn divide(&mut self, kind: Binary, a: Val, b: Val) -> Val {
        if a.ty.elem().is_float() {
            return self.binary(kind, a, b);
        }
        let nonzero = self.compare_to(Predicate::Ne, b, 0);
        let (by_zero, overflow) = match kind {
            Binary::Div => ("attempt to divide by zero", "attempt to divide with overflow"),
            _ => (
                "attempt to calculate the remainder with a divisor of zero",
                "attempt to calculate the remainder with overflow",
            ),
        };
        self.check_data(nonzero, by_zero);
        let b = self.checked_by(nonzero, b, b.ty.int(1));
        if a.ty.signed {
            let not_least = self.compare_to(Predicate::Ne, a, a.ty.int_range().0);
            let not_minus_one = self.compare_to(Predicate::Ne, b, -1);
            let fits = self.binary(Binary::Or, not_least, not_minus_one);
            self.check(fits, overflow);
        }
        // The check has stopped the kernel, and a compiler may do anything with a constant zero.
        if b.as_int() == Some(0) { self.align([a, b])[0] } else { self.binary(kind, a, b) }
    }

    /// `<<` or `>>` by any integer type. The amount wraps at the width, as in a release build.
    pub(crate) fn shift(&mut self, kind: Binary, a: Val, amount: Val) -> Val {
        let amount = self.cast(amount, a.ty);
        let amount = self.by(Binary::And, amount, i128::from(a.ty.elem().bits()) - 1);
        self.binary(kind, a, amount)
    }

    /// `-a`, which wraps for an integer.
    pub(crate) fn negate(&mut self, a: Val) -> Val {
        if a.ty.elem().is_int() {
            return self.binary(Binary::Sub, a.ty.int(0), a);
        }
        self.fold_or_emit(Opcode::NegF, [a], Attrs::default(), a.ty)
    }

    /// `!a`, of an integer or a `bool`.
    pub(crate) fn not(&mut self, a: Val) -> Val {
        self.by(Binary::Xor, a, -1)
    }

    /// The absolute value. That of the least integer is itself.
    pub(crate) fn abs(&mut self, a: Val) -> Val {
        if a.ty.elem().is_float() {
            self.map(Opcode::AbsF, [a], Attrs::default())
        } else if a.ty.signed {
            self.fold_or_emit(Opcode::AbsI, [a], Attrs::default(), a.ty)
        } else {
            a
        }
    }

    /// Whether `a` and `b` stand in this relation, lane by lane.
    pub(crate) fn compare(&mut self, predicate: Predicate, a: Val, b: Val) -> Val {
        let [a, b] = self.align([a, b]);
        let elem = a.ty.elem();
        let ty = Ty::BOOL.shaped(a.ty.dims);
        if elem.is_int() {
            let attrs = Attrs::compare(predicate, a.ty.signed);
            return self.fold_or_emit(Opcode::CmpI, [a, b], attrs, ty);
        }
        let operands = [a, b]
            .map(|val| if elem.is_arithmetic_float() { val } else { self.cast(val, Ty::F32) });
        // Of Rust's comparisons only `!=` holds for NaN.
        let attrs =
            Attrs { ordered: predicate != Predicate::Ne, ..Attrs::compare(predicate, false) };
        self.fold_or_emit(Opcode::CmpF, operands, attrs, ty)
    }

    /// As [`compare`](Self::compare), with a constant on the right.
    pub(crate) fn compare_to(&mut self, predicate: Predicate, a: Val, b: i128) -> Val {
        self.compare(predicate, a, a.ty.int(b))
    }

    /// `a` in the lanes where `condition` holds, and `b` in the rest.
    pub(crate) fn select(&mut self, condition: Val, a: Val, b: Val) -> Val {
        let [condition, a, b] = self.align([condition, a, b]);
        match condition.as_int() {
            Some(0) => b,
            Some(_) => a,
            None if a == b => a,
            None if a.ty.elem().bits() == 4 => {
                let [yes, no] = [a, b].map(|val| self.in_carrier(val));
                let chosen = self.select(condition, yes, no);
                self.out_of_carrier(chosen, a.ty)
            }
            None => self.op(Opcode::Select, &[condition, a, b], Attrs::default(), a.ty),
        }
    }
}
