//! The types that tiles and tensors hold, and the families that generic kernels name.

use crate::{KernelArg, Scalar, f4e2m1, f8e4m3, f8e5m2, f8e8m0, tf32, trace::Ty};
use cutile_ir::Elem;
use half::{bf16, f16};
use std::fmt::{Debug, Display};

pub(crate) mod sealed {
    /// Keeps a trait's implementations to ours.
    pub trait Sealed {}
}

/// A type that tiles and tensors can hold: `bool`, an integer of up to 64 bits, or a float.
///
/// A kernel that is generic over its element type has a parameter `T: Element`. To compute with the
/// elements it needs a narrower bound, such as [`Number`], [`Integer`] or [`Float`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an element type",
    note = "tiles and tensors hold `bool`, integers of up to 64 bits, and floats"
)]
pub trait Element:
    sealed::Sealed
    + KernelArg<InKernel = Scalar<Self>>
    + Copy
    + Send
    + Sync
    + Debug
    + Display
    + PartialEq
    + Default
    + 'static
{
    /// The type's name in Rust.
    const NAME: &'static str;
    #[doc(hidden)]
    const ELEM: Elem;
    #[doc(hidden)]
    const SIGNED: bool;
    #[doc(hidden)]
    fn to_lane(self) -> u64;
    #[doc(hidden)]
    fn from_lane(lane: u64) -> Self;
}

impl Ty {
    /// The type of one `T`.
    pub(crate) const fn of<T: Element>() -> Self {
        Self::scalar(T::ELEM, T::SIGNED)
    }
}

/// An element type with arithmetic: an [`Integer`] or a [`Float`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no arithmetic in kernels",
    label = "expected an integer, `f16`, `bf16`, `f32` or `f64`",
    note = "convert a `bool` or a small float first, with `as f32`; give a type parameter the bound `Number`"
)]
pub trait Number: Element {
    /// Zero.
    const ZERO: Self;
    /// One.
    const ONE: Self;
    /// The least finite value.
    const MIN: Self;
    /// The greatest finite value.
    const MAX: Self;
}

/// A [`Number`] that can be negative.
#[diagnostic::on_unimplemented(message = "`{Self}` cannot be negative")]
pub trait Signed: Number {}

/// An element type with `&`, `|`, `^` and `!`: `bool` or an [`Integer`].
#[diagnostic::on_unimplemented(message = "`{Self}` has no bitwise operators")]
pub trait Bits: Element {}

/// An integer of 8 to 64 bits, `usize` and `isize` included.
#[diagnostic::on_unimplemented(message = "expected an integer type, found `{Self}`")]
pub trait Integer: Number + Bits {
    /// The unsigned type of the same width.
    type Unsigned: Integer;
}

/// Any float type, those without arithmetic included.
#[diagnostic::on_unimplemented(message = "expected a float type, found `{Self}`")]
pub trait AnyFloat: Element {
    /// The unsigned integer type that holds its bits.
    type Raw: Integer;
}

/// A float type with arithmetic: `f16`, `bf16`, `f32` or `f64`.
#[diagnostic::on_unimplemented(
    message = "expected `f16`, `bf16`, `f32` or `f64`, found `{Self}`",
    note = "convert it first, with `as f32` or `.cast::<f32>()`"
)]
pub trait Float: Signed + AnyFloat {
    /// Positive infinity.
    const INFINITY: Self;
    /// Negative infinity.
    const NEG_INFINITY: Self;
    /// Not a number.
    const NAN: Self;
}

/// Makes `$ty` an [`Element`]. `$to_lane` gives its bits as a `u64`, and `$from_lane` reads them.
macro_rules! element {
    ($ty:ident, $elem:ident, $signed:expr, $to_lane:expr, $from_lane:expr) => {
        impl sealed::Sealed for $ty {}
        crate::argument::number_argument!($ty);
        #[diagnostic::do_not_recommend]
        impl Element for $ty {
            const NAME: &'static str = stringify!($ty);
            const ELEM: Elem = Elem::$elem;
            const SIGNED: bool = $signed;
            #[inline]
            fn to_lane(self) -> u64 {
                $to_lane(self)
            }
            #[inline]
            fn from_lane(lane: u64) -> Self {
                $from_lane(lane)
            }
        }
    };
}

macro_rules! number {
    ($ty:ident, $zero:expr, $one:expr) => {
        #[diagnostic::do_not_recommend]
        impl Number for $ty {
            const ZERO: Self = $zero;
            const ONE: Self = $one;
            const MIN: Self = $ty::MIN;
            const MAX: Self = $ty::MAX;
        }
    };
}

/// Each entry is a width in Tile IR, then the signed and the unsigned type that have it.
macro_rules! integers {
    ($($elem:ident: $signed:ident $unsigned:ident),*) => {$(
        integers!(@one $signed, $unsigned, $elem);
        integers!(@one $unsigned, $unsigned, $elem);
        impl Signed for $signed {}
    )*};
    (@one $ty:ident, $unsigned:ident, $elem:ident) => {
        element!($ty, $elem, $ty::MIN != 0, |x| x as $unsigned as u64, |lane| lane as $ty);
        number!($ty, 0, 1);
        impl Bits for $ty {}
        impl Integer for $ty {
            type Unsigned = $unsigned;
        }
    };
}

/// Each entry is a float, its type in Tile IR, and the integer that holds its bits.
macro_rules! any_floats {
    ($($ty:ident: $elem:ident $bits:ident),*) => {$(
        element!($ty, $elem, true, |x: $ty| u64::from(x.to_bits()), |lane| $ty::from_bits(lane as $bits));
        impl AnyFloat for $ty {
            type Raw = $bits;
        }
    )*};
}

/// Each entry is a float with arithmetic, then its zero and its one.
macro_rules! floats {
    ($($ty:ident: $zero:expr, $one:expr;)*) => {$(
        number!($ty, $zero, $one);
        impl Signed for $ty {}
        impl Float for $ty {
            const INFINITY: Self = $ty::INFINITY;
            const NEG_INFINITY: Self = $ty::NEG_INFINITY;
            const NAN: Self = $ty::NAN;
        }
    )*};
}

const _: () = assert!(usize::BITS == 64, "kernels need a 64-bit host");

element!(bool, I1, false, u64::from, |lane| lane != 0);
impl Bits for bool {}
integers!(I8: i8 u8, I16: i16 u16, I32: i32 u32, I64: i64 u64, I64: isize usize);
any_floats!(f16: F16 u16, bf16: BF16 u16, f32: F32 u32, f64: F64 u64, tf32: TF32 u32);
any_floats!(f8e4m3: F8E4M3 u8, f8e5m2: F8E5M2 u8, f8e8m0: F8E8M0 u8, f4e2m1: F4E2M1 u8);
floats! {
    f16: f16::ZERO, f16::ONE;
    bf16: bf16::ZERO, bf16::ONE;
    f32: 0.0, 1.0;
    f64: 0.0, 1.0;
}
