//! Attention for one new token of each sequence. Too few heads would leave most of a GPU idle, so the
//! keys are split among blocks, and a second kernel merges their results.

use crate::{
    Attention, Real,
    attention::{Keys, Partial, length_of},
    score_scale::Scale,
};
use cutile_runtime::{AsTensor, AsTensorMut, prelude::*};

/// Query heads of one key head that a block takes together, as the rows of a matrix.
const GROUP: usize = 16;
/// The most pieces that the keys of a sequence are split into.
const MAX_SPLITS: usize = 32;

/// Attends to one piece of a sequence's keys. The axes of `means` are sequence, key head, split,
/// query head and element. `peaks_and_totals` has those two in place of the elements.
///
/// The peak and the total stay apart: in `peak + total.log2()`, a great peak would round the total away.
#[tile_kernel]
fn split_kernel<T: Float + Mma, const N: usize, const D: usize>(
    means: Out<f32, S![1, 1, 1, GROUP, D]>,
    peaks_and_totals: Band<f32, S![1, 1, 1, GROUP, 1], 4>,
    q: &Tensor<T, 4>,
    k: &Tensor<T, 4>,
    v: &Tensor<T, 4>,
    lengths: Option<&Tensor<i32, 1>>,
    scale: f32,
) {
    let len = length_of(lengths, k.shape()[2], means.index()[0]);
    let splits = means.shape()[2];
    let [batch, head, split, i, _] = means.index();
    let source = Keys::<T, N, D>::new(k, v, [batch, head], len);
    let query = q.tiles::<S![1, 1, GROUP, D]>().load([batch, head, i, 0]).reshape::<S![GROUP, D]>();

    // This block takes the tiles from `start` to `end`.
    let tiles = (len + N - 1) / N;
    let tiles_per_split = tiles.div_ceil(splits);
    let start = split * tiles_per_split;
    let end = ((split + 1) * tiles_per_split).min(tiles);
    let whole_tiles = len / N;

    let scale = Scale::new(scale);
    let mut partial = Partial::new(scale);
    for j in start..end.min(whole_tiles) {
        partial.add(source.scores(query, j), scale, || source.values(j));
    }
    // After the whole tiles may come one that `len` cuts short. Only one block has it.
    let last = whole_tiles;
    if start <= last && last < end {
        let counts = Tile::<i32, S![1, N]>::iota() < (len % N) as i32;
        let scores = counts.select(source.scores(query, last), f32::NEG_INFINITY);
        partial.add(scores, scale, || source.counted_values(last));
    }
    means.tma(false).store(partial.mean().reshape());
    peaks_and_totals.tile(0).tma(false).store(partial.peak.reshape());
    peaks_and_totals.tile(1).tma(false).store(partial.total.reshape());
}

/// The mean of the pieces' means, each weighted by its total under the greatest of their peaks.
#[tile_kernel]
fn merge_kernel<T: Float, const D: usize>(
    out: Out<T, S![1, 1, 1, D]>,
    means: &Tensor<f32, 5>,
    peaks_and_totals: &Tensor<f32, 5>,
    scale: f32,
) {
    let [batch, head, i, _] = out.index();
    let pairs = peaks_and_totals.tiles::<S![1, 1, MAX_SPLITS, 1, 1]>();
    let peaks =
        pairs.pad(Padding::NegInf).load([batch, head, 0, i, 0]).reshape::<S![MAX_SPLITS, 1]>();
    let totals =
        pairs.pad(Padding::Zero).load([batch, head, 0, i, 1]).reshape::<S![MAX_SPLITS, 1]>();
    let means = means
        .tiles::<S![1, 1, MAX_SPLITS, 1, D]>()
        .pad(Padding::Zero)
        .load([batch, head, 0, i, 0])
        .reshape::<S![MAX_SPLITS, D]>();
    let weights =
        totals * Scale::new(scale).decay::<MAX_SPLITS>(peaks, peaks.max::<0>().broadcast());
    let mean = (means * weights).sum::<0>() / weights.sum::<0>().maximum(f32::MIN_POSITIVE);
    out.store(mean.reshape().cast());
}

/// [`attention`](crate::attention) for one query of each sequence, over a cache of keys.
///
/// `out` and `q` are `[sequences, heads, size]`, and `k` and `v` are `[sequences, key heads, capacity, size]`.
/// [`Attention::lengths`] are read on the device, so a captured graph serves every step.
/// [`Attention::causal`] changes nothing, since the query is the last. The pieces' results take up to
/// 32 times `out`'s elements in `f32` while it runs.
pub fn decode_attention<T: Real + Mma>(
    device: &Device,
    out: &mut impl AsTensorMut<T, 3>,
    q: &impl AsTensor<T, 3>,
    k: &impl AsTensor<T, 4>,
    v: &impl AsTensor<T, 4>,
    options: Attention<'_>,
) -> Result<(), Error> {
    let out = out.as_tensor_mut();
    let q = q.as_tensor();
    let k = k.as_tensor();
    let v = v.as_tensor();
    let scale = options.check("decode_attention", out, q, k, v)?;
    let [batches, key_heads, capacity, size] = k.shape();
    let group = q.shape()[1] / key_heads.max(1);
    let grouped = [batches, key_heads, group, size];
    let mut out = out.reshape_mut(grouped)?;
    let q = q.reshape(grouped)?;
    if out.is_empty() {
        return Ok(());
    }
    // Enough pieces to give each multiprocessor two blocks, of at least 64 keys each.
    let splits = (2 * device.multiprocessors())
        .div_ceil(batches * key_heads)
        .min(capacity.div_ceil(64))
        .clamp(1, MAX_SPLITS);
    let mut means = device.zeros([batches, key_heads, splits, group, size])?;
    let mut peaks_and_totals = device.zeros([batches, key_heads, splits, group, 2])?;
    // Both launches, for tiles of `$n` keys and `$d` elements of a head.
    macro_rules! tiled {
        ($n:literal, $d:literal) => {{
            let pairs = &mut peaks_and_totals;
            split_kernel::<T, $n, $d>(&mut means, pairs, &q, k, v, options.lengths, scale)
                .launch(device)?;
            merge_kernel::<T, $d>(&mut out, &means, &peaks_and_totals, scale).launch(device)
        }};
    }
    let is_f32 = size_of::<T>() > 2;
    match (is_f32, size) {
        (true, ..=64) => tiled!(16, 64),
        (true, _) => tiled!(16, 256),
        (false, ..=64) => tiled!(64, 64),
        (false, ..=128) => tiled!(64, 128),
        (false, _) => tiled!(32, 256),
    }
}
