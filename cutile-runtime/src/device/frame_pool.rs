//! The memory in which kernels that are built for a debugger keep their variables.
//!
//! Each block takes one *frame* of a pool while it runs: see [`Frames`](cutile_ir::variables::Frames).
//! Blocks settle that among themselves, so a pool is no tensor and orders no work. Kernels, streams
//! and graphs all share the few that a context has.

use super::{
    calls::status, context::Context, driver::call, foreign_capture::Relaxed, lock, stream::Stream,
};
use crate::Error;
use std::sync::{Arc, Mutex, Weak};

/// The registers of one multiprocessor, and the most blocks that it holds.
const REGISTERS: u64 = 65_536;
const RESIDENT_BLOCKS: u64 = 32;
/// The fewest threads in a block.
const BLOCK_THREADS: u64 = 32;

/// A pool takes at most this fraction of a GPU's memory, unless one frame is larger.
const MEMORY_SHARE: u64 = 16;
/// Frames begin on a multiple of this, as an allocation does.
const ALIGNMENT: u64 = 256;

/// How many frames a pool has, and of what size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Size {
    count: u64,
    stride: u64,
}

impl Size {
    /// A frame for each block that can run at one time, where each thread has this many `registers`.
    /// Strides are powers of two, so that kernels of about one size need the same.
    fn needed(frame_bytes: u64, registers: u64, multiprocessors: u64, memory: u64) -> Self {
        let stride = frame_bytes.max(ALIGNMENT).next_power_of_two();
        let on_each = (REGISTERS / (BLOCK_THREADS * registers.max(1))).clamp(1, RESIDENT_BLOCKS);
        let affordable = memory / MEMORY_SHARE / stride;
        Self { count: (on_each * multiprocessors).min(affordable).max(1), stride }
    }

    /// The bytes of the table of addresses, which comes before the frames.
    fn table_bytes(self) -> u64 {
        (self.count * size_of::<u64>() as u64).next_multiple_of(ALIGNMENT)
    }
}

/// One allocation. Whoever drops it has waited for the kernels that use it.
pub(super) struct Pool {
    address: u64,
    size: Size,
    context: Arc<Context>,
}

impl Pool {
    /// A pool that is large enough for a kernel with such frames, and `registers` in each thread.
    pub(super) fn shared(
        context: &Arc<Context>,
        frame_bytes: u64,
        registers: u64,
    ) -> Result<Arc<Self>, Error> {
        static POOLS: Mutex<Vec<Weak<Pool>>> = Mutex::new(Vec::new());
        let multiprocessors = context.multiprocessors as u64;
        let needed = Size::needed(frame_bytes, registers, multiprocessors, context.memory as u64);
        let suits = |pool: &Arc<Self>| {
            let Size { count, stride } = pool.size;
            pool.context.id == context.id && count >= needed.count && stride >= needed.stride
        };

        let mut pools = lock(&POOLS);
        pools.retain(|pool| pool.strong_count() > 0);
        if let Some(pool) = pools.iter().filter_map(Weak::upgrade).find(suits) {
            return Ok(pool);
        }
        let pool = Arc::new(Self::new(context, needed)?);
        pools.push(Arc::downgrade(&pool));
        Ok(pool)
    }

    /// A new pool, with every frame free.
    fn new(context: &Arc<Context>, size: Size) -> Result<Self, Error> {
        let _relaxed = Relaxed::begin();
        // The caller's stream may be busy for long, or in a capture.
        let stream = Stream::new(context)?;
        let bytes = size.table_bytes() + size.count * size.stride;
        let mut address = 0;
        // SAFETY: making the stream made its context current.
        unsafe { call!(context, cuMemAlloc_v2(&mut address, bytes as usize)) }?;
        let pool = Self { address, size, context: context.clone() };

        let first_frame = address + size.table_bytes();
        let table =
            Vec::from_iter((0..size.count).map(|number| first_frame + number * size.stride));
        let bytes = size_of_val(&table[..]);
        // SAFETY: the table fits the start of the allocation, which nothing else knows yet. The driver
        // has read pageable memory by the time that it returns.
        unsafe {
            call!(
                context,
                cuMemcpyHtoDAsync_v2(address, table.as_ptr().cast(), bytes, stream.raw())
            )
        }?;
        stream.synchronize()?;
        Ok(pool)
    }

    /// The last arguments of a kernel that uses it.
    pub(super) fn arguments(&self) -> [u64; 2] {
        [self.address, self.size.count]
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let _relaxed = Relaxed::begin();
        if self.context.bind().is_ok() {
            // SAFETY: the context is current, and no kernel uses the memory any more.
            unsafe { status!(cuMemFree_v2(self.address)) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Size;

    /// An H100 has 80 GiB, and 132 multiprocessors that each hold 32 blocks and 64K registers.
    #[test]
    fn a_pool_has_a_frame_for_each_resident_block_within_its_share_of_memory() {
        let on_h100 = |bytes, registers| Size::needed(bytes, registers, 132, 80 << 30);
        assert_eq!(on_h100(40, 24), Size { count: 32 * 132, stride: 256 });
        assert_eq!(on_h100(300_000, 255), Size { count: 8 * 132, stride: 512 << 10 });
        assert_eq!(on_h100(1 << 30, 255), Size { count: 5, stride: 1 << 30 });
        assert_eq!(on_h100(8 << 30, 0).count, 1);
    }
}
