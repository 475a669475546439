//! The gradient of the queries.

use super::{
    rows::{Rows, group_size, matrix, per_query},
    sequences::{sequences_in, store_tokens, tokens_of},
};
use crate::{attention::length_of, ragged::Ragged, seen::Seen};
use cutile_runtime::prelude::*;
use std::f32::consts::LN_2;

/// A block owns `M` queries, and takes their keys `N` at a time. [`Call`](super::launch::Call) describes
/// the parameters. Without `ragged` or a `window`, the loop has no mask.
#[tile_kernel]
#[allow(clippy::too_many_arguments)]
pub(super) fn queries_kernel<T: Float + Mma, const M: usize, const N: usize, const D: usize>(
    dq: Rows<T, M, D>,
    numbers: [&Tensor<f32, 3>; 3],
    [q, k, v, d_out]: [&Tensor<T, 4>; 4],
    lengths: Option<&Tensor<i32, 1>>,
    offsets: Option<[&Tensor<i32, 1>; 2]>,
    window: Option<i32>,
    ragged: Option<Ragged>,
    factor: f32,
) {
    let [batch, head, i, _] = dq.index();
    let key_head = head / group_size::<T>(q, k);
    let [query, d_out] = [q, d_out].map(|x| matrix::<T, M, D>(x, [batch, head, i]));
    let [peak, log_total, delta] =
        numbers.map(|x| per_query::<M>(x, [batch, head, i]).reshape::<S![M, 1]>());

    // For one sequence, whose queries are the tokens `start..end`.
    let gradient = |k: &Tensor<T, 4>, v: &Tensor<T, 4>, [start, end]: [i32; 2]| {
        let len = k.shape()[2];
        // The last query belongs to the last key, unless there are more queries than keys.
        let own = (i * M) as i32 - start + (len as i32 - (end - start)).max(0);
        let seen = if window.is_some() {
            Seen::<M>::causal(len as i32, own, window)
        } else {
            Seen::all(len as i32)
        };
        let [first, end] = seen.by_any.map(|key| (key.max(0) as usize).min(len));
        let mut sum = Tile::<f32, S![M, D]>::zeros();
        for j in first / N..end.div_ceil(N) {
            let [keys, values] = [k, v].map(|x| matrix::<T, N, D>(x, [batch, key_head, j]));
            let mut scores = query.matmul(keys.transpose());
            let d_weights = d_out.matmul(values.transpose());
            if window.is_some() | ragged.is_some() {
                scores = seen.mask(scores, j);
            }
            let weights = ((scores - peak) * factor - log_total).exp2_with(Mode::FLUSH);
            sum = (weights * (d_weights - delta)).cast::<T>().mma(keys, sum);
        }
        sum * (factor * LN_2)
    };

    if let Some([query_offsets, key_offsets]) = offsets {
        dq.store(Tile::zeros());
        let [first, end] = sequences_in::<M>(query_offsets, i, q.shape()[2]);
        for sequence in first..end {
            let queries = tokens_of(query_offsets, sequence);
            let keys = tokens_of(key_offsets, sequence);
            if queries[0] < queries[1] && keys[0] < keys[1] {
                let [k, v] = [k, v].map(|all| all.narrow(2, keys[0]..keys[1]));
                store_tokens(&dq, gradient(k, v, queries), queries);
            }
        }
    } else {
        // A weight of zero would not hide a NaN past the length.
        let len = length_of(lengths, k.shape()[2], batch);
        let [k, v] = [k, v].map(|all| if lengths.is_some() { all.narrow(2, 0..len) } else { all });
        dq.store(gradient(k, v, [0, q.shape()[2] as i32]).reshape().cast());
    }
}

/// Finishes a `dq` whose terms the keys' kernel has added up.
#[tile_kernel]
pub(super) fn scale_kernel<T: Float, const M: usize, const D: usize>(
    dq: Rows<T, M, D>,
    sums: &Tensor<f32, 4>,
    factor: f32,
) {
    dq.store((sums.load_like(&dq) * (factor * LN_2)).cast());
}
