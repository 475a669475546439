//! The backward pass of attention, in two kernels, neither of which stores the scores.
//!
//! With `p` for the softmax of the scores, and `delta` for the sum of `out * d_out` along a head:
//!
//! ```text
//! d_scores = p * (d_out × vᵀ - delta) * scale
//! dq = d_scores × k          dk = d_scoresᵀ × q          dv = pᵀ × d_out
//! ```
//!
//! In the first kernel a block owns some queries, and goes through their keys. It keeps the softmax up
//! to date as the forward pass does, and ends by storing what normalizes each row. In the second a block
//! owns some keys, and goes through the queries of all heads that use them. So each sum has one order.

use crate::{Attention, Real, arguments::require};
use cutile_runtime::{AsTensor, AsTensorMut, prelude::*};
use std::f32::consts::LN_2;

/// A block's `M` rows of one head of a gradient.
type Rows<T, const M: usize, const D: usize> = Out<T, S![1, 1, M, D]>;
/// One number for each of a block's `M` queries.
type PerQuery<const M: usize> = Out<f32, S![1, 1, M]>;

/// Which keys of one sequence each query sees.
#[tile_struct]
#[derive(Clone, Copy)]
struct Sight {
    /// The number of keys.
    len: usize,
    /// With a causal mask, query `i` sees the keys up to `i + lead`.
    lead: usize,
}

#[tile_fn]
impl Sight {
    fn new(lengths: Option<&Tensor<i32, 1>>, batch: usize, queries: usize, keys: usize) -> Self {
        let mut len = keys;
        if let Some(lengths) = lengths {
            let given = lengths.at([batch]);
            assert!(given as usize <= keys, "a length must be from 0 to the number of keys in `k`");
            // This tells the compiler its range.
            len = (given.max(0) as usize).min(keys);
        }
        Self { len, lead: len.max(queries) - queries }
    }
}

/// Tile number `[batch, head, i, 0]`, as a matrix. The kernels mask what its padding could change.
#[tile_fn]
fn matrix<T: Float, const M: usize, const D: usize>(
    x: &Tensor<T, 4>,
    [batch, head, i]: [usize; 3],
) -> Tile<T, S![M, D]> {
    x.tiles::<S![1, 1, M, D]>().pad(Padding::Zero).load([batch, head, i, 0]).reshape()
}

/// How many heads of `q` share one of `k`.
#[tile_fn]
fn group_size<T: Float>(q: &Tensor<T, 4>, k: &Tensor<T, 4>) -> usize {
    (q.shape()[1] / k.shape()[1].max(1)).max(1)
}

/// `rows` gets, for each query: its greatest score, the base-2 logarithm of the sum of its weights, and
/// `delta`. `factor` turns a score into a base-2 exponent.
#[tile_kernel]
fn queries_kernel<
    T: Float + Mma,
    const M: usize,
    const N: usize,
    const D: usize,
    const CAUSAL: bool,
>(
    dq: Rows<T, M, D>,
    rows: [PerQuery<M>; 3],
    [q, k, v, out, d_out]: [&Tensor<T, 4>; 5],
    lengths: Option<&Tensor<i32, 1>>,
    factor: f32,
) {
    let [batch, head, i, _] = dq.index();
    let Sight { len, lead } = Sight::new(lengths, batch, q.shape()[2], k.shape()[2]);
    let key_head = head / group_size::<T>(q, k);
    // A weight of zero would not hide a NaN past the length.
    let [k, v] = [k, v].map(|all| if let Some(_) = lengths { all.narrow(2, 0..len) } else { all });
    let [query, out, d_out] = [q, out, d_out].map(|x| matrix::<T, M, D>(x, [batch, head, i]));
    let delta = (out.cast::<f32>() * d_out.cast::<f32>()).sum::<1>();

    let seen_by_all = if CAUSAL { len.min(i * M + lead + 1) } else { len };
    let seen_by_any = if CAUSAL { len.min(i * M + lead + M) } else { len };
    let mut last_seen = Tile::<i32, S![M, 1]>::splat(len as i32 - 1);
    if CAUSAL {
        last_seen = last_seen.minimum(Tile::<i32, S![M, 1]>::iota() + (i * M + lead) as i32);
    }

    // The peak starts finite, so that masked scores add nothing.
    let mut peak = Tile::<f32, S![M, 1]>::splat(f32::MIN);
    let mut total = Tile::<f32, S![M, 1]>::zeros();
    let mut sum = Tile::<f32, S![M, D]>::zeros();
    for j in 0..seen_by_any.div_ceil(N) {
        let [keys, values] = [k, v].map(|x| matrix::<T, N, D>(x, [batch, key_head, j]));
        let mut scores = query.matmul(keys.transpose());
        let d_weights = d_out.matmul(values.transpose());
        if j >= seen_by_all / N {
            let is_seen = Tile::<i32, S![1, N]>::iota() + (j * N) as i32 <= last_seen;
            scores = is_seen.select(scores, f32::NEG_INFINITY);
        }
        let raised = peak.maximum(scores.max::<1>());
        let weights = ((scores - raised) * factor).exp2_with(Mode::FLUSH);
        let decay = ((peak - raised) * factor).exp2_with(Mode::FLUSH);
        total = total * decay + weights.sum::<1>();
        sum = (weights * (d_weights - delta)).cast::<T>().mma(keys, sum * decay);
        peak = raised;
    }

    // A query that sees any key has a weight of 1, so this changes only those that see none.
    let total = total.maximum(1.0);
    dq.store((sum * (factor * LN_2 / total)).reshape().cast());
    for (row, values) in rows.into_iter().zip([peak, total.log2(), delta]) {
        row.store(values.reshape());
    }
}

/// Here the scores are transposed: each row is a key. So a key that does not count, whatever it holds,
/// changes only its own rows of the sums.
#[tile_kernel]
fn keys_kernel<
    T: Float + Mma,
    const M: usize,
    const N: usize,
    const D: usize,
    const CAUSAL: bool,
>(
    [dk, dv]: [Rows<T, N, D>; 2],
    rows: [&Tensor<f32, 3>; 3],
    [q, k, v, d_out]: [&Tensor<T, 4>; 4],
    lengths: Option<&Tensor<i32, 1>>,
    factor: f32,
) {
    let [batch, key_head, j, _] = dk.index();
    let Sight { len, lead } = Sight::new(lengths, batch, q.shape()[2], k.shape()[2]);
    let [keys, values] = [k, v].map(|x| matrix::<T, N, D>(x, [batch, key_head, j]));
    let key_numbers = Tile::<i32, S![N, 1]>::iota() + (j * N) as i32;

    // The first tile of queries that sees any of these keys, and the first that sees all.
    let first = if CAUSAL { ((j * N).max(lead) - lead) / M } else { 0 };
    let first_unmasked = ((j * N + N - 1).max(lead) - lead).div_ceil(M);
    let end = if j * N < len { q.shape()[2].div_ceil(M) } else { 0 };
    let group = group_size::<T>(q, k);
    let [mut key_sums, mut value_sums] = [Tile::<f32, S![N, D]>::zeros(); 2];
    for head in key_head * group..(key_head * group + group).min(q.shape()[1]) {
        for i in first..end {
            // A query that is padding has a `d_out` and a `delta` of zero, and so adds nothing.
            let [query, d_out] = [q, d_out].map(|x| matrix::<T, M, D>(x, [batch, head, i]));
            let [peak, log_total, delta] = rows.map(|row| {
                row.tiles::<S![1, 1, M]>()
                    .pad(Padding::Zero)
                    .load([batch, head, i])
                    .reshape::<S![1, M]>()
            });
            let mut scores = keys.matmul(query.transpose());
            let d_weights = values.matmul(d_out.transpose());
            if CAUSAL && i < first_unmasked {
                let last_seen = Tile::<i32, S![1, M]>::iota() + (i * M + lead) as i32;
                scores = (key_numbers <= last_seen).select(scores, f32::NEG_INFINITY);
            }
            let weights = ((scores - peak) * factor - log_total).exp2_with(Mode::FLUSH);
            value_sums = weights.cast::<T>().mma(d_out, value_sums);
            key_sums = (weights * (d_weights - delta)).cast::<T>().mma(query, key_sums);
        }
    }

    let counts = key_numbers < len as i32;
    dk.store(counts.select(key_sums * (factor * LN_2), 0.0).reshape().cast());
    dv.store(counts.select(value_sums, 0.0).reshape().cast());
}

/// The backward pass of [`attention`](crate::attention) with the same `options`, whose output was `out`.
///
/// The gradients of the keys and values past a sequence's length are zero.
pub fn attention_backward<T: Real + Mma>(
    device: &Device,
    (dq, dk, dv): (
        &mut impl AsTensorMut<T, 4>,
        &mut impl AsTensorMut<T, 4>,
        &mut impl AsTensorMut<T, 4>,
    ),
    (q, k, v): (&impl AsTensor<T, 4>, &impl AsTensor<T, 4>, &impl AsTensor<T, 4>),
    out: &impl AsTensor<T, 4>,
    d_out: &impl AsTensor<T, 4>,
    options: Attention<'_>,
) -> Result<(), Error> {
    let dq = dq.as_tensor_mut();
    let dk = dk.as_tensor_mut();
    let dv = dv.as_tensor_mut();
    let [q, k, v] = [q.as_tensor(), k.as_tensor(), v.as_tensor()];
    let out = out.as_tensor();
    let d_out = d_out.as_tensor();
    let factor = options.check("attention_backward", out, q, k, v)?;
    require!(
        "attention_backward",
        [dq, dk, dv, q, k, d_out],
        [dq.shape(), d_out.shape()] == [q.shape(); 2] => "`dq` and `d_out` must have the shape of `q`",
        [dk.shape(), dv.shape()] == [k.shape(); 2] => "`dk` and `dv` must have the shape of `k`",
    );
    if q.is_empty() {
        return [dk, dv].into_iter().try_for_each(|gradient| gradient.fill(T::ZERO));
    }

    let [batches, heads, queries, size] = q.shape();
    let row = || device.empty([batches, heads, queries]);
    let mut rows = [row()?, row()?, row()?];
    let lengths = options.lengths;
    // Both launches, for blocks that own `$own` rows of `$d` elements, and take `$other` at a time.
    macro_rules! launch {
        ($own:literal, $other:literal, $d:literal, $hints:expr) => {
            if options.causal {
                launch!($own, $other, $d, $hints, true)
            } else {
                launch!($own, $other, $d, $hints, false)
            }
        };
        ($own:literal, $other:literal, $d:literal, $hints:expr, $causal:literal) => {{
            let outs = rows.each_mut().map(|row| row as _);
            let inputs = [q, k, v, out, d_out];
            let first =
                queries_kernel::<T, $own, $other, $d, $causal>(dq, outs, inputs, lengths, factor);
            first.hints($hints).launch(device)?;
            let outs = [dk as _, dv as _];
            let inputs = [q, k, v, d_out];
            let second = keys_kernel::<T, $other, $own, $d, $causal>(
                outs,
                rows.each_ref(),
                inputs,
                lengths,
                factor,
            );
            second.hints($hints).launch(device)
        }};
    }
    // Tensor cores do not multiply `f32`, and large tiles of it only take long to compile.
    let is_f32 = size_of::<T>() > 2;
    match (is_f32, size) {
        (true, ..=64) => launch!(16, 16, 64, Hints::new().worker_warps(8)),
        (true, _) => launch!(16, 16, 256, Hints::new().worker_warps(8)),
        (false, ..=64) => launch!(64, 64, 64, Hints::new().occupancy(2)),
        (false, ..=128) => launch!(128, 64, 128, Hints::new().occupancy(1).worker_warps(8)),
        (false, _) => launch!(64, 32, 256, Hints::new().occupancy(1).worker_warps(8)),
    }
}
