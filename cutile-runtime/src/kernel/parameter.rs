//! What a launcher takes for each parameter of its kernel, and how it passes that.
//!
//! The kernel and its launcher must agree on a tensor's element type and rank, or the kernel would
//! leave its tensor. They do, because the impls here derive both sides from one type.

use super::Arguments;
use crate::tensor::{AsTensor, AsTensorMut, Tensor};
use cutile_lang::{
    __private::{ByValue, Parameter, Read, Signature, TensorKind, Written},
    Atomic, Band, Dealt, Element, In, InOut, KernelArg, Out,
};
use std::marker::PhantomData;

#[doc(hidden)]
#[diagnostic::do_not_recommend]
impl<T: Element, const R: usize> Parameter for &Tensor<T, R> {
    type InKernel = In<T, R>;
    type Mode = Read<Tensor<T, R>>;
    fn declare(signature: &mut Signature, name: &'static str) -> In<T, R> {
        TensorKind::declare(signature, name)
    }
}

#[doc(hidden)]
#[diagnostic::do_not_recommend]
impl<T: Element, const R: usize> Parameter for &mut Tensor<T, R> {
    type InKernel = InOut<T, R>;
    type Mode = Written<Tensor<T, R>>;
    fn declare(signature: &mut Signature, name: &'static str) -> InOut<T, R> {
        TensorKind::declare(signature, name)
    }
}

/// [`AsTensor`] by the tensor's whole type, since the macros cannot take an alias apart.
#[diagnostic::on_unimplemented(
    message = "expected a `{Whole}`, found `{Self}`",
    label = "the kernel reads this argument",
    note = "on the host, copy data to a tensor with `device.tensor(..)`; a kernel can call only a `#[tile_fn]`, not another kernel"
)]
pub trait AsInput<Whole> {
    /// Adds the tensor to `arguments`.
    fn pass<'a>(&'a self, arguments: &mut Arguments<'a>);
}

#[diagnostic::do_not_recommend]
impl<T: Element, const R: usize, A: AsTensor<T, R>> AsInput<Tensor<T, R>> for A {
    #[inline]
    fn pass<'a>(&'a self, arguments: &mut Arguments<'a>) {
        arguments.tensor(self.as_tensor());
    }
}

/// [`AsTensorMut`] by the tensor's whole type.
#[diagnostic::on_unimplemented(
    message = "expected a mutable `{Whole}`, found `{Self}`",
    label = "the kernel writes this argument",
    note = "on the host, copy data to a tensor with `device.tensor(..)`; a kernel can call only a `#[tile_fn]`, not another kernel"
)]
pub trait AsOutput<Whole> {
    /// Adds the tensor to `arguments`.
    fn pass<'a>(&'a mut self, arguments: &mut Arguments<'a>);
}

#[diagnostic::do_not_recommend]
impl<T: Element, const R: usize, A: AsTensorMut<T, R>> AsOutput<Tensor<T, R>> for A {
    #[inline]
    fn pass<'a>(&'a mut self, arguments: &mut Arguments<'a>) {
        arguments.tensor::<T, R>(self.as_tensor_mut());
    }
}

/// What a kernel writes.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an output whose rank is known",
    note = "write an output's shape as `S![..]`; take a struct of your own that has an output's name through an alias"
)]
pub trait Output {
    /// The tensor that it is on the host.
    type Tensor;
}

/// The tensor that the output `O` is on the host.
pub type TensorOf<O> = <O as Output>::Tensor;

#[diagnostic::do_not_recommend]
impl<T, const R: usize> Output for Tensor<T, R> {
    type Tensor = Self;
}

#[diagnostic::do_not_recommend]
impl<T, const R: usize> Output for Atomic<T, R> {
    type Tensor = Tensor<T, R>;
}

/// An output that is cut into tiles has the rank of its tiles.
macro_rules! tiled_outputs {
    ($($rank:literal: $($axis:ident)*;)*) => {$(
        tiled_outputs!(@one $rank [$($axis),*] Out<T, ($($axis,)*)>);
        tiled_outputs!(@one $rank [$($axis),*] Dealt<T, ($($axis,)*)>);
        tiled_outputs!(@one $rank [$($axis,)* const AXIS: usize] Band<T, ($($axis,)*), AXIS>);
    )*};
    (@one $rank:literal [$($generics:tt)*] $output:ty) => {
        #[diagnostic::do_not_recommend]
        impl<T, $($generics)*> Output for $output {
            type Tensor = Tensor<T, $rank>;
        }
    };
}
tiled_outputs!(0: ; 1: A; 2: A B; 3: A B C; 4: A B C D; 5: A B C D E; 6: A B C D E F;);

/// The host's side of a [`Parameter::Mode`].
pub trait Mode {
    /// What the launcher takes.
    type Host<'launch>;
    /// Adds it to `arguments`.
    fn pass<'launch>(host: Self::Host<'launch>, arguments: &mut Arguments<'launch>);
}

impl<T: KernelArg> Mode for ByValue<T> {
    type Host<'launch> = T;
    #[inline]
    fn pass(value: T, arguments: &mut Arguments<'_>) {
        KernelArg::pass(&value, &mut |bits| arguments.slot(bits));
    }
}

// An associated type cannot be an `impl Trait`, so these two take a `dyn`.
impl<T: 'static> Mode for Read<T> {
    type Host<'launch> = &'launch dyn AsInput<T>;
    #[inline]
    fn pass<'launch>(input: Self::Host<'launch>, arguments: &mut Arguments<'launch>) {
        input.pass(arguments);
    }
}

impl<O: Output<Tensor: 'static>> Mode for Written<O> {
    type Host<'launch> = &'launch mut dyn AsOutput<O::Tensor>;
    #[inline]
    fn pass<'launch>(output: Self::Host<'launch>, arguments: &mut Arguments<'launch>) {
        output.pass(arguments);
    }
}

impl<M: Item> Mode for Option<M> {
    type Host<'launch> = Option<<M::AsItem as Mode>::Host<'launch>>;
    #[inline]
    fn pass<'launch>(option: Self::Host<'launch>, arguments: &mut Arguments<'launch>) {
        arguments.given.push(option.is_some());
        if let Some(item) = option {
            M::AsItem::pass(item, arguments);
        }
    }
}

impl<M: Item, const N: usize> Mode for [M; N] {
    type Host<'launch> = [<M::AsItem as Mode>::Host<'launch>; N];
    #[inline]
    fn pass<'launch>(items: Self::Host<'launch>, arguments: &mut Arguments<'launch>) {
        items.into_iter().for_each(|item| M::AsItem::pass(item, arguments));
    }
}

/// A mode inside an `Option` or an array.
pub trait Item {
    /// How it is passed there.
    type AsItem: Mode;
}

/// The mode of an input inside an `Option` or an array. It is a plain `&Tensor` there, since a caller's
/// `Option<&Tensor>` would not coerce to one of a `dyn`.
pub struct Plain<T>(PhantomData<T>);

impl<T: AsInput<T> + 'static> Mode for Plain<T> {
    type Host<'launch> = &'launch T;
    #[inline]
    fn pass<'launch>(input: &'launch T, arguments: &mut Arguments<'launch>) {
        input.pass(arguments);
    }
}

impl<T: Element, const R: usize> Item for Read<Tensor<T, R>> {
    type AsItem = Plain<Tensor<T, R>>;
}
impl<T: KernelArg> Item for ByValue<T> {
    type AsItem = Self;
}
impl<O: Output<Tensor: 'static>> Item for Written<O> {
    type AsItem = Self;
}
impl<M: Item> Item for Option<M> {
    type AsItem = Self;
}
impl<M: Item, const N: usize> Item for [M; N] {
    type AsItem = Self;
}

/// What a launcher takes for a parameter of type `P`.
pub type Host<'launch, P> = <<P as Parameter>::Mode as Mode>::Host<'launch>;

/// Adds the argument for a parameter of type `P` to `arguments`.
#[inline]
pub fn pass<'launch, P: Parameter<Mode: Mode>>(
    host: Host<'launch, P>,
    arguments: &mut Arguments<'launch>,
) {
    P::Mode::pass(host, arguments);
}
