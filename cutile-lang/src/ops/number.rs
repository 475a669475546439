//! Methods that integers and floats share.

use crate::{
    Fits, Number, Operand, Scalar, Shape, Signed, Tile, Value,
    trace::{Binary, Tracer, Val},
    value::{apply, elementwise},
};
use cutile_ir::Predicate;

/// A tile's `min` and `max` are reductions, so for tiles these two have other names.
macro_rules! extremes {
    ($min:ident, $max:ident) => {
        /// The lesser in each lane. Of a float and NaN, it is the float.
        #[track_caller]
        pub fn $min<R: Operand<Self>>(self, other: R) -> R::Output {
            apply(|t| t.binary(Binary::Min, self.val(), other.operand()))
        }

        /// The greater in each lane. Of a float and NaN, it is the float.
        #[track_caller]
        pub fn $max<R: Operand<Self>>(self, other: R) -> R::Output {
            apply(|t| t.binary(Binary::Max, self.val(), other.operand()))
        }
    };
}

impl<T: Number> Scalar<T> {
    extremes!(min, max);
}

impl<T: Number, S: Shape> Tile<T, S> {
    extremes!(minimum, maximum);
}

elementwise! {
    impl<T: Number> {
        /// Limits each lane to `min..=max`. NaN stays NaN. The kernel stops unless `min <= max`.
        #[track_caller]
        pub fn clamp(self, min: impl Fits<Self, Element = T>, max: impl Fits<Self, Element = T>) -> Self {
            apply(|t| clamp(t, self.val(), min.val(), max.val()))
        }

        /// The remainder that is never negative.
        #[track_caller]
        pub fn rem_euclid<R: Operand<Self>>(self, divisor: R) -> R::Output {
            apply(|t| rem_euclid(t, self.val(), divisor.operand()))
        }

        /// The quotient that goes with [`rem_euclid`](Self::rem_euclid).
        #[track_caller]
        pub fn div_euclid<R: Operand<Self>>(self, divisor: R) -> R::Output {
            apply(|t| div_euclid(t, self.val(), divisor.operand()))
        }
    }
}

elementwise! {
    impl<T: Signed> {
        /// The absolute value. That of the least integer is itself.
        #[track_caller]
        pub fn abs(self) -> Self {
            apply(|t| t.abs(self.val()))
        }

        /// -1, 0 or 1 for an integer. For a float, 1 with its sign, or NaN.
        #[track_caller]
        pub fn signum(self) -> Self {
            apply(|t| signum(t, self.val()))
        }
    }
}

fn clamp(t: &mut Tracer, a: Val, min: Val, max: Val) -> Val {
    let ordered = t.compare(Predicate::Le, min, max);
    t.check_data(ordered, "the bounds of `clamp` must have min <= max");
    let a = t.checked_by(ordered, a, a);
    if a.ty.elem().is_int() {
        let raised = t.binary(Binary::Max, a, min);
        return t.binary(Binary::Min, raised, max);
    }
    // A float's minimum and maximum would drop a NaN, which must stay.
    let below = t.compare(Predicate::Lt, a, min);
    let above = t.compare(Predicate::Gt, a, max);
    let raised = t.select(below, min, a);
    t.select(above, max, raised)
}

fn rem_euclid(t: &mut Tracer, a: Val, b: Val) -> Val {
    let remainder = t.divide(Binary::Rem, a, b);
    let negative = t.compare_to(Predicate::Lt, remainder, 0);
    let magnitude = t.abs(b);
    let raised = t.binary(Binary::Add, remainder, magnitude);
    t.select(negative, raised, remainder)
}

fn div_euclid(t: &mut Tracer, a: Val, b: Val) -> Val {
    let mut quotient = t.divide(Binary::Div, a, b);
    if a.ty.elem().is_float() {
        quotient = super::float::trunc(t, quotient);
    }
    let remainder = t.divide(Binary::Rem, a, b);
    // Where `rem_euclid` raises the remainder by `|b|`, the quotient moves by one to make up for it.
    let negative = t.compare_to(Predicate::Lt, remainder, 0);
    let is_divisor_positive = t.compare_to(Predicate::Gt, b, 0);
    let step = t.select(is_divisor_positive, a.ty.int(-1), a.ty.int(1));
    let adjusted = t.binary(Binary::Add, quotient, step);
    t.select(negative, adjusted, quotient)
}

fn signum(t: &mut Tracer, a: Val) -> Val {
    if a.ty.elem().is_int() {
        return clamp(t, a, a.ty.int(-1), a.ty.int(1));
    }
    let is_nan = t.compare(Predicate::Ne, a, a);
    let signed_one = super::float::copysign(t, a.ty.int(1), a);
    t.select(is_nan, a, signed_one)
}
