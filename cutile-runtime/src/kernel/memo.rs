//! Each thread's recent plans. A program launches the same few shapes over and over, and deciding
//! a kernel's checks afresh would cost more than all the rest of a launch.

use super::{Hints, arguments::INLINE_SLOTS, instance::Instance};
use crate::device::ContextId;
use std::{cell::RefCell, ptr};

const SETS: usize = 16;
const WAYS: usize = 4;

/// All that a plan depends on, apart from the arguments.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Circumstances {
    pub(super) context: ContextId,
    pub(super) grid: Option<[usize; 3]>,
    pub(super) hints: Hints,
    pub(super) debug: bool,
}

/// The code and the grid of a launch that was allowed.
pub(super) type Answer = (&'static crate::device::Loaded, [u32; 3]);

struct Entry {
    instance: &'static Instance,
    circumstances: Circumstances,
    answer: Answer,
    words: [u64; INLINE_SLOTS],
}

#[derive(Default)]
struct Set {
    hashes: [u64; WAYS],
    oldest: usize,
    entries: [Option<Entry>; WAYS],
}

thread_local!(static RECENT: RefCell<Vec<Set>> = const { RefCell::new(Vec::new()) });

/// One launch, as far as its plan depends on it.
pub(super) struct Question<'a> {
    pub(super) instance: &'static Instance,
    pub(super) circumstances: Circumstances,
    pub(super) slots: &'a [u64],
}

impl Question<'_> {
    #[inline]
    fn words(&self) -> impl Iterator<Item = u64> {
        self.slots.iter().zip(&self.instance.deciding_bits).map(|(slot, bits)| slot & bits)
    }

    /// The hash, and the set that it leads to.
    #[inline]
    fn place(&self) -> (u64, usize) {
        let start = ptr::from_ref(self.instance).addr() as u64 ^ self.circumstances.context.0;
        let hash = self.words().fold(start, |hash, word| hash.rotate_left(7).wrapping_add(word));
        (hash, (hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - SETS.ilog2())) as usize)
    }

    #[inline]
    pub(super) fn recall(&self) -> Option<Answer> {
        let (hash, set) = self.place();
        let same = |entry: &&Entry| {
            ptr::eq(entry.instance, self.instance)
                && entry.circumstances == self.circumstances
                && self.words().zip(&entry.words).fold(0, |differ, (a, b)| differ | (a ^ b)) == 0
        };
        let search = |recent: &RefCell<Vec<Set>>| {
            let recent = recent.borrow();
            let Set { hashes, entries, .. } = recent.get(set)?;
            let likely = hashes.iter().zip(entries).filter(|(known, _)| **known == hash);
            likely.filter_map(|(_, entry)| entry.as_ref()).find(same).map(|entry| entry.answer)
        };
        RECENT.try_with(search).ok()?
    }

    pub(super) fn remember(&self, answer: Answer) {
        if self.slots.len() > INLINE_SLOTS {
            return;
        }
        let ((hash, set), mut words) = (self.place(), [0; INLINE_SLOTS]);
        words.iter_mut().zip(self.words()).for_each(|(kept, word)| *kept = word);
        let Self { instance, circumstances, .. } = *self;
        // This fails only while the thread is ending.
        let _ = RECENT.try_with(|recent| {
            let mut recent = recent.borrow_mut();
            recent.resize_with(SETS, Set::default);
            let Set { hashes, oldest, entries } = &mut recent[set];
            hashes[*oldest] = hash;
            entries[*oldest] = Some(Entry { instance, circumstances, answer, words });
            *oldest = (*oldest + 1) % WAYS;
        });
    }
}
