//! Puts off the zeroing of a new allocation, and leaves it out if nothing could ever see it.
//!
//! What [`Device::empty`] allocates on a GPU is *unfilled*: it still holds the bytes of whatever had
//! that memory before. Every use of a tensor is [admitted](Device::admit), and the first use decides:
//!
//! ```text
//! it is sure to overwrite every byte     it runs, and once it is queued the allocation counts as filled
//! any other                              zeros are queued first
//! ```
//!
//! Work that is only recorded, by our capture or by another library's, may never run. So it is never
//! sure to overwrite anything. The exception is an output that a framework lends us during its own
//! capture: that belongs to the same graph, and so does whatever reads it.

use super::{Device, Storage, Transfer, foreign_capture::Captured, lock};
use crate::Error;

impl Device {
    /// Whether what is queued on this GPU now is sure to run. On the CPU it is `false`.
    pub(crate) fn queues_for_real(&self) -> Result<bool, Error> {
        Ok(self.stream().is_some() && !self.is_capturing() && !self.is_captured_by_another()?)
    }

    fn is_captured_by_another(&self) -> Result<bool, Error> {
        let Some(stream) = self.stream() else { return Ok(false) };
        stream.context.bind()?;
        Ok(stream.captured() != Captured::No)
    }

    /// Whether what is queued now is sure to run before anything reads `storage`.
    pub(super) fn runs_before_reads_of(&self, storage: &Storage) -> Result<bool, Error> {
        if storage.is_lent() { Ok(!self.is_capturing()) } else { self.queues_for_real() }
    }

    /// Queues zeros for all of `storage`, if it is unfilled. It belongs to this device.
    pub(crate) fn fill_if_unfilled(&self, storage: &Storage) -> Result<(), Error> {
        self.fill_unfilled(storage, 0)
    }

    /// As [`fill_if_unfilled`](Self::fill_if_unfilled), before a kernel that overwrites all of `storage`
    /// unless one of its checks fails.
    pub(crate) fn spoil_if_unfilled(&self, storage: &Storage) -> Result<(), Error> {
        self.fill_unfilled(storage, storage.spoiled_byte())
    }

    fn fill_unfilled(&self, storage: &Storage, byte: u8) -> Result<(), Error> {
        let contents = storage.contents();
        if !contents.is_unfilled() {
            return Ok(());
        }
        if !storage.is_lent() && self.is_captured_by_another()? {
            // Each replay of that graph would zero the tensor again.
            let problem = "the first use of its tensor cannot be in another library's stream capture: \
                           make the tensor with `zeros`, or inside the capture";
            return Err(Error::invalid_argument("empty", problem));
        }
        // Two threads may each be about to write one half, which a second fill would undo.
        let _turn = lock(&contents.filling);
        if contents.is_unfilled() {
            let fill = Transfer::fill(&[storage.bytes()], (storage.address(), &[1]), &[byte]);
            // SAFETY: the transfer writes the storage's own bytes.
            unsafe { self.transfer_now(&fill, &[(storage, true)]) }?;
            contents.set_filled();
        }
        Ok(())
    }
}
