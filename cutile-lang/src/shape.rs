//! Shapes as types, and the relations between them that rustc checks.
//!
//! Kernels write a shape as `S![M, N]`. A helper that takes any shape has a parameter `D: Shape`, and
//! one more of these traits for each thing that it does with it, such as `D: Axis<1>` to reduce axis 1.

use crate::{element::sealed::Sealed, trace::Dims};
use std::marker::PhantomData;

/// An axis of `N` elements. Write shapes with `S![..]`, not with this: `S![64, 1]` is `(C<64>, One)`.
#[derive(Clone, Copy, Debug)]
pub struct C<const N: usize>;

/// An axis of one element, which broadcasts. It is the `1` of `S![M, 1]`.
#[derive(Clone, Copy, Debug)]
pub struct One;

/// One axis of a [`Shape`]: a [`C`], a [`One`], or one that is computed, such as a [`Quotient`].
pub trait Dim:
    Sealed + Copy + 'static + BroadcastDim<Self, Output = Self> + BroadcastDim<One, Output = Self>
{
    /// The number of elements.
    const EXTENT: usize;
}

impl<const N: usize> Sealed for C<N> {}
impl<const N: usize> Dim for C<N> {
    const EXTENT: usize = N;
}
impl Sealed for One {}
impl Dim for One {
    const EXTENT: usize = 1;
}

/// Defines the axes whose extents are computed from two others by a method of `usize`.
macro_rules! computed_axes {
    ($($(#[$doc:meta])* $name:ident $method:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name<A, B>(PhantomData<(A, B)>);

        impl<A, B> Sealed for $name<A, B> {}
        impl<A: Dim, B: Dim> Dim for $name<A, B> {
            // No tile has an extent of 0, so that is refused on the user's line, if a kernel gets there.
            const EXTENT: usize = match A::EXTENT.$method(B::EXTENT) {
                Some(extent) => extent,
                None => 0,
            };
        }
        #[diagnostic::do_not_recommend]
        impl<A: Dim, B: Dim> BroadcastDim<Self> for $name<A, B> {
            type Output = Self;
        }
        #[diagnostic::do_not_recommend]
        impl<A: Dim, B: Dim> BroadcastDim<One> for $name<A, B> {
            type Output = Self;
        }
    )*};
}
computed_axes! {
    /// The axis of `S![A / B]`, where either is a const generic.
    Quotient checked_div;
    /// The axis of `S![A * B]`, where either is a const generic.
    Product checked_mul;
    /// The axis of `S![A + B]`, where either is a const generic.
    Sum checked_add;
    /// The axis of `S![A - B]`, where either is a const generic.
    Difference checked_sub;
}

/// The axis that has all the lanes of the shape `S`.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Lanes<S>(PhantomData<S>);

impl<S> Sealed for Lanes<S> {}
impl<S: Shape> Dim for Lanes<S> {
    const EXTENT: usize = S::DIMS.elements() as usize;
}
#[diagnostic::do_not_recommend]
impl<S: Shape> BroadcastDim<Self> for Lanes<S> {
    type Output = Self;
}
#[diagnostic::do_not_recommend]
impl<S: Shape> BroadcastDim<One> for Lanes<S> {
    type Output = Self;
}

/// The shape of a tile, of rank 0 to 6, written `S![M, N]`. Each extent is a power of two.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a shape",
    note = "write shapes as `S![M, N]`, with up to 6 axes"
)]
pub trait Shape: Sealed + Copy + 'static + Broadcast<Self, Output = Self> {
    /// An array with one `T` for each axis.
    type Array<T: Copy>: Copy + AsRef<[T]>;
    #[doc(hidden)]
    const DIMS: Dims;
    #[doc(hidden)]
    fn array<T: Copy>(item: impl FnMut(usize) -> T) -> Self::Array<T>;
}

/// A shape with `R` axes. A tile of a `Tensor<T, R>` has such a shape.
#[diagnostic::on_unimplemented(
    message = "the shape `{Self}` does not have rank {R}",
    label = "the tensor has rank {R}",
    note = "a tile has as many axes as its tensor: write `1` for an axis that it does not span"
)]
pub trait Rank<const R: usize>: Shape {}

/// Two axes that line up in an element-wise operation.
#[diagnostic::on_unimplemented(
    message = "shapes do not match: an axis of `{Self}` meets an axis of `{Other}`",
    label = "these shapes do not broadcast",
    note = "two axes must be the same, or one of them must be written as `1`"
)]
pub trait BroadcastDim<Other>: Sealed {
    /// The axis of the result.
    type Output: Dim;
}

#[diagnostic::do_not_recommend]
impl<const N: usize> BroadcastDim<C<N>> for C<N> {
    type Output = Self;
}
#[diagnostic::do_not_recommend]
impl<const N: usize> BroadcastDim<One> for C<N> {
    type Output = Self;
}
#[diagnostic::do_not_recommend]
impl<D: Dim> BroadcastDim<D> for One {
    type Output = D;
}

/// Two shapes that line up in an element-wise operation, from their last axes, as in NumPy.
#[diagnostic::on_unimplemented(
    message = "the shapes `{Self}` and `{Other}` do not broadcast together",
    label = "these shapes do not broadcast",
    note = "from the last axis on, two axes must be the same, or one of them must be written as `1`"
)]
pub trait Broadcast<Other>: Sealed {
    /// The shape of the result.
    type Output: Shape;
}

/// A shape that has an axis number `A`, counted from 0. A helper needs this bound to reduce or scan
/// along that axis of a shape that it does not know.
#[diagnostic::on_unimplemented(
    message = "the shape `{Self}` has no axis {A}",
    label = "axes count from 0"
)]
pub trait Axis<const A: usize>:
    Shape + Broadcast<<Self as Axis<A>>::Reduced, Output = Self>
{
    /// This shape with that axis as `1`: the result of a reduction, or an index along another axis.
    type Reduced: Shape + Broadcast<Self, Output = Self>;
}

/// A shape whose last two axes can change places.
#[diagnostic::on_unimplemented(message = "the shape `{Self}` has fewer than two axes to transpose")]
pub trait Transpose: Shape {
    /// The shape afterwards.
    type Output: Shape;
}

/// Shapes that multiply as matrices: `[M, K]` by `[K, N]`, or a batch `[B, M, K]` by `[B, K, N]`.
#[diagnostic::on_unimplemented(
    message = "cannot multiply a `{Self}` matrix by a `{Rhs}` matrix",
    note = "the shapes must be `[M, K]` and `[K, N]`, or `[B, M, K]` and `[B, K, N]`"
)]
pub trait MatMul<Rhs>: Shape {
    /// The shape of the product.
    type Output: Shape;
}

impl<M: Dim, K: Dim, N: Dim> MatMul<(K, N)> for (M, K) {
    type Output = (M, N);
}
impl<B: Dim, M: Dim, K: Dim, N: Dim> MatMul<(B, K, N)> for (B, M, K) {
    type Output = (B, M, N);
}

/// A shape with one element: every axis is written as `1`.
#[diagnostic::on_unimplemented(
    message = "the shape `{Self}` may have more than one element",
    label = "expected a tile whose every axis is `1`",
    note = "reduce each axis first"
)]
pub trait Single: Shape {}

/// `One`, once for each `$axis` that it is repeated over.
macro_rules! one {
    ($axis:ident) => {
        One
    };
}

/// Implements the traits above for the tuples of each rank. `$a` names the axes of one shape, and `$b`
/// those of another that it broadcasts with.
macro_rules! shapes {
    ($($rank:literal: $($a:ident $b:ident)*;)*) => {$(
        impl<$($a: Sealed),*> Sealed for ($($a,)*) {}
        impl<$($a: Dim),*> Shape for ($($a,)*) {
            type Array<T: Copy> = [T; $rank];
            const DIMS: Dims = Dims::of_extents(&[$($a::EXTENT),*]);
            fn array<T: Copy>(item: impl FnMut(usize) -> T) -> [T; $rank] {
                std::array::from_fn(item)
            }
        }
        #[diagnostic::do_not_recommend]
        impl<$($a: Dim),*> Rank<$rank> for ($($a,)*) {}
        #[diagnostic::do_not_recommend]
        impl Single for ($(one!($a),)*) {}
        #[diagnostic::do_not_recommend]
        impl<$($a: BroadcastDim<$b>, $b),*> Broadcast<($($b,)*)> for ($($a,)*) {
            type Output = ($($a::Output,)*);
        }
        uneven!([] $($a $b)*);
        axes!([0 1 2 3 4 5] [] $($a)*);
        transpose!([] $($a)*);
    )*};
}

/// Implements [`Broadcast`] between a shape and each shape of lower rank, on either side. Each round
/// moves one more axis into `$lead`, the axes that only the longer shape has.
macro_rules! uneven {
    ([$($lead:ident)*]) => {};
    ([$($lead:ident)*] $next:ident $unused:ident $($a:ident $b:ident)*) => {
        #[diagnostic::do_not_recommend]
        impl<$($lead: Dim,)* $next: Dim, $($a: BroadcastDim<$b>, $b),*> Broadcast<($($b,)*)> for ($($lead,)* $next, $($a,)*) {
            type Output = ($($lead,)* $next, $($a::Output,)*);
        }
        #[diagnostic::do_not_recommend]
        impl<$($lead: Dim,)* $next: Dim, $($a: BroadcastDim<$b>, $b),*> Broadcast<($($lead,)* $next, $($b,)*)> for ($($a,)*) {
            type Output = ($($lead,)* $next, $($a::Output,)*);
        }
        uneven!([$($lead)* $next] $($a $b)*);
    };
}

/// Implements [`Axis`] for each axis in turn: `$this` is number `$n`.
macro_rules! axes {
    ([$($n:literal)*] [$($before:ident)*]) => {};
    ([$n:literal $($later:literal)*] [$($before:ident)*] $this:ident $($after:ident)*) => {
        #[diagnostic::do_not_recommend]
        impl<$($before: Dim,)* $this: Dim, $($after: Dim),*> Axis<$n> for ($($before,)* $this, $($after,)*) {
            type Reduced = ($($before,)* One, $($after,)*);
        }
        axes!([$($later)*] [$($before)* $this] $($after)*);
    };
}

/// Moves axes into `$lead` until two are left, and implements [`Transpose`] to swap those.
macro_rules! transpose {
    ([] $($only:ident)?) => {};
    ([$($lead:ident)*] $a:ident $b:ident) => {
        impl<$($lead: Dim,)* $a: Dim, $b: Dim> Transpose for ($($lead,)* $a, $b) {
            type Output = ($($lead,)* $b, $a);
        }
    };
    ([$($lead:ident)*] $next:ident $($rest:ident)+) => {
        transpose!([$($lead)* $next] $($rest)+);
    };
}

shapes! {
    0: ;
    1: A0 B0;
    2: A0 B0 A1 B1;
    3: A0 B0 A1 B1 A2 B2;
    4: A0 B0 A1 B1 A2 B2 A3 B3;
    5: A0 B0 A1 B1 A2 B2 A3 B3 A4 B4;
    6: A0 B0 A1 B1 A2 B2 A3 B3 A4 B4 A5 B5;
}
