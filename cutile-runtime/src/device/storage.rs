//! The memory behind tensors. It is freed only after the work that uses it, so dropping or
//! forgetting a tensor never endangers a running kernel.

use super::{
    Device,
    batch::Writer,
    calls::{Status, status},
    context::{Context, Handle},
    foreign_allocator,
    foreign_capture::Relaxed,
    fork::PerProcess,
    garbage::{Garbage, belongs_to_capture},
    loans::{Loan, Loans},
    lock,
    order::Order,
    stream::Stream,
    unwritten::Contents,
};
use crate::Error;
use cudarc::driver::sys;
use smallvec::SmallVec;
use std::{
    alloc::{self, Layout},
    any::Any,
    ffi::c_void,
    mem::{self, ManuallyDrop},
    ptr,
    sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard, atomic},
};

/// What every allocation of ours is aligned to.
const ALIGNMENT: usize = 256;

/// A counted reference to one allocation.
#[derive(Clone)]
pub struct Storage(Arc<Allocation>);

struct Allocation {
    device: Device,
    address: u64,
    bytes: usize,
    owner: Owner,
    /// Keeps the host's threads apart: while work runs on the CPU, or is being queued on a GPU.
    lock: PerProcess<RwLock<()>>,
    /// Keeps streams apart, on a GPU.
    order: Order,
    loans: Loans,
    writer: Writer,
    contents: Contents,
    /// See [`Garbage::belongs_to_capture`].
    belongs_to_capture: bool,
}

/// Who frees an allocation.
pub(crate) enum Owner {
    /// Rust's allocator, given this address and layout.
    Heap(usize, Layout),
    /// The CUDA driver.
    Driver,
    /// A value that frees it in the order of the device's stream when dropped.
    OnStream(Box<dyn Any + Send + Sync>),
    /// A value that may free it at once when dropped.
    Immediate(#[expect(dead_code, reason = "it is only dropped")] Box<dyn Any + Send + Sync>),
    /// The user, who keeps it alive.
    User,
    /// Another library, which [lends it](crate::interop::Lent) for one call. `spoiled` is the byte that an
    /// output holds where a failed check kept a kernel from writing.
    Lender { spoiled: u8 },
}

impl Storage {
    /// Allocates on `device`: zeros on the CPU, and arbitrary bytes on a GPU.
    pub(crate) fn new(device: &Device, bytes: usize) -> Result<Self, Error> {
        let allocated = match device.stream() {
            Some(stream) => match foreign_allocator::allocate(stream, bytes) {
                Some(outcome) => outcome,
                None => allocate_gpu(stream, bytes)?.map(|address| (address, Owner::Driver)),
            },
            None => allocate_heap(bytes),
        };
        let (address, owner) = allocated.ok_or_else(|| device.out_of_memory(bytes))?;
        // SAFETY: we have just allocated these bytes.
        let storage = unsafe { Self::from_parts(device, address, bytes, owner) };
        device.with_ledger(|ledger| ledger.note_made(&storage));
        Ok(storage)
    }

    /// Zeroed host memory, which is page-locked if `device` is a GPU.
    pub(crate) fn pinned(device: &Device, bytes: usize) -> Result<Self, Error> {
        let Some(stream) = device.stream() else { return Self::new(device, bytes) };
        let context = stream.context.clone();
        let mut host = ptr::null_mut();
        context.bind()?;
        let _relaxed = Relaxed::begin();
        // SAFETY: the context is current.
        match unsafe {
            status!(cuMemHostAlloc(&mut host, bytes.max(1), sys::CU_MEMHOSTALLOC_PORTABLE))
        } {
            Status::OUT_OF_MEMORY => {
                return Err(Device::cpu().out_of_memory(bytes));
            }
            status => context.check("cuMemHostAlloc", status)?,
        }
        let owner = Owner::Immediate(Box::new(PageLocked { host: Handle(host), context }));
        // SAFETY: we have just allocated these bytes, and `owner` frees them.
        unsafe {
            host.cast::<u8>().write_bytes(0, bytes);
            Ok(Self::from_parts(&Device::cpu(), host.expose_provenance() as u64, bytes, owner))
        }
    }

    /// # Safety
    /// The bytes are memory of `device`, ready in the order of its stream, and stay valid until
    /// `owner` is dropped.
    pub(crate) unsafe fn from_parts(
        device: &Device,
        address: u64,
        bytes: usize,
        owner: Owner,
    ) -> Self {
        let lock = PerProcess::default();
        let order = Order::new(device.stream());
        let belongs_to_capture =
            device.stream().is_some_and(|stream| belongs_to_capture(stream, &owner));
        Self(Arc::new(Allocation {
            device: device.detached(),
            address,
            bytes,
            owner,
            lock,
            order,
            loans: Loans::default(),
            writer: Writer::default(),
            contents: Contents::default(),
            belongs_to_capture,
        }))
    }

    /// The device that allocated it.
    #[inline]
    pub(crate) fn device(&self) -> &Device {
        &self.0.device
    }

    #[inline]
    pub(crate) fn address(&self) -> u64 {
        self.0.address
    }

    pub(crate) fn bytes(&self) -> usize {
        self.0.bytes
    }

    #[inline]
    pub(crate) fn order(&self) -> &Order {
        &self.0.order
    }

    #[inline]
    pub(super) fn writer(&self) -> &Writer {
        &self.0.writer
    }

    #[inline]
    pub(crate) fn contents(&self) -> &Contents {
        &self.0.contents
    }

    /// Whether it is another library's, which we have for one call only.
    pub(super) fn is_lent(&self) -> bool {
        matches!(self.0.owner, Owner::Lender { .. })
    }

    /// The byte to put in it before a kernel that overwrites it, unless a check fails.
    pub(super) fn spoiled_byte(&self) -> u8 {
        if let Owner::Lender { spoiled } = self.0.owner { spoiled } else { 0 }
    }

    /// Notes that the calling thread passes it to `cudarc`. A replay that has not seen this has been queued by now.
    pub(crate) fn note_loan(&self, loan: &Loan, write: bool) {
        locked([(self, write)].into_iter(), || self.0.loans.note(loan, write));
    }

    pub(super) fn loans(&self) -> &Loans {
        &self.0.loans
    }

    /// Orders the work that another library is about to queue on `stream` with our own.
    pub(crate) fn lend(&self, stream: &Arc<Stream>, write: bool) -> Result<(), Error> {
        stream.context.bind()?;
        self.order().before(stream, write)?;
        // That work has no end to mark yet.
        self.order().after(stream, write, || None);
        Ok(())
    }

    /// Whether a view, a graph or another library has it too.
    #[inline]
    pub(super) fn is_shared(&self) -> bool {
        let count = Arc::strong_count(&self.0);
        // The uses through a handle that has just been dropped must be seen.
        atomic::fence(atomic::Ordering::Acquire);
        count > 1
    }

    /// Tells allocations apart.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// Gives up the [`Owner::OnStream`] value, if it is an `O` and this is the only reference.
    /// The device's stream is then ordered after every use.
    pub(crate) fn take_owner<O: Any>(&mut self) -> Option<O> {
        let allocation = Arc::get_mut(&mut self.0)?;
        if !matches!(&allocation.owner, Owner::OnStream(owner) if owner.is::<O>()) {
            return None;
        }
        allocation.order.before(allocation.device.stream()?, true).ok()?;
        match mem::replace(&mut allocation.owner, Owner::User) {
            Owner::OnStream(owner) => owner.downcast().ok().map(|owner| *owner),
            _ => None,
        }
    }
}

struct PageLocked {
    host: Handle<*mut c_void>,
    context: Arc<Context>,
}

impl Drop for PageLocked {
    fn drop(&mut self) {
        let _exclusive = lock(&self.context.exclusive);
        if self.context.bind().is_ok() {
            // SAFETY: the memory is ours, and its user has waited for the copies.
            unsafe { status!(cuMemFreeHost(self.host.0)) };
        }
    }
}

fn allocate_heap(bytes: usize) -> Option<(u64, Owner)> {
    // Aligning by hand lets the allocator hand out untouched zero pages instead of clearing them.
    let layout = Layout::from_size_align(bytes.checked_add(ALIGNMENT)?, 1).ok()?;
    // SAFETY: the layout is not empty.
    let base = unsafe { alloc::alloc_zeroed(layout) }.expose_provenance();
    (base != 0).then(|| (base.next_multiple_of(ALIGNMENT) as u64, Owner::Heap(base, layout)))
}

/// Gives `None` when the GPU is full.
fn allocate_gpu(stream: &Stream, bytes: usize) -> Result<Option<u64>, Error> {
    let context = &stream.context;
    // An empty tensor still has a real address, which a kernel may put in a descriptor.
    let bytes = bytes.max(1).next_multiple_of(ALIGNMENT);
    // The driver calls an absurd size an invalid value, where we want to say that it does not fit.
    if bytes > context.memory {
        return Ok(None);
    }
    stream.free_postponed();
    context.bind()?;
    let _relaxed = Relaxed::begin();
    let attempt = || {
        let mut address = 0;
        // SAFETY: the context is current, and the pool and the stream are its own.
        let status = unsafe {
            match context.pool {
                Some(pool) => {
                    status!(cuMemAllocFromPoolAsync(&mut address, bytes, pool.0, stream.raw()))
                }
                None => status!(cuMemAlloc_v2(&mut address, bytes)),
            }
        };
        // The pool may have queued a wait for another stream's last use of the memory.
        stream.chain.end();
        match status {
            Status::OUT_OF_MEMORY => Ok(None),
            _ => context.check("cuMemAlloc", status).map(|()| Some(address)),
        }
    };
    match attempt()? {
        None if context.pool.is_some() => context.trim_pool().and_then(|()| attempt()),
        address => Ok(address),
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        match (mem::replace(&mut self.owner, Owner::User), self.device.stream()) {
            // SAFETY: `allocate_heap` made it with this layout, and work on the CPU runs at once.
            (Owner::Heap(base, layout), _) => unsafe { alloc::dealloc(base as *mut u8, layout) },
            (Owner::User | Owner::Lender { .. }, _) => {}
            (owner, Some(home)) => {
                let garbage = Garbage {
                    address: self.address,
                    owner: ManuallyDrop::new(owner),
                    home: home.clone(),
                    order: mem::replace(&mut self.order, Order::new(None)),
                    belongs_to_capture: self.belongs_to_capture,
                };
                garbage.free();
                home.free_postponed();
            }
            (owner, None) => drop(owner),
        }
    }
}

/// Storages, each with whether it is written.
type Uses<'a> = SmallVec<[(&'a Storage, bool); 8]>;

/// Each storage once, as written if any mention says so, in an order that all threads agree on.
pub(super) fn distinct(mut tensors: Uses<'_>) -> Uses<'_> {
    tensors.sort_unstable_by_key(|(storage, write)| (storage.identity(), !write));
    tensors.dedup_by_key(|(storage, _)| storage.identity());
    tensors
}

/// Runs `work` while no other thread writes these storages or reads the written ones.
///
/// The borrow checker nearly ensures that already, but a graph holds tensors without borrowing
/// them, and `mem::replace` on a mutable view gives a tensor that outlives its borrow.
#[inline]
pub(crate) fn locked<'a, T>(
    tensors: impl Iterator<Item = (&'a Storage, bool)>,
    work: impl FnOnce() -> T,
) -> T {
    let _locks = Locks::take(tensors.collect());
    work()
}

#[derive(Default)]
struct Locks<'a> {
    readers: SmallVec<[RwLockReadGuard<'a, ()>; 8]>,
    writers: SmallVec<[RwLockWriteGuard<'a, ()>; 8]>,
}

impl<'a> Locks<'a> {
    fn take(tensors: Uses<'a>) -> Self {
        let mut locks = Self::default();
        for (storage, write) in distinct(tensors) {
            if write {
                locks
                    .writers
                    .push(storage.0.lock.get().write().unwrap_or_else(PoisonError::into_inner));
            } else {
                locks
                    .readers
                    .push(storage.0.lock.get().read().unwrap_or_else(PoisonError::into_inner));
            }
        }
        locks
    }
}
