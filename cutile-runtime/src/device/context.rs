//! What all the streams of one GPU share: the CUDA context, a memory pool and the fault records.

use super::{
    calls::{Status, status},
    driver::{self, call},
    fault_records::Records,
    foreign_capture::Relaxed,
    garbage::Garbage,
    loaded::Module,
    lock,
    stream::Stream,
    watch::Watch,
};
use crate::Error;
use cudarc::driver::{CudaContext, sys};
use cutile_ir::Arch;
use once_cell::sync::OnceCell;
use std::{
    collections::HashMap,
    ffi::CStr,
    ptr,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

/// Names the context of a device. Devices with the same one share kernels and tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ContextId(pub(crate) u64);

impl ContextId {
    /// That of every CPU device.
    pub(crate) const CPU: Self = Self(0);
}

/// A number above 0 that no other context or stream of this process has.
pub(super) fn fresh_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// A driver handle. The driver lets any thread use one.
#[derive(Clone, Copy)]
pub(crate) struct Handle<T>(pub T);

// SAFETY: the pointer is opaque to us, and the driver synchronizes access to what it names.
unsafe impl<T> Send for Handle<*mut T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<*mut T> {}

/// One CUDA context. There is at most one of these for each.
pub(crate) struct Context {
    pub id: ContextId,
    pub name: String,
    pub arch: Arch,
    pub multiprocessors: usize,
    /// The size of its L2 cache.
    pub l2_bytes: usize,
    /// The size of its memory in bytes.
    pub(super) memory: usize,
    /// Our own pool, so that its settings affect no other library. Without one, allocations
    /// are plain ones.
    pub(super) pool: Option<Handle<sys::CUmemoryPool>>,
    pub(super) records: Mutex<Records>,
    /// Those of other libraries' streams, by [queue](Stream::watch), since our handles on them come and go.
    pub(super) adopted_watches: Mutex<HashMap<(usize, u64), Arc<Watch>>>,
    pub(super) streams: Mutex<Vec<Weak<Stream>>>,
    /// Memory that was dropped during a capture by another library, and is yet to be freed.
    pub(super) postponed: Mutex<Vec<Garbage>>,
    /// The kernel behind strided copies and fills.
    pub(super) strided: OnceCell<Module>,
    /// Held while a stream is being captured, and around calls that wait for the whole context,
    /// which would break that capture.
    pub(super) exclusive: Mutex<()>,
    pub(super) may_compile: AtomicBool,
    pub cuda: Arc<CudaContext>,
}

/// Another library's context, which is made current again when this is dropped. PyTorch and the CUDA
/// runtime take their current GPU from the thread's context, which any call of ours may change.
pub struct KeptContext(sys::CUcontext);

impl KeptContext {
    /// The calling thread's, if it has one.
    pub fn of_this_thread() -> Option<Self> {
        let mut current = ptr::null_mut();
        // SAFETY: it writes one handle, and leaves the null if it fails.
        unsafe { status!(cuCtxGetCurrent(&mut current)) };
        (!current.is_null()).then(|| Self(current))
    }
}

impl Drop for KeptContext {
    fn drop(&mut self) {
        // SAFETY: it was current on this thread when its owner called us, and that call goes on.
        unsafe { status!(cuCtxSetCurrent(self.0)) };
    }
}

/// The contexts in which kernels have been loaded. A program may make a new [`Device`](super::Device) for each
/// call, and its kernels must not be loaded anew each time.
static WITH_KERNELS: Mutex<Vec<Arc<Context>>> = Mutex::new(Vec::new());

impl Context {
    /// Our state for a context, made on first use.
    pub(super) fn of(cuda: &Arc<CudaContext>) -> Result<Arc<Self>, Error> {
        static CONTEXTS: Mutex<Vec<Weak<Context>>> = Mutex::new(Vec::new());
        let mut contexts = lock(&CONTEXTS);
        contexts.retain(|context| context.strong_count() > 0);
        let mut live = contexts.iter().filter_map(Weak::upgrade);
        if let Some(context) = live.find(|context| context.cuda.cu_ctx() == cuda.cu_ctx()) {
            return Ok(context);
        }
        Self::release_abandoned();
        let context = Arc::new(Self::new(cuda)?);
        contexts.push(Arc::downgrade(&context));
        Ok(context)
    }

    /// Keeps it, and so its kernels, for as long as its owner has the CUDA context.
    pub(super) fn keep(self: &Arc<Self>) {
        let mut kept = lock(&WITH_KERNELS);
        if !kept.iter().any(|other| other.id == self.id) {
            kept.push(self.clone());
        }
    }

    /// Destroys the contexts that only [`keep`](Self::keep) still holds. Nothing tells us when an owner drops
    /// one, so this is done whenever another arrives.
    fn release_abandoned() {
        let _relaxed = Relaxed::begin();
        let is_held = |context: &Arc<Self>| {
            Arc::strong_count(context) > 1 || Arc::strong_count(&context.cuda) > 1
        };
        lock(&WITH_KERNELS).retain(is_held);
    }

    fn new(cuda: &Arc<CudaContext>) -> Result<Self, Error> {
        use sys::CUdevice_attribute::*;
        let gpu = cuda.cu_device();
        let attribute = |which| {
            let mut value = 0;
            // SAFETY: it writes one number.
            let status = unsafe { status!(cuDeviceGetAttribute(&mut value, which, gpu)) };
            driver::check("cuDeviceGetAttribute", status).map(|()| value as usize)
        };
        let major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let mut name = [0u8; 256];
        let mut memory = 0;
        // SAFETY: the name fits in the length given, which leaves a zero after it.
        unsafe {
            let named = status!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, gpu));
            driver::check("cuDeviceGetName", named)?;
            driver::check("cuDeviceTotalMem", status!(cuDeviceTotalMem_v2(&mut memory, gpu)))?;
        }
        let mut context = Self {
            id: ContextId(fresh_id()),
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
            arch: Arch((major * 10 + minor) as u16),
            multiprocessors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            l2_bytes: attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?,
            memory,
            pool: None,
            records: Mutex::default(),
            adopted_watches: Mutex::default(),
            streams: Mutex::default(),
            postponed: Mutex::default(),
            strided: OnceCell::new(),
            exclusive: Mutex::new(()),
            may_compile: AtomicBool::new(true),
            cuda: cuda.clone(),
        };
        if cuda.has_async_alloc() {
            // A driver may offer pools and still refuse one, as under a limit on address space.
            context.pool = context.create_pool().ok();
        }
        Ok(context)
    }

    /// Makes this the calling thread's context.
    #[inline]
    pub fn bind(&self) -> Result<(), Error> {
        let mut current = ptr::null_mut();
        // SAFETY: `self.cuda` keeps the context alive.
        unsafe {
            call!(self, cuCtxGetCurrent(&mut current))?;
            if current != self.cuda.cu_ctx() {
                call!(self, cuCtxSetCurrent(self.cuda.cu_ctx()))?;
            }
        }
        Ok(())
    }

    /// Waits for every stream.
    pub(super) fn synchronize(&self) -> Result<(), Error> {
        let _exclusive = lock(&self.exclusive);
        self.bind()?;
        // SAFETY: the context is current.
        unsafe { call!(self, cuCtxSynchronize()) }
    }

    /// The result of a driver call.
    #[inline]
    pub fn check(&self, call: &'static str, status: Status) -> Result<(), Error> {
        match status {
            Status::SUCCESS => Ok(()),
            _ => Err(self.error(call, status)),
        }
    }

    /// The error for a failed call. A kernel's fault surfaces in whichever call comes next, so
    /// then the call is beside the point.
    #[cold]
    pub fn error(&self, call: &'static str, status: Status) -> Error {
        if driver::is_sticky(status) {
            lock(&self.records).explain(status).into()
        } else {
            driver::error(call, status)
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if self.bind().is_err() {
            return;
        }
        // Best effort: a lost context refuses all of these, and its memory goes with it.
        let _ = self.synchronize();
        // SAFETY: every stream and storage holds the context, so none is left, and the work that
        // they queued has finished. The kernels that remain go with the CUDA context.
        unsafe {
            if let Some(module) = self.strided.take() {
                module.unload();
            }
            if let Some(pool) = self.pool {
                status!(cuMemPoolDestroy(pool.0));
            }
            lock(&self.records).free_pages();
        }
    }
}
