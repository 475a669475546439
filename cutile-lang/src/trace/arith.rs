//! Element-wise arithmetic with Rust's meaning, folded where the operands are constants.

use super::{Handle, Tracer, Ty, Val};
use cutile_ir::{Attrs, Notes, Opcode, Predicate};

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
    fn opcode(self, float: bool) -> Opcode {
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
        if float { for_floats } else { for_ints }
    }

    fn fold(self, a: i128, b: i128) -> Option<i128> {
        Some(match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a.wrapping_mul(b),
            Self::Div => a.checked_div(b)?,
            Self::Rem => a.checked_rem(b)?,
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::Shl => a.wrapping_shl(b as u32),
            Self::Shr => a.wrapping_shr(b as u32),
            Self::Min => a.min(b),
            Self::Max => a.max(b),
        })
    }

    /// An `f64` has over twice the bits of any narrower float, so rounding this again is exact.
    fn fold_floats(self, a: f64, b: f64) -> Option<f64> {
        match self {
            Self::Add => Some(a + b),
            Self::Sub => Some(a - b),
            Self::Mul => Some(a * b),
            Self::Div => Some(a / b),
            _ => None,
        }
    }

    /// The result, where one constant operand decides it.
    fn shortcut(self, a: Val, b: Val) -> Option<Val> {
        let all = a.ty.int(-1).as_int();
        match (self, a.as_int(), b.as_int()) {
            (Self::Add | Self::Sub | Self::Or | Self::Xor | Self::Shl | Self::Shr, _, Some(0)) => {
                Some(a)
            }
            (Self::Mul | Self::Div, _, Some(1)) | (Self::And, Some(0), _) => Some(a),
            (Self::Add | Self::Or | Self::Xor, Some(0), _)
            | (Self::Mul, Some(1), _)
            | (Self::And, _, Some(0)) => Some(b),
            (Self::And, _, known) | (Self::Or, known, _) if known.is_some() && known == all => {
                Some(a)
            }
            (Self::And, known, _) | (Self::Or, _, known) if known.is_some() && known == all => {
                Some(b)
            }
            _ => None,
        }
    }
}

impl Tracer {
    /// Broadcasts the operands to one shape.
    pub(crate) fn align<const N: usize>(&mut self, vals: [Val; N]) -> [Val; N] {
        let dims = vals.iter().fold(super::Dims::NONE, |dims, val| dims.common(&val.ty.dims));
        vals.map(|val| self.broadcast(val, dims))
    }

    /// An op whose operands broadcast together, and whose result has the first one's element type.
    pub(crate) fn map<const N: usize>(&mut self, op: Opcode, vals: [Val; N], attrs: Attrs) -> Val {
        let vals = self.align(vals);
        self.op(op, &vals, attrs, vals[0].ty)
    }

    /// An operation that wraps on purpose, if it wraps at all.
    pub(crate) fn binary(&mut self, kind: Binary, a: Val, b: Val) -> Val {
        let wraps = a.ty.elem().is_int() && matches!(kind, Binary::Add | Binary::Sub | Binary::Mul);
        self.noted(kind, a, b, Notes { wraps, ..Notes::default() })
    }

    /// The user's own operator, whose overflow the CPU device can report.
    pub(crate) fn operator(&mut self, kind: Binary, a: Val, b: Val) -> Val {
        self.noted(kind, a, b, Notes::default())
    }

    fn noted(&mut self, kind: Binary, a: Val, b: Val, notes: Notes) -> Val {
        let [a, b] = self.align([a, b]);
        if let Some(folded) = a.as_int().zip(b.as_int()).and_then(|(a, b)| kind.fold(a, b)) {
            return a.ty.int(folded);
        }
        let floats = a.as_float().zip(b.as_float());
        if let Some(folded) = floats.and_then(|(a, b)| kind.fold_floats(a, b)) {
            return a.ty.float(folded);
        }
        let float = a.ty.elem().is_float();
        let signed = a.ty.signed
            && !float
            && !matches!(kind, Binary::And | Binary::Or | Binary::Xor | Binary::Shl);
        kind.shortcut(a, b).unwrap_or_else(|| {
            self.op(kind.opcode(float), &[a, b], Attrs { notes, ..Attrs::signed(signed) }, a.ty)
        })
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

    pub(crate) fn negate(&mut self, a: Val) -> Val {
        match a.handle {
            _ if a.ty.elem().is_int() => self.binary(Binary::Sub, a.ty.int(0), a),
            Handle::Const(bits) => a.ty.bits(bits ^ 1 << (a.ty.elem().bits() - 1)),
            _ => self.op(Opcode::NegF, &[a], Attrs::default(), a.ty),
        }
    }

    pub(crate) fn not(&mut self, a: Val) -> Val {
        self.by(Binary::Xor, a, -1)
    }

    pub(crate) fn abs(&mut self, a: Val) -> Val {
        match a.as_int() {
            Some(known) => a.ty.int(known.abs()),
            None if a.ty.elem().is_float() => self.map(Opcode::AbsF, [a], Attrs::default()),
            None if a.ty.signed => self.map(Opcode::AbsI, [a], Attrs::default()),
            None => a,
        }
    }

    pub(crate) fn compare(&mut self, predicate: Predicate, a: Val, b: Val) -> Val {
        let [a, b] = self.align([a, b]);
        let (elem, ty) = (a.ty.elem(), Ty::BOOL.shaped(a.ty.dims));
        let of_ints = a.as_int().zip(b.as_int()).map(|(a, b)| predicate.holds(a, b));
        let of_floats = a.as_float().zip(b.as_float()).map(|(a, b)| predicate.holds(a, b));
        if let Some(known) = of_ints.or(of_floats) {
            return ty.int(known.into());
        }
        if elem.is_int() {
            return self.op(Opcode::CmpI, &[a, b], Attrs::compare(predicate, a.ty.signed), ty);
        }
        let operands = [a, b]
            .map(|val| if elem.is_arithmetic_float() { val } else { self.cast(val, Ty::F32) });
        // Of Rust's comparisons only `!=` holds for NaN.
        let attrs =
            Attrs { ordered: predicate != Predicate::Ne, ..Attrs::compare(predicate, false) };
        self.op(Opcode::CmpF, &operands, attrs, ty)
    }

    /// As [`compare`](Self::compare), with a constant on the right.
    pub(crate) fn compare_to(&mut self, predicate: Predicate, a: Val, b: i128) -> Val {
        self.compare(predicate, a, a.ty.int(b))
    }

    pub(crate) fn select(&mut self, condition: Val, a: Val, b: Val) -> Val {
        let [condition, a, b] = self.align([condition, a, b]);
        match condition.as_int() {
            Some(known) => [b, a][known as usize],
            None if a == b => a,
            None if a.ty.elem().bits() == 4 => {
                let [yes, no] = [a, b].map(|val| self.in_carrier(val));
                let chosen = self.select(condition, yes, no);
                self.unwrap(chosen, a.ty)
            }
            None => self.op(Opcode::Select, &[condition, a, b], Attrs::default(), a.ty),
        }
    }
}
