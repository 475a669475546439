//! Keeps a program from reading a tensor whose contents were left out.
//!
//! The closure of a warm-up, a bundle or a graph runs nothing. Code that makes a table at its first
//! call and keeps it does not know that, and would read the table's first zeros for good. So a tensor
//! that a closure both makes and writes is *unwritten*, and reading it is an error. It stays so until
//! its graph has been launched, or something has overwritten all of it, as happens to a workspace.

use super::{Device, Storage};
use crate::Error;
use std::{
    collections::HashSet,
    sync::{
        Mutex,
        atomic::{
            AtomicU8, AtomicU64,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
};

/// What a piece of work does to one allocation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// It depends on the contents, whether or not it changes them too.
    Reads,
    WritesPart,
    WritesAll,
}

/// Where an allocation's contents stand.
#[derive(Default)]
pub(crate) struct Contents {
    /// The [`Ledger`] of the closure that made it, or 0.
    maker: AtomicU64,
    /// [`UNWRITTEN`] and [`UNFILLED`]. They share a byte so that a launch tests both at once.
    flags: AtomicU8,
    /// Held while zeros are queued for it.
    pub(super) filling: Mutex<()>,
}

const UNWRITTEN: u8 = 1;
/// See [`unfilled`](super::unfilled).
const UNFILLED: u8 = 2;

impl Contents {
    /// Whether any work may use it without being [admitted](Device::admit).
    #[inline]
    pub fn is_settled(&self) -> bool {
        self.flags.load(Acquire) == 0
    }

    pub fn is_unwritten(&self) -> bool {
        self.flags.load(Relaxed) & UNWRITTEN != 0
    }

    pub fn set_written(&self) {
        self.flags.fetch_and(!UNWRITTEN, Relaxed);
    }

    pub fn is_unfilled(&self) -> bool {
        self.flags.load(Acquire) & UNFILLED != 0
    }

    pub fn set_unfilled(&self) {
        self.flags.fetch_or(UNFILLED, Relaxed);
    }

    /// Notes that work which overwrites all of it has been queued.
    pub fn set_filled(&self) {
        self.flags.fetch_and(!UNFILLED, Release);
    }
}

/// The writes that one closure has left out so far.
pub(super) struct Ledger {
    id: u64,
    /// Whether a graph will do them later.
    for_graph: bool,
    /// The identities of the allocations that it wrote but did not make.
    older: HashSet<usize>,
    /// What the graph does to unwritten allocations, in order.
    accesses: Vec<(Storage, Access)>,
}

impl Ledger {
    pub fn new(for_graph: bool) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let id = NEXT.fetch_add(1, Relaxed);
        Self { id, for_graph, older: HashSet::new(), accesses: Vec::new() }
    }

    /// Notes that the closure has just allocated `storage`.
    pub fn note_made(&self, storage: &Storage) {
        storage.contents().maker.store(self.id, Relaxed);
    }

    /// Notes work that was left out, which would write the storages marked `true`.
    pub fn note_left_out(&mut self, tensors: &[(&Storage, bool)]) {
        for &(storage, write) in tensors {
            if !write || storage.bytes() == 0 {
                continue;
            }
            if storage.contents().maker.load(Relaxed) == self.id {
                storage.contents().flags.fetch_or(UNWRITTEN, Relaxed);
                // A replay makes it anew, from its first values on.
                self.note_access(storage, Access::WritesAll);
            } else {
                self.older.insert(storage.identity());
            }
        }
    }

    fn note_access(&mut self, storage: &Storage, access: Access) {
        if self.for_graph && access != Access::WritesPart && storage.contents().is_unwritten() {
            self.accesses.push((storage.clone(), access));
        }
    }

    /// What the graph as a whole does to each unwritten allocation: its first access decides.
    pub fn into_accesses(mut self) -> Vec<(Storage, Access)> {
        let mut seen = HashSet::new();
        self.accesses.retain(|(storage, _)| seen.insert(storage.identity()));
        self.accesses
    }
}

impl Device {
    /// Refuses work that is about to read an unwritten allocation, and otherwise notes those that it
    /// overwrites. Inside a capture that waits for the replay. `name` describes the access at a position.
    ///
    /// It also zeroes each [unfilled](super::unfilled) allocation that the work does not overwrite. The
    /// caller marks the others as filled once the work is queued.
    pub(crate) fn admit<'a>(
        &self,
        accesses: impl Iterator<Item = (&'a Storage, Access)> + Clone,
        name: impl FnOnce(usize) -> String,
    ) -> Result<(), Error> {
        for (storage, access) in accesses.clone() {
            if storage.contents().is_unfilled()
                && !(access == Access::WritesAll && self.runs_before_reads_of(storage)?)
            {
                self.fill_if_unfilled(storage)?;
            }
        }
        if !accesses.clone().any(|(storage, _)| storage.contents().is_unwritten()) {
            return Ok(());
        }
        let postpone = |ledger: &mut Ledger| {
            accesses.clone().for_each(|(storage, access)| ledger.note_access(storage, access));
        };
        if self.with_ledger(postpone).is_some() {
            return Ok(());
        }
        let misread = accesses.clone().position(|(storage, access)| {
            access == Access::Reads && storage.contents().is_unwritten()
        });
        if let Some(position) = misread {
            return Err(Error::Unwritten { what: name(position).into() });
        }
        for (storage, access) in accesses {
            if access == Access::WritesAll {
                storage.contents().set_written();
            }
        }
        Ok(())
    }

    /// Whether `storage` holds what it would if no work had been left out.
    pub(crate) fn is_up_to_date(&self, storage: &Storage) -> bool {
        let behind = self.with_ledger(|ledger| ledger.older.contains(&storage.identity()));
        !storage.contents().is_unwritten() && behind != Some(true)
    }

    /// Notes a launch that a rehearsal leaves out, which would write the storages marked `true`.
    pub(crate) fn leave_out(&self, tensors: &[(&Storage, bool)]) {
        self.with_ledger(|ledger| ledger.note_left_out(tensors));
    }
}
