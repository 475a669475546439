//! Methods of floats.
//!
//! One that a host float lacks must also be listed in `control/hidden.rs`, and in `hidden_methods.rs`
//! of `cutile-macros`. Otherwise it silently runs in place of a user's trait method of that name.

use crate::{
    Fits, Float, Like, Mode, Operand, Scalar, Shape, Tile, Value,
    trace::{Binary, Tracer, Ty, Val},
    value::{apply, elementwise},
};
use cutile_ir::{Attrs, Elem, Opcode, Predicate};
use std::f64::consts::FRAC_2_SQRT_PI;

/// Methods that are one op each.
macro_rules! direct {
    (unary: $($name:ident $op:ident $doc:literal;)*) => {$(
        #[doc = $doc]
        #[track_caller]
        pub fn $name(self) -> Self {
            apply(|t| t.map(Opcode::$op, [self.val()], Attrs::default()))
        }
    )*};
    (unary with: $($name:ident $op:ident $doc:literal;)*) => {$(
        #[doc = concat!($doc, ", in a chosen [`Mode`].")]
        #[track_caller]
        pub fn $name(self, mode: Mode) -> Self {
            apply(|t| t.map(Opcode::$op, [self.val()], mode.attrs()))
        }
    )*};
    (binary with: $($name:ident $op:ident $doc:literal;)*) => {$(
        #[doc = concat!($doc, ", in a chosen [`Mode`].")]
        #[track_caller]
        pub fn $name<R: Operand<Self>>(self, other: R, mode: Mode) -> R::Output {
            apply(|t| t.map(Opcode::$op, [self.val(), other.operand()], mode.attrs()))
        }
    )*};
}

/// Methods that a function below builds from several ops.
macro_rules! built {
    ($($name:ident -> $output:ty, $doc:literal;)*) => {$(
        #[doc = $doc]
        #[track_caller]
        pub fn $name(self) -> $output {
            apply(|t| $name(t, self.val()))
        }
    )*};
}

elementwise! {
    impl<T: Float> {
        direct! { unary:
            floor Floor "Rounds down.";
            ceil Ceil "Rounds up.";
            sqrt Sqrt "The square root.";
            rsqrt Rsqrt "One over the square root.";
            exp Exp "`e` to this power.";
            exp2 Exp2 "Two to this power.";
            ln Log "The natural logarithm.";
            log2 Log2 "The logarithm to base 2.";
            sin Sin "The sine.";
            cos Cos "The cosine.";
            tan Tan "The tangent.";
            sinh Sinh "The hyperbolic sine.";
            cosh Cosh "The hyperbolic cosine.";
            tanh Tanh "The hyperbolic tangent.";
        }

        direct! { unary with:
            sqrt_with Sqrt "The square root";
            rsqrt_with Rsqrt "One over the square root";
            exp_with Exp "`e` to this power";
            exp2_with Exp2 "Two to this power";
            tanh_with Tanh "The hyperbolic tangent";
        }

        direct! { binary with:
            add_with AddF "`self + other`";
            sub_with SubF "`self - other`";
            mul_with MulF "`self * other`";
            div_with DivF "`self / other`";
        }

        built! {
            trunc -> Self, "Rounds toward zero.";
            round -> Self, "Rounds to the nearest integer, ties away from zero.";
            round_ties_even -> Self, "Rounds to the nearest integer, ties to the even one.";
            fract -> Self, "`self - self.trunc()`.";
            recip -> Self, "`1.0 / self`.";
            log10 -> Self, "The logarithm to base 10.";
            erf -> Self, "The error function, to the precision of an `f32`.";
            erfc -> Self, "One minus the error function, to about the precision of an `f32`.";
            is_nan -> Like<Self, bool>, "Whether this is NaN.";
            is_infinite -> Like<Self, bool>, "Whether this is an infinity.";
            is_finite -> Like<Self, bool>, "Whether this is neither an infinity nor NaN.";
            is_sign_negative -> Like<Self, bool>, "Whether the sign bit is set.";
            is_sign_positive -> Like<Self, bool>, "Whether the sign bit is clear.";
        }

        /// `self * factor + addend`, rounded once.
        #[track_caller]
        pub fn mul_add<F: Operand<Self>, A: Operand<F::Output>>(self, factor: F, addend: A) -> A::Output {
            self.mul_add_with(factor, addend, Mode::DEFAULT)
        }

        /// `self * factor + addend`, rounded once, in a chosen [`Mode`].
        #[track_caller]
        pub fn mul_add_with<F: Operand<Self>, A: Operand<F::Output>>(self, factor: F, addend: A, mode: Mode) -> A::Output {
            apply(|t| t.map(Opcode::Fma, [self.val(), factor.operand(), addend.operand()], mode.attrs()))
        }

        /// This to a float power.
        #[track_caller]
        pub fn powf<R: Operand<Self>>(self, exponent: R) -> R::Output {
            apply(|t| t.map(Opcode::PowF, [self.val(), exponent.operand()], Attrs::default()))
        }

        /// This to an integer power.
        #[track_caller]
        pub fn powi(self, exponent: impl Fits<Self, Element = i32>) -> Self {
            apply(|t| powi(t, self.val(), exponent.val()))
        }

        /// The angle of the point whose `y` is `self`.
        #[track_caller]
        pub fn atan2<R: Operand<Self>>(self, x: R) -> R::Output {
            apply(|t| t.map(Opcode::Atan2, [self.val(), x.operand()], Attrs::default()))
        }

        /// This magnitude with the sign of `sign`.
        #[track_caller]
        pub fn copysign<R: Operand<Self>>(self, sign: R) -> R::Output {
            apply(|t| copysign(t, self.val(), sign.operand()))
        }
    }
}

impl<T: Float> Scalar<T> {
    direct! { binary with:
        min_with MinF "The lesser of two";
        max_with MaxF "The greater of two";
    }
}

impl<T: Float, S: Shape> Tile<T, S> {
    direct! { binary with:
        minimum_with MinF "The lesser in each lane";
        maximum_with MaxF "The greater in each lane";
    }
}

/// Tile IR rounds only up or down, so the sign chooses between those.
pub(super) fn trunc(t: &mut Tracer, a: Val) -> Val {
    let negative = t.compare_to(Predicate::Lt, a, 0);
    let [up, down] = [Opcode::Ceil, Opcode::Floor].map(|op| t.map(op, [a], Attrs::default()));
    t.select(negative, up, down)
}

fn fract(t: &mut Tracer, a: Val) -> Val {
    let whole = trunc(t, a);
    t.binary(Binary::Sub, a, whole)
}

/// Whether the fraction of `a` stands in this relation to one half.
fn against_half(t: &mut Tracer, predicate: Predicate, a: Val) -> Val {
    // The fraction of an infinity would be NaN, which the CPU device can be asked to report.
    let finite = is_finite(t, a);
    let a = t.select(finite, a, a.ty.int(0));
    let fraction = fract(t, a);
    let distance = t.abs(fraction);
    t.compare(predicate, distance, a.ty.float(0.5))
}

fn round(t: &mut Tracer, a: Val) -> Val {
    let whole = trunc(t, a);
    let signed_one = copysign(t, a.ty.int(1), a);
    let rounds_away = against_half(t, Predicate::Ge, a);
    let further = t.binary(Binary::Add, whole, signed_one);
    t.select(rounds_away, further, whole)
}

/// At a tie, the even neighbour is twice the integer that is nearest to half of `a`.
fn round_ties_even(t: &mut Tracer, a: Val) -> Val {
    let half = t.binary(Binary::Mul, a, a.ty.float(0.5));
    let rounded_half = round(t, half);
    let nearest = round(t, a);
    let is_tie = against_half(t, Predicate::Eq, a);
    let even = t.by(Binary::Mul, rounded_half, 2);
    t.select(is_tie, even, nearest)
}

pub(super) fn recip(t: &mut Tracer, a: Val) -> Val {
    t.binary(Binary::Div, a.ty.int(1), a)
}

fn log10(t: &mut Tracer, a: Val) -> Val {
    widened(t, a, |t, x| {
        let log2 = t.map(Opcode::Log2, [x], Attrs::default());
        t.binary(Binary::Mul, log2, x.ty.float(std::f64::consts::LOG10_2))
    })
}

/// The polynomial with these coefficients, lowest power first, by Horner's rule.
fn polynomial(t: &mut Tracer, x: Val, coefficients: &[f64]) -> Val {
    let terms = coefficients.iter().rev().map(|&coefficient| x.ty.float(coefficient));
    terms
        .reduce(|sum, term| t.map(Opcode::Fma, [sum, x, term], Attrs::default()))
        .unwrap_or(x.ty.int(0))
}

/// `a` in at least `f32`.
pub(super) fn wide(t: &mut Tracer, a: Val) -> Val {
    if a.ty.elem() == Elem::F64 { a } else { t.cast(a, Ty::F32) }
}

/// Runs `emit` in at least `f32`.
pub(super) fn widened(t: &mut Tracer, a: Val, emit: impl FnOnce(&mut Tracer, Val) -> Val) -> Val {
    let wide = wide(t, a);
    let result = emit(t, wide);
    t.cast(result, a.ty)
}

/// With `u = 1 / (1 + |x| / 2)`, `ln(erfc(|x|) / u) + x²` is smooth in `u`. `FIT` is its Chebyshev
/// series of degree 10 on `0..1`, as powers of `u`. The relative error is below 1e-7.
fn erfc(t: &mut Tracer, a: Val) -> Val {
    const FIT: [f64; 11] = [
        -1.265_512_209_5,
        1.000_020_554_9,
        0.374_195_094_2,
        0.095_464_067_7,
        -0.177_707_270_0,
        0.246_833_129_0,
        -1.062_397_283_4,
        1.386_106_441_1,
        -0.735_104_203_5,
        0.129_908_998_4,
        0.008_192_755_9,
    ];
    widened(t, a, |t, x| {
        let magnitude = t.abs(x);
        let denominator = polynomial(t, magnitude, &[1.0, 0.5]);
        let u = recip(t, denominator);
        let fit = polynomial(t, u, &FIT);
        let negated = t.negate(x);
        let exponent = t.map(Opcode::Fma, [negated, x, fit], Attrs::default());
        let power = t.map(Opcode::Exp, [exponent], Attrs::default());
        let tail = t.binary(Binary::Mul, u, power);
        // erfc(-x) = 2 - erfc(x)
        let negative = t.compare_to(Predicate::Lt, x, 0);
        let mirrored = t.binary(Binary::Sub, x.ty.int(2), tail);
        let y = t.select(negative, mirrored, tail);
        t.with_slope(y, x, &|t| bell(t, x, -FRAC_2_SQRT_PI))
    })
}

/// `height * exp(-x²)`
fn bell(t: &mut Tracer, x: Val, height: f64) -> Val {
    let square = t.binary(Binary::Mul, x, x);
    let exponent = t.negate(square);
    let power = t.map(Opcode::Exp, [exponent], Attrs::default());
    t.binary(Binary::Mul, power, x.ty.float(height))
}

/// Near zero, where `1 - erfc` would cancel, this is the Taylor series.
fn erf(t: &mut Tracer, a: Val) -> Val {
    widened(t, a, |t, x| {
        let taylor =
            [1.0, -3.0, 10.0, -42.0, 216.0, -1320.0].map(|divisor| FRAC_2_SQRT_PI / divisor);
        let square = t.binary(Binary::Mul, x, x);
        let series = polynomial(t, square, &taylor);
        let complement = erfc(t, x);
        let near_zero = t.binary(Binary::Mul, x, series);
        let elsewhere = t.binary(Binary::Sub, x.ty.int(1), complement);
        let is_small = t.compare(Predicate::Lt, square, x.ty.float(0.25));
        let y = t.select(is_small, near_zero, elsewhere);
        t.with_slope(y, x, &|t| bell(t, x, FRAC_2_SQRT_PI))
    })
}

fn is_nan(t: &mut Tracer, a: Val) -> Val {
    t.compare(Predicate::Ne, a, a)
}

pub(super) fn is_infinite(t: &mut Tracer, a: Val) -> Val {
    let magnitude = t.abs(a);
    t.compare(Predicate::Eq, magnitude, a.ty.float(f64::INFINITY))
}

pub(super) fn is_finite(t: &mut Tracer, a: Val) -> Val {
    let magnitude = t.abs(a);
    t.compare(Predicate::Lt, magnitude, a.ty.float(f64::INFINITY))
}

fn is_sign_negative(t: &mut Tracer, a: Val) -> Val {
    let int = match a.ty.elem() {
        Elem::F64 => Ty::I64,
        Elem::F32 => Ty::I32,
        _ => Ty::of::<i16>(),
    };
    let bits = t.bitcast(a, int);
    t.compare_to(Predicate::Lt, bits, 0)
}

fn is_sign_positive(t: &mut Tracer, a: Val) -> Val {
    let negative = is_sign_negative(t, a);
    t.not(negative)
}

pub(super) fn copysign(t: &mut Tracer, a: Val, sign: Val) -> Val {
    let negative = is_sign_negative(t, sign);
    let magnitude = t.abs(a);
    let negated = t.negate(magnitude);
    t.select(negative, negated, magnitude)
}

/// A constant exponent becomes a few products.
fn powi(t: &mut Tracer, a: Val, exponent: Val) -> Val {
    let Some(known) = exponent.as_int() else {
        return t.map(Opcode::PowI, [a, exponent], Attrs::default());
    };
    widened(t, a, |t, base| {
        let power = super::integer::pow(t, base, Ty::U32.int(known.abs()));
        if known < 0 { recip(t, power) } else { power }
    })
}
