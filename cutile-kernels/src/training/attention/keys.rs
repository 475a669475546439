//! The gradients of the keys and the values.

use super::{
    rows::{Rows, group_size, matrix, per_query},
    sequences::{sequences_in, store_tokens, tokens_of},
};
use crate::{attention::length_of, ragged::Ragged, seen::Seen};
use cutile_runtime::prelude::*;
use std::f32::consts::LN_2;

/// A block owns `N` keys, and takes their queries `M` at a time. [`Call`](super::launch::Call) describes
/// the parameters. With `dq_sums`, it also adds its terms of `dq` to those, before they are scaled.
///
/// Here the scores are transposed: each row is a key. So a key that does not count, whatever it holds,
/// changes only its own rows of `dk` and `dv`.
#[tile_kernel]
#[allow(clippy::too_many_arguments)]
pub(super) fn keys_kernel<T: Float + Mma, const M: usize, const N: usize, const D: usize>(
    [dk, dv]: [Rows<T, N, D>; 2],
    dq_sums: Option<Atomic<f32, 4>>,
    numbers: [&Tensor<f32, 3>; 3],
    [q, k, v, d_out]: [&Tensor<T, 4>; 4],
    lengths: Option<&Tensor<i32, 1>>,
    offsets: Option<[&Tensor<i32, 1>; 2]>,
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
    let [keys, values] = [k, v].map(|x| matrix::<T, N, D>(x, [batch, key_head, j]));
    let group = group_size::<T>(q, k);
    let masks_keys = dq_sums.is_some() & ragged.is_some();

    // For one sequence, whose keys are the tokens `start..end`.
    let gradients =
        |[q, d_out]: [&Tensor<T, 4>; 2], numbers: [&Tensor<f32, 3>; 3], [start, end]: [i32; 2]| {
            let [_, heads, queries, _] = q.shape();
            // The last key belongs to the last query, unless there are more queries than keys.
            let own = (j * N) as i32 - start - (end - start - queries as i32).max(0);
            let mut seen = Seen::<N>::all(queries as i32);
            if let Some(window) = window {
                seen = Seen::causal_transposed(queries as i32, own, window);
            }
            if masks_keys {
                seen = seen.only_rows(end - (j * N) as i32);
            }
            let [first, end] = seen.by_any.map(|query| (query.max(0) as usize).min(queries));
            let [mut key_sums, mut value_sums] = [Tile::<f32, S![N, D]>::zeros(); 2];
            for head in key_head * group..(key_head * group + group).min(heads) {
                for i in first / M..end.div_ceil(M) {
                    // A query that is padding has a `d_out` and a `delta` of zero, and so adds nothing.
                    let [query, d_out] = [q, d_out].map(|x| matrix::<T, M, D>(x, [batch, head, i]));
                    let [peak, log_total, delta] =
                        numbers.map(|x| per_query::<M>(x, [batch, head, i]).reshape::<S![1, M]>());
                    let mut scores = keys.matmul(query.transpose());
                    let d_weights = values.matmul(d_out.transpose());
                    if window.is_some() | masks_keys {
                        scores = seen.mask(scores, i);
                    }
                    let weights = ((scores - peak) * factor - log_total).exp2_with(Mode::FLUSH);
                    let d_scores = (weights * (d_weights - delta)).cast::<T>();
                    value_sums = weights.cast::<T>().mma(d_out, value_sums);
                    key_sums = d_scores.mma(query, key_sums);
                    if let Some(dq_sums) = dq_sums {
                        let terms = d_scores.transpose().matmul(keys);
                        dq_sums.add_tile([batch, head, i, 0], terms.reshape::<S![1, 1, M, D]>());
                    }
                }
            }
            [key_sums * (factor * LN_2), value_sums]
        };

    if let Some([query_offsets, key_offsets]) = offsets {
        dk.store(Tile::zeros());
        dv.store(Tile::zeros());
        let [first, end] = sequences_in::<N>(key_offsets, j, len);
        for sequence in first..end {
            let queries = tokens_of(query_offsets, sequence);
            let keys = tokens_of(key_offsets, sequence);
            if queries[0] < queries[1] && keys[0] < keys[1] {
                let inputs = [q, d_out].map(|all| all.narrow(2, queries[0]..queries[1]));
                let numbers = numbers.map(|all| all.narrow(2, queries[0]..queries[1]));
                let [for_keys, for_values] = gradients(inputs, numbers, keys);
                store_tokens(&dk, for_keys, keys);
                store_tokens(&dv, for_values, keys);
            }
        }
    } else {
        let sums = gradients([q, d_out], numbers, [0, len as i32]);
        for (out, mut sum) in [dk, dv].into_iter().zip(sums) {
            if lengths.is_some() {
                sum = (Tile::<usize, S![N, 1]>::iota() + j * N < len).select(sum, 0.0);
            }
            out.store(sum.reshape().cast());
        }
    }
}
