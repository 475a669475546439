//! Constants, and ops that work lane by lane. The operands of each have one shape.

use super::Builder;
use crate::{
    Assumption, Attrs, Elem, Lane, Opcode, Payload, Predicate, Rounding, Type, Value, numeric,
};
use smallvec::smallvec;

/// How an op reads integers, whose types have no sign. It makes no difference to floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Signedness {
    /// In two's complement.
    Signed,
    /// As numbers from zero up.
    Unsigned,
}

impl Signedness {
    /// `Signed` if `signed`, else `Unsigned`.
    pub const fn of(signed: bool) -> Self {
        if signed { Self::Signed } else { Self::Unsigned }
    }

    /// Whether it is `Signed`.
    pub const fn is_signed(self) -> bool {
        matches!(self, Self::Signed)
    }
}

impl Builder<'_> {
    /// A constant with `bits` in every lane, as [`numeric`] lays them out.
    pub fn splat(&mut self, bits: u64, ty: Type) -> Value {
        self.op(Opcode::Constant, &[], Payload::Constant(smallvec![bits]).into(), ty)
    }

    /// A value of type `ty` whose bits are all zero. Unlike a constant, it may hold pointers.
    pub(crate) fn zero(&mut self, ty: Type) -> Value {
        match ty.as_tile() {
            Some(tile) if matches!(tile.lane, Lane::Ptr(_)) => {
                let address = self.splat(0, Type::tile(Elem::I64, &tile.shape));
                self.bitcast(address, tile.lane)
            }
            _ => self.splat(0, ty),
        }
    }

    /// A constant with the whole number `number` in every lane. An integer type wraps it, and a
    /// float type rounds it.
    pub fn number(&mut self, number: i64, ty: Type) -> Value {
        let bits = match ty.elem().unwrap_or(Elem::I64) {
            elem if elem.is_int() => numeric::truncate(elem, number as u64),
            elem => numeric::float_bits(elem, number as f64, Rounding::NearestEven),
        };
        self.splat(bits, ty)
    }

    /// As [`number`](Self::number), with the type of `other`.
    pub fn number_like(&mut self, number: i64, other: Value) -> Value {
        self.number(number, self.ty(other).clone())
    }

    /// Any op of one operand whose result has that operand's type.
    pub fn unary(&mut self, op: Opcode, x: Value) -> Value {
        self.op(op, &[x], Attrs::default(), self.ty(x).clone())
    }

    /// Any op of two operands whose result has the type of the first.
    pub fn binary(&mut self, op: Opcode, x: Value, y: Value, attrs: Attrs) -> Value {
        self.op(op, &[x, y], attrs, self.ty(x).clone())
    }

    /// The first of `ops` with `attrs` for integers, or the second for floats.
    fn int_or_float(&mut self, ops: [Opcode; 2], x: Value, y: Value, attrs: Attrs) -> Value {
        let [for_ints, for_floats] = ops;
        if self.elem(x).is_int() {
            self.binary(for_ints, x, y, attrs)
        } else {
            self.binary(for_floats, x, y, Attrs::default())
        }
    }

    /// `x + y`. Integers wrap, which the CPU device does not report as an overflow.
    pub fn add(&mut self, x: Value, y: Value) -> Value {
        self.int_or_float([Opcode::AddI, Opcode::AddF], x, y, Attrs::wrapping())
    }

    /// `x - y`. Integers wrap, as in [`add`](Self::add).
    pub fn sub(&mut self, x: Value, y: Value) -> Value {
        self.int_or_float([Opcode::SubI, Opcode::SubF], x, y, Attrs::wrapping())
    }

    /// `x * y`. Integers wrap, as in [`add`](Self::add).
    pub fn mul(&mut self, x: Value, y: Value) -> Value {
        self.int_or_float([Opcode::MulI, Opcode::MulF], x, y, Attrs::wrapping())
    }

    /// `x / y`. Integers round toward zero.
    pub fn div(&mut self, x: Value, y: Value, sign: Signedness) -> Value {
        self.int_or_float([Opcode::DivI, Opcode::DivF], x, y, Attrs::signed(sign.is_signed()))
    }

    /// `x % y`.
    pub fn rem(&mut self, x: Value, y: Value, sign: Signedness) -> Value {
        self.int_or_float([Opcode::RemI, Opcode::RemF], x, y, Attrs::signed(sign.is_signed()))
    }

    /// The lesser of the two.
    pub fn min(&mut self, x: Value, y: Value, sign: Signedness) -> Value {
        self.int_or_float([Opcode::MinI, Opcode::MinF], x, y, Attrs::signed(sign.is_signed()))
    }

    /// The greater of the two.
    pub fn max(&mut self, x: Value, y: Value, sign: Signedness) -> Value {
        self.int_or_float([Opcode::MaxI, Opcode::MaxF], x, y, Attrs::signed(sign.is_signed()))
    }

    /// `-x`. For integers that is `0 - x`, which wraps.
    pub fn neg(&mut self, x: Value) -> Value {
        if self.elem(x).is_float() {
            return self.unary(Opcode::NegF, x);
        }
        let zero = self.number_like(0, x);
        self.sub(zero, x)
    }

    /// `x & y`.
    pub fn and(&mut self, x: Value, y: Value) -> Value {
        self.binary(Opcode::AndI, x, y, Attrs::default())
    }

    /// `x | y`.
    pub fn or(&mut self, x: Value, y: Value) -> Value {
        self.binary(Opcode::OrI, x, y, Attrs::default())
    }

    /// `x ^ y`.
    pub fn xor(&mut self, x: Value, y: Value) -> Value {
        self.binary(Opcode::XorI, x, y, Attrs::default())
    }

    /// `!x`.
    pub fn not(&mut self, x: Value) -> Value {
        let ones = self.number_like(-1, x);
        self.xor(x, ones)
    }

    /// `x << amount`, where the amount is below the width.
    pub fn shl(&mut self, x: Value, amount: Value) -> Value {
        self.binary(Opcode::ShlI, x, amount, Attrs::default())
    }

    /// `x >> amount`, where the amount is below the width.
    pub fn shr(&mut self, x: Value, amount: Value, sign: Signedness) -> Value {
        self.binary(Opcode::ShrI, x, amount, Attrs::signed(sign.is_signed()))
    }

    /// Whether `predicate` holds between `x` and `y`. As in Rust, only `!=` holds for NaN.
    pub fn compare(&mut self, predicate: Predicate, x: Value, y: Value, sign: Signedness) -> Value {
        let ty = Type::tile(Elem::I1, &self.shape(x));
        if self.elem(x).is_int() {
            return self.op(Opcode::CmpI, &[x, y], Attrs::compare(predicate, sign.is_signed()), ty);
        }
        let ordered = predicate != Predicate::Ne;
        self.op(Opcode::CmpF, &[x, y], Attrs { ordered, ..Attrs::compare(predicate, false) }, ty)
    }

    /// `then` in the lanes where `condition` holds, and `otherwise` in the others.
    pub fn select(&mut self, condition: Value, then: Value, otherwise: Value) -> Value {
        let ty = self.ty(then).clone();
        self.op(Opcode::Select, &[condition, then, otherwise], Attrs::default(), ty)
    }

    /// `x`, with a promise about it that the compiler may rely on.
    pub fn assume(&mut self, x: Value, promise: Assumption) -> Value {
        self.op(Opcode::Assume, &[x], Payload::Assumption(promise).into(), self.ty(x).clone())
    }

    /// The same numbers in another type, or `x` itself if it has that type. `sign` is that of the
    /// integer that is widened, or converted to or from a float.
    pub fn convert(&mut self, x: Value, to: Elem, sign: Signedness) -> Value {
        let from = self.elem(x);
        let signed = Attrs::signed(sign.is_signed());
        let (op, attrs) = match (from.is_int(), to.is_int()) {
            _ if from == to => return x,
            (true, true) if from.bits() < to.bits() => (Opcode::ExtI, signed),
            (true, true) => (Opcode::TruncI, Attrs::default()),
            (true, false) => (Opcode::IToF, signed),
            (false, true) => (Opcode::FToI, signed),
            (false, false) => (Opcode::FToF, Attrs::default()),
        };
        self.op(op, &[x], attrs, Type::tile(to, &self.shape(x)))
    }

    /// The same bits as another type of that width, or `x` itself if it has that type. An address
    /// is as wide as an `i64`.
    pub fn bitcast(&mut self, x: Value, to: impl Into<Lane>) -> Value {
        let to = to.into();
        let op = match (self.lane(x), to) {
            (from, to) if from == to => return x,
            (Lane::Num(_), Lane::Num(_)) => Opcode::Bitcast,
            (Lane::Num(_), Lane::Ptr(_)) => Opcode::IntToPtr,
            (Lane::Ptr(_), Lane::Num(_)) => Opcode::PtrToInt,
            (Lane::Ptr(_), Lane::Ptr(_)) => Opcode::PtrToPtr,
        };
        self.op(op, &[x], Attrs::default(), Type::tile(to, &self.shape(x)))
    }

    /// `left` times `right`, as matrices of floats, plus `accumulator`.
    pub fn mma(&mut self, left: Value, right: Value, accumulator: Value) -> Value {
        let ty = self.ty(accumulator).clone();
        self.op(Opcode::MmaF, &[left, right, accumulator], Attrs::default(), ty)
    }
}
