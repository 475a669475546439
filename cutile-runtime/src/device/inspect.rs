//! What lets `cargo cutile trace` and `compare` stand between a launch and its device.

use super::{Device, Loaded, Storage, call, foreign_capture::Captured, in_order, locked};
use crate::Error;
use std::{iter, ptr};

/// A launch that is about to be queued.
#[derive(Clone, Copy)]
pub(crate) struct Work<'a> {
    pub kernel: &'a Loaded,
    pub grid: [u32; 3],
    pub args: &'a [u64],
    /// The storage of each tensor parameter, and whether the kernel writes it.
    pub tensors: &'a [(&'a Storage, bool)],
}

impl Work<'_> {
    /// Queues it as it is.
    ///
    /// # Safety
    /// As for [`Device::enqueue`].
    pub unsafe fn enqueue(self, device: &Device) -> Result<(), Error> {
        // SAFETY: the caller's.
        unsafe { device.enqueue(self.kernel, self.grid, self.args, self.tensors) }
    }
}

/// Is handed each launch of one kernel, those in graphs included.
pub(crate) trait Inspector: Send + Sync {
    /// Queues `work`, or code with the same effects. It may wait for the device.
    ///
    /// # Safety
    /// As for [`Device::enqueue`].
    unsafe fn launch(&self, device: &Device, work: Work<'_>) -> Result<(), Error>;
}

impl Device {
    /// Hands `work` to `inspector`, unless another library is capturing the stream, which a wait
    /// would ruin.
    ///
    /// # Safety
    /// As for [`Device::enqueue`].
    #[cold]
    pub(super) unsafe fn inspect(
        &self,
        inspector: &dyn Inspector,
        work: Work<'_>,
    ) -> Result<(), Error> {
        if let Some(stream) = self.stream() {
            stream.context.bind()?;
            if stream.captured() != Captured::No {
                // SAFETY: the caller's.
                return unsafe { work.enqueue(self) };
            }
        }
        // SAFETY: the caller's.
        unsafe { inspector.launch(self, work) }
    }

    /// Waits for the work that writes `storage`, and gives `len` of its bytes from `offset` on. Unlike
    /// the program's own waits, this leaves a failed check for the next of those to report.
    pub(crate) fn peek(
        &self,
        storage: &Storage,
        offset: usize,
        len: usize,
    ) -> Result<Vec<u8>, Error> {
        assert!(self.owns(storage) && offset + len <= storage.bytes());
        let from = storage.address() + offset as u64;
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(len).map_err(|_| Self::cpu().out_of_memory(len))?;
        bytes.resize(len, 0);
        let to = bytes.as_mut_ptr();
        let used = iter::once((storage, false));
        match self.stream() {
            _ if len == 0 => {}
            Some(stream) => {
                // SAFETY: both sides have `len` bytes, and the copy has ended before we return.
                in_order(stream, used, || unsafe {
                    call!(stream.context, cuMemcpyDtoHAsync_v2(to.cast(), from, len, stream.raw()))
                })?;
                stream.synchronize()?;
            }
            // SAFETY: both sides have `len` bytes, and the lock keeps writers away.
            None => locked(used, || unsafe { ptr::copy(from as *const u8, to, len) }),
        }
        Ok(bytes)
    }
}
