//! Conversions between element types, with the meaning of Rust's `as`.
//!
//! Most are one op. That from a float to an integer is not, since Rust saturates and makes NaN zero
//! where Tile IR leaves the result undefined. For `x` of type `f32`:
//!
//! ```text
//!                      clamped = min(max(x, 0.0), the last float below 256.0)
//! x as u8      =>      n = ftoi clamped
//!                      saturated = select x >= 256.0, 255, n
//!                      select x != x, 0, saturated
//! ```
//!
//! The small floats and `tf32` have no arithmetic, and `tileiras` lacks several other ops for them
//! too. For those they travel in a *carrier*, a type that holds each of their values.

use super::{Binary, Handle, Tracer, Ty, Val, arith::folded};
use crate::{error::LowerErrorKind, small_float::default_rounding};
use cutile_ir::{Attrs, Elem, Opcode, Predicate, Rounding};

/// Whether `elem` is a float without arithmetic.
fn is_storage_only(elem: Elem) -> bool {
    elem.is_float() && !elem.is_arithmetic_float()
}

/// What stands in for `ty` in the ops that `tileiras` lacks for floats without arithmetic.
pub(super) fn carrier(ty: Ty) -> Ty {
    match ty.elem() {
        elem if !is_storage_only(elem) => ty,
        elem if elem.bits() == 8 => Ty::U8.shaped(ty.dims),
        _ => Ty::F32.shaped(ty.dims),
    }
}

impl Tracer {
    /// Converts to the element type of `to`, keeping the shape.
    pub(crate) fn cast(&mut self, a: Val, to: Ty) -> Val {
        let to = to.shaped(a.ty.dims);
        let source = a.ty.elem();
        let target = to.elem();
        let signed = Attrs::signed(a.ty.signed);
        match (source.is_int(), target.is_int()) {
            _ if source == target => Val { ty: to, ..a },
            _ if target == Elem::I1 => {
                // `f8e8m0` has no zero to compare with.
                let a = if is_storage_only(source) { self.cast(a, Ty::F32) } else { a };
                self.compare_to(Predicate::Ne, a, 0)
            }
            (true, false) if is_storage_only(target) => {
                let wide = self.cast(a, Ty::F32);
                self.cast(wide, to)
            }
            (true, true) if target.bits() > source.bits() => {
                self.fold_or_emit(Opcode::ExtI, [a], signed, to)
            }
            (true, true) => self.fold_or_emit(Opcode::TruncI, [a], Attrs::default(), to),
            (true, false) if source == Elem::I1 => self.select(a, to.int(1), to.int(0)),
            // Up to here an `f64` holds every integer.
            (true, false) if a.as_int().is_some_and(|known| known.abs() <= 1 << 53) => {
                self.fold_or_emit(Opcode::IToF, [a], signed, to)
            }
            (true, false) => self.op(Opcode::IToF, &[a], signed, to),
            (false, false) => self.round_to(a, to, default_rounding(target)),
            (false, true) => self.saturate_to(a, to),
        }
    }

    /// Converts one float type to another.
    pub(crate) fn round_to(&mut self, a: Val, to: Ty, rounding: Rounding) -> Val {
        let to = to.shaped(a.ty.dims);
        if a.ty == to {
            return a;
        }
        let attrs = Attrs { rounding: Some(rounding), ..Attrs::default() };
        self.fold_or_emit(Opcode::FToF, [a], attrs, to)
    }

    /// Float to integer. `ftoi` is undefined out of range, where Rust saturates and makes NaN zero.
    fn saturate_to(&mut self, a: Val, to: Ty) -> Val {
        let saturating = Attrs { saturate: true, ..Attrs::signed(to.signed) };
        if let Some(constant) = folded(Opcode::FToI, [a], &saturating, to) {
            return constant;
        }
        let (least, greatest) = to.int_range();
        let a = if a.ty.elem() == Elem::F64 { a } else { self.cast(a, Ty::F32) };

        // The greatest integer may be no float, but the next is a power of two, and so is one.
        let limit = a.ty.int(greatest + 1);
        let Handle::Const(limit_bits) = limit.handle else { return to.unset() };
        let below_limit = a.ty.bits(limit_bits - 1);
        let clamped = self.by(Binary::Max, a, least);
        let clamped = self.binary(Binary::Min, clamped, below_limit);
        let converted = self.op(Opcode::FToI, &[clamped], Attrs::signed(to.signed), to);

        let too_great = self.compare(Predicate::Ge, a, limit);
        let saturated = self.select(too_great, to.int(greatest), converted);
        let is_nan = self.compare(Predicate::Ne, a, a);
        self.select(is_nan, to.int(0), saturated)
    }

    /// The same bits as another element type of the same width.
    pub(crate) fn bitcast(&mut self, a: Val, to: Ty) -> Val {
        let to = to.shaped(a.ty.dims);
        let from_bits = a.ty.elem().bits();
        let to_bits = to.elem().bits();
        if from_bits != to_bits {
            self.fail(LowerErrorKind::OutOfRange {
                what: "the width of a bitcast's result",
                value: format!("{to_bits} bits"),
                expected: format!("{from_bits} bits, as its operand is"),
            });
        }
        // To Tile IR a `tf32` has 19 bits, so its bits are those of the equal `f32`.
        match (a.ty.elem(), to.elem()) {
            _ if a.ty.lane == to.lane || self.halted() => Val { ty: to, ..a },
            (Elem::TF32, _) => {
                let wide = self.cast(a, Ty::F32);
                self.bitcast(wide, to)
            }
            (_, Elem::TF32) => {
                let bits = self.bitcast(a, Ty::I32);
                // The low 13 bits are cleared first, so that the conversion does not round.
                let kept = self.by(Binary::And, bits, -1 << 13);
                let wide = self.bitcast(kept, Ty::F32);
                self.cast(wide, to)
            }
            _ if matches!(a.handle, Handle::Const(_)) => Val { ty: to, ..a },
            _ => self.op(Opcode::Bitcast, &[a], Attrs::default(), to),
        }
    }

    /// `a` in its [`carrier`], with nothing lost.
    pub(crate) fn in_carrier(&mut self, a: Val) -> Val {
        let to = carrier(a.ty);
        if to.elem().is_int() { self.bitcast(a, to) } else { self.cast(a, to) }
    }

    /// The bits of `a` as unsigned integers, which bitwise ops can move about unchanged.
    pub(crate) fn unsigned_bits(&mut self, a: Val) -> Val {
        let carried = self.in_carrier(a);
        self.bitcast(carried, carried.ty.unsigned())
    }

    /// Undoes [`unsigned_bits`](Self::unsigned_bits), for a value whose element type was that of `to`.
    pub(crate) fn with_element_type(&mut self, bits: Val, to: Ty) -> Val {
        let carried = self.bitcast(bits, carrier(to));
        self.out_of_carrier(carried, to)
    }

    /// Undoes [`in_carrier`](Self::in_carrier), for a value whose element type was that of `to`.
    pub(crate) fn out_of_carrier(&mut self, carried: Val, to: Ty) -> Val {
        if carried.ty.elem().is_int() { self.bitcast(carried, to) } else { self.cast(carried, to) }
    }
}
