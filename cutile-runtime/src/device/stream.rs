//! An in-order queue of work on a GPU, and marks that other queues can wait for.

use super::{
    context::{Context, Handle, fresh_id},
    driver::{self, call},
    lock,
};
use crate::Error;
use cudarc::driver::{CudaContext, CudaStream, sys};
use std::{
    ptr,
    sync::{Arc, Mutex, Weak},
};

/// A CUDA stream.
pub(crate) struct Stream {
    pub id: u64,
    pub cuda: Arc<CudaStream>,
    pub context: Arc<Context>,
}

impl Stream {
    /// The stream that every `Device::cuda(ordinal)` shares. It is never closed, so that kernels
    /// stay loaded while no `Device` exists.
    pub fn primary(ordinal: usize) -> Result<Arc<Self>, Error> {
        static OPEN: Mutex<Vec<(usize, Arc<Stream>)>> = Mutex::new(Vec::new());
        let count = driver::gpus()?;
        if ordinal >= count {
            return Err(Error::NoSuchGpu { ordinal, count });
        }
        let mut open = lock(&OPEN);
        if let Some((_, stream)) = open.iter().find(|(opened, _)| *opened == ordinal) {
            return Ok(stream.clone());
        }
        let cuda = CudaContext::new(ordinal)
            .map_err(|error| driver::error("cuDevicePrimaryCtxRetain", error.0))?;
        let stream = Self::new(&Context::of(&cuda)?)?;
        open.push((ordinal, stream.clone()));
        Ok(stream)
    }

    /// A new stream.
    pub(super) fn new(context: &Arc<Context>) -> Result<Arc<Self>, Error> {
        let exclusive = lock(&context.exclusive);
        let cuda = context.cuda.new_stream();
        drop(exclusive);
        let cuda = cuda.map_err(|error| context.error("cuStreamCreate", error.0))?;
        Ok(Self::register(context, cuda))
    }

    /// Our handle on a stream that the user made.
    pub fn adopt(cuda: &Arc<CudaStream>) -> Result<Arc<Self>, Error> {
        driver::gpus()?;
        Ok(Self::register(&Context::of(cuda.context())?, cuda.clone()))
    }

    fn register(context: &Arc<Context>, cuda: Arc<CudaStream>) -> Arc<Self> {
        let mut streams = lock(&context.streams);
        streams.retain(|stream| stream.strong_count() > 0);
        let mut live = streams.iter().filter_map(Weak::upgrade);
        live.find(|stream| Arc::ptr_eq(&stream.cuda, &cuda)).unwrap_or_else(|| {
            let stream = Arc::new(Self { id: fresh_id(), cuda, context: context.clone() });
            streams.push(Arc::downgrade(&stream));
            stream
        })
    }

    /// The stream of the same context that has this handle, if a `Device` uses it.
    pub fn sibling(&self, raw: sys::CUstream) -> Option<Arc<Self>> {
        let streams = lock(&self.context.streams);
        streams.iter().filter_map(Weak::upgrade).find(|stream| stream.raw() == raw)
    }

    #[inline]
    pub fn raw(&self) -> sys::CUstream {
        self.cuda.cu_stream()
    }

    /// Waits for everything queued so far.
    pub fn synchronize(&self) -> Result<(), Error> {
        self.context.bind()?;
        // SAFETY: the stream is alive and its context is current.
        unsafe { call!(self.context, cuStreamSynchronize(self.raw())) }
    }

    /// Whether everything queued so far has finished. The context must be current.
    pub(super) fn is_idle(&self) -> bool {
        // SAFETY: the stream is alive.
        unsafe { sys::cuStreamQuery(self.raw()) == sys::CUresult::CUDA_SUCCESS }
    }

    /// Marks the end of what is queued so far.
    pub fn mark(&self) -> Result<Mark, Error> {
        self.mark_with(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING)
    }

    /// As [`mark`](Self::mark), with the time at which the GPU gets there.
    pub(super) fn timed_mark(&self) -> Result<Mark, Error> {
        self.mark_with(sys::CUevent_flags::CU_EVENT_DEFAULT)
    }

    fn mark_with(&self, flags: sys::CUevent_flags) -> Result<Mark, Error> {
        let mut event = ptr::null_mut();
        self.context.bind()?;
        // SAFETY: the context is current.
        unsafe { call!(self.context, cuEventCreate(&mut event, flags as u32)) }?;
        let mark = Mark { event: Handle(event), context: self.context.clone() };
        // SAFETY: the event and the stream are alive and of one context.
        unsafe { call!(self.context, cuEventRecord(event, self.raw())) }?;
        Ok(mark)
    }

    /// Holds back later work until `mark` is reached, which may be on another GPU.
    pub fn wait(&self, mark: &Mark) -> Result<(), Error> {
        self.context.bind()?;
        // SAFETY: the event and the stream are alive. The event may be destroyed afterwards.
        unsafe { call!(self.context, cuStreamWaitEvent(self.raw(), mark.raw(), 0)) }
    }
}

/// A point in a stream: a CUDA event that is recorded once.
pub(crate) struct Mark {
    event: Handle<sys::CUevent>,
    pub context: Arc<Context>,
}

impl Mark {
    pub fn raw(&self) -> sys::CUevent {
        self.event.0
    }

    /// Whether the GPU has got there.
    pub fn is_reached(&self) -> Result<bool, Error> {
        self.context.bind()?;
        // SAFETY: the event is alive.
        match unsafe { sys::cuEventQuery(self.raw()) } {
            sys::CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            status => self.context.check("cuEventQuery", status).map(|()| true),
        }
    }

    /// Waits until the GPU has got there.
    pub fn synchronize(&self) -> Result<(), Error> {
        self.context.bind()?;
        // SAFETY: the event is alive.
        unsafe { call!(self.context, cuEventSynchronize(self.raw())) }
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        if self.context.bind().is_ok() {
            // SAFETY: the event is ours. The driver defers this while a stream still needs it.
            unsafe { sys::cuEventDestroy_v2(self.raw()) };
        }
    }
}
