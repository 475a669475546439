//! Sharing streams and memory with other libraries, without a copy.

mod cuda;
pub mod dlpack;
mod error;
mod lent;
#[cfg(feature = "ndarray")]
mod ndarray;
#[cfg(test)]
mod tests;
mod views;

pub use cuda::{CudaMut, CudaRef};
pub use error::{InteropError, RefusedSlice};
pub use lent::{Lent, poll_faults};

use crate::{
    Device, Element, Error, Tensor,
    device::{Owner, Storage},
    tensor::Layout,
};

impl<T: Element, const R: usize> Tensor<T, R> {
    /// A tensor over memory that something else owns, and that it never frees.
    ///
    /// `address` is that of the first element: a device pointer on a GPU, and a pointer with exposed
    /// provenance on the CPU. Strides are in elements.
    ///
    /// ```
    /// # use cutile_runtime::{Device, Error, Tensor};
    /// let mut data = [1, 2, 3, 4];
    /// let address = data.as_mut_ptr() as u64;
    /// // SAFETY: `data` outlives the tensor, and is left alone until that is dropped.
    /// let mut even = unsafe { Tensor::<i32, 1>::from_raw_parts(&Device::cpu(), address, [2], [2]) }?;
    /// even.fill(0)?;
    /// drop(even);
    /// assert_eq!(data, [0, 2, 0, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// An address that is not aligned for `T`, or is null for a tensor with elements, is
    /// [`InteropError::Address`]. So is a tensor that passes the end of the address space. One that
    /// spans more than `isize::MAX` bytes is [`ShapeError::TooLarge`](crate::ShapeError::TooLarge).
    /// Elements may overlap, and writing to the tensor is then an error.
    ///
    /// # Safety
    /// - Each element is memory that `device` can read, and can write if the tensor is ever written.
    /// - The elements are initialized by the time that `device`'s stream gets here. Work on another
    ///   stream that writes them is not waited for.
    /// - The memory stays allocated while the tensor, a graph that captured it or a DLPack export of it
    ///   can be used, and until the work on it has finished. Dropping the tensor does not wait for that.
    /// - For as long, no other access races with that work. Work on this tensor and its views is put in
    ///   order across streams and threads. Work through any other tensor over the same memory is not.
    /// - On the CPU, no Rust reference to the elements is in use while the tensor writes them, and no
    ///   mutable one while it reads them.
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
