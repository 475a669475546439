//! What the type of a kernel's parameter means.
//!
//! The macros see only how a type is spelled, and it may be an alias. So they leave each question
//! about it to rustc, as a use of one of these traits:
//!
//! ```text
//! the parameter      InKernel               Mode
//! f32                Scalar<f32>            ByValue<f32>
//! &Tensor<f32, 2>    In<f32, 2>             Read<Tensor<f32, 2>>
//! Out<f32, S![4]>    Out<f32, S![4]>        Written<Out<f32, S![4]>>
//! Option<P>          Option<P::InKernel>    Option<P::Mode>
//! Each<P, 3>         [P::InKernel; 3]       [P::Mode; 3]
//! ```
//!
//! The runtime has the impls for references to its `Tensor`, and says what a caller passes for each mode.

use crate::{
    Atomic, Axis, Band, Dealt, Element, KernelArg, Out, Shape, memory::TensorKind,
    signature::Signature,
};
use std::marker::PhantomData;

/// A type that a kernel's parameter can have, other than a function's.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot take a `{Self}`",
    label = "this cannot be passed to a kernel",
    note = "a parameter is a number, `&Tensor<T, RANK>` to load tiles from, an output such as `Out<T, S![..]>` by value, or a struct with `#[derive(KernelArg)]`"
)]
pub trait Parameter {
    /// What the kernel's body sees.
    type InKernel;
    /// [`ByValue`], [`Read`] or [`Written`], or an `Option` or an array of a mode.
    type Mode;
    /// Adds the parameter `name` to `signature`.
    fn declare(signature: &mut Signature, name: &'static str) -> Self::InKernel;
}

/// Adds the parameter `name`, of type `P`, to `signature`.
pub fn declare<P: Parameter>(signature: &mut Signature, name: &'static str) -> P::InKernel {
    P::declare(signature, name)
}

/// The mode of a parameter for which the caller passes a `T`.
pub struct ByValue<T>(PhantomData<T>);

/// The mode of a parameter for which the caller lends the tensor `T`.
pub struct Read<T>(PhantomData<T>);

/// The mode of a parameter for which the caller lends a tensor mutably. `T` is that tensor's type, or
/// the output's.
pub struct Written<T>(PhantomData<T>);

#[diagnostic::do_not_recommend]
impl<T: KernelArg> Parameter for T {
    type InKernel = T::InKernel;
    type Mode = ByValue<T>;
    fn declare(signature: &mut Signature, _: &'static str) -> T::InKernel {
        T::declare(signature)
    }
}

/// One that is absent adds nothing to the entry, and is a `None` while the body is traced.
#[diagnostic::do_not_recommend]
impl<P: Parameter> Parameter for Option<P> {
    type InKernel = Option<P::InKernel>;
    type Mode = Option<P::Mode>;
    fn declare(signature: &mut Signature, name: &'static str) -> Self::InKernel {
        signature.next_is_given().then(|| P::declare(signature, name))
    }
}

/// What the macros write for a parameter `[P; N]`. An `impl` for the array itself would overlap with
/// that for every [`KernelArg`].
pub struct Each<P, const N: usize>(PhantomData<P>);

impl<P: Parameter, const N: usize> Parameter for Each<P, N> {
    type InKernel = [P::InKernel; N];
    type Mode = [P::Mode; N];
    fn declare(signature: &mut Signature, name: &'static str) -> Self::InKernel {
        // The names last as long as the lowered kernel does, which is for good.
        std::array::from_fn(|index| P::declare(signature, format!("{name}[{index}]").leak()))
    }
}

macro_rules! outputs {
    ($([$($generics:tt)*] $output:ty;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<T: Element, $($generics)*> Parameter for $output {
            type InKernel = Self;
            type Mode = Written<Self>;
            fn declare(signature: &mut Signature, name: &'static str) -> Self {
                <Self as TensorKind>::declare(signature, name)
            }
        }
    )*};
}
outputs! {
    [S: Shape] Out<T, S>;
    [S: Axis<A>, const A: usize] Band<T, S, A>;
    [S: Shape] Dealt<T, S>;
    [const R: usize] Atomic<T, R>;
}

/// Asks which traits `T` has, without requiring them. rustc takes an inherent item where the bound
/// of its `impl` holds, and otherwise that of [`ProbeFallback`].
pub struct Probe<T: ?Sized>(PhantomData<T>);

impl<T: Parameter> Probe<T> {
    /// Whether `T` is a [`Parameter`].
    pub const IS_PARAMETER: bool = true;
}

impl<T: Element> Probe<T> {
    /// The name of `T` in a kernel's symbol.
    pub fn name() -> &'static str {
        T::NAME
    }
}

/// The answers of a [`Probe`] for all other types.
pub trait ProbeFallback {
    /// Whether the type is a [`Parameter`].
    const IS_PARAMETER: bool = false;
    /// The name of the type in a kernel's symbol.
    fn name() -> &'static str;
}

impl<T: ?Sized> ProbeFallback for Probe<T> {
    fn name() -> &'static str {
        std::any::type_name::<T>()
    }
}

/// What a type stands for in a helper's signature or in a `let`, given what a [`Probe`] says of it.
pub trait Staged<const IS_PARAMETER: bool> {
    /// The type in kernel code.
    type InKernel: ?Sized;
}

impl<T: Parameter> Staged<true> for T {
    type InKernel = T::InKernel;
}

impl<T: ?Sized> Staged<false> for T {
    type InKernel = T;
}
