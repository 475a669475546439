//! Takes a stream's memory from a framework, for as long as that framework is calling us.
//!
//! Scratch memory then counts in the framework's statistics, joins its graphs' pools, and is free for its
//! next tensor. In a pool of ours it would lie idle.

use super::{Device, Owner, stream::Stream};
use std::{any::Any, cell::Cell, mem};

/// A piece of a GPU's memory that a framework has allocated.
pub struct ForeignBlock {
    /// Of its first byte.
    pub address: u64,
    /// What gives it back when dropped.
    pub owner: Box<dyn Any + Send + Sync>,
}

/// Allocates this many bytes, or gives `None` if the GPU is full.
pub type ForeignAllocator<'a> = dyn Fn(usize) -> Option<ForeignBlock> + 'a;

/// The allocator that serves one stream.
#[derive(Clone, Copy)]
struct Current {
    stream: u64,
    /// It is not really `'static`: it lives until [`with_allocator`] takes it away again.
    allocator: &'static ForeignAllocator<'static>,
}

thread_local!(static CURRENT: Cell<Option<Current>> = const { Cell::new(None) });

/// Puts an earlier allocator back, also after a panic.
struct Restore(Option<Current>);

impl Drop for Restore {
    fn drop(&mut self) {
        CURRENT.set(self.0);
    }
}

/// Calls `work`, during which this thread's allocations on the stream of `device` go to `allocator`.
/// On the CPU they do not.
///
/// # Safety
/// Each block is memory of `device`, aligned to 256 bytes. It is ours from this point of the stream until
/// the point at which its owner is dropped.
pub unsafe fn with_allocator<T>(
    device: &Device,
    allocator: &ForeignAllocator<'_>,
    work: impl FnOnce() -> T,
) -> T {
    // SAFETY: only the lifetimes change, and `Restore` forgets the reference before they end.
    let allocator: &'static ForeignAllocator<'static> = unsafe { mem::transmute(allocator) };
    let current = device.stream().map(|stream| Current { stream: stream.id, allocator });
    let _restore = Restore(CURRENT.replace(current));
    work()
}

/// What a framework's allocator makes of the request, if one serves `stream` now.
pub(super) fn allocate(stream: &Stream, bytes: usize) -> Option<Option<(u64, Owner)>> {
    let current = CURRENT.get().filter(|current| current.stream == stream.id)?;
    // An empty tensor still has a real address.
    let block = (current.allocator)(bytes.max(1));
    Some(block.map(|block| (block.address, Owner::OnStream(Box::new(block)))))
}
