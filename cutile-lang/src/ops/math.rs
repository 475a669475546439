//! Functions of floats that Tile IR has no op for, in forms that lose no digits to cancellation.
//!
//! Each is computed in at least `f32`. The lanes that a `select` discards get harmless operands, so
//! that no NaN arises which the function itself does not have: the CPU device can report those.
//!
//! The derivative of such a form is less exact than the form, or wrong where it changes sides. So each
//! function states its own.

use super::float::{copysign, is_finite, is_infinite, recip, widened};
use crate::{
    Float, Operand, Scalar, Shape, Tile, Value,
    control::admit_method,
    trace::{Binary, Tracer, Val},
    value::apply,
};
use cutile_ir::{Attrs, Elem, Opcode, Predicate};

/// The methods, whose receiver is `self` after the given `&`, if there is one.
macro_rules! methods {
    ($($by:tt)?) => {
        methods! { @unary [$($by)?]
            ln_1p "`ln(1 + self)`, which is accurate near zero too.";
            exp_m1 "`exp(self) - 1`, which is accurate near zero too.";
            sigmoid "The logistic function, `1 / (1 + exp(-self))`.";
            atan "The arctangent, from `-π/2` to `π/2`.";
            asin "The arcsine, from `-π/2` to `π/2`. It is NaN outside `-1..=1`.";
            acos "The arccosine, from 0 to `π`. It is NaN outside `-1..=1`.";
            atanh "The inverse hyperbolic tangent. It is NaN outside `-1..=1`.";
        }

        /// The sine and the cosine.
        #[track_caller]
        pub fn sin_cos($($by)? self) -> (Self, Self) {
            admit_method("sin_cos");
            (self.sin(), self.cos())
        }

        /// `sqrt(self² + other²)`, with no overflow or underflow on the way.
        #[track_caller]
        pub fn hypot<R: Operand<Self>>($($by)? self, other: R) -> R::Output {
            admit_method("hypot");
            apply(|t| hypot(t, self.val(), other.operand()))
        }
    };
    (@unary $by:tt $($name:ident $doc:literal;)*) => {
        $(methods!(@one $by $name $doc);)*
    };
    (@one [$($by:tt)?] $name:ident $doc:literal) => {
        #[doc = $doc]
        #[track_caller]
        pub fn $name($($by)? self) -> Self {
            admit_method(stringify!($name));
            apply(|t| widened(t, self.val(), $name))
        }
    };
}

impl<T: Float> Scalar<T> {
    methods!();
}

impl<T: Float, S: Shape> Tile<T, S> {
    methods!(&);
}

fn unary(t: &mut Tracer, op: Opcode, x: Val) -> Val {
    t.map(op, [x], Attrs::default())
}

/// `1 + x` is rounded, to `u`. What that lost, times the logarithm's slope at `u`, is added back.
pub(crate) fn ln_1p(t: &mut Tracer, x: Val) -> Val {
    let u = t.by(Binary::Add, x, 1);
    let logarithm = unary(t, Opcode::Log, u);

    let is_ordinary = is_finite(t, logarithm);
    let ordinary_u = t.select(is_ordinary, u, x.ty.int(1));
    let kept = t.by(Binary::Sub, ordinary_u, 1);
    let ordinary_x = t.select(is_ordinary, x, x.ty.int(0));
    let lost = t.binary(Binary::Sub, ordinary_x, kept);
    let correction = t.binary(Binary::Div, lost, ordinary_u);
    let corrected = t.binary(Binary::Add, logarithm, correction);

    // This keeps the sign of a zero.
    let is_tiny = t.compare_to(Predicate::Eq, u, 1);
    let y = t.select(is_tiny, x, corrected);
    t.with_slope(y, x, &|t| recip(t, u))
}

/// Near zero `u - 1` magnifies the error of `u = exp(x)`. But `(u - 1) / ln(u)` hardly depends on
/// that error, and is `exp_m1(x) / x`. The idea is Kahan's.
pub(crate) fn exp_m1(t: &mut Tracer, x: Val) -> Val {
    let u = unary(t, Opcode::Exp, x);
    let plain = t.by(Binary::Sub, u, 1);

    let magnitude = t.abs(x);
    let is_near_zero = t.compare_to(Predicate::Lt, magnitude, 1);
    let is_not_tiny = t.compare_to(Predicate::Ne, u, 1);
    let has_ratio = t.binary(Binary::And, is_near_zero, is_not_tiny);
    let ordinary_u = t.select(has_ratio, u, x.ty.int(2));
    let logarithm = unary(t, Opcode::Log, ordinary_u);
    let ratio = t.binary(Binary::Div, plain, logarithm);
    let ratio = t.select(has_ratio, ratio, x.ty.int(1));
    let near_zero = t.binary(Binary::Mul, x, ratio);
    let y = t.select(is_near_zero, near_zero, plain);
    t.with_slope(y, x, &|_| u)
}

/// With `e = exp(-|x|)`, which cannot overflow, this is `1 / (1 + e)` or `e / (1 + e)`.
pub(crate) fn sigmoid(t: &mut Tracer, x: Val) -> Val {
    let magnitude = t.abs(x);
    let exponent = t.negate(magnitude);
    let e = unary(t, Opcode::Exp, exponent);
    let is_negative = t.compare_to(Predicate::Lt, x, 0);
    let numerator = t.select(is_negative, e, x.ty.int(1));
    let denominator = t.by(Binary::Add, e, 1);
    let y = t.binary(Binary::Div, numerator, denominator);
    t.with_slope(y, x, &|t| {
        let rest = t.binary(Binary::Sub, x.ty.int(1), y);
        t.binary(Binary::Mul, y, rest)
    })
}

pub(crate) fn atan(t: &mut Tracer, x: Val) -> Val {
    t.map(Opcode::Atan2, [x, x.ty.int(1)], Attrs::default())
}

/// `1 - x²`, rounded once.
fn one_minus_square(t: &mut Tracer, x: Val) -> Val {
    let negated = t.negate(x);
    t.map(Opcode::Fma, [negated, x, x.ty.int(1)], Attrs::default())
}

/// `sqrt(1 - x²)`: the other side of a right triangle whose hypotenuse is 1.
fn other_side(t: &mut Tracer, x: Val) -> Val {
    let square = one_minus_square(t, x);
    unary(t, Opcode::Sqrt, square)
}

pub(crate) fn asin(t: &mut Tracer, x: Val) -> Val {
    let cosine = other_side(t, x);
    let y = t.map(Opcode::Atan2, [x, cosine], Attrs::default());
    t.with_slope(y, x, &|t| recip(t, cosine))
}

pub(crate) fn acos(t: &mut Tracer, x: Val) -> Val {
    let sine = other_side(t, x);
    let y = t.map(Opcode::Atan2, [sine, x], Attrs::default());
    t.with_slope(y, x, &|t| t.binary(Binary::Div, x.ty.int(-1), sine))
}

/// `ln_1p(2|x| / (1 - |x|)) / 2`, with the sign of `x`.
pub(crate) fn atanh(t: &mut Tracer, x: Val) -> Val {
    let magnitude = t.abs(x);
    let twice = t.binary(Binary::Add, magnitude, magnitude);
    let rest = t.binary(Binary::Sub, x.ty.int(1), magnitude);
    let ratio = t.binary(Binary::Div, twice, rest);
    let logarithm = ln_1p(t, ratio);
    let half = t.binary(Binary::Mul, logarithm, x.ty.float(0.5));
    let y = copysign(t, half, x);
    t.with_slope(y, x, &|t| {
        let divisor = one_minus_square(t, x);
        recip(t, divisor)
    })
}

/// Operands whose squares would leave the type's range are scaled by a power of two, which is exact.
pub(crate) fn hypot(t: &mut Tracer, a: Val, b: Val) -> Val {
    let [a, b] = t.align([a, b]);
    widened(t, a, |t, a| {
        let b = t.cast(b, a.ty);
        let (limit, step) = if a.ty.elem() == Elem::F64 { (400, 700) } else { (50, 100) };
        let power = |exponent: i32| a.ty.float(2f64.powi(exponent));

        let sides = [a, b];
        let [a, b] = sides.map(|side| t.abs(side));
        let longer = t.binary(Binary::Max, a, b);
        let is_huge = t.compare(Predicate::Gt, longer, power(limit));
        let is_tiny = t.compare(Predicate::Lt, longer, power(-limit));
        let [scale, inverse] = [step, -step].map(|step| {
            let unless_huge = t.select(is_tiny, power(step), power(0));
            t.select(is_huge, power(-step), unless_huge)
        });

        let [a, b] = [a, b].map(|side| t.binary(Binary::Mul, side, scale));
        let square = t.binary(Binary::Mul, b, b);
        let sum = t.map(Opcode::Fma, [a, a, square], Attrs::default());
        let root = unary(t, Opcode::Sqrt, sum);
        let length = t.binary(Binary::Mul, root, inverse);
        // An infinite side decides the result, even beside a NaN.
        let is_unbounded = is_infinite(t, longer);
        let y = t.select(is_unbounded, longer, length);
        t.differentiated_as(y, &|t| tangent_of_hypot(t, sides, y))
    })
}

/// A plane with the slopes of `y = hypot(sides)`. At the origin they are zero, as that of `abs` is.
fn tangent_of_hypot(t: &mut Tracer, sides: [Val; 2], y: Val) -> Val {
    let is_origin = t.compare_to(Predicate::Eq, y, 0);
    let length = t.select(is_origin, y.ty.int(1), y);
    let [first, second] = sides.map(|side| {
        let slope = t.binary(Binary::Div, side, length);
        t.tangent(slope, side)
    });
    t.binary(Binary::Add, first, second)
}
