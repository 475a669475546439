//! Correctly rounded arithmetic in every direction, without changing the processor's rounding mode.
//!
//! Each result is computed to the nearest `f64`. The side of it that the exact result lies on is then
//! found in integers, and is all that any rounding needs besides.

use cutile_ir::{Elem, Opcode, Rounding, numeric::float_bits};
use std::cmp::Ordering::{self, Equal, Greater, Less};

pub(super) fn arithmetic(op: Opcode, elem: Elem, [a, b, c]: [f64; 3], mode: Rounding) -> u64 {
    let (nearest, side) = match op {
        Opcode::AddF => sum(a, 1.0, b, mode),
        Opcode::SubF => sum(a, 1.0, -b, mode),
        Opcode::Fma => sum(a, b, c, mode),
        Opcode::MulF => (a * b, side_of(a * b, [[a, b], [-(a * b), 1.0], [0.0; 2]])),
        Opcode::DivF if b == 0.0 => (a / b, Equal),
        Opcode::DivF => (a / b, side_of(a / b, [[a, b.signum()], [-(a / b), b.abs()], [0.0; 2]])),
        _ => (a.sqrt(), side_of(a.sqrt(), [[a, 1.0], [-a.sqrt(), a.sqrt()], [0.0; 2]])),
    };
    round(elem, nearest, side, mode)
}

pub(super) fn from_int(elem: Elem, value: i128, mode: Rounding) -> u64 {
    let nearest = value as f64;
    round(elem, nearest, value.cmp(&(nearest as i128)), mode)
}

/// `a * b + c`.
fn sum(a: f64, b: f64, c: f64, mode: Rounding) -> (f64, Ordering) {
    // Terms that cancel give +0, except when rounding down.
    let nearest = if mode == Rounding::NegInf { -(-a).mul_add(b, -c) } else { a.mul_add(b, c) };
    (nearest, side_of(nearest, [[a, b], [c, 1.0], [-nearest, 1.0]]))
}

/// How the exact result compares with `nearest`. That is the sign of the sum of `products`, the first
/// factor of one of which is `-nearest`.
fn side_of(nearest: f64, products: [[f64; 2]; 3]) -> Ordering {
    let infinite = products.as_flattened().iter().filter(|factor| !factor.is_finite()).count();
    match infinite {
        0 => {}
        // The operands are finite, so the result overflowed.
        1 if nearest.is_infinite() => return if nearest > 0.0 { Less } else { Greater },
        _ => return Equal,
    }
    let mut terms = products.map(|[x, y]| {
        let (x, y) = (decompose(x), decompose(y));
        (x.0 + y.0, x.1 * y.1)
    });
    for (i, j) in [(0, 1), (1, 2), (0, 1)] {
        if terms[i].0 > terms[j].0 {
            terms.swap(i, j);
        }
    }
    // The sum so far is `total`, plus a fraction in (0, 1) if `inexact`, times 2^`scale`.
    let (mut total, mut inexact, mut scale) = (0i128, false, terms[0].0);
    for (exponent, mantissa) in terms {
        let shift = (exponent - scale).min(120);
        inexact |= total & ((1 << shift) - 1) != 0;
        (total, scale) = ((total >> shift) + mantissa, exponent);
    }
    total.cmp(&0).then(if inexact { Greater } else { Equal })
}

/// A finite number as an exponent of two and an integer.
fn decompose(value: f64) -> (i32, i128) {
    let bits = value.to_bits();
    let exponent = (bits >> 52 & 0x7ff) as i32;
    let mantissa = i128::from(bits & ((1 << 52) - 1) | u64::from(exponent > 0) << 52);
    (exponent.max(1) - 1075, if value < 0.0 { -mantissa } else { mantissa })
}

fn round(elem: Elem, nearest: f64, side: Ordering, mode: Rounding) -> u64 {
    let neighbour = match side {
        Less => nearest.next_down(),
        Equal => nearest,
        Greater => nearest.next_up(),
    };
    let moves = match mode {
        // Rounding to odd first makes the second rounding, to a narrower type, come out right.
        _ if elem != Elem::F64 => nearest.to_bits() & 1 == 0,
        Rounding::PosInf => side == Greater,
        Rounding::NegInf => side == Less,
        Rounding::Zero => neighbour.abs() < nearest.abs(),
        _ => false,
    };
    float_bits(elem, if moves { neighbour } else { nearest }, mode)
}
