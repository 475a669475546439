//! Whether two results are the same, apart from rounding.
//!
//! Kernels and devices add floats in different orders, so their results differ by rounding. Where
//! terms cancel, that error is in proportion to the terms and not to the small result. So an element
//! is held to the size of its neighbours, if theirs is greater.

use cutile_ir::{
    Elem,
    numeric::{float_value, sign_extend, truncate},
};
use std::cell::LazyCell;

/// How many elements count as neighbours.
const NEIGHBOURS: usize = 64;

/// How far apart two right results may be.
#[derive(Clone, Copy)]
pub(super) struct Tolerance {
    /// For floats, as a share of their size.
    pub(super) relative: f64,
    /// For floats and integers.
    pub(super) absolute: f64,
}

/// Elements that lie side by side.
#[derive(Clone, Copy)]
pub(super) struct Elements<'a> {
    pub(super) elem: Elem,
    pub(super) bytes: &'a [u8],
}

impl Elements<'_> {
    /// The position of the first that is not `other`'s.
    pub(super) fn first_difference(self, other: Self, tolerance: Tolerance) -> Option<usize> {
        if self.bytes == other.bytes {
            return None;
        }
        (0..self.len()).step_by(NEIGHBOURS).find_map(|start| {
            let around = LazyCell::new(|| other.size_around(start));
            (start..self.len().min(start + NEIGHBOURS)).find(|&at| {
                let ours = self.bits(at);
                let theirs = other.bits(at);
                if ours == theirs {
                    return false;
                }
                if self.elem.is_int() {
                    let distance = sign_extend(self.elem, ours.wrapping_sub(theirs)).unsigned_abs();
                    return distance as f64 > tolerance.absolute;
                }
                let [a, b] = [ours, theirs].map(|bits| float_value(self.elem, bits));
                if !(a.is_finite() && b.is_finite()) {
                    return !(a.is_nan() && b.is_nan());
                }
                let exceeds =
                    |size: f64| (a - b).abs() > tolerance.absolute + tolerance.relative * size;
                exceeds(a.abs().max(b.abs())) && exceeds(*around)
            })
        })
    }

    fn len(self) -> usize {
        self.bytes.len() / self.elem.bytes()
    }

    fn bits(self, at: usize) -> u64 {
        let size = self.elem.bytes();
        let mut word = [0; 8];
        word[..size].copy_from_slice(&self.bytes[at * size..][..size]);
        truncate(self.elem, u64::from_le_bytes(word))
    }

    /// Twice the median size of the floats from `start` on. A few vast ones, such as a mask's, then
    /// excuse nothing.
    fn size_around(self, start: usize) -> f64 {
        let end = self.len().min(start + NEIGHBOURS);
        let sizes = (end.saturating_sub(NEIGHBOURS)..end)
            .map(|at| float_value(self.elem, self.bits(at)).abs())
            .filter(|size| size.is_finite() && *size > 0.0);
        let mut sizes = Vec::from_iter(sizes);
        sizes.sort_unstable_by(f64::total_cmp);
        sizes.get(sizes.len().saturating_sub(1) / 2).map_or(0.0, |median| 2.0 * median)
    }

    /// One element, for a message.
    pub(super) fn show(self, at: usize) -> String {
        let bits = self.bits(at);
        match self.elem {
            Elem::I1 => (bits != 0).to_string(),
            Elem::F64 => format!("{:?}", f64::from_bits(bits)),
            elem if elem.is_float() => format!("{:?}", float_value(elem, bits) as f32),
            // The IR's integers have no sign.
            elem if sign_extend(elem, bits) < 0 => {
                format!("{} (or {bits}, unsigned)", sign_extend(elem, bits))
            }
            _ => bits.to_string(),
        }
    }
}

/// The share by which two right results of type `result` may differ, if floats were rounded to these
/// types on the way.
pub(super) fn rounding_through(on_the_way: impl IntoIterator<Item = Elem>, result: Elem) -> f64 {
    // Both results round to an 8-bit type alike, or else no tolerance would be of use.
    let shares = on_the_way.into_iter().map(|elem| rounding(elem).min(rounding(Elem::BF16)));
    shares.fold(rounding(result), f64::max)
}

/// The share by which two right results may differ, if they were rounded to `elem`. For the wide types
/// that is half of their digits, since long sums are kept in them. For the others it is a few steps.
fn rounding(elem: Elem) -> f64 {
    let bits = match elem {
        Elem::F64 => 26,
        Elem::F32 => 12,
        Elem::F16 | Elem::TF32 => 8,
        Elem::BF16 => 6,
        Elem::F8E4M3 | Elem::F8E5M3 => 3,
        Elem::F8E5M2 => 2,
        _ => 1,
    };
    0.5f64.powi(bits)
}

/// The index, in a row-major array of this shape, of the element at `position`.
pub(super) fn index_of(mut position: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = vec![0; shape.len()];
    for (along, &extent) in index.iter_mut().zip(shape).rev() {
        *along = position % extent;
        position /= extent;
    }
    index
}
