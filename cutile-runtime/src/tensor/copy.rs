//! Fills, and copies between tensors, devices and the host.

use super::{Layout, Tensor};
use crate::{
    AsTensor, AsTensorMut, Device, Element, Error, ShapeError,
    device::{Transfer, call, in_order, locked},
};
use cutile_ir::Elem;
use std::{iter, ptr, slice};

impl Device {
    /// Sets every element of `tensor`, on this stream.
    pub fn fill<T: Element, const R: usize>(
        &self,
        tensor: &mut impl AsTensorMut<T, R>,
        value: T,
    ) -> Result<(), Error> {
        let tensor = tensor.as_tensor_mut().inner();
        self.expect_own("the tensor to fill", tensor.device())?;
        tensor.expect_writable()?;
        // SAFETY: the transfer writes the tensor's elements.
        let fill = || unsafe { self.transfer(&tensor.filling(value), &[(&tensor.storage, true)]) };
        tensor.raw().overwrite(self, fill)
    }

    /// Copies `from` to `to`, on this stream. They may have any strides, and `from` may be on
    /// another device, in which case the data passes through the host.
    pub fn copy<T: Element, const R: usize>(
        &self,
        to: &mut impl AsTensorMut<T, R>,
        from: &impl AsTensor<T, R>,
    ) -> Result<(), Error> {
        let to = to.as_tensor_mut().inner();
        let from = from.as_tensor();
        self.expect_own("the tensor to copy to", to.device())?;
        if to.shape() != from.shape() {
            return Err(
                ShapeError::Mismatch { from: from.shape().into(), to: to.shape().into() }.into()
            );
        }
        to.expect_writable()?;
        if !self.owns(&from.storage) {
            self.refuse_capture("a copy between devices")?;
            return to.copy_from_slice_on(self, &from.to_vec()?);
        }
        from.raw().admit_read(self, "the tensor to copy")?;
        if to.raw().overlaps(&from.raw()) {
            return self.copy(to, &from.to_device(self)?);
        }
        let used = [(&to.storage, true), (&from.storage, false)];
        // SAFETY: the transfer reads the elements of one tensor and writes those of the other.
        to.raw().overwrite(self, || unsafe { self.transfer(&to.copying(from), &used) })
    }
}

impl<T: Element, const R: usize> Tensor<T, R> {
    /// Sets every element.
    pub fn fill(&mut self, value: T) -> Result<(), Error> {
        self.device().clone().fill(self, value)
    }

    /// Copies a tensor of the same shape, with any strides and on any device.
    pub fn copy_from(&mut self, from: &impl AsTensor<T, R>) -> Result<(), Error> {
        self.device().clone().copy(self, from)
    }

    /// Copies `data`, which is in row-major order, and waits for the copy. A graph keeps the values
    /// that `data` has now.
    pub fn copy_from_slice(&mut self, data: &[T]) -> Result<(), Error> {
        self.layout.expect_len(data.len())?;
        self.expect_writable()?;
        self.copy_from_slice_on(&self.device().clone(), data)
    }

    pub(super) fn copy_from_slice_on(&mut self, device: &Device, data: &[T]) -> Result<(), Error> {
        if self.is_contiguous() && !device.is_capturing() {
            return self.write_now(data);
        }
        let mut staged = device.allocate(self.shape())?;
        staged.write_now(data)?;
        device.copy(self, &staged)
    }

    /// Waits for the work that writes the tensor, and copies it to `data` in row-major order.
    pub fn copy_to_slice(&self, data: &mut [T]) -> Result<(), Error> {
        self.layout.expect_len(data.len())?;
        // SAFETY: `data` has room for every element.
        let result = unsafe { self.read(data.as_mut_ptr()) };
        // SAFETY: `data` was initialized before, and the copy has ended, if only in part.
        unsafe { make_valid(data.as_mut_ptr(), data.len()) };
        result
    }

    /// Waits for the work that writes the tensor, and gives its elements in row-major order.
    pub fn to_vec(&self) -> Result<Vec<T>, Error> {
        let mut data = Vec::new();
        let len = self.len();
        data.try_reserve_exact(len)
            .map_err(|_| Device::cpu().out_of_memory(len * size_of::<T>()))?;
        // SAFETY: there is room for every element, and a read that succeeds writes them all.
        unsafe {
            self.read(data.as_mut_ptr())?;
            make_valid(data.as_mut_ptr(), len);
            data.set_len(len);
        }
        Ok(data)
    }

    /// A copy in row-major order, even if this tensor is already.
    pub fn contiguous(&self) -> Result<Self, Error> {
        self.to_device(self.device())
    }

    /// A copy in row-major order on `device`.
    pub fn to_device(&self, device: &Device) -> Result<Self, Error> {
        let mut copy = device.allocate(self.shape())?;
        device.copy(&mut copy, self)?;
        if !device.is_capturing() {
            return Ok(copy);
        }
        // That copy was only noted, and the tensor may be kept and read without a replay.
        if device.is_up_to_date(&self.storage) {
            let used = [(&copy.storage, true), (&self.storage, false)];
            // SAFETY: the transfer reads the elements of one tensor and writes those of the other.
            unsafe { device.transfer_now(&copy.copying(self), &used) }?;
            copy.storage.contents().set_written();
        } else {
            copy.fill_now(T::from_lane(0))?;
        }
        Ok(copy)
    }

    pub(crate) fn expect_writable(&self) -> Result<(), ShapeError> {
        if self.raw().overlaps_itself() {
            return Err(ShapeError::OverlappingStrides {
                shape: self.shape().into(),
                strides: self.strides().into(),
            });
        }
        Ok(())
    }

    fn place(&self) -> (u64, &[usize]) {
        (self.address(), &self.layout.strides)
    }

    fn copying(&self, from: &Self) -> Transfer {
        Transfer::copy(&self.layout.shape, size_of::<T>(), self.place(), from.place())
    }

    fn filling(&self, value: T) -> Transfer {
        // SAFETY: elements have no padding.
        let bytes = unsafe { slice::from_raw_parts((&raw const value).cast(), size_of::<T>()) };
        Transfer::fill(&self.layout.shape, self.place(), bytes)
    }

    /// Fills the tensor even during a capture.
    pub(super) fn fill_now(&mut self, value: T) -> Result<(), Error> {
        // SAFETY: the transfer writes the tensor's elements.
        unsafe { self.device().transfer_now(&self.filling(value), &[(&self.storage, true)]) }
    }

    /// Writes a contiguous tensor even during a capture.
    pub(super) fn write_now(&mut self, data: &[T]) -> Result<(), Error> {
        assert!(self.is_contiguous() && data.len() == self.len());
        // SAFETY: the lengths agree, and `data` is borrowed until the copy has finished.
        unsafe { self.write_from(self.device(), data.as_ptr()) }?;
        self.device().stream().map_or(Ok(()), |stream| stream.synchronize())
    }

    /// Queues a copy from the host on `device`, which owns this contiguous tensor.
    ///
    /// # Safety
    /// `data` has `len` elements, and stays as it is until the copy has finished.
    pub(super) unsafe fn write_from(&self, device: &Device, data: *const T) -> Result<(), Error> {
        let to = self.address();
        let len = self.len();
        let tensors = iter::once((&self.storage, true));
        self.raw().overwrite(device, || match device.stream() {
            _ if len == 0 => Ok(()),
            // SAFETY: the caller's.
            Some(stream) => in_order(stream, tensors, || unsafe {
                let bytes = len * size_of::<T>();
                call!(stream.context, cuMemcpyHtoDAsync_v2(to, data.cast(), bytes, stream.raw()))
            }),
            None => {
                // SAFETY: the caller's, and the lock keeps other threads away.
                locked(tensors, || unsafe { ptr::copy(data, to as *mut T, len) });
                Ok(())
            }
        })
    }

    /// Queues a copy to the host on `device`, which owns this tensor.
    ///
    /// # Safety
    /// `data` has room for `len` elements, and is left alone until the copy has finished.
    pub(super) unsafe fn read_to(&self, device: &Device, data: *mut T) -> Result<(), Error> {
        self.raw().admit_read(device, "the tensor to read")?;
        let from = self.address();
        let len = self.len();
        let tensors = iter::once((&self.storage, false));
        match device.stream() {
            _ if len == 0 => Ok(()),
            Some(_) if !self.is_contiguous() => {
                let staged = self.to_device(device)?;
                // SAFETY: the caller's. The staged memory outlives the work that reads it.
                unsafe { staged.read_to(device, data) }
            }
            // SAFETY: the caller's.
            Some(stream) => in_order(stream, tensors, || unsafe {
                let bytes = len * size_of::<T>();
                call!(stream.context, cuMemcpyDtoHAsync_v2(data.cast(), from, bytes, stream.raw()))
            }),
            None => {
                let dense = Layout::contiguous(self.shape(), size_of::<T>())?;
                let to = (data.expose_provenance() as u64, &dense.strides[..]);
                let transfer = Transfer::copy(&dense.shape, size_of::<T>(), to, self.place());
                // SAFETY: the caller's, and the lock keeps writers away.
                locked(tensors, || unsafe { transfer.run_on_host() });
                Ok(())
            }
        }
    }

    /// # Safety
    /// `data` has room for `len` elements.
    unsafe fn read(&self, data: *mut T) -> Result<(), Error> {
        let device = self.device();
        device.refuse_capture("reading a tensor")?;
        // SAFETY: the caller's, and the copy has finished or failed before we return.
        unsafe { self.read_to(device, data) }?;
        device.synchronize()
    }
}

/// Other libraries may store any byte for `true`, and Rust allows only 1.
///
/// # Safety
/// `data` points to the initialized bytes of `len` elements, which nothing else is using.
pub(super) unsafe fn make_valid<T: Element>(data: *mut T, len: usize) {
    if T::ELEM == Elem::I1 {
        // SAFETY: the caller's, and a `bool` is one byte.
        let bytes = unsafe { slice::from_raw_parts_mut(data.cast::<u8>(), len) };
        bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
}
