//! The tensors that a framework lends us for one call, as `cutile-operations` needs them.
//!
//! Safe code gets only a borrow of a [`Lent`] tensor, and no graph of ours may capture it. So all work on it is
//! queued before the loan ends. The framework knows only its own stream, so that then waits for any other.

use crate::{Device, Element, Error, Tensor, TensorMut, device::Owner, tensor::Layout};

/// A tensor over a framework's memory. Dropping it ends the loan.
pub struct Lent<T, const R: usize>(Tensor<T, R>);

impl<T: Element, const R: usize> Lent<T, R> {
    /// A tensor that has its values.
    ///
    /// # Safety
    /// The terms of [`Tensor::from_raw_parts`] hold until this is dropped, and after that for the work that
    /// `device`'s stream has been given so far. [`to_write`](Self::to_write) needs memory that may be written.
    pub unsafe fn new(
        device: &Device,
        address: u64,
        shape: [usize; R],
        strides: [usize; R],
    ) -> Result<Self, Error> {
        let layout = Layout::strided(shape, strides, size_of::<T>())?;
        // A framework may read an output before we can report that its kernel failed. With all bits set, a
        // float is NaN, which nobody takes for a result.
        let spoiled = if T::ELEM.is_float() { u8::MAX } else { 0 };
        // SAFETY: the caller's.
        unsafe { Tensor::foreign(device, address, layout, || Owner::Lender { spoiled }) }.map(Self)
    }

    /// Takes it for a new allocation with no gaps, which reads as zeros as one from [`Device::empty`] does.
    pub fn forget_values(&mut self) -> Result<(), Error> {
        if self.0.is_empty() {
            return Ok(());
        }
        self.0.raw().storage.contents().set_unfilled();
        if self.0.device().stream().is_some() { Ok(()) } else { self.settle() }
    }

    /// Queues the zeros of an output that nothing has used.
    pub fn settle(&self) -> Result<(), Error> {
        self.0.device().fill_if_unfilled(self.0.raw().storage)
    }

    /// The tensor.
    pub fn to_read(&self) -> &Tensor<T, R> {
        &self.0
    }

    /// The tensor, which cannot be moved out of this borrow.
    pub fn to_write(&mut self) -> &mut TensorMut<T, R> {
        TensorMut::of(&mut self.0)
    }
}

impl<T, const R: usize> Drop for Lent<T, R> {
    fn drop(&mut self) {
        if let Some(home) = self.0.device().stream() {
            // A failure means a lost context, in which nothing runs any more.
            let _ = self.0.raw().storage.order().before(home, true);
        }
    }
}

/// Reports a check that has already failed on the stream of `device`, without waiting. A framework waits for
/// its stream by its own means, and would never hear of it.
pub fn poll_faults(device: &Device) -> Result<(), Error> {
    device.stream().map_or(Ok(()), |stream| stream.poll())
}
