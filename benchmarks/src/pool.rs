//! How much GPU memory a call takes, as the driver counts it.

use crate::Outcome;
use cutile_runtime::{
    cudarc::driver::sys::{self, CUmemPool_attribute::*, CUpointer_attribute::*},
    prelude::*,
};

/// The memory pool that a device's tensors come from.
pub struct Pool {
    device: Device,
    handle: sys::CUmemoryPool,
}

impl Pool {
    /// Fails unless a known allocation shows in the pool's counts.
    pub fn of(device: &Device) -> Outcome<Self> {
        let tensor = device.zeros::<u8, 1>([1])?;
        let mut handle: sys::CUmemoryPool = std::ptr::null_mut();
        let answer = (&raw mut handle).cast();
        // SAFETY: the tensor is alive, and this attribute is one handle.
        unsafe {
            sys::cuPointerGetAttribute(
                answer,
                CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
                tensor.address(),
            )
        }
        .result()?;
        let pool = Self { device: device.clone(), handle };
        match pool.peak(|| device.zeros::<u8, 1>([1 << 20]).map(drop))? {
            0x10_0000 => Ok(pool),
            bytes => Err(format!("the memory pool counts a mebibyte as {bytes} bytes").into()),
        }
    }

    /// The most bytes in use during `work`, beyond those in use before it.
    pub fn peak(&self, work: impl FnOnce() -> Result<(), Error>) -> Outcome<u64> {
        self.device.synchronize()?;
        let before = self.bytes(CU_MEMPOOL_ATTR_USED_MEM_CURRENT)?;
        let mut zero = 0u64;
        let zero = (&raw mut zero).cast();
        // SAFETY: the device keeps its pool alive, and this attribute is one `u64`.
        unsafe { sys::cuMemPoolSetAttribute(self.handle, CU_MEMPOOL_ATTR_USED_MEM_HIGH, zero) }
            .result()?;
        work()?;
        self.device.synchronize()?;
        Ok(self.bytes(CU_MEMPOOL_ATTR_USED_MEM_HIGH)?.saturating_sub(before))
    }

    fn bytes(&self, count: sys::CUmemPool_attribute) -> Outcome<u64> {
        let mut bytes = 0u64;
        // SAFETY: the device keeps its pool alive, and no attribute is wider than a `u64`.
        unsafe { sys::cuMemPoolGetAttribute(self.handle, count, (&raw mut bytes).cast()) }
            .result()?;
        Ok(bytes)
    }
}
