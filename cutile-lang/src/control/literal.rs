//! Literals without a suffix.
//!
//! Such a literal must take whatever element type its use asks for, even a generic one, and must
//! fall back to `i32` or `f64` as in Rust. Only a real literal has that fallback, so each call also
//! gets one as a *witness*. Where the use decides `T`, the witness takes the type whose impl covers
//! every `T`. Where nothing does, rustc makes the witness `i32` or `f64`, whose one impl decides `T`.

use crate::{
    AnyFloat, Element, LowerErrorKind, Number, Scalar, Signed, Value,
    trace::{Ty, Val, trace},
};
use cutile_ir::{Elem, Rounding, numeric};

/// The witness of an integer literal.
#[diagnostic::on_unimplemented(
    message = "expected `{T}`, found an integer",
    label = "this literal cannot be a `{T}`"
)]
pub trait IntLiteral<T> {}
#[diagnostic::do_not_recommend]
impl IntLiteral<i32> for i32 {}
#[diagnostic::do_not_recommend]
impl<T: Number> IntLiteral<T> for i64 {}

/// The witness of a float literal.
#[diagnostic::on_unimplemented(
    message = "expected `{T}`, found a float",
    label = "this literal cannot be a `{T}`"
)]
pub trait FloatLiteral<T> {}
#[diagnostic::do_not_recommend]
impl FloatLiteral<f64> for f64 {}
#[diagnostic::do_not_recommend]
impl<T: AnyFloat> FloatLiteral<T> for f32 {}

/// An integer literal.
#[track_caller]
pub fn int<T: Element>(_witness: impl IntLiteral<T>, value: i128) -> Scalar<T> {
    Scalar::from_handle(typed_int(Ty::of::<T>(), T::NAME, value).handle)
}

/// An integer literal after a minus sign.
#[track_caller]
pub fn negative_int<T: Signed>(witness: impl IntLiteral<T>, value: i128) -> Scalar<T> {
    int(witness, -value)
}

/// A float literal, as the bits that it has in `f64` and in `f32`, so that neither is rounded twice.
#[track_caller]
pub fn float<T: Element>(_witness: impl FloatLiteral<T>, wide: u64, narrow: u32) -> Scalar<T> {
    Scalar::from_handle(typed_float(Ty::of::<T>(), T::NAME, f64::from_bits(wide), narrow).handle)
}

/// The value of a `const` block that is made of literals.
pub fn number<T: Element>(value: T) -> Scalar<T> {
    Scalar::constant(value)
}

/// An array of integer literals, which have the type of `_one`.
#[track_caller]
pub fn ints_like<T: Element, const N: usize>(_one: Scalar<T>, values: [i128; N]) -> [Scalar<T>; N] {
    let mut items = [Scalar::default(); N];
    // A closure would not pass the caller's location on.
    for (item, value) in items.iter_mut().zip(values) {
        *item = Scalar::from_handle(typed_int(Ty::of::<T>(), T::NAME, value).handle);
    }
    items
}

/// An array of float literals, which have the type of `_one`. Each is given as to [`float`].
#[track_caller]
pub fn floats_like<T: Element, const N: usize>(
    _one: Scalar<T>,
    values: [(u64, u32); N],
) -> [Scalar<T>; N] {
    let mut items = [Scalar::default(); N];
    for (item, (wide, narrow)) in items.iter_mut().zip(values) {
        let value = typed_float(Ty::of::<T>(), T::NAME, f64::from_bits(wide), narrow);
        *item = Scalar::from_handle(value.handle);
    }
    items
}

#[track_caller]
fn typed_int(ty: Ty, name: &'static str, value: i128) -> Val {
    if ty.elem().is_float() {
        return typed_float(ty, name, value as f64, (value as f32).to_bits());
    }
    if ty.int(value).as_int() != Some(value) {
        trace(|t| t.fail(LowerErrorKind::Literal { value: value.to_string(), ty: name }));
    }
    ty.int(value)
}

#[track_caller]
fn typed_float(ty: Ty, name: &'static str, value: f64, narrow: u32) -> Val {
    let elem = ty.elem();
    if numeric::float_value(elem, numeric::float_bits(elem, value, Rounding::NearestEven))
        .is_infinite()
    {
        trace(|t| t.fail(LowerErrorKind::Literal { value: format!("{value:e}"), ty: name }));
    }
    if elem == Elem::F32 { ty.bits(narrow.into()) } else { ty.float(value) }
}
