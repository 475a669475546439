//! Host types for the floats that kernels only convert and multiply as matrices.

use cutile_ir::{Elem, Rounding, numeric};
use std::{cmp::Ordering, fmt};

/// How a conversion to `elem` rounds when none is asked for.
pub(crate) fn default_rounding(elem: Elem) -> Rounding {
    if elem == Elem::F8E8M0 { Rounding::Zero } else { Rounding::NearestEven }
}

/// Each entry is a type, the integer that holds it, the bits of that which it uses, and its type in
/// Tile IR.
macro_rules! small_floats {
    ($($(#[$doc:meta])* $ty:ident($bits:ident & $mask:literal): $elem:ident;)*) => {$(
        $(#[$doc])*
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy, Default)]
        #[repr(transparent)]
        pub struct $ty($bits);

        impl $ty {
            /// The value with these bits. Bits that the format lacks are dropped.
            pub const fn from_bits(bits: $bits) -> Self {
                Self(bits & $mask)
            }

            /// The value's bits.
            pub const fn to_bits(self) -> $bits {
                self.0 & $mask
            }

            /// Converts as `as` does in a kernel.
            pub fn from_f32(value: f32) -> Self {
                Self(numeric::float_bits(Elem::$elem, value.into(), default_rounding(Elem::$elem)) as $bits)
            }

            /// The same value as an `f32`.
            pub fn to_f32(self) -> f32 {
                numeric::float_value(Elem::$elem, self.to_bits().into()) as f32
            }
        }

        impl From<$ty> for f32 {
            fn from(value: $ty) -> Self {
                value.to_f32()
            }
        }

        impl PartialEq for $ty {
            fn eq(&self, other: &Self) -> bool {
                self.to_f32() == other.to_f32()
            }
        }

        impl PartialOrd for $ty {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                self.to_f32().partial_cmp(&other.to_f32())
            }
        }

        impl fmt::Debug for $ty {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.to_f32(), f)
            }
        }

        impl fmt::Display for $ty {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&self.to_f32(), f)
            }
        }
    )*};
}

small_floats! {
    /// TensorFloat-32: the range of `f32` with 10 bits of mantissa, which tensor cores multiply.
    tf32(u32 & 0xffff_e000): TF32;
    /// An 8-bit float with 3 bits of mantissa and no infinity. Conversions saturate at ±448.
    f8e4m3(u8 & 0xff): F8E4M3;
    /// An 8-bit float with 2 bits of mantissa. Conversions saturate at ±57344.
    f8e5m2(u8 & 0xff): F8E5M2;
    /// A power of two from 2⁻¹²⁷ to 2¹²⁷, the scale of a block. Conversions round toward zero.
    f8e8m0(u8 & 0xff): F8E8M0;
    /// A 4-bit float, from -6 to 6. Tensors hold them two to a `u8`: see `Tile::unpack`.
    f4e2m1(u8 & 0x0f): F4E2M1;
}
