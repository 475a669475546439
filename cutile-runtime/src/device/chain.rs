//! Decides which launches start before the ones in front of them have ended, and what they may load early.
//!
//! A *chain* is a run of launches on one stream with nothing between them. Its first starts as any launch
//! does, after all earlier work. Each later one may start while *any* of those before it is running, so
//! the chain keeps the memory that all of them write. A launch waits before its first load from that:
//!
//! ```text
//! launch        starts    loads early    the chain has written
//! y = A × x     after                    y
//! z = B × y     early     B              y, z
//! y = z × y     early     nothing        y, z
//! copy to B                              (the chain ends)
//! z = B × y     after                    z
//! ```
//!
//! Every write comes after its kernel's wait, so reads need no record. Memory is known by its addresses,
//! since tensors of other libraries may overlap. [`cutile_ir::dependent`] is the kernel's half.

use super::{Storage, lock};
use crate::Error;
use cutile_ir::dependent::{EarlyLoads, RELEASE};
use smallvec::SmallVec;
use std::{
    ops::Range,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

/// A chain ends when it has written this many allocations, so that a launch has few to look through.
const MOST_WRITTEN: usize = 32;

/// A launch whose tensors hold more than this for each block starts after its predecessors. Its blocks
/// run too long for an early start to count, and might crowd on the multiprocessors that are free first.
const MOST_BYTES_PER_BLOCK: u64 = 1 << 20;

/// What a chain must know of a kernel that has a control word.
pub(crate) struct Dependent {
    /// Its spaces are the positions of the tensors.
    pub early: EarlyLoads,
    /// For each tensor, where its extents are among the arguments, and the bytes of an element.
    pub tensors: Vec<(Range<usize>, u64)>,
    /// The setting. A bundle may hold such a kernel even if that is off.
    pub is_enabled: bool,
}

impl Dependent {
    #[inline]
    fn has_short_blocks(&self, grid: [u32; 3], args: &[u64]) -> bool {
        let bytes = self.tensors.iter().map(|(extents, element)| {
            args[extents.clone()].iter().fold(*element, |bytes, &n| bytes.saturating_mul(n))
        });
        let limit = grid.iter().fold(MOST_BYTES_PER_BLOCK, |n, &m| n.saturating_mul(m.into()));
        bytes.fold(0, u64::saturating_add) <= limit
    }
}

/// How one launch starts.
#[derive(Clone, Copy)]
pub(super) struct Start {
    /// Whether the driver may start it before its predecessor has ended.
    pub is_early: bool,
    /// The kernel's control word.
    pub control: u32,
}

/// The chain at the end of one stream.
pub(super) struct Chain {
    /// Whether the stream ends in one.
    is_open: AtomicBool,
    /// Whether another library can queue work on the stream. We would not see that between two launches.
    is_shared: AtomicBool,
    /// The addresses that its launches write. The lock keeps launches in the order of their decisions.
    written: Mutex<SmallVec<[Range<u64>; MOST_WRITTEN]>>,
}

impl Chain {
    pub fn new(is_shared: bool) -> Self {
        Self { is_open: false.into(), is_shared: is_shared.into(), written: Mutex::default() }
    }

    /// Call this *after* anything else is queued on the stream. Before it, another thread could begin a
    /// chain in between.
    #[inline]
    pub fn end(&self) {
        self.is_open.store(false, Ordering::Release);
    }

    /// Allows no more chains. Returns whether one was open.
    pub fn share(&self) -> bool {
        if self.is_shared.load(Ordering::Acquire) {
            return false;
        }
        let _no_launch = lock(&self.written);
        self.is_shared.store(true, Ordering::Release);
        self.is_open.swap(false, Ordering::AcqRel)
    }

    /// Has `launch` queue `kernel`, and makes that the end of the chain. `tensors` has each of its tensors
    /// in order, with whether it is written.
    #[inline]
    pub fn launch<'a>(
        &self,
        kernel: &Dependent,
        grid: [u32; 3],
        args: &[u64],
        tensors: impl Iterator<Item = (&'a Storage, bool)> + Clone,
        launch: impl FnOnce(Start) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut written = lock(&self.written);
        if !kernel.is_enabled || self.is_shared.load(Ordering::Acquire) {
            let result = launch(Start { is_early: false, control: 0 });
            self.end();
            return result;
        }

        let outputs = tensors.clone().filter(|(_, write)| *write);
        let is_early = self.is_open.swap(true, Ordering::AcqRel)
            && written.len() + outputs.clone().count() <= MOST_WRITTEN
            && kernel.has_short_blocks(grid, args);
        let control = if is_early {
            // A space that is no tensor's is a part of an output.
            let storage = |space| tensors.clone().nth(space as usize).map(|(storage, _)| storage);
            kernel.early.control(|space| storage(space).is_none_or(|it| overlaps(&written, it)))
        } else {
            written.clear();
            RELEASE
        };
        for addresses in outputs.map(|(storage, _)| addresses(storage)) {
            if !written.contains(&addresses) {
                written.push(addresses);
            }
        }
        // After a failure the stream still ends in the launches that `written` may have forgotten.
        launch(Start { is_early, control }).inspect_err(|_| self.end())
    }
}

/// Those of `storage`, in whole cache lines: an early load brings in its neighbours too.
#[inline]
fn addresses(storage: &Storage) -> Range<u64> {
    const WITHIN_LINE: u64 = 127;
    let end = storage.address() + storage.bytes() as u64;
    storage.address() & !WITHIN_LINE..end.saturating_add(WITHIN_LINE) & !WITHIN_LINE
}

#[inline]
fn overlaps(written: &[Range<u64>], storage: &Storage) -> bool {
    let Range { start, end } = addresses(storage);
    written.iter().any(|other| other.start < end && start < other.end)
}
