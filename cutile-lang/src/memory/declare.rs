//! The types of a kernel's tensor parameters, and the role that each gives its tensor.

use super::{Atomic, Band, Dealt, In, InOut, Out};
use crate::{
    Axis, Element, Shape,
    parameter::Role,
    signature::Signature,
    trace::{Ty, trace},
};

/// A parameter that is a tensor on the host.
pub trait TensorKind {
    /// Adds the parameter to `signature`.
    fn declare(signature: &mut Signature, name: &'static str) -> Self;
}

/// Each entry is a type's generic parameters besides `T`, the type, its rank and its role.
macro_rules! kinds {
    ($([$($generics:tt)*] $ty:ty, $rank:expr, $role:expr;)*) => {$(
        impl<T: Element, $($generics)*> TensorKind for $ty {
            fn declare(signature: &mut Signature, name: &'static str) -> Self {
                Self::new(trace(|t| signature.tensor(t, name, (Ty::of::<T>(), T::NAME), $rank, $role)))
            }
        }
    )*};
}

kinds! {
    [const R: usize] In<T, R>, R, Role::Input;
    [const R: usize] InOut<T, R>, R, Role::Shared;
    [const R: usize] Atomic<T, R>, R, Role::Shared;
    [S: Shape] Out<T, S>, S::DIMS.len(), Role::Owned { tile: S::DIMS, band: None };
    [S: Axis<A>, const A: usize] Band<T, S, A>, S::DIMS.len(), Role::Owned { tile: S::DIMS, band: Some(A) };
    [S: Shape] Dealt<T, S>, S::DIMS.len(), Role::Dealt(S::DIMS);
}
