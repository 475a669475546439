//! Holds stores back, in the shuffle mode, until a token asks for them or the block ends.
//!
//! A store waits for its own token before it is held, so held stores are never ordered among themselves.

use super::{footprint::Footprint, raw};
use crate::{shuffle::Random, tile::Tile};

/// The token that waits for nothing.
pub(super) const READY: u64 = 0;
/// Everything is performed once this many tokens, or bytes of stores, are outstanding.
const MAX_TOKENS: usize = 1 << 12;
const MAX_BYTES: usize = 64 << 20;

enum Pending {
    /// Its footprint was checked against the writable regions.
    Store(Box<(Footprint, Tile)>),
    Join(Vec<u64>),
}

pub(super) struct Deferred {
    random: Random,
    /// What each token from `first` on still waits for. Lower tokens wait for nothing.
    pending: Vec<Option<Pending>>,
    first: u64,
    bytes: usize,
}

impl Deferred {
    pub fn new(seed: u64) -> Self {
        Self { random: Random::new(!seed), pending: Vec::new(), first: READY + 1, bytes: 0 }
    }

    fn add(&mut self, pending: Pending) -> u64 {
        if self.pending.len() >= MAX_TOKENS || self.bytes >= MAX_BYTES {
            self.perform_all();
        }
        self.pending.push(Some(pending));
        self.first + self.pending.len() as u64 - 1
    }

    pub fn join(&mut self, mut tokens: Vec<u64>) -> u64 {
        tokens.retain(|&token| token >= self.first);
        match tokens[..] {
            [] => READY,
            [token] => token,
            _ => self.add(Pending::Join(tokens)),
        }
    }

    /// Takes a store, and gives its token. Most are held, and some overtake those.
    ///
    /// # Safety
    ///
    /// `footprint` must have been checked against writable regions that outlive `self`.
    pub unsafe fn store(&mut self, footprint: &Footprint, tile: &Tile) -> u64 {
        let mut copy = Tile::default();
        copy.copy_from(tile);
        self.bytes += copy.footprint();
        let token = self.add(Pending::Store(Box::new((footprint.clone(), copy))));
        if self.random.below(4) == 0 {
            self.perform(token);
        }
        token
    }

    /// Performs the stores that `token` waits for, in any order.
    pub fn perform(&mut self, token: u64) {
        self.perform_each(vec![token]);
    }

    pub fn perform_all(&mut self) {
        let end = self.first + self.pending.len() as u64;
        self.perform_each((self.first..end).collect());
        self.pending.clear();
        (self.first, self.bytes) = (end, 0);
    }

    fn perform_each(&mut self, mut tokens: Vec<u64>) {
        while !tokens.is_empty() {
            let token = tokens.swap_remove(self.random.below(tokens.len()));
            let index = token.checked_sub(self.first);
            match index.and_then(|index| self.pending[index as usize].take()) {
                // SAFETY: `store` was given a checked footprint.
                Some(Pending::Store(store)) => unsafe { raw::store(&store.0, &store.1, false) },
                Some(Pending::Join(more)) => tokens.extend(more),
                None => {}
            }
        }
    }
}
