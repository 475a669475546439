//! Views: other shapes and parts of a tensor, without a copy.

use super::{Layout, Tensor, TensorMut, layout::Bounds};
use crate::Error;
use std::{
    marker::PhantomData,
    ops::{self, Deref, RangeBounds},
};

/// A borrowed part of a tensor, to read. `&view` goes wherever a `&Tensor` does.
///
/// ```
/// # use cutile_runtime::{Device, Error};
/// let x = Device::auto()?.tensor([2, 3], &[1, 2, 3, 4, 5, 6])?;
/// let ends_of_last_row = x.select(0, 1)?.step_by(0, 2)?;
/// assert_eq!(ends_of_last_row.to_vec()?, [4, 6]);
/// # Ok::<(), Error>(())
/// ```
pub struct View<'a, T, const R: usize>(Tensor<T, R>, PhantomData<&'a T>);

/// A borrowed part of a tensor, to write. `&mut view` can be a kernel's output, or any other
/// [`AsTensorMut`](crate::AsTensorMut).
///
/// It is no `&mut Tensor`, since `*view = other` would replace the view and write no element. To
/// write them, use [`copy_from`](Self::copy_from).
///
/// Its `_mut` methods consume it, so that they chain. Call [`view_mut`](Tensor::view_mut) first
/// to keep it.
///
/// ```
/// # use cutile_runtime::{Device, Error};
/// let mut x = Device::auto()?.tensor([2, 3], &[1, 2, 3, 4, 5, 6])?;
/// let (top, bottom) = x.split_mut(0, 1)?;
/// top.narrow_mut(1, 1..)?.copy_from(&bottom.narrow(1, ..2)?)?;
/// assert_eq!(x.to_vec()?, [1, 4, 5, 4, 5, 6]);
/// # Ok::<(), Error>(())
/// ```
pub struct ViewMut<'a, T, const R: usize>(Tensor<T, R>, PhantomData<&'a mut T>);

impl<T, const R: usize> Deref for View<'_, T, R> {
    type Target = Tensor<T, R>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T, const R: usize> Deref for ViewMut<'_, T, R> {
    type Target = Tensor<T, R>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// Defines each way to view a tensor: shared and mutable, of a tensor and of a view.
/// A view's own methods keep the lifetime of its tensor, so that a chain of them can be stored.
macro_rules! views {
    ($(
        $(#[$doc:meta])*
        fn $name:ident / $name_mut:ident [$($generics:tt)*]
        ($layout:ident $(, $argument:ident: $type:ty)*) -> $rank:ident
        $(where [$($bounds:tt)*])? => $body:expr;
    )*) => {
        impl<T, const R: usize> Tensor<T, R> {$(
            $(#[$doc])*
            pub fn $name<$($generics)*>(&self $(, $argument: $type)*)
            -> Result<View<'_, T, $rank>, Error> $(where $($bounds)*)? {
                let $layout = self.layout;
                Ok(self.shared($body?))
            }

            #[doc = concat!("As [`Self::", stringify!($name), "`], to write.")]
            pub fn $name_mut<$($generics)*>(&mut self $(, $argument: $type)*)
            -> Result<ViewMut<'_, T, $rank>, Error> $(where $($bounds)*)? {
                let $layout = self.layout;
                Ok(self.exclusive($body?))
            }
        )*}

        impl<'a, T, const R: usize> View<'a, T, R> {$(
            #[doc = concat!("As [`Tensor::", stringify!($name), "`].")]
            pub fn $name<$($generics)*>(&self $(, $argument: $type)*)
            -> Result<View<'a, T, $rank>, Error> $(where $($bounds)*)? {
                let $layout = self.layout;
                Ok(self.shared($body?))
            }
        )*}

        impl<'a, T, const R: usize> ViewMut<'a, T, R> {$(
            #[doc = concat!("As [`Tensor::", stringify!($name_mut), "`].")]
            pub fn $name_mut<$($generics)*>(self $(, $argument: $type)*)
            -> Result<ViewMut<'a, T, $rank>, Error> $(where $($bounds)*)? {
                let $layout = self.layout;
                Ok(self.exclusive($body?))
            }
        )*}

        impl<T, const R: usize> TensorMut<T, R> {$(
            #[doc = concat!("As [`Tensor::", stringify!($name_mut), "`].")]
            pub fn $name_mut<$($generics)*>(&mut self $(, $argument: $type)*)
            -> Result<ViewMut<'_, T, $rank>, Error> $(where $($bounds)*)? {
                self.inner().$name_mut($($argument),*)
            }
        )*}
    };
}

views! {
    /// A range of each axis: `x.slice((.., 2..5))`, or `x.slice(2..5)` for rank 1.
    fn slice / slice_mut [] (layout, ranges: impl Ranges<R>) -> R
    => layout.slice(ranges.bounds());

    /// A range of one axis, and all of the others.
    fn narrow / narrow_mut [] (layout, axis: usize, range: impl RangeBounds<usize>) -> R
    => layout.narrow(axis, bounds(&range));

    /// Every `step`th index of one axis, from the first.
    fn step_by / step_by_mut [] (layout, axis: usize, step: usize) -> R
    => layout.step_by(axis, step);

    /// One index of one axis, which the result lacks: `x.select(0, i)` is row `i` of a matrix.
    fn select / select_mut [const Q: usize] (layout, axis: usize, index: usize) -> Q
    where [[usize; R]: Above<Q>]
    => layout.select(axis, index);

    /// The axes in another order: axis `i` of the result is axis `axes[i]` of this tensor.
    fn permute / permute_mut [] (layout, axes: [usize; R]) -> R
    => layout.permute(axes);

    /// The same elements, in row-major order, in another shape. Where strides cannot express that,
    /// as for a flattened transpose, it is an error.
    fn reshape / reshape_mut [const Q: usize] (layout, shape: [usize; Q]) -> Q
    => layout.reshape(shape, size_of::<T>());

    /// The elements of a contiguous tensor, from the first, under any shape and strides that stay
    /// within them. If they overlap, as sliding windows do, writing to the result is an error.
    fn strided / strided_mut [const Q: usize] (layout, shape: [usize; Q], strides: [usize; Q]) -> Q
    => layout.restride(shape, strides, size_of::<T>());
}

impl<T, const R: usize> Tensor<T, R> {
    /// All of it.
    pub fn view(&self) -> View<'_, T, R> {
        self.shared(self.layout)
    }

    /// All of it, to write.
    pub fn view_mut(&mut self) -> ViewMut<'_, T, R> {
        self.exclusive(self.layout)
    }

    /// A matrix with its rows as columns. A tensor of fewer axes stays as it is, and one of more
    /// takes [`permute`](Self::permute).
    pub fn transpose(&self) -> View<'_, T, R>
    where
        [usize; R]: AtMostMatrix,
    {
        self.view().transpose()
    }

    /// As [`transpose`](Self::transpose), to write.
    pub fn transpose_mut(&mut self) -> ViewMut<'_, T, R>
    where
        [usize; R]: AtMostMatrix,
    {
        self.view_mut().transpose_mut()
    }

    /// Repeats the tensor along new leading axes and along those of extent 1, as NumPy does.
    pub fn broadcast<const Q: usize>(&self, shape: [usize; Q]) -> Result<View<'_, T, Q>, Error> {
        self.view().broadcast(shape)
    }

    /// The indices of one axis before `at`, and the rest.
    pub fn split(&self, axis: usize, at: usize) -> Result<(View<'_, T, R>, View<'_, T, R>), Error> {
        self.view().split(axis, at)
    }

    /// As [`split`](Self::split), to write both parts at once.
    pub fn split_mut(
        &mut self,
        axis: usize,
        at: usize,
    ) -> Result<(ViewMut<'_, T, R>, ViewMut<'_, T, R>), Error> {
        self.view_mut().split_mut(axis, at)
    }

    /// As [`reshape`](Self::reshape), keeping ownership. An error drops the tensor, so try that first
    /// where it matters.
    pub fn into_shape<const Q: usize>(self, shape: [usize; Q]) -> Result<Tensor<T, Q>, Error> {
        Ok(self.with_layout(self.layout.reshape(shape, size_of::<T>())?))
    }

    /// As [`permute`](Self::permute), keeping ownership. An error drops the tensor.
    pub fn into_permuted(self, axes: [usize; R]) -> Result<Self, Error> {
        Ok(self.with_layout(self.layout.permute(axes)?))
    }

    /// Gives up the right to write.
    pub(crate) fn into_view(self) -> View<'static, T, R> {
        View(self, PhantomData)
    }

    /// The caller chooses the lifetime. Memory safety does not rest on it, since the view holds the
    /// storage; it keeps one launch from writing what another argument reads.
    fn shared<'a, const Q: usize>(&self, layout: Layout<Q>) -> View<'a, T, Q> {
        View(self.with_layout(layout), PhantomData)
    }

    pub(super) fn exclusive<'a, const Q: usize>(&self, layout: Layout<Q>) -> ViewMut<'a, T, Q> {
        ViewMut(self.with_layout(layout), PhantomData)
    }
}

impl<'a, T, const R: usize> View<'a, T, R> {
    /// As [`Tensor::transpose`].
    pub fn transpose(&self) -> Self
    where
        [usize; R]: AtMostMatrix,
    {
        self.shared(self.layout.transpose())
    }

    /// As [`Tensor::broadcast`].
    pub fn broadcast<const Q: usize>(&self, shape: [usize; Q]) -> Result<View<'a, T, Q>, Error> {
        Ok(self.shared(self.layout.broadcast(shape, size_of::<T>())?))
    }

    /// As [`Tensor::split`].
    pub fn split(&self, axis: usize, at: usize) -> Result<(Self, Self), Error> {
        let (first, second) = self.layout.split(axis, at)?;
        Ok((self.shared(first), self.shared(second)))
    }
}

impl<T, const R: usize> ViewMut<'_, T, R> {
    /// The tensor inside, which must not be replaced.
    #[inline]
    pub(crate) fn inner(&mut self) -> &mut Tensor<T, R> {
        &mut self.0
    }

    /// As [`Tensor::transpose_mut`].
    pub fn transpose_mut(self) -> Self
    where
        [usize; R]: AtMostMatrix,
    {
        self.exclusive(self.layout.transpose())
    }

    /// As [`Tensor::split_mut`].
    pub fn split_mut(self, axis: usize, at: usize) -> Result<(Self, Self), Error> {
        let (first, second) = self.layout.split(axis, at)?;
        Ok((self.exclusive(first), self.exclusive(second)))
    }
}

impl<T, const R: usize> Clone for View<'_, T, R> {
    fn clone(&self) -> Self {
        self.shared(self.layout)
    }
}

/// Holds for a shape `[usize; R]` when `R` is `Q + 1`, which lets [`Tensor::select`] infer its result's rank.
#[diagnostic::on_unimplemented(
    message = "`select` takes a tensor of rank 1 to 8, and gives one of a rank less"
)]
pub trait Above<const Q: usize>: sealed::Extents {}

/// Holds for a shape `[usize; R]` when `R` is 2 or less. Of more axes, libraries disagree on which
/// ones [`Tensor::transpose`] moves.
#[diagnostic::on_unimplemented(
    message = "`transpose` takes a tensor of at most two axes",
    label = "use `permute`, which says where each axis goes",
    note = "of three axes, `permute([0, 2, 1])` swaps the last two and `permute([2, 1, 0])` reverses all"
)]
pub trait AtMostMatrix: sealed::Extents {}

impl sealed::Extents for [usize; 0] {}

#[diagnostic::do_not_recommend]
impl AtMostMatrix for [usize; 0] {}
#[diagnostic::do_not_recommend]
impl AtMostMatrix for [usize; 1] {}
#[diagnostic::do_not_recommend]
impl AtMostMatrix for [usize; 2] {}

/// A range for each of `R` axes: a tuple or an array of ranges, or one range for rank 1.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not one range for each of {R} axes",
    label = "write a tuple such as `(.., 2..5)`"
)]
pub trait Ranges<const R: usize>: sealed::Ranges<R> {}

#[diagnostic::do_not_recommend]
impl<A: sealed::Ranges<R>, const R: usize> Ranges<R> for A {}

mod sealed {
    pub trait Extents {}

    pub trait Ranges<const R: usize> {
        fn bounds(&self) -> [super::Bounds; R];
    }
}

fn bounds(range: &impl RangeBounds<usize>) -> Bounds {
    (range.start_bound().cloned(), range.end_bound().cloned())
}

impl<A: RangeBounds<usize>, const R: usize> sealed::Ranges<R> for [A; R] {
    fn bounds(&self) -> [Bounds; R] {
        self.each_ref().map(bounds)
    }
}

macro_rules! single_ranges {
    ($($range:ty),*) => {$(
        impl sealed::Ranges<1> for $range {
            fn bounds(&self) -> [Bounds; 1] {
                [bounds(self)]
            }
        }
    )*};
}

single_ranges!(
    ops::Range<usize>,
    ops::RangeFrom<usize>,
    ops::RangeFull,
    ops::RangeInclusive<usize>,
    ops::RangeTo<usize>,
    ops::RangeToInclusive<usize>
);

macro_rules! ranks {
    ($($rank:literal: $($range:ident.$index:tt)+;)*) => {$(
        impl sealed::Extents for [usize; $rank] {}
        impl Above<{ $rank - 1 }> for [usize; $rank] {}

        impl<$($range: RangeBounds<usize>),+> sealed::Ranges<$rank> for ($($range,)+) {
            fn bounds(&self) -> [Bounds; $rank] {
                [$(bounds(&self.$index)),+]
            }
        }
    )*};
}

ranks! {
    1: A.0;
    2: A.0 B.1;
    3: A.0 B.1 C.2;
    4: A.0 B.1 C.2 D.3;
    5: A.0 B.1 C.2 D.3 E.4;
    6: A.0 B.1 C.2 D.3 E.4 F.5;
    7: A.0 B.1 C.2 D.3 E.4 F.5 G.6;
    8: A.0 B.1 C.2 D.3 E.4 F.5 G.6 H.7;
}
