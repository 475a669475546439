//! Refuses a call of one of our methods where plain Rust would call a method of the user's trait.
//!
//! A kernel's `f32` has `rsqrt`, and Rust's does not. If a trait in scope gives the host's `f32` one,
//! `x.rsqrt()` reads as a call of that. So beside such a call the macros write the same call on each
//! host type, in code that never runs, with a last resort that gives [`Absent`]. Any other result
//! is the trait's. A path such as `f32::rsqrt` is checked in the same way, by what it names.

use super::origin::{Origin, referent};
use crate::{Element, LowerErrorKind, Scalar, trace::trace};
use std::any::type_name;

/// What a host type's method gives if no trait of the user's has it.
pub struct Absent;

macro_rules! last_resorts {
    (@one $name:ident $parameters:tt [$($method:ident)*]) => {
        /// The last resort for a call with this many arguments. It takes `&mut self`, which rustc
        /// tries after the `self` and `&self` of the user's methods.
        #[doc(hidden)]
        #[allow(clippy::wrong_self_convention, reason = "the names are those of `Scalar`")]
        pub trait $name {
            $(last_resorts!(@method $method $parameters);)*
        }

        impl<T: Element> $name for T {}
    };
    (@method $method:ident ($($parameter:ident)*)) => {
        fn $method(&mut self $(, $parameter: ())*) -> Absent {
            Absent
        }
    };
    ($methods:tt $($name:ident $parameters:tt)*) => {$(
        last_resorts!(@one $name $parameters $methods);
    )*};
}

last_resorts! {
    [
        abs acos add_with asin assume_multiple_of atan atan2 atanh bitcast cast cast_with ceil cos
        cosh div_ceil div_euclid div_with erf erfc exp exp2 exp2_with exp_m1 exp_with floor fract
        from_f32 hypot is_multiple_of is_negative is_positive is_power_of_two ln ln_1p log10 log2
        max_with min_with mul_add mul_add_with mul_high mul_with next_multiple_of next_power_of_two
        powf powi recip rem_euclid round round_ties_even rsqrt rsqrt_with select sigmoid sin sin_cos
        sinh sqrt sqrt_with sub_with tan tanh tanh_with to_f32 trunc unsigned_abs wrapping_abs
    ]
    Takes0() Takes1(_a) Takes2(_a _b) Takes3(_a _b _c)
}

/// The last resort for a conversion that is given its type, as in `x.cast::<f32>()`.
#[doc(hidden)]
pub trait TakesType {
    fn bitcast<U>(&mut self) -> Absent {
        Absent
    }
    fn cast<U>(&mut self) -> Absent {
        Absent
    }
    fn cast_with<U>(&mut self, _mode: ()) -> Absent {
        Absent
    }
}

impl<T: Element> TakesType for T {}

/// A receiver for a call that is never made.
pub fn any_number<T: Element>() -> T {
    T::default()
}

/// The name of `Scalar<T>`, if `R` is the result of a method of the user's on `T`.
pub fn has_method<T: Element, R>(_result: Option<R>) -> Option<&'static str> {
    (type_name::<R>() != type_name::<Absent>()).then(type_name::<Scalar<T>>)
}

/// Refuses to call `method` on `receiver` if its type is among `hiding`.
#[track_caller]
pub fn unhidden<T>(method: &'static str, hiding: &[Option<&str>], receiver: T) -> T {
    refuse_if_hiding(method, hiding, type_name::<T>());
    receiver
}

#[track_caller]
fn refuse_if_hiding(method: &'static str, hiding: &[Option<&str>], ty: &'static str) {
    // A receiver that must stay in its place comes as an `Option<&T>`.
    let ty =
        ty.strip_prefix("core::option::Option<&").and_then(|ty| ty.strip_suffix('>')).unwrap_or(ty);
    let ty = referent(ty);
    if hiding.contains(&Some(ty)) {
        trace(|t| t.fail(LowerErrorKind::HiddenMethod { method }));
    }
}

/// Refuses the path `T::method` if on the host it names `_function`, and that is the user's.
#[track_caller]
pub fn unhidden_path<F>(method: &'static str, _function: F) {
    if Origin::of_function(type_name::<F>()) == Origin::User {
        trace(|t| t.fail(LowerErrorKind::HiddenMethod { method }));
    }
}
