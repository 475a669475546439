//! Attention over a *packed* batch, whose sequences lie end to end along one axis of tokens.
//!
//! The loop is that of [`attention`](crate::attention). Each sequence's keys and values are narrowed to
//! a tensor of their own, so nothing of a neighbour is ever loaded, be it a NaN or an infinity.

use crate::{Attention, Real, arguments::require, attention::Partial, score_scale::Scale};
use cutile_runtime::{AsTensor, AsTensorMut, prelude::*};

/// Where the sequences of a packed batch lie, and how far back each query sees.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Packed<'a> {
    queries: &'a Tensor<i32, 1>,
    keys: &'a Tensor<i32, 1>,
    window: Option<usize>,
}

impl<'a> Packed<'a> {
    /// Sequence `s` is the tokens `offsets[s]..offsets[s + 1]`, and may be empty. An offset that falls,
    /// or lies past the last token, stops the kernel.
    pub fn new(offsets: &'a impl AsTensor<i32, 1>) -> Self {
        Self { queries: offsets.as_tensor(), keys: offsets.as_tensor(), window: None }
    }

    /// The offsets in `k` and `v`, where they are not those in `q`.
    pub fn keys(self, offsets: &'a impl AsTensor<i32, 1>) -> Self {
        Self { keys: offsets.as_tensor(), ..self }
    }

    /// Each query sees only this many keys, of which its own is the last. The attention must be causal.
    pub fn window(self, keys: usize) -> Self {
        Self { window: Some(keys), ..self }
    }
}

/// No sequence has this many tokens, so positions and their differences fit an `i32`.
const MAX_TOKENS: usize = 1 << 30;

/// The keys that each of `M` queries sees, by their positions in the sequence.
#[tile_struct]
#[derive(Clone, Copy)]
struct Seen<const M: usize> {
    first: Tile<i32, S![M, 1]>,
    last: Tile<i32, S![M, 1]>,
    /// The keys that some query sees, as the first and the one after the last.
    by_any: [i32; 2],
    /// Likewise, those that all of them see.
    by_all: [i32; 2],
}

#[tile_fn]
impl<const M: usize> Seen<M> {
    fn all(keys: i32) -> Self {
        Self {
            first: Tile::zeros(),
            last: Tile::zeros() + (keys - 1),
            by_any: [0, keys],
            by_all: [0, keys],
        }
    }

    /// Where the first of the queries belongs to the key `own`, and the others to those after it.
    fn causal(keys: i32, own: i32, window: Option<i32>) -> Self {
        let each_own = Tile::<i32, S![M, 1]>::iota() + own;
        let last_own = own + (M - 1) as i32;
        let mut seen = Self::all(keys);
        seen.last = each_own.minimum(keys - 1);
        seen.by_any[1] = keys.min(last_own + 1);
        seen.by_all[1] = keys.min(own + 1);
        if let Some(window) = window {
            seen.first = each_own - (window - 1);
            seen.by_any[0] = (own - (window - 1)).max(0);
            seen.by_all[0] = last_own - (window - 1);
        }
        seen
    }
}

#[tile_kernel]
#[allow(clippy::too_many_arguments)]
fn packed_kernel<
    T: Float + Mma,
    const M: usize,
    const N: usize,
    const D: usize,
    const CAUSAL: bool,
>(
    out: Dealt<T, S![M, 1, D]>,
    q: &Tensor<T, 3>,
    k: &Tensor<T, 3>,
    v: &Tensor<T, 3>,
    query_offsets: &Tensor<i32, 1>,
    key_offsets: &Tensor<i32, 1>,
    scale: f32,
    window: Option<i32>,
) {
    let heads_per_key_head = (q.shape()[1] / k.shape()[1].max(1)).max(1);
    let scale = Scale::new(scale);
    for (sequence, rows, out) in out.segments(query_offsets) {
        let [i, head, _] = out.index();
        let key_head = head / heads_per_key_head;
        let query = q.narrow(0, rows).load_like(&out).reshape::<S![M, D]>();

        let own_keys = key_offsets.at([sequence])..key_offsets.at([sequence + 1]);
        let k = k.narrow(0, own_keys);
        let len = k.shape()[0];
        // The mask covers the padding, so it needs none of its own.
        let keys = k.permute([1, 2, 0]).tiles::<S![1, D, N]>().pad(Padding::Zero).latency(2);
        let values = v.narrow(0, own_keys).tiles::<S![N, 1, D]>().pad(Padding::Zero).latency(4);

        // The last query belongs to the last key, unless there are more queries than keys.
        let queries = out.shape()[0];
        let own = i * M + (len.max(queries) - queries);
        let seen = if CAUSAL {
            Seen::<M>::causal(len as i32, own as i32, window)
        } else {
            Seen::all(len as i32)
        };

        let mut partial = Partial::<M, D>::new(scale);
        let [start, end] = seen.by_any.map(|key| key as usize);
        for j in start / N..(end + N - 1) / N {
            let mut scores = query.matmul(keys.load([key_head, 0, j]).reshape::<S![D, N]>());
            let first_key = (j * N) as i32;
            if first_key < seen.by_all[0] || first_key + N as i32 > seen.by_all[1] {
                let positions = Tile::<i32, S![1, N]>::iota() + first_key;
                scores = ((seen.first <= positions) & (positions <= seen.last))
                    .select(scores, f32::NEG_INFINITY);
            }
            partial.add(scores, scale, || values.load([j, key_head, 0]).reshape::<S![N, D]>());
        }
        out.store(partial.mean().reshape().cast());
    }
}

/// [`attention`](crate::attention) within each sequence of a packed batch. The tensors have the shape
/// `[tokens, heads, size]`, and `packed` says where each sequence lies in them.
///
/// The offsets are read on the device, so a captured graph serves any batch of as many tokens. Rows of
/// `out` that are in no sequence keep their values. [`Attention::lengths`] does not apply.
pub fn packed_attention<T: Real + Mma>(
    device: &Device,
    out: &mut impl AsTensorMut<T, 3>,
    q: &impl AsTensor<T, 3>,
    k: &impl AsTensor<T, 3>,
    v: &impl AsTensor<T, 3>,
    packed: Packed<'_>,
    options: Attention<'_>,
) -> Result<(), Error> {
    let out = out.as_tensor_mut();
    let q = q.as_tensor();
    let k = k.as_tensor();
    let v = v.as_tensor();
    let Packed { queries: query_offsets, keys: key_offsets, window } = packed;
    let [tokens, heads, size] = q.shape();
    let [keys, key_heads, key_size] = k.shape();
    require!(
        "packed_attention",
        [out, q, k, v, query_offsets, key_offsets],
        out.shape() == q.shape() => "`q` and `out` must have the same shape",
        k.shape() == v.shape() => "`k` and `v` must have the same shape",
        key_size == size && size <= 256 => "the heads of `q` and `k` must have one size, of at most 256",
        heads.is_multiple_of(key_heads) => "the heads of `q` must be a multiple of those of `k`",
        tokens.max(keys) < MAX_TOKENS => "a batch must have fewer than 2^30 tokens",
        query_offsets.len() == key_offsets.len() => "queries and keys must have as many offsets",
        options.lengths.is_none() => "the offsets give the lengths, so leave `lengths` out",
        window.is_none_or(|keys| keys > 0 && options.causal) => "a window needs `causal`, and at least one key",
    );
    let scale = options.exponent_scale("packed_attention", size)?;
    let window = window.map(|keys| keys.min(MAX_TOKENS) as i32);
    // The launch for tiles of `$m` queries, `$n` keys and `$d` elements of a head.
    macro_rules! tiled {
        ($m:literal, $n:literal, $d:literal, $hints:expr) => {
            if options.causal {
                packed_kernel::<T, $m, $n, $d, true>(
                    out,
                    q,
                    k,
                    v,
                    query_offsets,
                    key_offsets,
                    scale,
                    window,
                )
            } else {
                packed_kernel::<T, $m, $n, $d, false>(
                    out,
                    q,
                    k,
                    v,
                    query_offsets,
                    key_offsets,
                    scale,
                    None,
                )
            }
            .hints($hints)
        };
    }
    let is_f32 = size_of::<T>() > 2;
    match (is_f32, size) {
        (true, ..=64) => tiled!(16, 16, 64, Hints::new().worker_warps(8)),
        (true, _) => tiled!(16, 16, 256, Hints::new().worker_warps(8)),
        (false, ..=64) => tiled!(64, 64, 64, Hints::new().occupancy(3)),
        (false, ..=128) => tiled!(64, 128, 128, Hints::new().occupancy(2)),
        (false, _) => tiled!(64, 64, 256, Hints::new().occupancy(1)),
    }
    .launch(device)
}
