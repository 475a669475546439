//! The right to write a tensor's elements, without the right to replace the tensor.
//!
//! A view holds a `Tensor` of its own over another's memory. If it lent that as a `&mut Tensor`, then
//! `*view = other` and `mem::swap` would compile, change only what the view looks at, and write
//! nothing. So [`ViewMut`] and [`TensorMut`] dereference to a `&Tensor` alone, and each repeats the
//! methods that write.

use super::{AsTensor, AtMostMatrix, Tensor, ViewMut};
use crate::error::Error;
use cutile_lang::Element;
use std::{ops::Deref, ptr};

/// A tensor or view whose elements can be written, as [`AsTensorMut`](crate::AsTensorMut) lends it.
///
/// It has the methods of a [`Tensor`], but none can be assigned to it: use
/// [`copy_from`](Self::copy_from).
///
/// ```
/// # use cutile_runtime::{AsTensorMut, Device, Error};
/// fn clear_first(y: &mut impl AsTensorMut<i32, 1>) -> Result<(), Error> {
///     y.as_tensor_mut().narrow_mut(0, ..1)?.fill(0)
/// }
///
/// let mut x = Device::auto()?.tensor([3], &[1, 2, 3])?;
/// clear_first(&mut x.narrow_mut(0, 1..)?)?;
/// assert_eq!(x.to_vec()?, [1, 0, 3]);
/// # Ok::<(), Error>(())
/// ```
#[repr(transparent)]
pub struct TensorMut<T, const R: usize>(Tensor<T, R>);

impl<T, const R: usize> Deref for TensorMut<T, R> {
    type Target = Tensor<T, R>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T, const R: usize> TensorMut<T, R> {
    #[inline]
    pub(crate) fn of(tensor: &mut Tensor<T, R>) -> &mut Self {
        // SAFETY: `Self` is transparent, so it has the layout of the tensor.
        unsafe { &mut *ptr::from_mut(tensor).cast() }
    }

    /// The tensor inside, which must not be replaced.
    #[inline]
    pub(crate) fn inner(&mut self) -> &mut Tensor<T, R> {
        &mut self.0
    }

    /// As [`Tensor::transpose_mut`].
    pub fn transpose_mut(&mut self) -> ViewMut<'_, T, R>
    where
        [usize; R]: AtMostMatrix,
    {
        self.0.transpose_mut()
    }

    /// As [`Tensor::split_mut`].
    pub fn split_mut(
        &mut self,
        axis: usize,
        at: usize,
    ) -> Result<(ViewMut<'_, T, R>, ViewMut<'_, T, R>), Error> {
        self.0.split_mut(axis, at)
    }
}

macro_rules! writes {
    ($($writer:ty),*) => {$(
        impl<T, const R: usize> $writer {
            /// As [`Tensor::view_mut`].
            pub fn view_mut(&mut self) -> ViewMut<'_, T, R> {
                self.inner().view_mut()
            }
        }

        impl<T: Element, const R: usize> $writer {
            /// As [`Tensor::fill`].
            pub fn fill(&mut self, value: T) -> Result<(), Error> {
                self.inner().fill(value)
            }

            /// As [`Tensor::copy_from`].
            pub fn copy_from(&mut self, from: &impl AsTensor<T, R>) -> Result<(), Error> {
                self.inner().copy_from(from)
            }

            /// As [`Tensor::copy_from_slice`].
            pub fn copy_from_slice(&mut self, data: &[T]) -> Result<(), Error> {
                self.inner().copy_from_slice(data)
            }
        }
    )*};
}

writes!(ViewMut<'_, T, R>, TensorMut<T, R>);
