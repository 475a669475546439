//! The search for a smaller subject that still fails.
//!
//! Each trial is a compile, so the search is built to need few: every kind of edit is first tried
//! on all places at once, then on halves, and so on. One op at fault among `n` is found in about
//! `2 log n` trials. This is delta debugging. With eight ops, of which the fault needs op 2:
//!
//! ```text
//! pieces    tries to drop          what is left
//! 1         0..8                   0 1 2 3 4 5 6 7
//! 2         4..8, then 0..4        0 1 2 3
//! 2         2..4, then 0..2        2 3
//! 2         op 3, then op 2        2
//! ```

use rustc_hash::FxHashSet;
use std::{
    fmt::Display,
    hash::{BuildHasher, RandomState},
    ops::Range,
};

/// Makes a subject smaller at those places of one kind that [`Places`] picks.
pub type Edit<T> = fn(&mut T, &mut Places);

/// Counts the places where an edit could apply, and picks a range of them.
#[derive(Debug)]
pub struct Places {
    picked: Range<usize>,
    count: usize,
}

impl Places {
    /// Whether to edit the next place.
    pub fn pick(&mut self) -> bool {
        self.count += 1;
        self.picked.contains(&(self.count - 1))
    }
}

/// The last form of `subject`, under any number of `edits`, for which `still_fails` held.
///
/// Forms are told apart by how they print with `{:#}`, and `still_fails` sees none twice.
pub fn shrink<T: Clone + Display>(
    subject: T,
    edits: &[Edit<T>],
    still_fails: &mut dyn FnMut(&T) -> bool,
) -> T {
    let mut search = Search {
        best: subject,
        still_fails,
        seen: FxHashSet::default(),
        hasher: RandomState::new(),
    };
    search.seen.insert(search.fingerprint(&search.best));
    search.run(edits);
    search.best
}

struct Search<'a, T> {
    /// The smallest form so far that still fails.
    best: T,
    still_fails: &'a mut dyn FnMut(&T) -> bool,
    /// The fingerprints of the forms that have been tried.
    seen: FxHashSet<u64>,
    hasher: RandomState,
}

impl<T: Clone + Display> Search<'_, T> {
    fn fingerprint(&self, subject: &T) -> u64 {
        self.hasher.hash_one(format!("{subject:#}"))
    }

    /// Counts the places for `edit`, by running it with none picked.
    fn places(&self, edit: Edit<T>) -> usize {
        let mut places = Places { picked: 0..0, count: 0 };
        edit(&mut self.best.clone(), &mut places);
        places.count
    }

    /// Cuts finer only when no edit works on the present pieces, and ends when none works anywhere.
    fn run(&mut self, edits: &[Edit<T>]) {
        let mut pieces = 1;
        loop {
            let mut progress = false;
            for &edit in edits {
                while self.sweep(edit, pieces) {
                    progress = true;
                }
            }
            if progress {
                continue;
            }
            if edits.iter().all(|&edit| self.places(edit) <= pieces) {
                return;
            }
            pieces *= 2;
        }
    }

    /// Tries `edit` on each piece of its places, last first, since uses follow definitions.
    fn sweep(&mut self, edit: Edit<T>, pieces: usize) -> bool {
        let mut progress = false;
        let mut end = self.places(edit);
        let length = end.div_ceil(pieces);
        while end > 0 {
            let start = end.saturating_sub(length);
            progress |= self.attempt(edit, start..end);
            end = start;
        }
        progress
    }

    /// Edits the `picked` places, and keeps the result if it still fails.
    fn attempt(&mut self, edit: Edit<T>, picked: Range<usize>) -> bool {
        let mut candidate = self.best.clone();
        edit(&mut candidate, &mut Places { picked, count: 0 });
        let is_new = self.seen.insert(self.fingerprint(&candidate));
        let accepted = is_new && (self.still_fails)(&candidate);
        if accepted {
            self.best = candidate;
        }
        accepted
    }
}
