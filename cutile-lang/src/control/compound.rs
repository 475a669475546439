//! The order in which `place += value` evaluates its two sides.
//!
//! Rust takes the value first if both have a primitive type, and otherwise the place. A type
//! parameter is not primitive, whatever it stands for. The macros know no types, so where the order
//! could matter they write both, and let rustc choose while the code is still generic:
//!
//! ```text
//! let order = Order::UNKNOWN;
//! if order.value_is_first() { VALUE; INDICES } else { INDICES; VALUE }
//! if false { order.is(Sides(&place, &value).order()) }
//! ```

use crate::{LowerErrorKind, Scalar, trace::trace};

/// What stands in a kernel for one of Rust's primitive types, which `f16` and `bf16` are not.
pub trait Primitive {}

macro_rules! primitives {
    ($($ty:ty)*) => {$(impl Primitive for Scalar<$ty> {})*};
}
primitives!(bool i8 i16 i32 i64 isize u8 u16 u32 u64 usize f32 f64);

/// The place and the value. rustc takes the inherent `order` where it knows that both are primitive,
/// and otherwise that of [`OtherSides`].
pub struct Sides<'a, Place, Value>(pub &'a Place, pub &'a Value);

impl<Place: Primitive, Value: Primitive> Sides<'_, Place, Value> {
    /// The value comes first.
    pub fn order(&self) -> Order<true> {
        Order::UNKNOWN
    }
}

/// See [`Sides`].
pub trait OtherSides {
    /// The place comes first.
    fn order(&self) -> Order<false> {
        Order::UNKNOWN
    }
}

impl<Place, Value> OtherSides for Sides<'_, Place, Value> {}

/// The order as a type, so that it can be used above the line from which rustc infers it.
pub struct Order<const VALUE_IS_FIRST: bool>;

impl<const VALUE_IS_FIRST: bool> Order<VALUE_IS_FIRST> {
    /// An order that is yet to be inferred.
    pub const UNKNOWN: Self = Self;

    /// Fixes the order.
    pub fn is(&self, _order: Self) {}

    /// Whether Rust evaluates the value before the place.
    pub fn value_is_first(&self) -> bool {
        VALUE_IS_FIRST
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
