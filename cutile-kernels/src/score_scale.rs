//! Turns attention's scores into weights, at one multiply-add for each, however large they are.
//!
//! A weight is 2 to the power `score * factor - peak * factor`, where `peak` is the greatest score
//! of its row. The first product is fused and so exact, but the second is rounded. All the weights
//! of a row share that error, so it cancels in their mean, as long as they neither overflow nor vanish.
//!
//! Once the peak is so great that they might, the row's factor becomes a power of two, whose products
//! are exact. That changes no weight that matters: out there, the scores that an `f32` can hold are so
//! far apart that only those equal to the peak count.

use cutile_runtime::prelude::*;
use std::f32::consts::LN_2;

/// Below this, rounding moves an exponent by at most 4, which the weights can bear even as `f16`.
const GREATEST_EXPONENT: f32 = (1 << 27) as f32;
const EXPONENT_BITS: u32 = 0x7f80_0000;

/// The factor that scores are multiplied by.
#[tile_struct]
#[derive(Clone, Copy)]
pub(crate) struct Scale {
    /// The factor of nearly every row.
    usual: f32,
    /// The factor of rows whose peak is `limit` or more in size.
    exact: f32,
    limit: f32,
    /// The peak of a row with no scores. It is finite, so that masked scores add nothing.
    pub(crate) lowest: f32,
}

#[tile_fn]
impl Scale {
    /// `usual` is positive, and includes log₂ e.
    pub(crate) fn new(usual: f32) -> Self {
        // Rounded down from the caller's own scale, it makes no finite score overflow.
        let power_of_two = f32::from_bits((usual * LN_2).to_bits() & EXPONENT_BITS);
        let exact = power_of_two.max(1.0);
        Self { usual, exact, limit: GREATEST_EXPONENT / usual, lowest: f32::MIN / exact }
    }

    /// As [`new`](Self::new), where `usual` is at most a half. All of it is constant if `usual` is.
    pub(crate) fn small(usual: f32) -> Self {
        // Not 1, which the division after attention's loop has too. Where they share that constant,
        // `tileiras` 13.5.37 no longer overlaps one tile's softmax with the next one's product.
        let exact: f32 = 0.5;
        Self { usual, exact, limit: GREATEST_EXPONENT / usual, lowest: f32::MIN }
    }

    /// The weight of each score, in rows with these peaks.
    pub(crate) fn weights<const M: usize, const N: usize>(
        self,
        scores: Tile<f32, S![M, N]>,
        peak: Tile<f32, S![M, 1]>,
    ) -> Tile<f32, S![M, N]> {
        let factor = self.factor(peak);
        (scores * factor - rounded_product(peak, factor)).exp2_with(Mode::FLUSH)
    }

    /// What turns weights under the peak `old` into weights under `new`, which is no less.
    pub(crate) fn decay<const M: usize>(
        self,
        old: Tile<f32, S![M, 1]>,
        new: Tile<f32, S![M, 1]>,
    ) -> Tile<f32, S![M, 1]> {
        let factor = self.factor(new);
        (rounded_product(old, factor) - rounded_product(new, factor)).exp2_with(Mode::FLUSH)
    }

    /// The base-2 logarithm of the peak's own weight. It would be zero, if nothing were rounded.
    pub(crate) fn excess<const M: usize>(self, peak: Tile<f32, S![M, 1]>) -> Tile<f32, S![M, 1]> {
        let factor = self.factor(peak);
        peak.mul_add(factor, -rounded_product(peak, factor))
    }

    fn factor<const M: usize>(self, peak: Tile<f32, S![M, 1]>) -> Tile<f32, S![M, 1]> {
        (peak.abs() < self.limit).select(self.usual, self.exact)
    }
}

/// A product with a mode is never fused, so a peak is rounded alike wherever it is used.
#[tile_fn]
fn rounded_product<S: Shape>(a: Tile<f32, S>, b: Tile<f32, S>) -> Tile<f32, S> {
    a.mul_with(b, Mode::FLUSH)
}
