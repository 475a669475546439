//! An in-order queue of work on a GPU, and marks that other queues can wait for.

use super::{
    calls::{Status, status},
    chain::Chain,
    context::{Context, Handle, fresh_id},
    driver::{self, call},
    foreign_capture::{Captured, Relaxed},
    lock,
    queue::PER_THREAD,
    watch::Watch,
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
    /// Whether each thread has a [queue](super::queue) of its own behind it.
    pub(super) is_per_thread: bool,
    /// `None` for a stream of another library's, whose context has its watch.
    pub(super) own_watch: Option<Arc<Watch>>,
    pub(super) chain: Chain,
    /// Only [`share`](Self::share) gives it to other libraries.
    pub(super) cuda: Arc<CudaStream>,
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
        let stream = Self::new(&Context::of(&primary_context(ordinal)?)?)?;
        open.push((ordinal, stream.clone()));
        Ok(stream)
    }

    /// A new stream.
    pub(super) fn new(context: &Arc<Context>) -> Result<Arc<Self>, Error> {
        // `cudarc` has to make the stream, which its users may keep. It cannot take a status that it
        // does not know, so a trial meets any lasting failure first.
        let mut trial = ptr::null_mut();
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        context.bind()?;
        // SAFETY: the context is current, and the stream is ours alone.
        unsafe {
            call!(context, cuStreamCreate(&mut trial, flags))?;
            status!(cuStreamDestroy_v2(trial));
        }
        let exclusive = lock(&context.exclusive);
        let cuda = context.cuda.new_stream();
        drop(exclusive);
        let cuda = cuda.map_err(|error| context.error("cuStreamCreate", error.into()))?;
        Ok(Self::register(context, cuda, Some(Arc::default())))
    }

    /// Our handle on a stream that the user made.
    pub fn adopt(cuda: &Arc<CudaStream>) -> Result<Arc<Self>, Error> {
        driver::gpus()?;
        Ok(Self::register(&Context::of(cuda.context())?, cuda.clone(), None))
    }

    fn register(
        context: &Arc<Context>,
        cuda: Arc<CudaStream>,
        own_watch: Option<Arc<Watch>>,
    ) -> Arc<Self> {
        let mut streams = lock(&context.streams);
        streams.retain(|stream| stream.strong_count() > 0);
        let mut live = streams.iter().filter_map(Weak::upgrade);
        live.find(|stream| Arc::ptr_eq(&stream.cuda, &cuda)).unwrap_or_else(|| {
            let is_per_thread = cuda.cu_stream().addr() == PER_THREAD;
            let stream = Arc::new(Self {
                id: fresh_id(),
                is_per_thread,
                chain: Chain::new(own_watch.is_none()),
                own_watch,
                cuda,
                context: context.clone(),
            });
            streams.push(Arc::downgrade(&stream));
            stream
        })
    }

    /// The stream of the same context that has this handle, if a `Device` uses it.
    pub fn sibling(&self, raw: sys::CUstream) -> Option<Arc<Self>> {
        let streams = lock(&self.context.streams);
        streams.iter().filter_map(Weak::upgrade).find(|stream| stream.raw() == raw)
    }

    /// The stream, for another library to queue work on. From now on its launches form no
    /// [chains](super::chain).
    pub fn share(&self) -> &Arc<CudaStream> {
        if self.chain.share() {
            // The last launch has released its successor, which may now be a kernel that counts on
            // starting later. A failure means a lost context, which the next call reports.
            let _relaxed = Relaxed::begin();
            let _ = self.synchronize();
        }
        &self.cuda
    }

    #[inline]
    pub fn raw(&self) -> sys::CUstream {
        self.cuda.cu_stream()
    }

    /// Waits for everything queued so far. A failed check is left for [`finish`](Self::finish).
    pub fn synchronize(&self) -> Result<(), Error> {
        self.context.bind()?;
        self.chain.end();
        // SAFETY: the stream is alive and its context is current.
        unsafe { call!(self.context, cuStreamSynchronize(self.raw())) }
    }

    /// Whether everything queued so far is known to have finished. The context must be current.
    pub(super) fn is_idle(&self) -> bool {
        let _relaxed = Relaxed::begin();
        // SAFETY: the stream is alive, and in no capture, which the query would ruin.
        self.captured() == Captured::No
            && unsafe { status!(cuStreamQuery(self.raw())) } == Status::SUCCESS
    }

    /// Whether another library is capturing it. The context must be current.
    pub(super) fn captured(&self) -> Captured {
        // SAFETY: the stream is alive.
        unsafe { Captured::of(self.raw()) }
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
        // SAFETY: the stream is alive, and of this context.
        let mark = unsafe { Mark::record(&self.context, self.raw(), flags) };
        self.chain.end();
        mark
    }

    /// Holds back later work until `mark` is reached, which may be on another GPU.
    pub fn wait(&self, mark: &Mark) -> Result<(), Error> {
        self.context.bind()?;
        if !mark.is_captured && self.captured() == Captured::Yes {
            // A graph cannot depend on work outside it. If the host waits, that work is over
            // before any replay.
            let _relaxed = Relaxed::begin();
            return mark.synchronize().and_then(|()| self.context.bind());
        }
        // SAFETY: the event and the stream are alive. The event may be destroyed afterwards.
        let result = unsafe { call!(self.context, cuStreamWaitEvent(self.raw(), mark.raw(), 0)) };
        self.chain.end();
        result
    }
}

/// The primary context of a GPU.
fn primary_context(ordinal: usize) -> Result<Arc<CudaContext>, Error> {
    let mut gpu = 0;
    let mut context = ptr::null_mut();
    // Creating the context is what may fail, and with a status that `cudarc` does not know. After
    // this, `cudarc` only counts one more user of it.
    // SAFETY: each writes one handle.
    unsafe {
        driver::check("cuDeviceGet", status!(cuDeviceGet(&mut gpu, ordinal as i32)))?;
        let retained = status!(cuDevicePrimaryCtxRetain(&mut context, gpu));
        driver::check("cuDevicePrimaryCtxRetain", retained)?;
    }
    let cuda = CudaContext::new(ordinal);
    // SAFETY: this gives up the use that was counted above.
    unsafe { status!(cuDevicePrimaryCtxRelease_v2(gpu)) };
    cuda.map_err(|error| driver::error("cuDevicePrimaryCtxRetain", error.into()))
}

/// A point in a stream: a CUDA event that is recorded once.
pub(crate) struct Mark {
    event: Handle<sys::CUevent>,
    /// Whether it is a point in another library's capture, outside which it means nothing.
    pub(super) is_captured: bool,
    pub context: Arc<Context>,
}

impl Mark {
    /// # Safety
    /// `stream` is alive, and of `context`.
    unsafe fn record(
        context: &Arc<Context>,
        stream: sys::CUstream,
        flags: sys::CUevent_flags,
    ) -> Result<Self, Error> {
        let mut event = ptr::null_mut();
        context.bind()?;
        // SAFETY: the caller's, and the context is current.
        unsafe {
            call!(context, cuEventCreate(&mut event, flags as u32))?;
            let is_captured = Captured::of(stream) == Captured::Yes;
            let mark = Self { event: Handle(event), is_captured, context: context.clone() };
            call!(context, cuEventRecord(event, stream)).map(|()| mark)
        }
    }

    /// Marks the end of the default stream, and so of every stream that synchronizes with it.
    pub(super) fn of_default_stream(context: &Arc<Context>) -> Result<Self, Error> {
        let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING;
        // SAFETY: null names the default stream in every context.
        unsafe { Self::record(context, ptr::null_mut(), flags) }
    }

    pub fn raw(&self) -> sys::CUevent {
        self.event.0
    }

    /// Whether the GPU has got there.
    pub fn is_reached(&self) -> Result<bool, Error> {
        self.context.bind()?;
        let _relaxed = Relaxed::begin();
        // SAFETY: the event is alive.
        match unsafe { status!(cuEventQuery(self.raw())) } {
            Status::NOT_READY => Ok(false),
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
            unsafe { status!(cuEventDestroy_v2(self.raw())) };
        }
    }
}
