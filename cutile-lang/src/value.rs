//! [`Scalar`] and [`Tile`], and the traits that let one operation take either.

use crate::{
    Broadcast, Carry, Element, Shape,
    element::sealed::Sealed,
    trace::{Handle, Tracer, Ty, Val, trace},
};
use std::marker::PhantomData;

/// One number in a kernel.
///
/// Kernels rarely name this type: there `i32`, `f32` and the other element types stand for it, and
/// it has their operators and methods.
#[derive(Clone, Copy)]
pub struct Scalar<T> {
    handle: Handle,
    marker: PhantomData<fn() -> T>,
}

/// A small, immutable array of `T`s, whose shape `S` is part of its type.
///
/// A launch runs many copies of a kernel, called *blocks*. Each loads tiles from tensors, computes on
/// whole tiles at once, and stores tiles back. The compiler spreads that work over a GPU's threads.
///
/// A shape is written `S![M, N]`, and each extent is a power of two. One position in a tile is a
/// *lane*. Operators and most methods work lane by lane, and broadcast their operands as NumPy does.
///
#[doc = include_str!("../docs/tile.md")]
#[derive(Clone, Copy)]
pub struct Tile<T, S> {
    handle: Handle,
    marker: PhantomData<fn() -> (T, S)>,
}

/// A [`Scalar`] or a [`Tile`]. A helper with a parameter `V: Value` takes either.
#[diagnostic::on_unimplemented(
    message = "expected a number or a tile, found `{Self}`",
    note = "bring a host value into a kernel with `const {{ .. }}`"
)]
pub trait Value: Sealed + Carry + Copy + 'static {
    /// The element type.
    type Element: Element;
    /// The same shape with another element type.
    type With<U: Element>: Value<Element = U>;
    #[doc(hidden)]
    const TY: Ty;
    #[doc(hidden)]
    fn handle(self) -> Handle;
    #[doc(hidden)]
    fn from_handle(handle: Handle) -> Self;
    #[doc(hidden)]
    fn val(self) -> Val {
        Val { handle: self.handle(), ty: Self::TY }
    }
}

/// A value of the same shape as `V`, with elements of type `U`. For example,
/// `Like<Tile<f32, S![4]>, bool>` is `Tile<bool, S![4]>`.
pub type Like<V, U> = <V as Value>::With<U>;

impl<T> Sealed for Scalar<T> {}
impl<T: Element> Value for Scalar<T> {
    type Element = T;
    type With<U: Element> = Scalar<U>;
    const TY: Ty = Ty::of::<T>();
    fn handle(self) -> Handle {
        self.handle
    }
    fn from_handle(handle: Handle) -> Self {
        Self { handle, marker: PhantomData }
    }
}

impl<T, S> Sealed for Tile<T, S> {}
impl<T: Element, S: Shape> Value for Tile<T, S> {
    type Element = T;
    type With<U: Element> = Tile<U, S>;
    const TY: Ty = Ty::of::<T>().shaped(S::DIMS);
    fn handle(self) -> Handle {
        self.handle
    }
    fn from_handle(handle: Handle) -> Self {
        Self { handle, marker: PhantomData }
    }
}

/// Runs `emit` at the caller's location, and gives its result a Rust type.
#[track_caller]
pub(crate) fn apply<V: Value>(emit: impl FnOnce(&mut Tracer) -> Val) -> V {
    V::from_handle(trace(emit).handle)
}

/// The untyped values of an index or other list.
pub(crate) fn vals<V: Value>(items: impl AsRef<[V]>) -> Vec<Val> {
    items.as_ref().iter().map(|item| item.val()).collect()
}

/// A number or tile that can be the right side of a lane-by-lane operation whose left side is an `L`.
/// The two must have the same element type, and shapes that broadcast together.
#[diagnostic::on_unimplemented(
    message = "cannot combine `{L}` with `{Self}`",
    label = "expected a number or tile with the same element type, and a shape that broadcasts",
    note = "kernels, like Rust, never convert silently: use `as` or `.cast()`",
    note = "a tensor must be loaded first, and a function that computes on tiles needs `#[tile_fn]`"
)]
pub trait Operand<L: Value>: Sealed + Copy {
    /// The type of the result.
    type Output: Value<Element = L::Element>;
    #[doc(hidden)]
    fn operand(self) -> Val;
}

macro_rules! operands {
    ($([$($generics:tt)*] $left:ty, $right:ty => $output:ty;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<T: Element, $($generics)*> Operand<$left> for $right {
            type Output = $output;
            fn operand(self) -> Val {
                self.val()
            }
        }
    )*};
}

operands! {
    [] Scalar<T>, Scalar<T> => Scalar<T>;
    [S: Shape] Scalar<T>, Tile<T, S> => Tile<T, S>;
    [S: Shape] Tile<T, S>, Scalar<T> => Tile<T, S>;
    [A: Shape + Broadcast<B>, B: Shape] Tile<T, A>, Tile<T, B> => Tile<T, <A as Broadcast<B>>::Output>;
}

impl<V: Sealed> Sealed for &V {}
#[diagnostic::do_not_recommend]
impl<L: Value, R: Operand<L>> Operand<L> for &R {
    type Output = R::Output;
    fn operand(self) -> Val {
        (*self).operand()
    }
}

/// A number, or a tile whose shape and that of `V` broadcast together, whatever its own element type.
/// The amount of a shift is one.
#[diagnostic::on_unimplemented(message = "`{Self}` does not broadcast with the shape of `{V}`")]
pub trait Meets<V>: Value {
    /// `V`, in the shape that both broadcast to.
    type Widened;
}

impl<T: Element, V: Value> Meets<V> for Scalar<T> {
    type Widened = V;
}
impl<T: Element, U, A: Shape + Broadcast<B>, B: Shape> Meets<Tile<U, A>> for Tile<T, B> {
    type Widened = Tile<U, <A as Broadcast<B>>::Output>;
}

/// A number, or a tile that broadcasts to the shape of `V`, whatever its own element type.
///
/// A method that takes an `impl Fits<Self, Element = bool>` thus takes either one `bool` for all lanes
/// or a tile of them.
#[diagnostic::on_unimplemented(message = "`{Self}` does not broadcast to the shape of `{V}`")]
pub trait Fits<V>: Value + Meets<V, Widened = V> {}

impl<T: Element, V: Value> Fits<V> for Scalar<T> {}
impl<T: Element, U, A: Shape + Broadcast<B, Output = A>, B: Shape> Fits<Tile<U, A>> for Tile<T, B> {}

impl<T: Element> Scalar<T> {
    /// A compile-time constant.
    pub(crate) fn constant(value: T) -> Self {
        Self::from_handle(Handle::Const(value.to_lane()))
    }
}

impl<T: Element> Default for Scalar<T> {
    fn default() -> Self {
        Self::constant(T::default())
    }
}

impl<T: Element, S: Shape> Default for Tile<T, S> {
    fn default() -> Self {
        Self::from_handle(Scalar::<T>::default().handle)
    }
}

/// Gives [`Scalar`] and [`Tile`] the same methods.
macro_rules! elementwise {
    (impl<T: $bound:path> { $($method:tt)* }) => {
        impl<T: $bound> $crate::Scalar<T> { $($method)* }
        impl<T: $bound, S: $crate::Shape> $crate::Tile<T, S> { $($method)* }
    };
}
pub(crate) use elementwise;
