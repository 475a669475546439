//! Attention for one new token of each sequence, in [pieces](crate::pieces) unless there are enough heads
//! to fill the GPU, or so few keys that another launch would cost more than it saves.

use crate::{
    Attention, Real,
    attention::{Keys, Partial, length_of},
    gpu::{Gpu, LAUNCH_TIME, launch_ranges},
    pieces::{GROUP, attend_to_piece, store_piece},
    score_scale::Scale,
};
use cutile_runtime::{AsTensor, AsTensorMut, TensorMut, prelude::*};

/// The blocks that a multiprocessor runs at once.
const OCCUPANCY: usize = 2;
/// The pieces that one tile of [`merge_kernel`] holds.
const MERGED: usize = 32;

/// Attends from tile `i` of a key head's queries to piece `split`, out of `splits`, of its keys.
#[tile_fn]
fn attend<T: Float + Mma, const N: usize, const D: usize>(
    [q, k, v]: [&Tensor<T, 4>; 3],
    lengths: Option<&Tensor<i32, 1>>,
    scale: f32,
    [batch, head, i]: [usize; 3],
    piece: [usize; 2],
) -> Partial<GROUP, D> {
    let len = length_of(lengths, k.shape()[2], batch);
    let source = Keys::<T, N, D>::new(k, v, [batch, head]);
    let query = q.tiles::<S![1, 1, GROUP, D]>().load([batch, head, i, 0]).reshape::<S![GROUP, D]>();
    let scores = |j: usize| source.scores(query, j);
    attend_to_piece(piece, len, scale, scores, |j: usize| source.values(j))
}

/// Attends to all of a sequence's keys.
#[tile_kernel]
fn whole_kernel<T: Float + Mma, const N: usize, const D: usize>(
    out: Out<T, S![1, 1, GROUP, D]>,
    inputs: [&Tensor<T, 4>; 3],
    lengths: Option<&Tensor<i32, 1>>,
    scale: f32,
) {
    let [batch, head, i, _] = out.index();
    let partial = attend::<T, N, D>(inputs, lengths, scale, [batch, head, i], [0, 1]);
    out.tma(false).store(partial.mean().reshape().cast());
}

/// Attends to one piece of a sequence's keys.
#[tile_kernel]
fn split_kernel<T: Float + Mma, const N: usize, const D: usize>(
    means: Out<f32, S![1, 1, 1, GROUP, D]>,
    peaks_and_totals: Band<f32, S![1, 1, 1, GROUP, 1], 4>,
    inputs: [&Tensor<T, 4>; 3],
    lengths: Option<&Tensor<i32, 1>>,
    scale: f32,
) {
    let [batch, head, split, i, _] = means.index();
    let piece = [split, means.shape()[2]];
    let partial = attend::<T, N, D>(inputs, lengths, scale, [batch, head, i], piece);
    store_piece(means, peaks_and_totals, partial.mean(), partial);
}

/// The mean of any number of pieces' means, each weighted by its total under the greatest of their peaks.
#[tile_kernel]
fn merge_kernel<T: Float, const D: usize>(
    out: Out<T, S![1, 1, 1, D]>,
    means: &Tensor<f32, 5>,
    peaks_and_totals: &Tensor<f32, 5>,
    scale: f32,
) {
    let [batch, head, i, j] = out.index();
    let scale = Scale::new(scale);
    let means = means.tiles::<S![1, 1, MERGED, 1, D]>().pad(Padding::Zero);
    let pairs = peaks_and_totals.tiles::<S![1, 1, MERGED, 1, 1]>();
    // Each row of these merges the pieces that pass through it.
    let mut peak = Tile::<f32, S![MERGED, 1]>::splat(scale.lowest);
    let mut total = Tile::<f32, S![MERGED, 1]>::zeros();
    let mut sum = Tile::<f32, S![MERGED, D]>::zeros();
    for k in 0..means.count(2) {
        let peaks = pairs.pad(Padding::NegInf).load([batch, head, k, i, 0]).reshape();
        let totals =
            pairs.pad(Padding::Zero).load([batch, head, k, i, 1]).reshape::<S![MERGED, 1]>();
        let raised = peak.maximum(peaks);
        let decay = scale.decay(peak, raised);
        let weights = totals * scale.decay(peaks, raised);
        sum = sum * decay + means.load([batch, head, k, i, j]).reshape::<S![MERGED, D]>() * weights;
        total = total * decay + weights;
        peak = raised;
    }
    let decay = scale.decay::<MERGED>(peak, peak.max::<0>().broadcast());
    let mean = (sum * decay).sum::<0>() / (total * decay).sum::<0>().maximum(f32::MIN_POSITIVE);
    out.store(mean.reshape().cast());
}

/// Into how many pieces to split the keys, where unsplit they take so many `blocks` of `tiles` tiles each.
fn quickest_splits(gpu: Gpu, blocks: usize, tiles: usize, tile_bytes: usize) -> usize {
    // From a block's start to its first keys, and from its last to its end, in nanoseconds.
    const BLOCK_TIME: f64 = 1500.0;
    let resident = gpu.multiprocessors * OCCUPANCY;
    let time = |splits: usize| {
        let piece_bytes = (tiles.div_ceil(splits) * tile_bytes) as f64;
        let wave = |blocks: usize| {
            BLOCK_TIME + gpu.memory_time(blocks as f64 * piece_bytes, blocks as f64 / 2.0)
        };
        let whole_waves = (blocks * splits - 1) / resident;
        let last_wave = blocks * splits - whole_waves * resident;
        whole_waves as f64 * wave(resident)
            + wave(last_wave)
            + if splits > 1 { LAUNCH_TIME } else { 0.0 }
    };
    // The best split fills its last wave. Beyond a few waves, that no longer matters.
    let filling = (0..=3).map(|waves| (waves * resident / blocks).min(tiles).max(1));
    filling.min_by(|&a, &b| time(a).total_cmp(&time(b))).unwrap_or(1)
}

/// Launches tiles of `N` keys and `D` elements of a head. `out` and `q` have an axis for the key heads.
fn decode_in_tiles<T: Real + Mma, const N: usize, const D: usize>(
    device: &Device,
    out: &mut TensorMut<T, 4>,
    inputs: [&Tensor<T, 4>; 3],
    lengths: Option<&Tensor<i32, 1>>,
    scale: f32,
) -> Result<(), Error> {
    let [batches, key_heads, group, size] = out.shape();
    let blocks = batches * key_heads * group.div_ceil(GROUP);
    let tiles = inputs[1].shape()[2].div_ceil(N);
    let splits = quickest_splits(Gpu::of(device), blocks, tiles, 2 * N * size * size_of::<T>());
    let hints = Hints::new().occupancy(OCCUPANCY);
    if splits == 1 {
        return whole_kernel::<T, N, D>(out, inputs, lengths, scale).hints(hints).launch(device);
    }
    let mut means = device.empty([batches, key_heads, splits, group, size])?;
    let mut peaks_and_totals = device.empty([batches, key_heads, splits, group, 2])?;
    split_kernel::<T, N, D>(&mut means, &mut peaks_and_totals, inputs, lengths, scale)
        .hints(hints)
        .launch(device)?;
    merge_kernel::<T, 32>(out, &means, &peaks_and_totals, scale).launch(device)
}

/// [`attention`](crate::attention) for one query of each sequence, over a cache of keys.
///
/// `out` and `q` are `[sequences, heads, size]`, and `k` and `v` are `[sequences, key heads, capacity, size]`.
/// [`Attention::lengths`] are read on the device, so a captured graph serves every step.
/// [`Attention::causal`] changes nothing, since the query is the last.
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
    let [batches, key_heads, _, size] = k.shape();
    let group = q.shape()[1] / key_heads.max(1);
    let grouped = [batches, key_heads, group, size];
    let mut out = out.reshape_mut(grouped)?;
    let q = q.reshape(grouped)?;
    if out.is_empty() {
        return Ok(());
    }
    let is_f32 = size_of::<T>() > 2;
    let decode = match (is_f32, size) {
        (true, ..=64) => decode_in_tiles::<T, 16, 64>,
        (true, _) => decode_in_tiles::<T, 16, 256>,
        (false, ..=64) => decode_in_tiles::<T, 64, 64>,
        (false, ..=128) => decode_in_tiles::<T, 64, 128>,
        (false, _) => decode_in_tiles::<T, 32, 256>,
    };
    launch_ranges(batches, 1, key_heads * group.div_ceil(GROUP)).try_for_each(|range| {
        let [q, k, v] = [&*q, k, v].map(|tensor| tensor.narrow(0, range.clone()));
        let lengths = options.lengths.map(|all| all.slice(range.clone())).transpose()?;
        let mut out = out.view_mut().narrow_mut(0, range)?;
        decode(device, out.as_tensor_mut(), [&*q?, &*k?, &*v?], lengths.as_deref(), scale)
    })
}
