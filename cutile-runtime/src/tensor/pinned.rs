//! Page-locked host memory, which a GPU copies at full speed while the host goes on.

use super::{Layout, copy::make_valid};
use crate::{
    AsTensor, AsTensorMut, Device, Element, Error,
    device::{Launches, Mark, Storage, Stream},
};
use std::{fmt, marker::PhantomData, slice, sync::Arc};

/// A buffer on the host for [`Device::upload`] and [`Device::download`], which do not wait.
///
/// Looking at it waits for the copy in flight, and its memory outlives that copy. It is slow to
/// allocate, so reuse it.
///
/// ```
/// # use cutile_runtime::{Device, Error};
/// let device = Device::auto()?;
/// let mut pinned = device.pinned(2)?;
/// let mut x = device.zeros([2])?;
/// pinned.as_mut_slice()?.copy_from_slice(&[1, 2]);
/// device.upload(&mut x, &mut pinned)?;
/// assert_eq!(x.to_vec()?, [1, 2]);
/// # Ok::<(), Error>(())
/// ```
pub struct Pinned<T> {
    /// Host memory, which no tensor shares.
    storage: Storage,
    len: usize,
    /// The end of the latest copy, which waited for those before it.
    in_flight: Option<(Arc<Mark>, Launches)>,
    element: PhantomData<T>,
}

impl Device {
    /// A pinned buffer of zeros. On the CPU device it is ordinary memory.
    pub fn pinned<T: Element>(&self, len: usize) -> Result<Pinned<T>, Error> {
        Layout::contiguous([len], size_of::<T>())?;
        let storage = Storage::pinned(self, len * size_of::<T>())?;
        Ok(Pinned { storage, len, in_flight: None, element: PhantomData })
    }

    /// Queues a copy of `from`, in row-major order, to `to` on this stream.
    pub fn upload<T: Element, const R: usize>(
        &self,
        to: &mut impl AsTensorMut<T, R>,
        from: &mut Pinned<T>,
    ) -> Result<(), Error> {
        let to = to.as_tensor_mut().inner();
        self.expect_own("the tensor to upload to", to.device())?;
        to.layout.expect_len(from.len)?;
        to.expect_writable()?;
        if !to.is_contiguous() {
            let mut staged = self.allocate(to.shape())?;
            self.upload(&mut staged, from)?;
            return self.copy(to, &staged);
        }
        // SAFETY: the lengths agree, and the buffer is left alone while the copy is in flight.
        from.lend(self, |data| unsafe { to.write_from(self, data) })
    }

    /// Queues a copy of `from` to `to`, in row-major order, on this stream.
    pub fn download<T: Element, const R: usize>(
        &self,
        to: &mut Pinned<T>,
        from: &impl AsTensor<T, R>,
    ) -> Result<(), Error> {
        let from = from.as_tensor();
        self.expect_own("the tensor to download", from.device())?;
        from.layout.expect_len(to.len)?;
        // SAFETY: the lengths agree, and the buffer is left alone while the copy is in flight.
        to.lend(self, |data| unsafe { from.read_to(self, data) })
    }
}

impl<T: Element> Pinned<T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Waits for the copy in flight, and gives the elements to read or write. As any wait does, it
    /// reports a check that failed before that copy.
    pub fn as_mut_slice(&mut self) -> Result<&mut [T], Error> {
        self.finish()?.map_or(Ok(()), |launches| launches.report())?;
        let data = self.storage.address() as *mut T;
        // SAFETY: the memory is ours and initialized, and no copy can start during the borrow.
        unsafe {
            make_valid(data, self.len);
            Ok(slice::from_raw_parts_mut(data, self.len))
        }
    }

    /// Has `queue` start a copy of the buffer on `device`, after the one in flight.
    fn lend(
        &mut self,
        device: &Device,
        queue: impl FnOnce(*mut T) -> Result<(), Error>,
    ) -> Result<(), Error> {
        // A replay would use the buffer without borrowing it.
        device.refuse_capture("a copy to or from pinned memory")?;
        let data = self.storage.address() as *mut T;
        let Some(stream) = device.stream() else { return self.finish().and_then(|_| queue(data)) };
        if let Some((mark, _)) = &self.in_flight {
            stream.wait(mark)?;
        }
        queue(data)?;
        let marked = stream.mark_launches(Stream::mark);
        self.in_flight = Some(marked.inspect_err(|_| drop(stream.synchronize()))?);
        Ok(())
    }
}

impl<T> Pinned<T> {
    /// Waits for the copy in flight, and gives the launches that came before it.
    fn finish(&mut self) -> Result<Option<Launches>, Error> {
        self.in_flight.as_ref().map_or(Ok(()), |(mark, _)| mark.synchronize())?;
        Ok(self.in_flight.take().map(|(_, launches)| launches))
    }
}

impl<T> Drop for Pinned<T> {
    fn drop(&mut self) {
        // This fails only in a lost context, which copies nothing more.
        let _ = self.finish();
    }
}

impl<T: Element> fmt::Debug for Pinned<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pinned<{}>[{}]", T::NAME, self.len)
    }
}
