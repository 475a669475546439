//! The three numbers of each query that both gradient kernels need, and the tiles that all kernels share.

use cutile_runtime::prelude::*;
use std::f32::consts::LOG2_E;

/// A block's `M` rows of one head of a gradient.
pub(super) type Rows<T, const M: usize, const D: usize> = Out<T, S![1, 1, M, D]>;

/// One number for each of a block's `M` queries.
type PerQuery<const M: usize> = Out<f32, S![1, 1, M]>;

/// Tile number `[batch, head, i, 0]`, as a matrix. The kernels mask what its padding could change.
#[tile_fn]
pub(super) fn matrix<T: Float, const M: usize, const D: usize>(
    x: &Tensor<T, 4>,
    [batch, head, i]: [usize; 3],
) -> Tile<T, S![M, D]> {
    x.tiles::<S![1, 1, M, D]>().pad(Padding::Zero).load([batch, head, i, 0]).reshape()
}

/// One number for each query of a tile, and zeros for its padding.
#[tile_fn]
pub(super) fn per_query<const M: usize>(
    x: &Tensor<f32, 3>,
    index: [usize; 3],
) -> Tile<f32, S![1, 1, M]> {
    x.tiles().pad(Padding::Zero).load(index)
}

/// `numbers` gets, for each query: its greatest score, the base-2 logarithm of the sum of its weights
/// relative to that, and `delta`. Each lies along the tokens, where one wide load finds those of a tile.
#[tile_kernel]
pub(super) fn rows_kernel<T: Float, const M: usize, const D: usize>(
    numbers: [PerQuery<M>; 3],
    log_sums: [&Tensor<f32, 3>; 2],
    outputs: [&Tensor<T, 4>; 2],
) {
    let index = numbers[0].index();
    let [out, d_out] = outputs.map(|x| matrix::<T, M, D>(x, index).cast::<f32>());
    let [peak, log_total] = log_sums.map(|part| per_query::<M>(part, index));
    // All scores of a query that sees no key are masked. With any finite number, their weights are zero.
    let log_total = (log_total == f32::NEG_INFINITY).select(0.0, log_total * LOG2_E);
    let delta = (out * d_out).sum::<1>().reshape();
    for (number, values) in numbers.into_iter().zip([peak, log_total, delta]) {
        number.store(values);
    }
}
