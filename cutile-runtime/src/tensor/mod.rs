//! Tensors: strided arrays in a device's memory.

mod any;
mod as_tensor;
mod copy;
mod error;
mod format;
mod layout;
mod overlap;
mod pinned;
mod reinterpret;
#[cfg(test)]
mod tests;
mod view;
mod write;

pub use any::{AnyTensor, DType, wrong_dtype};
pub use as_tensor::{AsTensor, AsTensorMut};
pub use error::ShapeError;
pub(crate) use layout::{Layout, span};
pub(crate) use overlap::RawTensor;
pub use pinned::Pinned;
pub use view::{Above, AtMostMatrix, Ranges, View, ViewMut};
pub use write::TensorMut;

use crate::{Device, Element, Error, device::Storage};
use std::marker::PhantomData;

/// An array of rank `R` on a [`Device`].
///
/// Kernels read a `&Tensor` and write a `&mut Tensor`. Its memory outlives the work that uses it,
/// whenever it is dropped. It is not `Clone`: [`contiguous`](Self::contiguous) makes a copy, and
/// [`View`] and [`ViewMut`] look at a part without one.
///
/// ```
/// # use cutile_runtime::{Device, Error};
/// let device = Device::auto()?;
/// let mut x = device.tensor([2, 3], &[1, 2, 3, 4, 5, 6])?;
/// x.slice_mut((.., 2..))?.fill(0)?;
/// assert_eq!(x.transpose().to_vec()?, [1, 4, 2, 5, 0, 0]);
/// # Ok::<(), Error>(())
/// ```
pub struct Tensor<T, const R: usize> {
    storage: Storage,
    /// Every element that it names lies within `storage`.
    layout: Layout<R>,
    element: PhantomData<T>,
}

impl<T, const R: usize> Tensor<T, R> {
    /// The extent of each axis, outermost first.
    #[inline]
    pub fn shape(&self) -> [usize; R] {
        self.layout.shape
    }

    /// The distance between neighbours along each axis, in elements.
    #[inline]
    pub fn strides(&self) -> [usize; R] {
        self.layout.strides
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.layout.len()
    }

    /// Whether any extent is 0.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.layout.shape.contains(&0)
    }

    /// Whether the elements lie in row-major order with no gaps.
    pub fn is_contiguous(&self) -> bool {
        self.layout.is_contiguous()
    }

    /// The device that made it, on whose stream its own methods run.
    #[inline]
    pub fn device(&self) -> &Device {
        self.storage.device()
    }

    /// The address of the first element in the device's memory.
    ///
    /// What is done through it is not ordered with work on other streams, and must end before the
    /// tensor is dropped or be queued on the stream that last used the tensor.
    #[inline]
    pub fn address(&self) -> u64 {
        self.storage.address() + (self.layout.offset * size_of::<T>()) as u64
    }

    /// The tensor without its types.
    #[inline]
    pub(crate) fn raw(&self) -> RawTensor<'_> {
        RawTensor {
            storage: &self.storage,
            address: self.address(),
            shape: &self.layout.shape,
            strides: &self.layout.strides,
            element_size: size_of::<T>(),
        }
    }

    /// A tensor over `storage`, which must be aligned for `T` and hold all of `layout`.
    pub(crate) fn from_parts(storage: Storage, layout: Layout<R>) -> Self {
        assert!((layout.offset + layout.span()) * size_of::<T>() <= storage.bytes());
        Self { storage, layout, element: PhantomData }
    }

    pub(crate) fn into_parts(self) -> (Storage, Layout<R>) {
        (self.storage, self.layout)
    }

    /// Another tensor over the same memory.
    fn with_layout<const Q: usize>(&self, layout: Layout<Q>) -> Tensor<T, Q> {
        Tensor::from_parts(self.storage.clone(), layout)
    }
}

impl Device {
    /// A tensor with a copy of `data`, which is in row-major order.
    pub fn tensor<T: Element, const R: usize>(
        &self,
        shape: [usize; R],
        data: &[T],
    ) -> Result<Tensor<T, R>, Error> {
        Layout::contiguous(shape, size_of::<T>())?.expect_len(data.len())?;
        let mut tensor = self.allocate(shape)?;
        tensor.write_now(data)?;
        if self.is_capturing() {
            // Kernels may change it, and each replay must start from `data`.
            tensor.copy_from_slice_on(self, data)?;
            tensor.storage.contents().set_written();
        }
        Ok(tensor)
    }

    /// A tensor of zeros.
    pub fn zeros<T: Element, const R: usize>(
        &self,
        shape: [usize; R],
    ) -> Result<Tensor<T, R>, Error> {
        if self.stream().is_none() && (!self.is_capturing() || self.dry_run_log()?.is_some()) {
            return self.allocate(shape);
        }
        self.full(shape, T::from_lane(0))
    }

    /// A tensor for an output: as [`zeros`](Self::zeros), but without the cost of the fill if its
    /// first use overwrites all of it.
    ///
    /// That is a fill, a copy, or a kernel that never loads the output, always stores its tiles, and
    /// has no check left that could stop it. Before any other use the tensor is zeroed after all, so
    /// it never shows what its memory held before. Only [`Tensor::address`] does not count as a use.
    pub fn empty<T: Element, const R: usize>(
        &self,
        shape: [usize; R],
    ) -> Result<Tensor<T, R>, Error> {
        if shape.contains(&0) || !self.queues_for_real()? {
            return self.zeros(shape);
        }
        let tensor = self.allocate(shape)?;
        tensor.storage.contents().set_unfilled();
        Ok(tensor)
    }

    /// A tensor with `value` everywhere.
    pub fn full<T: Element, const R: usize>(
        &self,
        shape: [usize; R],
        value: T,
    ) -> Result<Tensor<T, R>, Error> {
        let mut tensor = self.allocate(shape)?;
        self.fill(&mut tensor, value)?;
        if self.is_capturing() {
            tensor.fill_now(value)?;
            tensor.storage.contents().set_written();
        }
        Ok(tensor)
    }

    /// A contiguous tensor for the caller to fill: zeros on the CPU, arbitrary bytes on a GPU.
    pub(crate) fn allocate<T, const R: usize>(
        &self,
        shape: [usize; R],
    ) -> Result<Tensor<T, R>, Error> {
        let layout = Layout::contiguous(shape, size_of::<T>())?;
        Ok(Tensor::from_parts(Storage::new(self, layout.len() * size_of::<T>())?, layout))
    }
}
