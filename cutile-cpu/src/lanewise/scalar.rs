//! The meaning of each lane-wise op, on one lane.

use super::rounding;
use crate::{FaultKind, plan::Op};
use cutile_ir::{
    Elem,
    Opcode::*,
    Overflow, Predicate, Rounding, Rule,
    numeric::{float_bits, float_value, int_value, sign_extend, truncate},
};
use std::cmp::Ordering;

/// Why a lane has no value.
pub(crate) enum Exception {
    /// It may be anything, which is a fault only if something depends on it.
    Undefined,
    Fault(Box<FaultKind>),
}

impl From<FaultKind> for Exception {
    fn from(kind: FaultKind) -> Self {
        Self::Fault(Box::new(kind))
    }
}

/// Whether the overflow check applies to `op`.
#[inline]
pub(super) fn may_overflow(op: &Op) -> bool {
    matches!(op.code, AddI | SubI | MulI | NegI)
        && op.outs[0].elem != Elem::I1
        && !op.attrs.notes.wraps
}

pub(super) fn evaluate(
    op: &Op,
    operands: [u64; 3],
    check_overflow: bool,
) -> Result<u64, Exception> {
    let [a, b, c] = operands;
    let (from, to, signed) = (op.ins[0].elem, op.outs[0].elem, op.attrs.signed);
    let int = |bits| int_value(from, bits, signed);
    let mode = op.attrs.rounding.unwrap_or(Rounding::NearestEven);
    let bits = match op.code {
        _ if matches!(op.code.info().rule, Rule::Float(_)) => float(op, operands, mode),
        PowI => {
            let (base, exponent) = (float_value(from, a), sign_extend(op.ins[1].elem, b));
            let magnitude = base.abs().powf(exponent as f64);
            float_bits(
                to,
                if exponent & 1 == 1 { magnitude.copysign(base) } else { magnitude },
                mode,
            )
        }
        CmpF => match float_value(from, a).partial_cmp(&float_value(from, b)) {
            Some(order) => holds(op, order).into(),
            None => (!op.attrs.ordered).into(),
        },
        CmpI => holds(op, int(a).cmp(&int(b))).into(),
        Select => {
            if a != 0 {
                b
            } else {
                c
            }
        }
        Offset => {
            let distance = sign_extend(op.ins[1].elem, b);
            match op.pointee() {
                // No address lies between the two halves of a byte.
                elem if elem.bits() == 4 && distance & 1 == 1 => return Err(Exception::Undefined),
                elem if elem.bits() == 4 => a.wrapping_add_signed(distance / 2),
                elem => a.wrapping_add_signed(distance.wrapping_mul(elem.bytes() as i64)),
            }
        }

        FToF => float_bits(to, float_value(from, a), mode),
        IToF => rounding::from_int(to, int(a), mode),
        FToI => {
            let value = float_value(from, a);
            let (least, greatest) = range(to, signed);
            let clamped = (value as i128).clamp(least, greatest);
            if !op.attrs.saturate && (value.is_nan() || clamped != value as i128) {
                return Err(Exception::Undefined);
            }
            clamped as u64
        }
        ExtI => int(a) as u64,

        AbsI => sign_extend(from, a).unsigned_abs(),
        AndI => a & b,
        OrI => a | b,
        XorI => a ^ b,
        MaxI => int(a).max(int(b)) as u64,
        MinI => int(a).min(int(b)) as u64,
        MulHiI => ((u128::from(a) * u128::from(b)) >> from.bits()) as u64,
        DivI | RemI => divide(op, int(a), int(b), mode)? as u64,
        ShlI | ShrI if b >= from.bits().into() => return Err(Exception::Undefined),
        ShrI => (int(a) >> b) as u64,
        _ => wrapping(op, a, b, check_overflow)?,
    };
    Ok(truncate(to, bits))
}

fn holds(op: &Op, order: Ordering) -> bool {
    op.attrs.predicate.unwrap_or(Predicate::Eq).holds(order, Ordering::Equal)
}

/// The least and greatest value of an integer type.
fn range(elem: Elem, signed: bool) -> (i128, i128) {
    let least = if signed { -1 << (elem.bits() - 1) } else { 0 };
    (least, least + (1 << elem.bits()) - 1)
}

fn divide(op: &Op, a: i128, b: i128, mode: Rounding) -> Result<i128, FaultKind> {
    if b == 0 {
        return Err(FaultKind::DivisionByZero);
    }
    if b == -1 && a == range(op.ins[0].elem, true).0 {
        return Err(FaultKind::DivisionOverflow);
    }
    let negative = (a < 0) != (b < 0);
    let magnitude = i128::from(a.unsigned_abs() as u64 / b.unsigned_abs() as u64);
    let quotient = if negative { -magnitude } else { magnitude };
    let remainder = a - quotient * b;
    Ok(match mode {
        _ if op.code == RemI => remainder,
        Rounding::NegInf if remainder != 0 && negative => quotient - 1,
        Rounding::PosInf if remainder != 0 && !negative => quotient + 1,
        _ => quotient,
    })
}

/// The ops that keep the low bits of an exact result.
fn wrapping(op: &Op, a: u64, b: u64, check_overflow: bool) -> Result<u64, FaultKind> {
    let (from, to) = (op.ins[0].elem, op.outs[0].elem);
    // Only a product of two `u64`s can pass `i128`, and it then wraps to a negative number.
    let exact = |signed| {
        let (x, y) = (int_value(from, a, signed), int_value(from, b, signed));
        match op.code {
            AddI => x + y,
            SubI => x - y,
            MulI => x.wrapping_mul(y),
            NegI => -x,
            ShlI => x << b,
            _ => x,
        }
    };
    let wraps = |signed| {
        let (least, greatest) = range(to, signed);
        !(least..=greatest).contains(&exact(signed))
    };
    let broken = op.attrs.overflow.is_some_and(|promise| {
        promise != Overflow::NoUnsignedWrap && wraps(true)
            || promise != Overflow::NoSignedWrap && wraps(false)
    });
    if broken {
        return Err(FaultKind::Wrapped { op: op.code.info().name });
    }
    if check_overflow && may_overflow(op) && wraps(op.attrs.signed) {
        let letter = if op.attrs.signed { 'i' } else { 'u' };
        let [x, y] = [a, b].map(|bits| {
            format!("{}_{letter}{}", int_value(from, bits, op.attrs.signed), to.bits())
        });
        let expression = match op.code {
            AddI => format!("{x} + {y}"),
            SubI => format!("{x} - {y}"),
            MulI => format!("{x} * {y}"),
            _ => format!("-({x})"),
        };
        return Err(FaultKind::Overflow { expression });
    }
    Ok(exact(false) as u64)
}

/// A subnormal `f32` as a zero of its sign.
#[inline(always)]
pub(super) fn flush(bits: u32) -> u32 {
    if bits & 0x7f80_0000 == 0 { bits & 0x8000_0000 } else { bits }
}

fn float(op: &Op, operands: [u64; 3], mode: Rounding) -> u64 {
    let elem = op.outs[0].elem;
    let flushes = op.attrs.flush && elem == Elem::F32;
    let flushed = |bits: u64| if flushes { flush(bits as u32).into() } else { bits };
    let [a, b, c] = operands.map(|bits| float_value(elem, flushed(bits)));
    // Narrower types are computed in `f32`, as the whole-tile loops do.
    macro_rules! native {
        ($name:ident $(, $second:expr)?) => {
            if elem == Elem::F64 {
                a.$name($($second)?)
            } else {
                (a as f32).$name($($second as f32)?).into()
            }
        };
    }
    let value = match op.code {
        AddF | SubF | MulF | DivF | Fma | Sqrt => {
            return flushed(rounding::arithmetic(op.code, elem, [a, b, c], mode));
        }
        AbsF => return operands[0] & !(1 << (elem.bits() - 1)),
        NegF => return operands[0] ^ 1 << (elem.bits() - 1),
        MaxF | MinF if op.attrs.propagate_nan && (a.is_nan() || b.is_nan()) => f64::NAN,
        MaxF | MinF => {
            let loses = if op.code == MaxF { Ordering::Less } else { Ordering::Greater };
            if a.is_nan() || (!b.is_nan() && a.total_cmp(&b) == loses) { b } else { a }
        }
        Ceil => a.ceil(),
        Floor => a.floor(),
        RemF => a % b,
        Rsqrt => a.sqrt().recip(),
        Atan2 => native!(atan2, b),
        PowF => native!(powf, b),
        Cos => native!(cos),
        Cosh => native!(cosh),
        Exp => native!(exp),
        Exp2 => native!(exp2),
        Log => native!(ln),
        Log2 => native!(log2),
        Sin => native!(sin),
        Sinh => native!(sinh),
        Tan => native!(tan),
        Tanh => native!(tanh),
        code => unreachable!("`{}` is no float op", code.info().name),
    };
    flushed(float_bits(elem, value, Rounding::NearestEven))
}
