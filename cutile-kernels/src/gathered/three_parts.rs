//! Multiplies `f32` matrices on tensor cores, which have no such product.
//!
//! An `f32` has 24 significant bits and a `bf16` has 8, so the first is the sum of three of the second:
//!
//! ```text
//! a × b = (high + middle + low) × (high + middle + low)
//! ```
//!
//! Of those nine products, three lie below the last bit of the result, and are left out. Tensor cores
//! round their sums toward zero, an error that would grow with every term. So they sum only one tile's
//! terms, smallest first, and the tiles are added up in plain `f32`.
//!
//! The parts of an infinity, or of a number near either end of the range of `f32`, do not add up to it.
//! Each of those makes a NaN, and a tile of the result that has one is computed again, term by term.

use super::multipliers::{Multiplier, Share};
use crate::ragged::gather_tile;
use cutile_runtime::prelude::*;

/// The least number whose last bit a `bf16` holds without being subnormal: 2⁻¹⁰³.
const LEAST_SPLIT: f32 = f32::MIN_POSITIVE / f32::EPSILON;

#[tile_fn]
fn parts<S: Shape>(x: Tile<f32, S>) -> [Tile<bf16, S>; 3] {
    let high = x.cast::<bf16>();
    let rest = x - high.cast::<f32>();
    let middle = rest.cast::<bf16>();
    let low = rest - middle.cast::<f32>();
    let is_tiny = (x.abs() < LEAST_SPLIT) & (x != 0.0);
    [high, middle, is_tiny.select(f32::NAN, low).cast()]
}

/// Its operands are `f32`.
pub(super) struct ThreeParts;

#[tile_fn]
impl Multiplier for ThreeParts {
    const USES_TENSOR_CORES: bool = true;

    fn sums<T: Mma, const M: usize, const N: usize, const K: usize>(
        share: Share<T>,
    ) -> Tile<f32, S![M, N]> {
        let Share { a, b, index: [i, j], steps: [first, end], .. } = share;
        let mut sums = Tile::<f32, S![M, N]>::zeros();
        for k in first..end {
            let [a_high, a_middle, a_low] = parts(gather_tile::<T, M, K>(a, [i, k], 0.0).cast());
            let [b_high, b_middle, b_low] = parts(gather_tile::<T, K, N>(b, [k, j], 0.0).cast());
            let mut terms = a_low.matmul(b_high);
            terms = a_high.mma(b_low, terms);
            terms = a_middle.mma(b_middle, terms);
            terms = a_middle.mma(b_high, terms);
            terms = a_high.mma(b_middle, terms);
            sums += a_high.mma(b_high, terms);
        }
        if !sums.is_finite().all::<1>().all::<0>().item() {
            sums = Tile::zeros();
            for k in first * K..(end * K).min(a.shape()[1]) {
                sums += share.term::<M, N>(k);
            }
        }
        sums
    }
}
