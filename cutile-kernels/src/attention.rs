//! Flash attention: the softmax is kept up to date as tiles of keys go by, so no scores are stored.
//!
//! A block takes `M` queries of one head, and loops over that head's keys, `N` at a time. For each
//! query it keeps the greatest score so far, the sum of the weights, and the weighted sum of the
//! values. When a tile raises the greatest score, both sums are scaled down to match. At the end, one
//! sum is divided by the other.

use crate::{Attention, Real, score_scale::Scale};
use cutile_runtime::{AsTensor, AsTensorMut, prelude::*};
use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

/// The attention of `M` queries over the keys so far, for heads of up to `D` elements.
#[tile_struct]
#[derive(Clone, Copy)]
pub(crate) struct Partial<const M: usize, const D: usize> {
    /// The greatest score, before it is scaled.
    pub(crate) peak: Tile<f32, S![M, 1]>,
    /// The sum of the weights, each relative to the peak.
    pub(crate) total: Tile<f32, S![M, 1]>,
    /// The sum of the values under those weights.
    pub(crate) sum: Tile<f32, S![M, D]>,
}

#[tile_fn]
impl<const M: usize, const D: usize> Partial<M, D> {
    pub(crate) fn new(scale: Scale) -> Self {
        Self { peak: Tile::splat(scale.lowest), total: Tile::zeros(), sum: Tile::zeros() }
    }

    /// Takes in `N` more keys. `values` loads their values, at the point where they are needed.
    pub(crate) fn add<T: Float + Mma, const N: usize>(
        &mut self,
        scores: Tile<f32, S![M, N]>,
        scale: Scale,
        values: impl Fn() -> Tile<T, S![N, D]>,
    ) {
        let peak = self.peak.maximum(scores.max::<1>());
        let weights = scale.weights(scores, peak);
        let decay = scale.decay(self.peak, peak);
        self.total = self.total * decay + weights.sum::<1>();
        self.sum = weights.cast::<T>().mma(values(), self.sum * decay);
        self.peak = peak;
    }

    /// The weighted mean of the values, or zero where there was no key.
    pub(crate) fn mean(self) -> Tile<f32, S![M, D]> {
        // A `select` here would cost `BARE` its overlap.
        self.sum * self.total.maximum(f32::MIN_POSITIVE).recip()
    }
}

/// The keys and values of one head, in tiles of `N`.
#[tile_struct]
#[derive(Clone, Copy)]
pub(crate) struct Keys<T: Float + Mma, const N: usize, const D: usize> {
    keys: Tiles<T, S![1, 1, D, N]>,
    values: Tiles<T, S![1, 1, N, D]>,
    /// The number of the sequence, and of the head within it.
    head: [usize; 2],
}

#[tile_fn]
impl<T: Float + Mma, const N: usize, const D: usize> Keys<T, N, D> {
    pub(crate) fn new(k: &Tensor<T, 4>, v: &Tensor<T, 4>, head: [usize; 2]) -> Self {
        // The kernels mask by the length, which covers the padding, so it needs no mask of its own.
        let keys = k.transpose().tiles().pad(Padding::Zero).latency(2);
        let values = v.tiles().pad(Padding::Zero).latency(4);
        Self { keys, values, head }
    }

    /// The dot product of each query with each key of tile `j`.
    pub(crate) fn scores<const M: usize>(
        self,
        query: Tile<T, S![M, D]>,
        j: usize,
    ) -> Tile<f32, S![M, N]> {
        let [batch, head] = self.head;
        let keys = self.keys.load([batch, head, 0, j]).reshape::<S![D, N]>();
        query.mma(keys, Tile::zeros())
    }

    /// The values of tile `j`.
    pub(crate) fn values(self, j: usize) -> Tile<T, S![N, D]> {
        let [batch, head] = self.head;
        self.values.load([batch, head, j, 0]).reshape()
    }
}

/// Loads tile `j` of the values, with zeros past `len`: a weight of zero would not hide a NaN there.
/// They then pass through registers, which is too slow for any tile but the last.
#[tile_fn]
pub(crate) fn counted<T: Float, const N: usize, const D: usize>(
    values: impl Fn() -> Tile<T, S![N, D]>,
    len: usize,
    j: usize,
) -> Tile<T, S![N, D]> {
    let counts = Tile::<i32, S![N, 1]>::iota() < (len - j * N).min(N) as i32;
    counts.select(values(), T::ZERO)
}

/// The number of keys of a sequence, in a cache that has room for `keys`. With no `lengths`, it is full.
#[tile_fn]
pub(crate) fn length_of(lengths: Option<&Tensor<i32, 1>>, keys: usize, batch: usize) -> usize {
    let Some(lengths) = lengths else { return keys };
    let len = lengths.at([batch]);
    assert!(len as usize <= keys, "a length must be from 0 to the number of keys in `k`");
    // This tells the compiler its range, which decides the checks on indices.
    (len.max(0) as usize).min(keys)
}

// What may keep a query from a key of a tile.
/// Nothing does, and the scale is [`usual_scale`]. Only with no mask and a constant scale does `tileiras`
/// overlap one tile's softmax with the next one's product, which is a tenth faster.
const BARE: u8 = 0;
/// The key lies past the end of its sequence.
const PADDED: u8 = 1;
/// That, or it comes after the query.
const CAUSAL: u8 = 2;

/// Attends from one tile of queries to the keys of their sequence. `MASK` is one of the above.
#[tile_kernel]
fn attention_kernel<
    T: Float + Mma,
    const M: usize,
    const N: usize,
    const D: usize,
    const MASK: u8,
>(
    out: Out<T, S![1, 1, M, D]>,
    q: &Tensor<T, 4>,
    k: &Tensor<T, 4>,
    v: &Tensor<T, 4>,
    scale: f32,
    lengths: Option<&Tensor<i32, 1>>,
) {
    let len = length_of(lengths, k.shape()[2], out.index()[0]);
    let [_, heads, queries, _] = out.shape();
    let key_heads = k.shape()[1];
    let causal = MASK == CAUSAL;
    let ragged = lengths.is_some();
    let [batch, head, i, _] = out.index();
    let heads_per_key_head = (heads / key_heads.max(1)).max(1);
    let source = Keys::<T, N, D>::new(k, v, [batch, head / heads_per_key_head]);
    let query = q.load_like(&out).reshape::<S![M, D]>();

    // How many keys a causal mask shows to this tile's first query. The last query of a sequence sees
    // its last key, unless there are more queries than keys.
    let seen_by_first = i * M + (len.max(queries) - queries) + 1;
    let seen_by_all = if causal { len.min(seen_by_first) } else { len };
    let seen_by_any = if causal { len.min(seen_by_first + M - 1) } else { len };
    let scale =
        if MASK == BARE { Scale::small(const { usual_scale(D) }) } else { Scale::new(scale) };
    // In tile `j`, the last key that each query may see, and the last key that counts.
    let diagonal =
        |j: usize| Tile::<i32, S![M, 1]>::iota() + (seen_by_first as i32 - 1 - (j * N) as i32);
    let end = |j: usize| Tile::<i32, S![M, 1]>::splat(len as i32 - 1 - (j * N) as i32);
    // With `<` and a count of keys, `tileiras` 13.5.37 schedules the causal loop 2% slower.
    let up_to = |last: Tile<i32, S![M, 1]>, scores: Tile<f32, S![M, N]>| {
        (Tile::<i32, S![1, N]>::iota() <= last).select(scores, f32::NEG_INFINITY)
    };

    let tiles = (seen_by_any + N - 1) / N;
    // A last tile that `len` cuts short may hold anything past it, so it is taken after the loop.
    let looped = if ragged { tiles.min(len / N) } else { tiles };
    let masks_in_loop = causal || (MASK == PADDED && !ragged);
    let mut partial = Partial::new(scale);
    for j in 0..looped {
        let mut scores = source.scores(query, j);
        if masks_in_loop && j >= seen_by_all / N {
            // The last query's keys end with the tensor, so the diagonal masks the padding too.
            scores = up_to(if causal { diagonal(j) } else { end(j) }, scores);
        }
        partial.add(scores, scale, || source.values(j));
    }
    if ragged && looped < tiles {
        let last = if causal { diagonal(looped).minimum(end(looped)) } else { end(looped) };
        let scores = up_to(last, source.scores(query, looped));
        partial.add(scores, scale, || counted(|| source.values(looped), len, looped));
    }
    out.store(partial.mean().reshape().cast());
}

/// What [`Attention::check`] gives with no scale set, for a `size` that is a power of two.
const fn usual_scale(size: usize) -> f32 {
    let odd = if size.ilog2() % 2 == 1 { FRAC_1_SQRT_2 } else { 1.0 };
    LOG2_E * odd / (1 << (size.ilog2() / 2)) as f32
}

/// `out = softmax(q × kᵀ · scale) × v`, for tensors of shape `[sequences, heads, tokens, size]`.
///
/// `k` and `v` may have fewer heads than `q`, each of which then serves a group. A head has at most
/// 256 elements. A query that sees no key gives zeros.
pub fn attention<T: Real + Mma>(
    device: &Device,
    out: &mut impl AsTensorMut<T, 4>,
    q: &impl AsTensor<T, 4>,
    k: &impl AsTensor<T, 4>,
    v: &impl AsTensor<T, 4>,
    options: Attention<'_>,
) -> Result<(), Error> {
    let out = out.as_tensor_mut();
    let q = q.as_tensor();
    let k = k.as_tensor();
    let v = v.as_tensor();
    let size = q.shape()[3];
    let scale = options.check("attention", out, q, k, v)?;
    let lengths = options.lengths;
    let is_usual = |size| (scale / usual_scale(size) - 1.0).abs() <= 2.0 * f32::EPSILON;
    // The launch for tiles of `$m` queries, `$n` keys and `$d` elements of a head.
    macro_rules! tiled {
        ($m:literal, $n:literal, $d:literal, $hints:expr) => {
            if options.causal {
                attention_kernel::<T, $m, $n, $d, CAUSAL>(out, q, k, v, scale, lengths)
            } else if lengths.is_none() && k.shape()[2].is_multiple_of($n) && is_usual($d) {
                attention_kernel::<T, $m, $n, $d, BARE>(out, q, k, v, scale, lengths)
            } else {
                attention_kernel::<T, $m, $n, $d, PADDED>(out, q, k, v, scale, lengths)
            }
            .hints($hints)
        };
    }
    // Tensor cores do not multiply `f32`, and large tiles of it only take long to compile.
    let is_f32 = size_of::<T>() > 2;
    match (is_f32, size) {
        (true, ..=64) => tiled!(16, 16, 64, Hints::new()),
        (true, _) => tiled!(16, 16, 256, Hints::new()),
        (false, ..=64) => tiled!(64, 128, 64, Hints::new().occupancy(2)),
        (false, ..=128) => tiled!(128, 128, 128, Hints::new().occupancy(1).worker_warps(8)),
        (false, _) => tiled!(64, 64, 256, Hints::new().occupancy(1)),
    }
    .launch(device)
}
