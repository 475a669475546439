//! Each thread's recent plans. A program launches the same few shapes over and over, and deciding
//! a kernel's checks afresh would cost more than all the rest of a launch.
//!
//! The cache is set-associative: the hash of a key picks one of [`SETS`] sets, and a new plan takes
//! the place of the oldest of that set's [`WAYS`] entries. A key holds only those bits of the
//! arguments that a plan can depend on:
//!
//! ```text
//! saxpy(&mut y, 2.0, &x)    y's address % 16, extent and stride; nothing of 2.0; the same of x
//! ```

use super::{Hints, access::Accesses, arguments::INLINE_SLOTS, instance::Instance};
use crate::device::{ContextId, Loaded};
use smallvec::SmallVec;
use std::{
    cell::{OnceCell, RefCell},
    ptr,
};

const SETS: usize = 16;
const WAYS: usize = 4;
/// 2^64 over the golden ratio. A product with it has top bits that depend on all of the other factor.
const FIBONACCI_FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;

/// One launch, as far as its plan depends on it.
pub(super) struct CacheKey<'a> {
    pub(super) instance: &'static Instance,
    pub(super) config: LaunchConfig,
    pub(super) slots: &'a [u64],
}

/// All that a plan depends on, apart from the kernel and its arguments.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct LaunchConfig {
    pub(super) context: ContextId,
    pub(super) grid: Option<[usize; 3]>,
    pub(super) hints: Hints,
    pub(super) debug: bool,
}

/// The code and the grid of a launch that was allowed.
#[derive(Clone, Copy)]
pub(super) struct CachedPlan {
    pub(super) kernel: &'static Loaded,
    pub(super) grid: [u32; 3],
}

struct Entry {
    instance: &'static Instance,
    config: LaunchConfig,
    /// The [words](CacheKey::words) of its key.
    words: SmallVec<[u64; INLINE_SLOTS]>,
    plan: CachedPlan,
    /// What the kernel does to each tensor, once a launch has needed to know.
    accesses: OnceCell<Accesses>,
}

#[derive(Default)]
struct Set {
    /// Apart from the entries, which are large, so that a search reads only the one that it needs.
    hashes: [u64; WAYS],
    oldest: usize,
    entries: [Option<Entry>; WAYS],
}

thread_local!(static CACHE: RefCell<Vec<Set>> = const { RefCell::new(Vec::new()) });

/// The plan that this thread has lately made for `key`.
#[inline]
pub(super) fn get(key: &CacheKey<'_>) -> Option<CachedPlan> {
    with_entry(key, |entry| entry.plan)
}

/// What `analyze` gives for the launch. That takes longer than the fill which it may save, so it is
/// kept with the plan.
pub(super) fn accesses(key: &CacheKey<'_>, analyze: impl Fn() -> Accesses) -> Accesses {
    with_entry(key, |entry| entry.accesses.get_or_init(&analyze).clone()).unwrap_or_else(&analyze)
}

#[inline]
fn with_entry<T>(key: &CacheKey<'_>, read: impl FnOnce(&Entry) -> T) -> Option<T> {
    let hash = key.hash();
    let search = |sets: &RefCell<Vec<Set>>| {
        let sets = sets.borrow();
        let set = sets.get(set_of(hash))?;
        let same_hash = set.hashes.iter().zip(&set.entries).filter(|(known, _)| **known == hash);
        let mut entries = same_hash.filter_map(|(_, entry)| entry.as_ref());
        entries.find(|entry| key.matches(entry)).map(read)
    };
    CACHE.try_with(search).ok()?
}

/// Keeps `plan`, in place of the oldest in its set.
pub(super) fn insert(key: &CacheKey<'_>, plan: CachedPlan) {
    let hash = key.hash();
    let entry = Entry {
        instance: key.instance,
        config: key.config,
        words: key.words().collect(),
        plan,
        accesses: OnceCell::new(),
    };
    // This fails only while the thread is ending.
    let _ = CACHE.try_with(|sets| {
        let mut sets = sets.borrow_mut();
        sets.resize_with(SETS, Set::default);
        let set = &mut sets[set_of(hash)];
        set.hashes[set.oldest] = hash;
        set.entries[set.oldest] = Some(entry);
        set.oldest = (set.oldest + 1) % WAYS;
    });
}

#[inline]
fn set_of(hash: u64) -> usize {
    (hash.wrapping_mul(FIBONACCI_FACTOR) >> (u64::BITS - SETS.ilog2())) as usize
}

impl CacheKey<'_> {
    /// The arguments, without the bits that no plan depends on.
    #[inline]
    fn words(&self) -> impl Iterator<Item = u64> {
        self.slots.iter().zip(&self.instance.deciding_bits).map(|(slot, bits)| slot & bits)
    }

    #[inline]
    fn hash(&self) -> u64 {
        let start = ptr::from_ref(self.instance).addr() as u64 ^ self.config.context.0;
        self.words().fold(start, |hash, word| hash.rotate_left(7).wrapping_add(word))
    }

    #[inline]
    fn matches(&self, entry: &Entry) -> bool {
        // Without an early exit, this compiles to vector instructions.
        let differing_bits = || {
            self.words().zip(&entry.words).fold(0, |bits, (ours, theirs)| bits | (ours ^ theirs))
        };
        ptr::eq(entry.instance, self.instance)
            && entry.config == self.config
            && differing_bits() == 0
    }
}
