//! Streams and buffers to and from `cudarc`, and through it cuBLAS, cuDNN and NCCL.

use crate::{
    Device, Element, Error, InteropError, RefusedSlice, ShapeError, Tensor,
    device::{Loan, Owner, Storage, Stream, call},
    tensor::Layout,
};
use cudarc::driver::{
    CudaSlice, CudaStream, DevicePtr, DevicePtrMut, DeviceSlice, DriverError, SyncOnDrop, sys,
};
use std::{ffi::c_void, fmt, marker::PhantomData, sync::Arc};

impl Device {
    /// A device that queues its work on a stream of yours, in that stream's context.
    ///
    /// On CUDA's per-thread stream, work goes to the stream of the thread that queues it, and
    /// [`synchronize`](Self::synchronize) and [`event`](Self::event) are of the calling thread's.
    /// Work that shares a tensor keeps its order across threads.
    pub fn from_cuda_stream(stream: &Arc<CudaStream>) -> Result<Self, Error> {
        Stream::adopt(stream).map(Self::on)
    }

    /// A device that queues its work on a `CUstream` or `cudaStream_t`, such as PyTorch's
    /// `torch.cuda.current_stream().cuda_stream`. Null is the default stream.
    ///
    /// # Safety
    /// The stream must be of the primary context of GPU `ordinal`, as those of the CUDA runtime
    /// are, and outlive the device and every tensor that was used with it.
    pub unsafe fn from_raw_stream(ordinal: usize, stream: *mut c_void) -> Result<Self, Error> {
        let primary = Stream::primary(ordinal)?;
        // One handle for each stream spares tensors a wait for their own stream at every call.
        if let Some(known) = primary.sibling(stream.cast()) {
            return Ok(Self::on(known));
        }
        // SAFETY: the caller's.
        let stream = unsafe { primary.context.cuda.wrap_borrowed_stream(stream.cast()) };
        Self::from_cuda_stream(&stream)
    }

    /// The stream, to give to cuBLAS or NCCL. A graph does not capture what they queue on it.
    ///
    /// From then on, launches on this stream no longer overlap, except within a graph. The first call
    /// waits for those that do.
    pub fn cuda_stream(&self) -> Result<&Arc<CudaStream>, Error> {
        Ok(self.stream().ok_or(InteropError::NotCuda)?.share())
    }
}

impl<T: Element> Tensor<T, 1> {
    /// Takes over a buffer, without a copy. The tensor's [`device`](Self::device) is the buffer's
    /// stream, and [`into_shape`](Self::into_shape) gives it any shape.
    ///
    /// A buffer that is refused comes back in the error.
    pub fn from_cuda_slice(mut slice: CudaSlice<T>) -> Result<Self, RefusedSlice<T>> {
        let stream = slice.stream().clone();
        let mut examine = || {
            let device = Device::from_cuda_stream(&stream)?;
            let layout = Layout::contiguous([slice.len()], size_of::<T>())?;
            // This orders the stream after the buffer's uses on others.
            let address = slice.device_ptr_mut(&stream).0;
            Ok((device, address, Self::foreign_bytes(address, &layout)?, layout))
        };
        let (device, address, bytes, layout) = match examine() {
            Ok(parts) => parts,
            Err(error) => return Err(RefusedSlice { slice: Box::new(slice), error }),
        };
        let owner = Owner::OnStream(Box::new(slice));
        // SAFETY: the slice owns the memory, and frees it in the order of this stream.
        let storage = unsafe { Storage::from_parts(&device, address, bytes, owner) };
        Ok(Self::from_parts(storage, layout))
    }
}

impl<T: Element, const R: usize> Tensor<T, R> {
    /// Gives back the buffer of [`from_cuda_slice`](Tensor::from_cuda_slice), ordered after the
    /// work on it. A tensor made otherwise, or held by a graph, comes back as the error.
    pub fn into_cuda_slice(self) -> Result<CudaSlice<T>, Self> {
        let (mut storage, layout) = self.into_parts();
        let Some(mut slice) = storage.take_owner::<CudaSlice<T>>() else {
            return Err(Self::from_parts(storage, layout));
        };
        // To cudarc, our work is now one write that ends here.
        let stream = slice.stream().clone();
        drop(slice.device_ptr_mut(&stream));
        Ok(slice)
    }

    /// The tensor's memory, for `cudarc` to read. It must have no gaps, though its axes may be in
    /// any order.
    pub fn as_cuda(&self) -> Result<CudaRef<'_, T>, Error> {
        let raw = self.raw();
        let len = self.len();
        self.device().refuse_capture("another library's work")?;
        raw.admit_read(self.device(), "the tensor to lend")?;
        let home = self.device().stream().ok_or(InteropError::NotCuda)?;
        if raw.span_bytes() != len * size_of::<T>() || raw.overlaps_itself() {
            let shape = self.shape().into();
            let strides = self.strides().into();
            return Err(ShapeError::NeedsCopy { shape, strides }.into());
        }
        Ok(CudaRef {
            storage: raw.storage,
            home,
            address: raw.address,
            len,
            loan: Loan::default(),
            element: PhantomData,
        })
    }

    /// As [`as_cuda`](Self::as_cuda), to write.
    pub fn as_cuda_mut(&mut self) -> Result<CudaMut<'_, T>, Error> {
        self.as_cuda().map(CudaMut)
    }
}

/// A tensor as a `cudarc` [`DevicePtr`].
///
/// A use on the stream of any [`Device`] is ordered with the tensor's other uses. A use on another
/// stream is too, but then the call waits for its work to finish.
///
/// From its first use until it is dropped, no other thread can replay a graph that conflicts with that use.
pub struct CudaRef<'a, T> {
    storage: &'a Storage,
    home: &'a Arc<Stream>,
    address: u64,
    len: usize,
    loan: Loan,
    element: PhantomData<T>,
}

/// A tensor as a `cudarc` [`DevicePtrMut`], ordered as a [`CudaRef`] is.
#[derive(Debug)]
pub struct CudaMut<'a, T>(CudaRef<'a, T>);

impl<T> CudaRef<'_, T> {
    fn lend<'a>(&self, stream: &'a CudaStream, write: bool) -> (u64, SyncOnDrop<'a>) {
        self.storage.note_loan(&self.loan, write);
        let same_context = stream.context().cu_ctx() == self.home.context.cuda.cu_ctx();
        let ours = same_context.then(|| self.home.sibling(stream.cu_stream())).flatten();
        let (ordered, guard) = match ours {
            Some(ours) => (self.storage.lend(&ours, write), SyncOnDrop::Sync(None)),
            None => (self.hold_back(stream, write), SyncOnDrop::sync_stream(stream)),
        };
        // The trait has no way to fail, so cudarc's next call on the context reports it.
        stream
            .context()
            .record_err(ordered.map_err(|_| DriverError(sys::CUresult::CUDA_ERROR_UNKNOWN)));
        (self.address, guard)
    }

    /// Makes a stream that we cannot keep track of wait for the uses that conflict.
    fn hold_back(&self, stream: &CudaStream, write: bool) -> Result<(), Error> {
        let context = &self.home.context;
        self.storage.order().before(self.home, write)?;
        let mark = self.home.mark()?;
        // SAFETY: the context, the stream and the event are alive.
        unsafe {
            call!(context, cuCtxSetCurrent(stream.context().cu_ctx()))?;
            call!(context, cuStreamWaitEvent(stream.cu_stream(), mark.raw(), 0))?;
            // Destroying the event makes our own context current.
            drop(mark);
            call!(context, cuCtxSetCurrent(stream.context().cu_ctx()))
        }
    }
}

impl<T> DeviceSlice<T> for CudaRef<'_, T> {
    fn len(&self) -> usize {
        self.len
    }

    fn stream(&self) -> &Arc<CudaStream> {
        self.home.share()
    }
}

impl<T> DevicePtr<T> for CudaRef<'_, T> {
    fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (u64, SyncOnDrop<'a>) {
        self.lend(stream, false)
    }
}

impl<T> DeviceSlice<T> for CudaMut<'_, T> {
    fn len(&self) -> usize {
        self.0.len
    }

    fn stream(&self) -> &Arc<CudaStream> {
        self.0.home.share()
    }
}

impl<T> DevicePtr<T> for CudaMut<'_, T> {
    fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (u64, SyncOnDrop<'a>) {
        self.0.lend(stream, false)
    }
}

impl<T> DevicePtrMut<T> for CudaMut<'_, T> {
    fn device_ptr_mut<'a>(&'a mut self, stream: &'a CudaStream) -> (u64, SyncOnDrop<'a>) {
        self.0.lend(stream, true)
    }
}

impl<T> fmt::Debug for CudaRef<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} elements at {:#x} on {}", self.len, self.address, self.storage.device())
    }
}
