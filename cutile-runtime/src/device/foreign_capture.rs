//! What keeps our calls from breaking a stream capture that another library has begun.
//!
//! PyTorch captures in CUDA's global mode. There, a call that waits or allocates ruins the capture
//! even if it is for another stream, unless its thread has declared that it knows what it is doing.

use super::calls::{Status, status};
use cudarc::driver::sys::{self, CUstreamCaptureMode, CUstreamCaptureStatus};
use std::marker::PhantomData;

/// What a capture does to the work that is queued on a stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Captured {
    /// Nothing: the work runs.
    No,
    /// The work is recorded.
    Yes,
    /// This is the default stream, and one that it synchronizes with is being captured. Any use of
    /// it would ruin that capture.
    Indirectly,
}

impl Captured {
    /// # Safety
    /// The stream is alive, and its context is current.
    pub unsafe fn of(stream: sys::CUstream) -> Self {
        let none = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let mut state = none;
        // SAFETY: the caller's.
        match unsafe { status!(cuStreamIsCapturing(stream, &mut state)) } {
            Status::SUCCESS if state != none => Self::Yes,
            Status::STREAM_CAPTURE_IMPLICIT => Self::Indirectly,
            // Whatever else is wrong, the next call meets it too.
            _ => Self::No,
        }
    }
}

/// While this lives, the thread may wait and allocate although some stream is being captured.
pub(super) struct Relaxed {
    before: CUstreamCaptureMode,
    on_this_thread: PhantomData<*const ()>,
}

impl Relaxed {
    pub fn begin() -> Self {
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: it swaps `mode` with the thread's own.
        unsafe { status!(cuThreadExchangeStreamCaptureMode(&mut mode)) };
        Self { before: mode, on_this_thread: PhantomData }
    }
}

impl Drop for Relaxed {
    fn drop(&mut self) {
        // SAFETY: as in `begin`.
        unsafe { status!(cuThreadExchangeStreamCaptureMode(&mut self.before)) };
    }
}
