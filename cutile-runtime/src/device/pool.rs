//! The pool that a GPU's tensors come from: its size, and which other GPUs can reach it.

use super::{
    Device,
    calls::{Status, status},
    context::{Context, Handle},
    driver::call,
};
use crate::{Error, InteropError};
use cudarc::driver::sys::{self, CUmemPool_attribute};
use std::ptr;

const ON_A_DEVICE: u32 = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as u32;

/// `CUmemPoolProps`, whose fields have other names in each version of the bindings.
#[repr(C)]
struct PoolProperties {
    allocation_type: u32,
    handle_types: u32,
    location_type: u32,
    location_id: i32,
    reserved: [u64; 9],
}

/// `CUmemAccessDesc`, for the same reason.
#[repr(C)]
struct PoolAccess {
    location_type: u32,
    location_id: i32,
    flags: u32,
}

const _: () = assert!(size_of::<PoolProperties>() >= size_of::<sys::CUmemPoolProps>());
const _: () = assert!(size_of::<PoolAccess>() == size_of::<sys::CUmemAccessDesc>());

impl Context {
    pub(super) fn create_pool(&self) -> Result<Handle<sys::CUmemoryPool>, Error> {
        let properties = PoolProperties {
            allocation_type: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED as u32,
            handle_types: 0,
            location_type: ON_A_DEVICE,
            location_id: self.cuda.ordinal() as i32,
            reserved: [0; 9],
        };
        let mut pool = ptr::null_mut();
        self.bind()?;
        // SAFETY: `properties` has the layout of the driver's struct.
        unsafe { call!(self, cuMemPoolCreate(&mut pool, (&raw const properties).cast())) }?;
        // By default a pool returns its free memory at every synchronization, and the next
        // allocation pays for mapping it again.
        let threshold = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        let mut keep = u64::MAX;
        // SAFETY: this attribute is a `u64`. Without it the pool is only slower.
        unsafe { status!(cuMemPoolSetAttribute(pool, threshold, (&raw mut keep).cast())) };
        Ok(Handle(pool))
    }

    /// Gives the memory that no tensor uses back to the driver.
    pub(super) fn trim_pool(&self) -> Result<(), Error> {
        let Some(pool) = self.pool else { return Ok(()) };
        // Memory that was dropped may still be waiting for its last use.
        self.synchronize()?;
        // SAFETY: the pool is alive, and trimming leaves live allocations alone.
        unsafe { call!(self, cuMemPoolTrimTo(pool.0, 0)) }
    }

    fn pooled_bytes(&self) -> Result<usize, Error> {
        let Some(pool) = self.pool else { return Ok(0) };
        let reserved = CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT;
        let mut bytes = 0u64;
        self.bind()?;
        // SAFETY: the pool is alive, and this attribute is a `u64`.
        unsafe { call!(self, cuMemPoolGetAttribute(pool.0, reserved, (&raw mut bytes).cast())) }?;
        Ok(bytes as usize)
    }

    /// `peer` is of another GPU.
    fn share_memory_with(&self, peer: &Self) -> Result<(), Error> {
        let mut is_reachable = 0;
        let [ours, theirs] = [self, peer].map(|context| context.cuda.cu_device());
        // SAFETY: it writes one number.
        unsafe { call!(self, cuDeviceCanAccessPeer(&mut is_reachable, theirs, ours)) }?;
        if is_reachable == 0 {
            let [owner, peer] = [self, peer].map(|context| context.cuda.ordinal());
            return Err(InteropError::NoPeerAccess { owner, peer }.into());
        }

        // This opens plain allocations, which we make if there is no pool. It does nothing for a pool.
        peer.bind()?;
        // SAFETY: both contexts are alive.
        match unsafe { status!(cuCtxEnablePeerAccess(self.cuda.cu_ctx(), 0)) } {
            Status::PEER_ACCESS_ALREADY_ENABLED => {}
            status => peer.check("cuCtxEnablePeerAccess", status)?,
        }
        self.bind()?;
        let Some(pool) = self.pool else { return Ok(()) };
        let access = PoolAccess {
            location_type: ON_A_DEVICE,
            location_id: peer.cuda.ordinal() as i32,
            flags: sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE as u32,
        };
        // SAFETY: the pool is alive, and `access` has the layout of the driver's struct.
        unsafe { call!(self, cuMemPoolSetAccess(pool.0, (&raw const access).cast(), 1)) }
    }
}

impl Device {
    /// How many bytes of the GPU's memory this process holds for tensors, whether they are in use or kept
    /// for the next allocation. It is 0 where there is no pool, as on the CPU.
    pub fn pooled_bytes(&self) -> Result<usize, Error> {
        self.stream().map_or(Ok(0), |stream| stream.context.pooled_bytes())
    }

    /// Gives the memory of dropped tensors back to the driver, for other libraries and processes to use.
    /// It first waits for all work on this GPU. On the CPU it does nothing.
    pub fn trim_pool(&self) -> Result<(), Error> {
        self.refuse_capture("trimming the pool")?;
        let Some(stream) = self.stream() else { return Ok(()) };
        stream.free_postponed();
        stream.context.trim_pool()
    }

    /// Lets code on the GPU `peer` read and write this GPU's tensors, both present and future. NCCL needs
    /// that, in both directions, where one process drives several GPUs.
    ///
    /// Our own kernels still take only the tensors of the device that they run on.
    ///
    /// # Errors
    /// [`InteropError::NoPeerAccess`] if the hardware has no direct path, and [`InteropError::NotCuda`] if either
    /// device is the CPU.
    pub fn share_memory_with(&self, peer: &Self) -> Result<(), Error> {
        let (ours, theirs) = self.stream().zip(peer.stream()).ok_or(InteropError::NotCuda)?;
        if self.ordinal() == peer.ordinal() {
            return Ok(());
        }
        ours.context.share_memory_with(&theirs.context)
    }
}
