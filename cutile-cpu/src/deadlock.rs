//! Finds a launch in which every running block waits for one that has not started.
//!
//! A thread runs its block to the end, so such a launch would never return. Now and then a loop's
//! state is noted. If the loop comes back to that state and has written nothing, only another thread
//! can end it, and its thread is *stuck*. The launch is in deadlock once all of its threads are.
//!
//! A write may free a thread that was stuck. So a thread that has written, or that ends, begins a new
//! *round*, in which each thread must be found stuck again.

use crate::tile::Tiles;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The laps of a thread's loops between one note and the next.
const LAPS_PER_NOTE: u64 = 1 << 14;
/// The laps that are compared with a note. Slots that are swapped may take a few to come back.
const COMPARED_LAPS: u64 = 16;

/// The threads of one launch.
pub(crate) struct Threads(Mutex<Round>);

struct Round {
    number: u64,
    /// The threads that have not ended, even those that have not begun.
    working: u64,
    stuck: u64,
}

impl Round {
    fn begin_next(&mut self) {
        self.number += 1;
        self.stuck = 0;
    }
}

impl Threads {
    pub fn new(working: u64) -> Self {
        Self(Mutex::new(Round { number: 0, working, stuck: 0 }))
    }

    /// Notes that a thread has run its last block.
    pub fn end_one(&self) {
        let mut round = self.round();
        round.working -= 1;
        round.begin_next();
    }

    fn round(&self) -> MutexGuard<'_, Round> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Where a thread is, as it jumps back to the top of a loop.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Lap {
    pub block: u64,
    pub step: usize,
    /// How many times the thread has written to memory.
    pub writes: u64,
}

/// Watches the loops of one thread.
pub(crate) struct Watch<'a> {
    threads: &'a Threads,
    laps: u64,
    noted_lap: Lap,
    noted_tiles: Vec<u8>,
    noted_round: u64,
    /// The last round in which this thread was counted as stuck.
    stuck_in: Option<u64>,
}

impl<'a> Watch<'a> {
    pub fn new(threads: &'a Threads) -> Self {
        Self {
            threads,
            laps: 0,
            noted_lap: Lap::default(),
            noted_tiles: Vec::new(),
            noted_round: 0,
            stuck_in: None,
        }
    }

    /// Counts a lap, and says whether the launch is in deadlock.
    #[inline]
    pub fn is_deadlock(&mut self, lap: Lap, tiles: &Tiles) -> bool {
        self.laps += 1;
        let is_watched = self.laps >= LAPS_PER_NOTE && self.laps % LAPS_PER_NOTE <= COMPARED_LAPS;
        is_watched && self.examine(lap, tiles)
    }

    #[cold]
    fn examine(&mut self, lap: Lap, tiles: &Tiles) -> bool {
        if self.laps.is_multiple_of(LAPS_PER_NOTE) {
            self.note(lap, tiles);
            return false;
        }
        if lap != self.noted_lap || contents(tiles) != self.noted_tiles {
            return false;
        }
        let mut round = self.threads.round();
        if round.number == self.noted_round && self.stuck_in != Some(round.number) {
            self.stuck_in = Some(round.number);
            round.stuck += 1;
        }
        round.stuck == round.working
    }

    fn note(&mut self, lap: Lap, tiles: &Tiles) {
        self.noted_tiles = contents(tiles);
        let mut round = self.threads.round();
        if lap.writes != self.noted_lap.writes {
            round.begin_next();
        }
        self.noted_lap = lap;
        self.noted_round = round.number;
    }
}

fn contents(tiles: &Tiles) -> Vec<u8> {
    let mut bytes = Vec::new();
    for tile in &tiles.0 {
        bytes.extend_from_slice(&tile.bytes().len().to_le_bytes());
        bytes.extend_from_slice(tile.bytes());
    }
    bytes
}
