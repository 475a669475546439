//! Conversions between element types.

use crate::{
    AnyFloat, Element, Like, LowerErrorKind, Mode, Scalar, Value, bf16, f16,
    small_float::default_rounding,
    trace::Ty,
    value::{apply, elementwise},
};

elementwise! {
    impl<T: Element> {
        /// Converts each lane as `as` does: integers wrap, and floats saturate to integers. A number
        /// is `true` when it is not zero.
        #[track_caller]
        pub fn cast<U: Element>(self) -> Like<Self, U> {
            apply(|t| t.cast(self.val(), Ty::of::<U>()))
        }

        /// The same bits as another type of the same width.
        #[track_caller]
        pub fn bitcast<U: Element>(self) -> Like<Self, U> {
            apply(|t| t.bitcast(self.val(), Ty::of::<U>()))
        }
    }
}

elementwise! {
    impl<T: AnyFloat> {
        /// Converts to another float type with a chosen rounding, such as [`Mode::TOWARD_ZERO`].
        #[track_caller]
        pub fn cast_with<U: AnyFloat>(self, mode: Mode) -> Like<Self, U> {
            apply(|t| {
                if !mode.is_only_a_direction() {
                    let remedy = "a conversion takes only a direction of rounding";
                    t.fail(LowerErrorKind::Unsupported { what: "this mode", remedy });
                }
                let rounding = mode.rounding.unwrap_or(default_rounding(U::ELEM));
                t.round_to(self.val(), Ty::of::<U>(), rounding)
            })
        }

        /// The bits of each lane.
        #[track_caller]
        pub fn to_bits(self) -> Like<Self, T::Raw> {
            self.bitcast()
        }

        /// The floats with these bits.
        #[track_caller]
        pub fn from_bits(bits: Like<Self, T::Raw>) -> Self {
            apply(|t| t.bitcast(bits.val(), Ty::of::<T>()))
        }
    }
}

impl<T: AnyFloat> Scalar<T> {
    /// `value as Self`, under the name that the host's small floats give it.
    #[track_caller]
    pub fn from_f32(value: Scalar<f32>) -> Self {
        value.cast()
    }

    /// `self as f32`, under the name that the host's small floats give it.
    #[track_caller]
    pub fn to_f32(self) -> Scalar<f32> {
        self.cast()
    }
}

/// `value as U`
#[track_caller]
pub fn cast<U: Element, V: Value>(value: V) -> V::With<U> {
    apply(|t| t.cast(value.val(), Ty::of::<U>()))
}

/// Implements `From` where the host's numbers have it.
macro_rules! lossless {
    ($($from:ty => $($to:ty)*;)*) => {$($(
        impl From<Scalar<$from>> for Scalar<$to> {
            #[inline]
            #[track_caller]
            fn from(value: Scalar<$from>) -> Self {
                value.cast()
            }
        }
    )*)*};
}

lossless! {
    bool => u8 u16 u32 u64 usize i8 i16 i32 i64 isize f32 f64;
    u8 => u16 u32 u64 usize i16 i32 i64 isize f32 f64;
    u16 => u32 u64 usize i32 i64 f32 f64;
    u32 => u64 i64 f64;
    i8 => i16 i32 i64 isize f32 f64;
    i16 => i32 i64 isize f32 f64;
    i32 => i64 f64;
    f16 => f32 f64;
    bf16 => f32 f64;
    f32 => f64;
}
