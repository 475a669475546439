//! Matrix multiplication.

use crate::{
    Element, MatMul, Shape, Tile, Value, bf16, control::admit_method, f4e2m1, f8e4m3, f8e5m2,
    f8e8m0, f16, tf32, value::apply,
};
use cutile_ir::{Attrs, Opcode};

/// An element type whose matrices [`Tile::mma`] can multiply.
///
/// `T: Mma<Acc, Rhs>` says that a tile of `T` times a tile of `Rhs` can be added to a tile of `Acc`,
/// the *accumulator*. By default `Rhs` is `T` and `Acc` is `f32`. So a kernel that is generic over
/// its inputs and sums in `f32` needs just the bound `T: Mma`, as in `fn gemm<T: Mma>(..)`. One that
/// is generic over its sums too has `T: Mma<A>, A: Element`.
///
/// | `T` | `Rhs` | `Acc` |
/// |---|---|---|
/// | `f32`, `tf32`, `bf16` | `T` | `f32` |
/// | `f16`, `f8e4m3`, `f8e5m2` | `T` | `f32` or `f16` |
/// | `f64` | `T` | `f64` |
/// | `i8`, `u8` | `i8` or `u8` | `i32` |
#[diagnostic::on_unimplemented(
    message = "`mma` cannot multiply `{Self}` by `{Rhs}` into an accumulator of `{Acc}`",
    note = "`f32`, `tf32` and `bf16` accumulate in `f32`; `f16` and 8-bit floats in `f32` or `f16`; `f64` in `f64`; `i8` and `u8` in `i32`"
)]
pub trait Mma<Acc = f32, Rhs = Self>: Element {}

/// An element type whose matrices [`Tile::matmul`] can multiply by those of `Rhs`. Each `T: Mma` is one.
#[diagnostic::on_unimplemented(
    message = "`matmul` cannot multiply `{Self}` by `{Rhs}`",
    note = "it takes two matrices of one float type, or of `i8` and `u8`; give a type parameter the bound `Mma`"
)]
pub trait Factor<Rhs = Self>: Mma<Self::Sum, Rhs> {
    /// The element type of the product: `f64` for `f64`, `f32` for other floats, `i32` for integers.
    type Sum: Element;
}

#[diagnostic::do_not_recommend]
impl<T: Mma> Factor for T {
    type Sum = f32;
}

macro_rules! factors {
    ($($lhs:ty, $rhs:ty => $sum:ty;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl Factor<$rhs> for $lhs {
            type Sum = $sum;
        }
    )*};
}

factors! { f64, f64 => f64; i8, i8 => i32; i8, u8 => i32; u8, i8 => i32; u8, u8 => i32; }

/// An element type whose matrices [`Tile::mma_scaled`] can multiply, with scales of the type `Scale`.
///
/// `f8e8m0` scales `f8e4m3`, `f8e5m2` and `f4e2m1`. `f8e4m3` scales `f4e2m1` too.
#[diagnostic::on_unimplemented(
    message = "`mma_scaled` cannot scale `{Self}` by `{Scale}`",
    note = "`f8e8m0` scales the 8-bit and 4-bit floats, and `f8e4m3` scales `f4e2m1`"
)]
pub trait ScaledMma<Scale>: Element {}

macro_rules! combinations {
    ($trait:ident: $($lhs:ty => $($args:ty),*;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl $trait<$($args),*> for $lhs {}
    )*};
}

combinations! { Mma:
    f16 => f32; f16 => f16; bf16 => f32; tf32 => f32; f32 => f32; f64 => f64;
    f8e4m3 => f32; f8e4m3 => f16; f8e5m2 => f32; f8e5m2 => f16;
    i8 => i32; i8 => i32, u8; u8 => i32; u8 => i32, i8;
}
combinations! { ScaledMma: f8e4m3 => f8e8m0; f8e5m2 => f8e8m0; f4e2m1 => f8e8m0; f4e2m1 => f8e4m3; }

impl<T: Element, S: Shape> Tile<T, S> {
    /// Multiplies two matrices and adds the product to a third: `self × rhs + acc`. The name stands
    /// for "matrix multiply-accumulate".
    ///
    /// The shapes are `[M, K]`, `[K, N]` and `[M, N]`, or all three have a batch axis in front. [`Mma`]
    /// lists the element types. To multiply large matrices, start from a tile of zeros, and repeat
    /// `acc = a.mma(b, acc)` for the tiles along `K`. It runs on the GPU's tensor cores where the
    /// element type allows.
    #[track_caller]
    pub fn mma<U: Element, R: Shape, A: Element>(
        self,
        rhs: Tile<U, R>,
        acc: Tile<A, <S as MatMul<R>>::Output>,
    ) -> Tile<A, <S as MatMul<R>>::Output>
    where
        T: Mma<A, U>,
        S: MatMul<R>,
    {
        let (op, attrs) = if T::ELEM.is_int() {
            (Opcode::MmaI, Attrs { rhs_signed: U::SIGNED, ..Attrs::signed(T::SIGNED) })
        } else {
            (Opcode::MmaF, Attrs::default())
        };
        apply(|t| t.op(op, &[self.val(), rhs.val(), acc.val()], attrs, acc.val().ty))
    }

    /// The product of two matrices: [`mma`](Self::mma) with an accumulator of zeros, whose element
    /// type [`Factor`] gives.
    #[track_caller]
    pub fn matmul<U: Element, R: Shape>(
        &self,
        rhs: Tile<U, R>,
    ) -> Tile<<T as Factor<U>>::Sum, <S as MatMul<R>>::Output>
    where
        T: Factor<U>,
        S: MatMul<R>,
    {
        admit_method("matmul");
        self.mma(rhs, Tile::zeros())
    }

    /// As [`mma`](Self::mma) for floats, but 8-bit ones may be summed at lower precision, which is faster.
    #[track_caller]
    pub fn mma_fast<R: Shape, A: crate::Float>(
        self,
        rhs: Tile<T, R>,
        acc: Tile<A, <S as MatMul<R>>::Output>,
    ) -> Tile<A, <S as MatMul<R>>::Output>
    where
        T: Mma<A>,
        S: MatMul<R>,
    {
        let attrs = Attrs { fast_accumulate: T::ELEM.bits() == 8, ..Attrs::default() };
        apply(|t| t.op(Opcode::MmaF, &[self.val(), rhs.val(), acc.val()], attrs, acc.val().ty))
    }

    /// `(self · scale) × (rhs · rhs_scale) + acc`, where each scale covers a block of 32 elements
    /// along `K`, or of 16 for 4-bit floats. It needs `sm_100` or later.
    #[track_caller]
    pub fn mma_scaled<R: Shape, F: Element>(
        self,
        scale: Tile<F, impl Shape>,
        rhs: Tile<T, R>,
        rhs_scale: Tile<F, impl Shape>,
        acc: Tile<f32, <S as MatMul<R>>::Output>,
    ) -> Tile<f32, <S as MatMul<R>>::Output>
    where
        T: ScaledMma<F>,
        S: MatMul<R>,
    {
        let operands = [self.val(), rhs.val(), acc.val(), scale.val(), rhs_scale.val()];
        apply(|t| t.op(Opcode::MmaScaled, &operands, Attrs::default(), acc.val().ty))
    }
}
