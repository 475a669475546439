//! Flash attention: the softmax is kept up to date as tiles of keys go by, so no scores are stored.
//!
//! A block takes `M` queries of one head, and loops over that head's keys, `N` at a time. For each
//! query it keeps the greatest score so far, the sum of the weights, and the weighted sum of the
//! values. When a tile raises the greatest score, both sums are scaled down to match. At the end, one
//! sum is divided by the other.

use crate::{
    Attention, Real,
    attention_options::check_log_sums,
    gpu::{Generation, Gpu, launch_ranges},
    score_scale::Scale,
};
use cutile_runtime::{AsTensor, AsTensorMut, TensorMut, prelude::*};
use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

/// How many of the queries' `heads` share one of the keys'. It is never 0, so dividing by it needs no check.
#[tile_fn]
pub(crate) fn group_size(heads: usize, key_heads: usize) -> usize {
    (heads / key_heads.max(1)).max(1)
}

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
        let weighed = self.weigh::<T, N>(scores, scale);
        self.sum = weighed.onto(self.sum, values());
    }

    /// The first half of [`add`](Self::add), which leaves `sum` as it is.
    fn weigh<T: Float + Mma, const N: usize>(
        &mut self,
        scores: Tile<f32, S![M, N]>,
        scale: Scale,
    ) -> Weighed<T, M, N> {
        let peak = self.peak.maximum(scores.max::<1>());
        let weights = scale.weights(scores, peak);
        let decay = scale.decay(self.peak, peak);
        self.total = self.total * decay + weights.sum::<1>();
        self.peak = peak;
        Weighed { weights: weights.cast(), decay }
    }

    /// The weighted mean of the values, or zero where there was no key.
    pub(crate) fn mean(self) -> Tile<f32, S![M, D]> {
        // A `select` here would cost `BARE` its overlap.
        self.sum * self.total.maximum(f32::MIN_POSITIVE).recip()
    }

    /// Each query's log-sum-exp, in the two parts that [`attention_with_log_sums`] describes.
    pub(crate) fn log_sums(self, scale: Scale) -> Tile<f32, S![M, 2]> {
        let log_total = (self.total.log2() - scale.excess(self.peak)) * LN_2;
        (Tile::<i32, S![1, 2]>::iota() == 0).select(self.peak, log_total)
    }
}

/// `N` keys whose values have yet to be summed.
#[tile_struct]
#[derive(Clone, Copy)]
struct Weighed<T: Float + Mma, const M: usize, const N: usize> {
    weights: Tile<T, S![M, N]>,
    /// What the sum of all earlier values must be scaled by.
    decay: Tile<f32, S![M, 1]>,
}

#[tile_fn]
impl<T: Float + Mma, const M: usize, const N: usize> Weighed<T, M, N> {
    fn onto<const D: usize>(
        self,
        sum: Tile<f32, S![M, D]>,
        values: Tile<T, S![N, D]>,
    ) -> Tile<f32, S![M, D]> {
        self.weights.mma(values, sum * self.decay)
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
        query.mma(self.keys(j), Tile::zeros())
    }

    /// The keys of tile `j`, as columns.
    fn keys(self, j: usize) -> Tile<T, S![D, N]> {
        let [batch, head] = self.head;
        self.keys.load([batch, head, 0, j]).reshape()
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
/// Nothing does. With no mask and a constant scale, `tileiras` overlaps one tile's softmax with another's
/// product by itself, which is a tenth faster.
const BARE: u8 = 0;
/// The key lies past the end of its sequence.
const PADDED: u8 = 1;
/// That, or it comes after the query.
const CAUSAL: u8 = 2;

/// Attends from one tile of queries to the keys of their sequence. `MASK` is one of the above. With no
/// `scale`, it is the [usual one](usual_scale).
///
/// If it `LAGS`, each tile's values are summed a step late, so that the tensor cores do that during the next
/// tile's softmax. That takes more registers, and `M` must be at most `N`.
///
/// A head of 96 elements is no power of two, and would leave a quarter of each product idle. So it
/// comes in two parts: `D` elements, and the `E` of `out_rest` and of the `rest` of `q`, `k` and `v`.
#[tile_kernel]
#[allow(clippy::too_many_arguments, clippy::type_complexity)]
fn attention_kernel<
    T: Float + Mma,
    const M: usize,
    const N: usize,
    const D: usize,
    const E: usize,
    const MASK: u8,
    const LAGS: bool,
>(
    out: Out<T, S![1, 1, M, D]>,
    q: &Tensor<T, 4>,
    k: &Tensor<T, 4>,
    v: &Tensor<T, 4>,
    scale: Option<f32>,
    lengths: Option<&Tensor<i32, 1>>,
    out_rest: Option<Out<T, S![1, 1, M, E]>>,
    rest: Option<[&Tensor<T, 4>; 3]>,
    log_sums: Option<Out<f32, S![1, 1, M, 2]>>,
) {
    let len = length_of(lengths, k.shape()[2], out.index()[0]);
    let [_, heads, queries, _] = out.shape();
    let key_heads = k.shape()[1];
    let causal = MASK == CAUSAL;
    let ragged = lengths.is_some();
    let [batch, head, i, _] = out.index();
    let heads_per_key_head = group_size(heads, key_heads);
    let key_head = [batch, head / heads_per_key_head];
    let source = Keys::<T, N, D>::new(k, v, key_head);
    let query = q.load_like(&out).reshape::<S![M, D]>();
    let rest = rest.map(|[q, k, v]| {
        let query = q.tiles::<S![1, 1, M, E]>().load(out.index()).reshape::<S![M, E]>();
        (query, Keys::<T, N, E>::new(k, v, key_head))
    });
    let scores_of = |j: usize| {
        let scores = source.scores(query, j);
        let Some((query, source)) = rest else { return scores };
        query.mma(source.keys(j), scores)
    };

    // How many keys a causal mask shows to this tile's first query. The last query of a sequence sees
    // its last key, unless there are more queries than keys.
    let seen_by_first = i * M + (len.max(queries) - queries) + 1;
    let seen_by_all = if causal { len.min(seen_by_first) } else { len };
    let seen_by_any = if causal { len.min(seen_by_first + M - 1) } else { len };
    let usual =
        if rest.is_some() { const { usual_scale(3 * E) } } else { const { usual_scale(D) } };
    let scale = if let Some(scale) = scale { Scale::new(scale) } else { Scale::small(usual) };
    // In tile `j`, the last key that each query may see, and the last key that counts.
    let diagonal =
        |j: usize| Tile::<i32, S![M, 1]>::iota() + (seen_by_first as i32 - 1 - (j * N) as i32);
    let end = |j: usize| Tile::<i32, S![M, 1]>::splat(len as i32 - 1 - (j * N) as i32);
    // With `<` and a count of keys, `tileiras` 13.5.37 schedules the causal loop 2% slower.
    let up_to = |last: Tile<i32, S![M, 1]>, scores: Tile<f32, S![M, N]>| {
        (Tile::<i32, S![1, N]>::iota() <= last).select(scores, f32::NEG_INFINITY)
    };
    // The last query's keys end with the tensor, so the diagonal masks the padding too.
    let masked = |j: usize, scores| up_to(if causal { diagonal(j) } else { end(j) }, scores);
    // Both parts of the sum, with the values of tile `j`.
    let with_values = |sum, sum_rest, weighed: Weighed<T, M, N>, j: usize| {
        let sum = weighed.onto(sum, source.values(j));
        let Some((_, source)) = rest else { return (sum, sum_rest) };
        (sum, weighed.onto(sum_rest, source.values(j)))
    };
    // Unlike `j - 1`, this has a range that proves the checks on indices.
    let before = |j: usize| j.max(1) - 1;

    let tiles = (seen_by_any + N - 1) / N;
    let unmasked = seen_by_all / N;
    let has_masks = causal || (MASK == PADDED && !ragged);
    // A last tile that `len` cuts short may hold anything past it, so it is left for the end.
    let mut taken = if ragged { tiles.min(len / N) } else { tiles };
    let mut partial = Partial::<M, D>::new(scale);
    let mut sum_rest = Tile::<f32, S![M, E]>::zeros();
    if LAGS {
        // A mask in the loop would undo the gain. So one masked tile comes first, and a second is left too.
        taken = taken.min(unmasked + 1);
        if taken > 0 {
            let first = before(taken);
            let scores = if has_masks { masked(first, scores_of(first)) } else { scores_of(first) };
            let mut weighed = partial.weigh(scores, scale);
            for j in 0..first {
                let scores = scores_of(j);
                let late = if j == 0 { first } else { before(j) };
                (partial.sum, sum_rest) = with_values(partial.sum, sum_rest, weighed, late);
                weighed = partial.weigh(scores, scale);
            }
            (partial.sum, sum_rest) = with_values(partial.sum, sum_rest, weighed, before(first));
        }
    } else {
        for j in 0..taken {
            let mut scores = scores_of(j);
            if has_masks && j >= unmasked {
                scores = masked(j, scores);
            }
            let weighed = partial.weigh(scores, scale);
            (partial.sum, sum_rest) = with_values(partial.sum, sum_rest, weighed, j);
        }
    }
    if (ragged || (LAGS && causal)) && taken < tiles {
        let j = before(tiles);
        let last = if causal { diagonal(j).minimum(end(j)) } else { end(j) };
        let weighed = partial.weigh::<T, N>(up_to(last, scores_of(j)), scale);
        if ragged {
            partial.sum = weighed.onto(partial.sum, counted(|| source.values(j), len, j));
            if let Some((_, source)) = rest {
                sum_rest = weighed.onto(sum_rest, counted(|| source.values(j), len, j));
            }
        } else {
            (partial.sum, sum_rest) = with_values(partial.sum, sum_rest, weighed, j);
        }
    }
    out.store(partial.mean().reshape().cast());
    if let Some(out_rest) = out_rest {
        let partial = Partial { peak: partial.peak, total: partial.total, sum: sum_rest };
        out_rest.store(partial.mean().reshape().cast());
    }
    if let Some(log_sums) = log_sums {
        log_sums.store(partial.log_sums(scale).reshape());
    }
}

/// What [`Attention::check`] gives with no scale set, for a `size` that is a power of two or three times one.
const fn usual_scale(size: usize) -> f32 {
    const FRAC_1_SQRT_3: f32 = 0.577_350_26;
    let twos = size.trailing_zeros();
    let odd = if twos % 2 == 1 { FRAC_1_SQRT_2 } else { 1.0 };
    let three = if size.is_power_of_two() { 1.0 } else { FRAC_1_SQRT_3 };
    LOG2_E * odd * three / (1 << (twos / 2)) as f32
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
    let inputs = [q.as_tensor(), k.as_tensor(), v.as_tensor()];
    attend("attention", device, (out.as_tensor_mut(), None), inputs, options)
}

/// [`attention`], which also gives each query's log-sum-exp: the logarithm of its softmax's divisor.
/// [`attention_backward`](crate::attention_backward) is faster with it.
///
/// `log_sums` has the shape `[sequences, heads, tokens, 2]`. A query's two numbers are its greatest dot
/// product `peak`, and `rest = ln Σ exp((product - peak) · scale)`. So its log-sum-exp is
/// `peak · scale + rest`. One `f32` would not do, since beside a very large score it has no digits left
/// for `rest`. For a query that sees no key, `peak` is finite and `rest` is `-inf`.
pub fn attention_with_log_sums<T: Real + Mma>(
    device: &Device,
    (out, log_sums): (&mut impl AsTensorMut<T, 4>, &mut impl AsTensorMut<f32, 4>),
    q: &impl AsTensor<T, 4>,
    k: &impl AsTensor<T, 4>,
    v: &impl AsTensor<T, 4>,
    options: Attention<'_>,
) -> Result<(), Error> {
    let outputs = (out.as_tensor_mut(), Some(log_sums.as_tensor_mut()));
    let inputs = [q.as_tensor(), k.as_tensor(), v.as_tensor()];
    attend("attention_with_log_sums", device, outputs, inputs, options)
}

fn attend<T: Real + Mma>(
    function: &'static str,
    device: &Device,
    (out, mut log_sums): Outputs<'_, T>,
    [q, k, v]: [&Tensor<T, 4>; 3],
    options: Attention<'_>,
) -> Result<(), Error> {
    let scale = options.check(function, out, q, k, v)?;
    if let Some(log_sums) = &log_sums {
        check_log_sums(function, log_sums, q)?;
    }
    let [sequences, heads, queries, _] = q.shape();
    // No tile has fewer queries than this.
    const LEAST_QUERIES: usize = 16;
    launch_ranges(sequences, 1, heads * queries.div_ceil(LEAST_QUERIES)).try_for_each(|range| {
        let [q, k, v] = [q, k, v].map(|tensor| tensor.narrow(0, range.clone()));
        let lengths = options.lengths.map(|all| all.slice(range.clone())).transpose()?;
        let inputs = [&*q?, &*k?, &*v?];
        let call =
            Call { device, inputs, scale, lengths: lengths.as_deref(), causal: options.causal };
        let mut log_sums =
            log_sums.as_mut().map(|all| all.narrow_mut(0, range.clone())).transpose()?;
        let log_sums = log_sums.as_mut().map(AsTensorMut::as_tensor_mut);
        call.launch((out.narrow_mut(0, range)?.as_tensor_mut(), log_sums))
    })
}

/// The result of attention, and the log-sums if they are wanted.
type Outputs<'a, T> = (&'a mut TensorMut<T, 4>, Option<&'a mut TensorMut<f32, 4>>);

/// The arguments of one launch.
struct Call<'a, T> {
    device: &'a Device,
    /// `q`, `k` and `v`.
    inputs: [&'a Tensor<T, 4>; 3],
    scale: f32,
    lengths: Option<&'a Tensor<i32, 1>>,
    causal: bool,
}

impl<T: Real + Mma> Call<'_, T> {
    fn launch(&self, out: Outputs<'_, T>) -> Result<(), Error> {
        let size = self.inputs[0].shape()[3];
        let hints = |occupancy, warps| Hints::new().occupancy(occupancy).worker_warps(warps);
        // Tensor cores do not multiply `f32`, and large tiles of it only take long to compile.
        if const { size_of::<T>() > 2 } {
            return match size {
                ..=64 => self.in_tiles::<16, 16, 64, 32, false>(out, Hints::new(), false),
                _ => self.in_tiles::<16, 16, 256, 128, false>(out, Hints::new(), false),
            };
        }
        // Hopper takes the tiles that are fastest, and the others some that do not spill there.
        use Generation::{Blackwell, Compact, Hopper};
        match (Gpu::of(self.device).generation, size, self.causal) {
            (Hopper, ..=64, true) => {
                self.in_tiles::<64, 64, 64, 32, false>(out, hints(4, 4), false)
            }
            (_, ..=64, _) => {
                self.in_tiles::<64, 128, 64, 32, false>(out, Hints::new().occupancy(2), false)
            }
            (Hopper, ..=96, _) => self.in_tiles::<64, 64, 64, 32, false>(out, hints(3, 4), true),
            (Hopper, ..=128, _) => {
                self.in_tiles::<128, 128, 128, 64, true>(out, hints(1, 8), false)
            }
            (Compact, ..=128, false) => {
                self.in_tiles::<64, 64, 128, 64, false>(out, hints(1, 4), false)
            }
            (Compact, ..=128, true) => {
                self.in_tiles::<32, 64, 128, 64, false>(out, hints(1, 4), false)
            }
            (_, ..=128, _) => self.in_tiles::<128, 128, 128, 64, false>(out, hints(1, 8), false),
            (Hopper, ..) => self.in_tiles::<128, 64, 256, 128, false>(out, hints(1, 8), false),
            (Blackwell, ..) => {
                self.in_tiles::<64, 64, 256, 128, false>(out, Hints::new().occupancy(1), false)
            }
            (Compact, ..) => self.in_tiles::<32, 32, 256, 128, false>(out, hints(1, 4), false),
        }
    }

    /// Launches tiles of `M` queries, `N` keys and `D` elements of a head, and `E` more if it is `in_two_parts`.
    /// [`attention_kernel`] explains `LAGS`.
    fn in_tiles<
        const M: usize,
        const N: usize,
        const D: usize,
        const E: usize,
        const LAGS: bool,
    >(
        &self,
        (out, log_sums): Outputs<'_, T>,
        hints: Hints,
        in_two_parts: bool,
    ) -> Result<(), Error> {
        const { assert!(!LAGS || M <= N) };
        let Self { device, inputs, scale, lengths, causal } = *self;
        let at = out.shape()[3].min(D);
        let (mut out, mut out_rest) = out.split_mut(3, at)?;
        let [q, k, v] = inputs.map(|tensor| tensor.split(3, at));
        let [(q, q_rest), (k, k_rest), (v, v_rest)] = [q?, k?, v?];
        let out_rest = in_two_parts.then_some(&mut out_rest as _);
        let rest = in_two_parts.then_some([&*q_rest, &*k_rest, &*v_rest]);
        let log_sums = log_sums.map(|log_sums| log_sums as _);

        let usual = usual_scale(if in_two_parts { D + E } else { D });
        let is_usual = (scale / usual - 1.0).abs() <= 2.0 * f32::EPSILON;
        let is_bare = !causal && lengths.is_none() && k.shape()[2].is_multiple_of(N) && is_usual;
        // A constant scale is faster only in a loop that has no mask.
        let scale = (!(is_bare || LAGS && is_usual)).then_some(scale);
        macro_rules! masked {
            ($mask:ident, $lags:expr) => {
                attention_kernel::<T, M, N, D, E, $mask, $lags>(
                    &mut out, &q, &k, &v, scale, lengths, out_rest, rest, log_sums,
                )
            };
        }
        let launch = if causal {
            masked!(CAUSAL, LAGS)
        } else if is_bare {
            masked!(BARE, false)
        } else {
            masked!(PADDED, LAGS)
        };
        launch.hints(hints).launch(device)
    }
}
