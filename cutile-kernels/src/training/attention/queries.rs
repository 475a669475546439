//! The gradient of the queries.

use super::rows::{Rows, matrix, per_query};
use crate::{
    attention::{group_size, length_of},
    ragged::Ragged,
    seen::Seen,
};
use cutile_runtime::prelude::*;
use std::f32::consts::LN_2;

/// The gradient of tile `i` of `M` queries, which takes their keys `N` at a time.
/// [`Call`](super::launch::Call) describes `window` and `factor`. Unless there is a window or the keys may
/// end within a tile, which `is_ragged` says, the loop has no mask.
#[tile_fn]
pub(super) fn query_gradient<T: Float + Mma, const M: usize, const N: usize, const D: usize>(
    numbers: [&Tensor<f32, 3>; 3],
    [q, k, v, d_out]: [&Tensor<T, 4>; 4],
    [batch, head, i]: [usize; 3],
    window: Option<i32>,
    is_ragged: bool,
    factor: f32,
) -> Tile<f32, S![M, D]> {
    let queries = q.shape()[2];
    let len = k.shape()[2];
    let key_head = head / group_size(q.shape()[1], k.shape()[1]);
    let [query, d_out] = [q, d_out].map(|x| matrix::<T, M, D>(x, [batch, head, i]));
    let [peak, log_total, delta] =
        numbers.map(|x| per_query::<M>(x, [batch, head, i]).reshape::<S![M, 1]>());

    let mut seen = Seen::<M>::all(len as i32);
    let mut has_mask = is_ragged;
    if window.is_some() {
        // The last query belongs to the last key, unless there are more queries than keys.
        let own = i * M + (len.max(queries) - queries);
        seen = Seen::causal(len as i32, own as i32, window);
        has_mask = true;
    }
    // The bounds tell the compiler their range, which decides the checks on indices.
    let [first, end] = seen.by_any.map(|key| (key.max(0) as usize).min(len));
    let mut sum = Tile::<f32, S![M, D]>::zeros();
    for j in first / N..(end + N - 1) / N {
        let [keys, values] = [k, v].map(|x| matrix::<T, N, D>(x, [batch, key_head, j]));
        let mut scores = query.matmul(keys.transpose());
        let d_weights = d_out.matmul(values.transpose());
        if has_mask {
            scores = seen.mask(scores, j);
        }
        let weights = ((scores - peak) * factor - log_total).exp2_with(Mode::FLUSH);
        sum = (weights * (d_weights - delta)).cast::<T>().mma(keys, sum);
    }
    sum * (factor * LN_2)
}

#[tile_kernel]
pub(super) fn queries_kernel<T: Float + Mma, const M: usize, const N: usize, const D: usize>(
    dq: Rows<T, M, D>,
    numbers: [&Tensor<f32, 3>; 3],
    [q, k, v, d_out]: [&Tensor<T, 4>; 4],
    lengths: Option<&Tensor<i32, 1>>,
    window: Option<i32>,
    ragged: Option<Ragged>,
    factor: f32,
) {
    let [batch, head, i, _] = dq.index();
    let len = length_of(lengths, k.shape()[2], batch);
    // A weight of zero would not hide a NaN past the length.
    let [k, v] = [k, v].map(|all| if lengths.is_some() { all.narrow(2, 0..len) } else { all });
    let is_ragged = if ragged.is_some() { true } else { false };
    let inputs = [q, k, v, d_out];
    let gradient =
        query_gradient::<T, M, N, D>(numbers, inputs, [batch, head, i], window, is_ragged, factor);
    dq.store(gradient.reshape().cast());
}

/// Finishes a `dq` whose terms the keys' kernel has added up. `sums` is a view of those with its shape.
#[tile_kernel]
pub(super) fn scale_kernel<T: Float, const M: usize, const D: usize>(
    dq: Rows<T, M, D>,
    sums: &Tensor<f32, 4>,
    factor: f32,
) {
    dq.store((sums.load_like(&dq) * (factor * LN_2)).cast());
}
