//! The order in which `place += value` evaluates its two sides.
//!
//! Rust takes the value first if both have a primitive type, and otherwise the place. The macros
//! know no types, so where the order could matter they write both, and ask.

use crate::{LowerErrorKind, Scalar, trace::trace};
use std::{any::type_name, marker::PhantomData};

/// The types of the two sides, which rustc infers from [`of`](Self::of).
pub struct Sides<Place, Value>(PhantomData<fn(Place, Value)>);

impl<Place, Value> Sides<Place, Value> {
    /// Of types that are yet to be inferred.
    pub const UNKNOWN: Self = Self(PhantomData);

    /// Fixes the types.
    pub fn of(&self, _place: &Place, _value: &Value) {}

    /// Whether Rust evaluates the value before the place.
    pub fn value_is_first(&self) -> bool {
        is_primitive(type_name::<Place>()) && is_primitive(type_name::<Value>())
    }

    /// Refuses the other order, for a place that cannot be held while the value is evaluated.
    #[track_caller]
    pub fn expect_value_first(&self) {
        if !self.value_is_first() {
            let what = "a compound assignment whose sides may change a variable that both use";
            let remedy = "compute one side in a `let` first";
            trace(|t| t.fail(LowerErrorKind::Unsupported { what, remedy }));
        }
    }
}

/// Whether `ty` is `Scalar<T>` for a `T` that has no path, as `f32` has none and `half::f16` has one.
fn is_primitive(ty: &str) -> bool {
    let scalar = type_name::<Scalar<()>>().trim_end_matches("()>");
    ty.strip_prefix(scalar).is_some_and(|element| !element.contains("::"))
}
