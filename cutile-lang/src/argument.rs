//! Host values that enter a kernel: as arguments at each launch, or as constants when it is lowered.

use crate::{Carry, control::admit_constant, signature::Signature};

/// A host value that a kernel can take by value: a number, or an array, tuple or
/// `#[derive(KernelArg)]` struct of them.
///
/// Only the derive implements it: its methods are private.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot take a `{Self}`",
    label = "this cannot be passed to a kernel",
    note = "a parameter is a number, `&Tensor<T, RANK>` to load tiles from, an output such as `Out<T, S![..]>` by value, or a struct with `#[derive(KernelArg)]`"
)]
pub trait KernelArg {
    /// What the kernel sees.
    type InKernel: Carry + Copy;
    #[doc(hidden)]
    fn constant(&self) -> Self::InKernel;
    #[doc(hidden)]
    fn declare(signature: &mut Signature) -> Self::InKernel;
    /// Gives the bits of each number, in the order of `declare`.
    #[doc(hidden)]
    fn pass(&self, slot: &mut impl FnMut(u64));
}

/// One impl for each element type. With a blanket impl, rustc would take every other type for a
/// failed element, and report each mistake three times.
macro_rules! number_argument {
    ($ty:ty) => {
        #[diagnostic::do_not_recommend]
        impl KernelArg for $ty {
            type InKernel = Scalar<Self>;
            #[inline]
            fn constant(&self) -> Scalar<Self> {
                Scalar::constant(*self)
            }
            #[inline]
            fn declare(signature: &mut crate::signature::Signature) -> Scalar<Self> {
                signature.scalar()
            }
            #[inline]
            fn pass(&self, slot: &mut impl FnMut(u64)) {
                slot(self.to_lane());
            }
        }
    };
}
pub(crate) use number_argument;

#[diagnostic::do_not_recommend]
impl<T: KernelArg, const N: usize> KernelArg for [T; N] {
    type InKernel = [T::InKernel; N];
    fn constant(&self) -> Self::InKernel {
        self.each_ref().map(T::constant)
    }
    fn declare(signature: &mut Signature) -> Self::InKernel {
        std::array::from_fn(|_| T::declare(signature))
    }
    fn pass(&self, slot: &mut impl FnMut(u64)) {
        self.iter().for_each(|item| item.pass(slot));
    }
}

macro_rules! tuples {
    ($($ty:ident $index:tt)*) => {
        #[diagnostic::do_not_recommend]
        impl<$($ty: KernelArg),*> KernelArg for ($($ty,)*) {
            type InKernel = ($($ty::InKernel,)*);
            fn constant(&self) -> Self::InKernel {
                ($(self.$index.constant(),)*)
            }
            fn declare(signature: &mut Signature) -> Self::InKernel {
                ($($ty::declare(signature),)*)
            }
            fn pass(&self, slot: &mut impl FnMut(u64)) {
                $(self.$index.pass(slot);)*
            }
        }
    };
}
crate::for_tuples!(tuples);

/// A path in an expression may name a constant, which must become a kernel's value, or a function or
/// variant, which must not. `Lift(path).lift()` finds [`LiftNumber`] first, where that applies.
pub struct Lift<T>(pub Option<T>);

/// See [`Lift`].
pub trait LiftNumber<T: KernelArg> {
    /// The constant.
    fn lift(self) -> T::InKernel;
}

impl<T: KernelArg> LiftNumber<T> for Lift<T> {
    fn lift(self) -> T::InKernel {
        self.0.expect("the macros lift each value once").constant()
    }
}

/// See [`Lift`].
pub trait LiftOther<T> {
    /// The value as it is.
    fn lift(self) -> T;
}

impl<T> LiftOther<T> for &mut Lift<T> {
    #[track_caller]
    fn lift(self) -> T {
        admit_constant::<T>();
        self.0.take().expect("the macros lift each value once")
    }
}
