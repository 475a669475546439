//! Axes, as bits of a lane's number.
//!
//! Every extent is a power of two, so each axis of a tile is a run of bits in the row-major number
//! of a lane. In a tile of `[4, 8]`, axis 0 is `0b11000` and axis 1 is `0b00111`. A reshape leaves
//! those bits where they are, so an axis can be followed even when it is split or merged.

use crate::Shape;
use std::ops::{BitAnd, BitOr, Not};

/// Some of the bits of a lane's number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Bits(u32);

impl Bits {
    pub(super) const NONE: Self = Self(0);

    /// The bits that number `lanes` lanes.
    pub(super) fn counting(lanes: u32) -> Self {
        Self(lanes - 1)
    }

    /// All the bits of a tile.
    pub(super) fn of_tile(shape: &[u32]) -> Self {
        Self::counting(shape.iter().product())
    }

    /// The bits of one axis of a tile.
    pub(super) fn of_axis(shape: &[u32], axis: usize) -> Self {
        Self::of_tile(&shape[axis..]) & !Self::of_tile(&shape[axis + 1..])
    }

    /// The bits of `whole` that say which part of shape `part` a lane is in. They are also those
    /// that a broadcast from `part` adds.
    pub(super) fn of_parts(whole: &[u32], part: &[u32]) -> Self {
        let along = |axis| {
            let bits = Self::of_axis(whole, axis);
            bits & !Self::counting(part[axis]).spread_over(bits)
        };
        (0..whole.len()).map(along).fold(Self::NONE, BitOr::bitor)
    }

    pub(super) fn is_empty(self) -> bool {
        self == Self::NONE
    }

    pub(super) fn overlaps(self, other: Self) -> bool {
        !(self & other).is_empty()
    }

    pub(super) fn contains(self, other: Self) -> bool {
        self & other == other
    }

    /// How many lanes these bits tell apart.
    pub(super) fn lanes(self) -> u32 {
        1 << self.0.count_ones()
    }

    /// How many lanes these bits tell apart along each axis of `shape`.
    pub(super) fn extents(self, shape: &[u32]) -> Shape {
        (0..shape.len()).map(|axis| (self & Self::of_axis(shape, axis)).lanes()).collect()
    }

    /// All the bits of each axis of `shape` that has one of these.
    pub(super) fn whole_axes(self, shape: &[u32]) -> Self {
        let axes = (0..shape.len()).map(|axis| Self::of_axis(shape, axis));
        axes.filter(|axis| axis.overlaps(self)).fold(Self::NONE, BitOr::bitor)
    }

    /// Where these lie once all bits but those of `kept` are taken out, as x86's `pext` gives it:
    /// `0b10001` among `0b11001` is `0b101`.
    pub(super) fn among(self, kept: Self) -> Self {
        let mut remaining = (self & kept).0;
        let mut moved = 0;
        while remaining != 0 {
            let lowest = 1 << remaining.trailing_zeros();
            let kept_below = (kept.0 & (lowest - 1)).count_ones();
            moved |= 1 << kept_below;
            remaining &= !lowest;
        }
        Self(moved)
    }

    /// The reverse of [`among`](Self::among): bit `i` goes to the `i`th bit of `places`.
    pub(super) fn spread_over(self, places: Self) -> Self {
        let mut remaining = self.0;
        let mut free = places.0;
        let mut moved = 0;
        while remaining != 0 && free != 0 {
            let place = free.trailing_zeros();
            moved |= (remaining & 1) << place;
            remaining >>= 1;
            free &= !(1 << place);
        }
        Self(moved)
    }

    /// Where these lie once axis `i` is axis `order[i]` of `shape`.
    pub(super) fn permuted(self, shape: &[u32], order: &[u32]) -> Self {
        let result: Shape = order.iter().map(|&axis| shape[axis as usize]).collect();
        let moved = order.iter().enumerate().map(|(to, &from)| {
            self.among(Self::of_axis(shape, from as usize)).spread_over(Self::of_axis(&result, to))
        });
        moved.fold(Self::NONE, BitOr::bitor)
    }

    /// The lowest run of neighbouring bits, and all the bits below it: of `0b10110` those are
    /// `0b00110` and `0b00001`.
    pub(super) fn lowest_run(self) -> Option<(Self, Self)> {
        if self.is_empty() {
            return None;
        }
        let lowest = 1 << self.0.trailing_zeros();
        // Adding the lowest bit carries through the run, and clears it.
        let run = self.0 & !self.0.wrapping_add(lowest);
        Some((Self(run), Self(lowest - 1)))
    }
}

impl BitOr for Bits {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Bits {
    type Output = Self;
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Not for Bits {
    type Output = Self;
    fn not(self) -> Self {
        Self(!self.0)
    }
}
