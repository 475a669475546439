//! Finds races between blocks, which run one after another while it watches.
//!
//! Memory is cut into segments whose bytes share a history, so the cost follows the number of rows
//! touched and not their size. Order between blocks is tracked with vector clocks, in which only blocks
//! that release have an entry.

use super::footprint::Footprint;
use crate::{AccessKind, FaultKind, fault::Trap, launch::block_index, plan::Op};
use cutile_ir::{Loc, MemoryOrder, Opcode};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use std::{collections::BTreeMap, ops::Range, rc::Rc};

/// For each block that has released, how many of its releases are known to have happened.
type Clock = Vec<u32>;

#[derive(Clone, Copy)]
struct Access {
    block: u64,
    /// The releases that the block had made before. The next one is the first to publish this access.
    epoch: u32,
    loc: Loc,
}

#[derive(Clone, Default)]
struct Segment {
    end: u64,
    /// By kind, the accesses that a later one could still be the first to race with.
    history: [SmallVec<[Access; 1]>; 4],
    /// What a block learns by acquiring the value that is here.
    released: Option<Rc<Clock>>,
}

/// A block that has released.
struct Releaser {
    /// Its entry in clocks.
    entry: usize,
    releases: u32,
}

/// What the running block knows of the others.
#[derive(Default)]
struct Order {
    block: u64,
    clock: Clock,
    releasers: FxHashMap<u64, Releaser>,
}

impl Order {
    fn releases(&self, block: u64) -> u32 {
        self.releasers.get(&block).map_or(0, |releaser| releaser.releases)
    }

    fn follows(&self, earlier: &Access) -> bool {
        let known = || self.clock.get(self.releasers.get(&earlier.block)?.entry);
        earlier.block == self.block || known().is_some_and(|&known| known > earlier.epoch)
    }

    fn release(&mut self) -> Rc<Clock> {
        let entry = self.releasers.len();
        let own = self.releasers.entry(self.block).or_insert(Releaser { entry, releases: 0 });
        own.releases = own.releases.saturating_add(1);
        self.clock.resize(own.entry + 1, 0);
        self.clock[own.entry] = own.releases;
        Rc::new(self.clock.clone())
    }

    fn remember(&self, history: &mut SmallVec<[Access; 1]>, access: Access) {
        match history.last_mut() {
            Some(last) if last.block == self.block => *last = access,
            // That block ended without publishing its access, so whatever races with ours races with it.
            Some(last) if self.releases(last.block) == last.epoch => {}
            _ => history.push(access),
        }
    }
}

fn join(clock: &mut Clock, other: &Clock) {
    clock.resize(clock.len().max(other.len()), 0);
    clock.iter_mut().zip(other).for_each(|(own, &other)| *own = other.max(*own));
}

pub(super) struct Races {
    grid: [u32; 3],
    /// By first address. They do not overlap.
    segments: BTreeMap<u64, Segment>,
    order: Order,
}

impl Races {
    pub fn new(grid: [u32; 3]) -> Self {
        Self { grid, segments: BTreeMap::new(), order: Order::default() }
    }

    pub fn begin_block(&mut self, block: u64) {
        self.order.block = block;
        self.order.clock.clear();
    }

    /// Notes an access of the running block, unless it races with an earlier one.
    pub fn record(&mut self, op: &Op, kind: AccessKind, footprint: &Footprint) -> Result<(), Trap> {
        let mut spans = Vec::new();
        for &run in &footprint.runs {
            if footprint.is_dense() {
                spans.push(footprint.span(run));
            } else {
                spans.extend(footprint.split(run).map(|one| footprint.span(one)));
            }
        }
        spans.iter().for_each(|span| self.cover(span));

        let is = |order| {
            kind.is_atomic() && [Some(order), Some(MemoryOrder::AcqRel)].contains(&op.attrs.order)
        };
        let overwrites = matches!(op.code, Opcode::StorePtr | Opcode::StoreView);
        let (acquires, releases) = (is(MemoryOrder::Acquire), is(MemoryOrder::Release));
        if acquires {
            // Many segments share one clock, which is joined once.
            let mut seen = FxHashSet::default();
            for (_, segment) in spans.iter().flat_map(|span| self.segments.range(span.clone())) {
                if let Some(clock) =
                    segment.released.as_ref().filter(|it| seen.insert(Rc::as_ptr(it)))
                {
                    join(&mut self.order.clock, clock);
                }
            }
        }
        let block = self.order.block;
        let access = Access { block, epoch: self.order.releases(block), loc: op.loc };
        let published = releases.then(|| self.order.release());

        for span in spans {
            for (&address, segment) in self.segments.range_mut(span) {
                if let Some((other_access, other)) = segment.conflict(kind, &self.order) {
                    let race = FaultKind::Race {
                        address,
                        access: kind,
                        other_access,
                        other_block: block_index(other.block, self.grid),
                        other_frames: Vec::new(),
                    };
                    return Err(Trap::new(race, op.loc).with_other(other.loc));
                }
                if kind == AccessKind::Write {
                    segment.history.iter_mut().for_each(SmallVec::clear);
                }
                self.order.remember(&mut segment.history[kind as usize], access);

                // An update passes on what earlier releases published, and a store does not.
                match (&mut segment.released, &published) {
                    (Some(old), Some(new)) if !overwrites && !acquires => {
                        join(Rc::make_mut(old), new)
                    }
                    (old, new) if overwrites || releases => old.clone_from(new),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// Makes `span` the exact union of some segments.
    fn cover(&mut self, span: &Range<u64>) {
        if self.segments.get(&span.start).is_some_and(|segment| segment.end == span.end) {
            return;
        }
        for cut in [span.start, span.end] {
            if let Some((_, before)) = self.segments.range_mut(..cut).next_back()
                && before.end > cut
            {
                let after = before.clone();
                before.end = cut;
                self.segments.insert(cut, after);
            }
        }
        let mut start = span.start;
        while start < span.end {
            let next = self.segments.range(start..span.end).next();
            let (end, resume) = next.map_or((span.end, span.end), |(&at, next)| (at, next.end));
            if start < end {
                self.segments.insert(start, Segment { end, ..Segment::default() });
            }
            start = resume;
        }
    }
}

impl Segment {
    fn conflict(&self, kind: AccessKind, order: &Order) -> Option<(AccessKind, Access)> {
        let clashes = |other: &AccessKind| {
            (kind.writes() || other.writes()) && !(kind.is_atomic() && other.is_atomic())
        };
        AccessKind::ALL.into_iter().filter(clashes).find_map(|other| {
            let unordered = self.history[other as usize].iter().find(|it| !order.follows(it))?;
            Some((other, *unordered))
        })
    }
}
