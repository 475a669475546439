//! Whether tensors share elements.
//!
//! That is whether a linear equation has a solution in bounded integers. Slices, steps and
//! transposes of one buffer settle in a few steps of a search; past a budget we assume the worst.
//!
//! ```text
//! columns 0..2 and 2..4 of a 3×4 matrix of bytes:    4i + j = 2 + 4k + l
//! so with a = i - k and b = j - l:                   4a + b = 2,  a in -2..=2,  b in -1..=1
//! ```
//!
//! The search tries values for the widest stride first. Here no `a` leaves a rest that `b` can make
//! up, so the two share nothing.

use super::layout;
use crate::{
    Device, Error,
    device::{Access, Storage},
};
use smallvec::SmallVec;

/// The most steps that one search takes.
const BUDGET: u32 = 1 << 16;

/// A borrowed tensor without its types.
#[derive(Clone, Copy)]
pub struct RawTensor<'a> {
    pub(crate) storage: &'a Storage,
    /// Of its first element.
    pub(crate) address: u64,
    pub(crate) shape: &'a [usize],
    /// In elements.
    pub(crate) strides: &'a [usize],
    /// In bytes.
    pub(crate) element_size: usize,
}

/// `stride * x` for any `x` in `low..=high`.
#[derive(Clone, Copy)]
struct Term {
    stride: i128,
    low: i128,
    high: i128,
}

type Terms = SmallVec<[Term; 8]>;

impl RawTensor<'_> {
    /// The bytes from its first element to the end of its last.
    #[inline]
    pub(crate) fn span_bytes(&self) -> usize {
        layout::span(self.shape, self.strides) * self.element_size
    }

    /// What writing each of its elements, no two of which overlap, does to its storage.
    pub(crate) fn overwriting(&self) -> Access {
        let len = self.shape.iter().fold(1usize, |len, &extent| len.saturating_mul(extent));
        let is_all = len.saturating_mul(self.element_size) == self.storage.bytes();
        if is_all { Access::WritesAll } else { Access::WritesPart }
    }

    /// Refuses to read it on `device` while it is unwritten. `what` names it.
    pub(crate) fn admit_read(&self, device: &Device, what: &str) -> Result<(), Error> {
        device.admit([(self.storage, Access::Reads)].into_iter(), |_| what.into())
    }

    /// Calls `write`, which writes each of its elements on `device`.
    pub(crate) fn overwrite(
        &self,
        device: &Device,
        write: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        device.admit([(self.storage, self.overwriting())].into_iter(), |_| String::new())?;
        write()?;
        self.storage.contents().set_filled();
        Ok(())
    }

    /// Whether two of its indices may name one element.
    #[inline]
    pub(crate) fn overlaps_itself(&self) -> bool {
        // As a rule each stride steps past all of the axes inside it, and no search is needed.
        let mut inner = 0;
        let nested = self.shape.iter().zip(self.strides).rev().all(|(&extent, &stride)| {
            let clear = extent <= 1 || stride > inner;
            inner += extent.saturating_sub(1) * stride;
            clear
        });
        !nested && !self.shape.contains(&0) && self.search_itself()
    }

    fn search_itself(&self) -> bool {
        // Two indices that differ have a first axis on which one of them is the greater.
        let mut terms: Terms = self.terms().map(|term| Term { low: -term.high, ..term }).collect();
        widest_first(&mut terms);
        (0..terms.len()).any(|first| {
            terms[first].low = 1;
            solvable(&terms[first..], 0, 0, &mut { BUDGET })
        })
    }

    /// Whether it may share a byte with `other`, which is on the same device. Addresses decide,
    /// since another library may hand us one buffer twice.
    #[inline]
    pub(crate) fn overlaps(&self, other: &RawTensor<'_>) -> bool {
        let (first, second) =
            if self.address <= other.address { (self, other) } else { (other, self) };
        second.address - first.address < first.span_bytes() as u64
            && !second.shape.contains(&0)
            && self.search(other)
    }

    fn search(&self, other: &RawTensor<'_>) -> bool {
        let negated = other.terms().map(|term| Term { low: -term.high, high: 0, ..term });
        let mut terms: Terms = self.terms().chain(negated).collect();
        widest_first(&mut terms);
        terms.dedup_by(|term, kept| {
            let same = term.stride == kept.stride;
            if same {
                kept.low += term.low;
                kept.high += term.high;
            }
            same
        });
        let distance = i128::from(other.address) - i128::from(self.address);
        // Two elements share a byte even if they start a few bytes apart.
        let below = self.element_size as i128 - 1;
        let above = other.element_size as i128 - 1;
        solvable(&terms, distance - below, distance + above, &mut { BUDGET })
    }

    fn terms(&self) -> impl Iterator<Item = Term> {
        let axes = self.shape.iter().zip(self.strides).filter(|(extent, _)| **extent > 1);
        axes.map(|(&extent, &stride)| Term {
            stride: (stride * self.element_size) as i128,
            low: 0,
            high: extent as i128 - 1,
        })
    }
}

fn widest_first(terms: &mut [Term]) {
    terms.sort_unstable_by_key(|term| -term.stride);
}

/// Whether `terms`, the widest stride first, may add up to a value in `low..=high`.
fn solvable(terms: &[Term], low: i128, high: i128, budget: &mut u32) -> bool {
    let Some((term, rest)) = terms.split_first().filter(|(term, _)| term.stride > 0) else {
        return low <= 0 && 0 <= high;
    };
    // Every sum is a multiple of the strides' greatest common divisor.
    let divisor = rest.iter().fold(term.stride, |divisor, term| gcd(divisor, term.stride));
    if high.div_euclid(divisor) * divisor < low {
        return false;
    }
    // Only these values of this term leave something that the rest can reach.
    let least: i128 = rest.iter().map(|term| term.stride * term.low).sum();
    let most: i128 = rest.iter().map(|term| term.stride * term.high).sum();
    let first = term.low.max(-(most - low).div_euclid(term.stride));
    let last = term.high.min((high - least).div_euclid(term.stride));
    (first..=last).any(|x| {
        *budget = budget.saturating_sub(1);
        *budget == 0 || solvable(rest, low - x * term.stride, high - x * term.stride, budget)
    })
}

fn gcd(a: i128, b: i128) -> i128 {
    if b == 0 { a } else { gcd(b, a % b) }
}
