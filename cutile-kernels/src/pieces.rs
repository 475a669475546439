//! Decoding has one query for each head, and too few heads would leave most of a GPU idle. So each
//! sequence's keys are split into *pieces*, one for each block, and a second kernel merges their results.

use crate::{
    Real,
    attention::{Partial, counted},
    score_scale::Scale,
};
use cutile_runtime::{AsTensorMut, prelude::*};

/// Query heads of one key head that a block takes together, as the rows of a matrix.
pub(crate) const GROUP: usize = 16;
/// The most pieces that the keys of a sequence are split into.
const MAX_SPLITS: usize = 32;

/// The results of all pieces.
pub(crate) struct Pieces {
    /// The axes are sequence, key head, piece, query head and element.
    pub(crate) means: Tensor<f32, 5>,
    /// Has those two in place of the elements. They stay apart: in `peak + total.log2()`, a great peak
    /// would round the total away.
    pub(crate) peaks_and_totals: Tensor<f32, 5>,
}

impl Pieces {
    /// For queries of the shape `[sequences, key heads, query heads of each, size]`, and sequences of up
    /// to `capacity` keys.
    pub(crate) fn new(
        device: &Device,
        queries: [usize; 4],
        capacity: usize,
    ) -> Result<Self, Error> {
        let [batches, key_heads, group, size] = queries;
        // Enough pieces to give each multiprocessor two blocks, of at least 64 keys each.
        let splits = (2 * device.multiprocessors())
            .div_ceil(batches * key_heads)
            .min(capacity.div_ceil(64))
            .clamp(1, MAX_SPLITS);
        Ok(Self {
            means: device.zeros([batches, key_heads, splits, group, size])?,
            peaks_and_totals: device.zeros([batches, key_heads, splits, group, 2])?,
        })
    }

    pub(crate) fn merge<T: Real, const D: usize>(
        &self,
        device: &Device,
        out: &mut impl AsTensorMut<T, 4>,
        scale: f32,
    ) -> Result<(), Error> {
        merge_kernel::<T, D>(out.as_tensor_mut(), &self.means, &self.peaks_and_totals, scale)
            .launch(device)
    }
}

/// Attends to piece `split`, out of `splits`, of a sequence of `len` keys. `scores` and `values` give those of
/// a tile of `N` keys, and may hold anything past the sequence's end.
#[tile_fn]
pub(crate) fn attend_to_piece<T: Float + Mma, const N: usize, const D: usize>(
    [split, splits]: [usize; 2],
    len: usize,
    scale: f32,
    scores: impl Fn(usize) -> Tile<f32, S![GROUP, N]>,
    values: impl Fn(usize) -> Tile<T, S![N, D]>,
) -> Partial<GROUP, D> {
    // This piece is the tiles from `start` to `end`.
    let tiles = (len + N - 1) / N;
    let tiles_per_split = tiles.div_ceil(splits);
    let start = split * tiles_per_split;
    let end = ((split + 1) * tiles_per_split).min(tiles);
    let whole_tiles = len / N;

    let scale = Scale::new(scale);
    let mut partial = Partial::new(scale);
    for j in start..end.min(whole_tiles) {
        partial.add(scores(j), scale, || values(j));
    }
    // After the whole tiles may come one that `len` cuts short. Only one block has it.
    let last = whole_tiles;
    if start <= last && last < end {
        let counts = Tile::<i32, S![1, N]>::iota() < (len % N) as i32;
        let scores = counts.select(scores(last), f32::NEG_INFINITY);
        partial.add(scores, scale, || counted(|| values(last), len, last));
    }
    partial
}

/// Stores the result of a piece. `mean` is that of `partial`, or a multiple of it.
#[tile_fn]
pub(crate) fn store_piece<const D: usize>(
    means: Out<f32, S![1, 1, 1, GROUP, D]>,
    peaks_and_totals: Band<f32, S![1, 1, 1, GROUP, 1], 4>,
    mean: Tile<f32, S![GROUP, D]>,
    partial: Partial<GROUP, D>,
) {
    means.tma(false).store(mean.reshape());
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
