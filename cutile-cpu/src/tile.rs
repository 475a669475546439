//! Values at run time.

use crate::{FaultKind, UseKind, fault::Trap};
use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use cutile_ir::Loc;
use std::ops::{Index, IndexMut};

/// Evaluates `$body` with `$t` as the unsigned integer of `$width` bytes.
macro_rules! by_width {
    ($width:expr, $t:ident => $body:expr) => {
        match $width {
            1 => by_width!(@with u8, $t => $body),
            2 => by_width!(@with u16, $t => $body),
            4 => by_width!(@with u32, $t => $body),
            _ => by_width!(@with u64, $t => $body),
        }
    };
    (@with $int:ty, $t:ident => $body:expr) => {{
        type $t = $int;
        $body
    }};
}
pub(crate) use by_width;

/// A cache line, so that no vector of lanes straddles two.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([u64; 8]);

// SAFETY: it is 64 bytes of integers, with no padding.
unsafe impl Zeroable for Line {}
// SAFETY: as above.
unsafe impl Pod for Line {}

/// Lanes in row-major order, each as in [`cutile_ir::numeric`]; types under 8 bits take a byte.
///
/// A view is a tile of 64-bit lanes: its base address, its extents, its strides.
#[derive(Default)]
pub(crate) struct Tile {
    /// It only grows, so that it is allocated once.
    lines: Vec<Line>,
    len: usize,
    width: usize,
    /// 1 for each lane that was never defined, or empty if all are.
    pub undefined: Vec<u8>,
    /// The op that is to blame for undefined lanes.
    pub origin: Loc,
}

impl Tile {
    /// Makes this `len` defined lanes of `width` bytes, whose values the caller must set.
    #[inline]
    pub fn reset(&mut self, len: usize, width: usize) {
        let lines = (len * width).div_ceil(size_of::<Line>());
        if self.lines.len() < lines {
            self.grow(lines);
        }
        (self.len, self.width) = (len, width);
        self.undefined.clear();
    }

    #[cold]
    fn grow(&mut self, lines: usize) {
        self.lines = vec![Line([0; 8]); lines];
    }

    /// Keeps the first `len` lanes.
    pub fn truncate(&mut self, len: usize) {
        self.len = len;
        self.undefined.truncate(len);
        self.tidy();
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn width(&self) -> usize {
        self.width
    }

    /// The bytes that it holds on to.
    pub fn footprint(&self) -> usize {
        size_of_val(&self.lines[..]) + self.undefined.capacity() + size_of::<Self>()
    }

    #[inline(always)]
    pub fn lanes<T: Pod>(&self) -> &[T] {
        &cast_slice(&self.lines)[..self.len]
    }

    #[inline(always)]
    pub fn lanes_mut<T: Pod>(&mut self) -> &mut [T] {
        &mut cast_slice_mut(&mut self.lines)[..self.len]
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &cast_slice(&self.lines)[..self.len * self.width]
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut cast_slice_mut(&mut self.lines)[..self.len * self.width]
    }

    #[inline]
    pub fn get(&self, lane: usize) -> u64 {
        by_width!(self.width, T => self.lanes::<T>()[lane] as _)
    }

    #[inline]
    pub fn set(&mut self, lane: usize, bits: u64) {
        by_width!(self.width, T => self.lanes_mut::<T>()[lane] = bits as T);
    }

    pub fn fill(&mut self, bits: u64) {
        by_width!(self.width, T => self.lanes_mut::<T>().fill(bits as T));
    }

    #[inline]
    pub fn set_scalar(&mut self, bits: u64, width: usize) {
        self.reset(1, width);
        self.lines[0].0[0] = bits;
    }

    pub fn copy_from(&mut self, source: &Self) {
        self.reset(source.len, source.width);
        if source.len == 1 {
            self.lines[0].0[0] = source.lines[0].0[0];
        } else {
            self.bytes_mut().copy_from_slice(source.bytes());
        }
        if source.has_undefined() {
            self.undefined.clone_from(&source.undefined);
            self.origin = source.origin;
        }
    }

    /// Whether some lane may be undefined.
    #[inline]
    pub fn has_undefined(&self) -> bool {
        !self.undefined.is_empty()
    }

    #[inline]
    pub fn is_undefined(&self, lane: usize) -> bool {
        self.has_undefined() && self.undefined[lane] != 0
    }

    /// The flags of the lanes, to mark some as undefined because of `origin`.
    pub fn undefined_mut(&mut self, origin: Loc) -> &mut [u8] {
        if !self.has_undefined() {
            self.undefined.resize(self.len, 0);
            self.origin = origin;
        }
        &mut self.undefined
    }

    /// Drops the flags if none is set, so that later ops skip them.
    pub fn tidy(&mut self) {
        if !self.undefined.contains(&1) {
            self.undefined.clear();
        }
    }

    /// The report that `usage` at `loc` depends on one of its undefined lanes.
    pub fn undefined_use(&self, usage: UseKind, loc: Loc) -> Trap {
        Trap::new(FaultKind::Undefined { usage, origin: Vec::new() }, loc).with_other(self.origin)
    }

    /// One lane, for a use that needs it defined.
    #[inline]
    pub fn require(&self, lane: usize, usage: UseKind, loc: Loc) -> Result<u64, Trap> {
        if self.is_undefined(lane) {
            Err(self.undefined_use(usage, loc))
        } else {
            Ok(self.get(lane))
        }
    }
}

/// The tiles of one thread, by slot.
#[derive(Default)]
pub(crate) struct Tiles(pub Vec<Tile>);

impl Tiles {
    /// One tile to write, and all others to read.
    #[inline(always)]
    pub fn split(&mut self, slot: usize) -> (&mut Tile, Others<'_>) {
        let (before, rest) = self.0.split_at_mut(slot);
        let (tile, after) = rest.split_at_mut(1);
        (&mut tile[0], Others { before, after })
    }
}

impl Index<usize> for Tiles {
    type Output = Tile;

    #[inline(always)]
    fn index(&self, slot: usize) -> &Tile {
        &self.0[slot]
    }
}

impl IndexMut<usize> for Tiles {
    #[inline(always)]
    fn index_mut(&mut self, slot: usize) -> &mut Tile {
        &mut self.0[slot]
    }
}

/// Every tile but the one being written. No op's result shares a slot with an operand.
#[derive(Clone, Copy)]
pub(crate) struct Others<'a> {
    before: &'a [Tile],
    after: &'a [Tile],
}

impl<'a> Others<'a> {
    #[inline(always)]
    pub fn get(self, slot: usize) -> &'a Tile {
        self.before.get(slot).unwrap_or_else(|| &self.after[slot - self.before.len() - 1])
    }
}
