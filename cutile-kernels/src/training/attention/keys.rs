//! The gradients of the keys and the values.

use super::rows::{Rows, matrix, per_query};
use crate::{
    attention::{group_size, length_of},
    ragged::{Ragged, positions},
    seen::Seen,
};
use cutile_runtime::prelude::*;
use std::f32::consts::LN_2;

/// The gradients of tile `j` of `N` keys and of their values, which takes their queries `M` at a time.
/// With `dq_sums`, it also adds its terms of `dq` to those, before they are scaled. They are transposed,
/// `[sequences, heads, size, queries]`, as the product leaves them.
/// [`Call`](super::launch::Call) describes `window` and `factor`.
///
/// Here the scores are transposed: each row is a key. So keys that are padding change only their own
/// rows, which may come to hold anything, and the terms of `dq`. `masks_keys` keeps them out of both.
#[tile_fn]
pub(super) fn key_gradients<T: Float + Mma, const M: usize, const N: usize, const D: usize>(
    dq_sums: Option<Atomic<f32, 4>>,
    numbers: [&Tensor<f32, 3>; 3],
    [q, k, v, d_out]: [&Tensor<T, 4>; 4],
    [batch, key_head, j]: [usize; 3],
    window: Option<i32>,
    masks_keys: bool,
    factor: f32,
) -> [Tile<f32, S![N, D]>; 2] {
    let [_, heads, queries, _] = q.shape();
    let len = k.shape()[2];
    let group = group_size(heads, k.shape()[1]);
    let [keys, values] = [k, v].map(|x| matrix::<T, N, D>(x, [batch, key_head, j]));

    let mut seen = Seen::<N>::all(queries as i32);
    let mut has_mask = masks_keys;
    if let Some(window) = window {
        // The last key belongs to the last query, unless there are more queries than keys.
        let own = (j * N) as i32 - (len.max(queries) - queries) as i32;
        seen = Seen::causal_transposed(queries as i32, own, window);
        has_mask = true;
    }
    if masks_keys {
        seen = seen.only_rows(len as i32 - (j * N) as i32);
    }
    // The bounds tell the compiler their range, which decides the checks on indices.
    let [first, end] = seen.by_any.map(|query| (query.max(0) as usize).min(queries));
    let tiles = first / M..(end + M - 1) / M;
    let [mut key_sums, mut value_sums] = [Tile::<f32, S![N, D]>::zeros(); 2];
    for head in key_head * group..(key_head * group + group).min(heads) {
        for i in tiles {
            // A query that is padding has a `d_out` and a `delta` of zero, and so adds nothing.
            let [query, d_out] = [q, d_out].map(|x| matrix::<T, M, D>(x, [batch, head, i]));
            let [peak, log_total, delta] =
                numbers.map(|x| per_query::<M>(x, [batch, head, i]).reshape::<S![1, M]>());
            let mut scores = keys.matmul(query.transpose());
            let d_weights = values.matmul(d_out.transpose());
            if has_mask {
                scores = seen.mask(scores, i);
            }
            let weights = ((scores - peak) * factor - log_total).exp2_with(Mode::FLUSH);
            let d_scores = (weights * (d_weights - delta)).cast::<T>();
            value_sums = weights.cast::<T>().mma(d_out, value_sums);
            key_sums = d_scores.mma(query, key_sums);
            if let Some(dq_sums) = dq_sums {
                let terms = keys.transpose().matmul(d_scores);
                dq_sums.add_tile([batch, head, 0, i], terms.reshape::<S![1, 1, D, M]>());
            }
        }
    }
    [key_sums * (factor * LN_2), value_sums]
}

#[tile_kernel]
#[allow(clippy::too_many_arguments)]
pub(super) fn keys_kernel<T: Float + Mma, const M: usize, const N: usize, const D: usize>(
    [dk, dv]: [Rows<T, N, D>; 2],
    dq_sums: Option<Atomic<f32, 4>>,
    numbers: [&Tensor<f32, 3>; 3],
    [q, k, v, d_out]: [&Tensor<T, 4>; 4],
    lengths: Option<&Tensor<i32, 1>>,
    window: Option<i32>,
    ragged: Option<Ragged>,
    factor: f32,
) {
    let [batch, key_head, j, _] = dk.index();
    let len = length_of(lengths, k.shape()[2], batch);
    if let Some(_) = lengths
        && j * N >= len
    {
        dk.store(Tile::zeros());
        return dv.store(Tile::zeros());
    }
    // A term of `dq` is a sum over keys, and a weight of zero would not hide a NaN past the length.
    let [k, v] = [k, v].map(|all| if lengths.is_some() { all.narrow(2, 0..len) } else { all });
    let masks_keys = if ragged.is_some() { true } else { false };
    let inputs = [q, k, v, d_out];
    let index = [batch, key_head, j];
    let sums =
        key_gradients::<T, M, N, D>(dq_sums, numbers, inputs, index, window, masks_keys, factor);
    for (out, mut sum) in [dk, dv].into_iter().zip(sums) {
        if lengths.is_some() {
            sum = (positions::<S![N, 1]>(j, N) < len).select(sum, 0.0);
        }
        out.store(sum.reshape().cast());
    }
}
