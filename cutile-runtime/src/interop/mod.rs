//! Sharing streams and memory with other libraries, without a copy.

mod cuda;
pub mod dlpack;
mod error;
#[cfg(feature = "ndarray")]
mod ndarray;
#[cfg(test)]
mod tests;
mod views;

pub use cuda::{CudaMut, CudaRef};
pub use error::{InteropError, RefusedSlice};

use crate::{
    Device, Element, Error, Tensor,
    device::{Owner, Storage},
    tensor::Layout,
};

impl<T: Element, const R: usize> Tensor<T, R> {
    /// A tensor over memory that something else owns. Strides are in elements.
    ///
    /// # Safety
    /// Every element must be initialized memory of `device` by the time its stream gets there, and
    /// stay allocated until the work on this tensor, and any graph that captured it, has finished.
    /// Until then, other access to it must not race with that work.
    pub unsafe fn from_raw_parts(
        device: &Device,
        address: u64,
        shape: [usize; R],
        strides: [usize; R],
    ) -> Result<Self, Error> {
        let layout = Layout::strided(shape, strides, size_of::<T>())?;
        // SAFETY: the caller's.
        unsafe { Self::foreign(device, address, layout, || Owner::User) }
    }

    /// `owner` is called only on success, so that a refusal frees nothing.
    ///
    /// # Safety
    /// As for [`Storage::from_parts`].
    unsafe fn foreign(
        device: &Device,
        address: u64,
        layout: Layout<R>,
        owner: impl FnOnce() -> Owner,
    ) -> Result<Self, Error> {
        let bytes = Self::foreign_bytes(address, &layout)?;
        // SAFETY: the caller's.
        let storage = unsafe { Storage::from_parts(device, address, bytes, owner()) };
        Ok(Self::from_parts(storage, layout))
    }

    /// The bytes that `layout` spans, if a tensor can have it at `address`.
    fn foreign_bytes(address: u64, layout: &Layout<R>) -> Result<usize, Error> {
        let size = size_of::<T>();
        let bytes = layout.span() * size;
        let null = address == 0 && bytes > 0;
        if null
            || !address.is_multiple_of(size as u64)
            || address.checked_add(bytes as u64).is_none()
        {
            return Err(InteropError::Address { address, size }.into());
        }
        Ok(bytes)
    }
}
