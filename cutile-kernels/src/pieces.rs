//! Decoding has one query for each head, and too few heads would leave most of a GPU idle. So each
//! sequence's keys are split into *pieces*, one for each block, and a second kernel merges their results.
//! Where one piece is quickest, its mean is the result, and is stored as that.

use crate::{
    Real,
    attention::{Partial, counted},
    gpu::{Gpu, LAUNCH_TIME},
    ragged::positions,
    score_scale::Scale,
};
use cutile_runtime::{TensorMut, prelude::*};

/// Query heads of one key head that a block takes together, as the rows of a matrix.
pub(crate) const GROUP: usize = 16;
/// The blocks that a multiprocessor runs at once. With more, each has too few registers.
pub(crate) const OCCUPANCY: usize = 2;
/// The most that one tile of [`merge_kernel`] holds.
const MOST_PIECES: usize = 256;

/// Runs `$launch`, a kernel over tiles of `$N` keys, and merges its pieces into `$out`.
/// That is `[sequences, key heads, query heads of each, size]`, and the keys are of type `$C`.
///
/// The kernel passes its outputs `$means` and `$weights` to [`store_piece`].
macro_rules! in_pieces {
    ($device:expr, $out:expr, $capacity:expr, $scale:expr, <$C:ty, $N:ident> |$means:ident, $weights:ident| $launch:expr) => {{
        let hints = Hints::new().occupancy($crate::pieces::OCCUPANCY);
        let [batches, key_heads, group, size] = $out.shape();
        match $crate::pieces::Pieces::new::<$C>($device, $out.shape(), $capacity, $N)? {
            None => {
                let $means = &mut $out.reshape_mut([batches, key_heads, 1, group, size])?;
                let $weights = None;
                $launch.hints(hints).launch($device)
            }
            Some(mut pieces) => {
                let $means = &mut pieces.means;
                let $weights = Some([&mut pieces.peaks as _, &mut pieces.totals as _]);
                $launch.hints(hints).launch($device)?;
                pieces.merge($device, $out, $scale)
            }
        }
    }};
}
pub(crate) use in_pieces;

/// The results of all pieces.
pub(crate) struct Pieces {
    /// The axes are sequence, key head, piece, query head and element.
    pub(crate) means: Tensor<f32, 5>,
    /// These two have one element. They stay apart: in `peak + total.log2()`, a great peak would round
    /// the total away.
    pub(crate) peaks: Tensor<f32, 5>,
    pub(crate) totals: Tensor<f32, 5>,
}

impl Pieces {
    /// For sequences of up to `capacity` keys of type `C`, in tiles of `tile_keys`, unless one piece is quickest.
    pub(crate) fn new<C>(
        device: &Device,
        queries: [usize; 4],
        capacity: usize,
        tile_keys: usize,
    ) -> Result<Option<Self>, Error> {
        let [batches, key_heads, group, size] = queries;
        let blocks = batches * key_heads * group.div_ceil(GROUP);
        let tile_bytes = 2 * tile_keys * size * size_of::<C>();
        let splits =
            quickest_splits(Gpu::of(device), blocks, capacity.div_ceil(tile_keys), tile_bytes);
        if splits == 1 {
            return Ok(None);
        }
        let with_width = |width| device.empty([batches, key_heads, splits, group, width]);
        Ok(Some(Self { means: with_width(size)?, peaks: with_width(1)?, totals: with_width(1)? }))
    }

    pub(crate) fn merge<T: Real>(
        &self,
        device: &Device,
        out: &mut TensorMut<T, 4>,
        scale: f32,
    ) -> Result<(), Error> {
        let pieces = [&self.means, &self.peaks, &self.totals];
        match self.means.shape()[2] {
            ..=8 => merge_kernel::<T, 8, 128>(out, pieces, scale),
            9..=32 => merge_kernel::<T, 32, 32>(out, pieces, scale),
            _ => merge_kernel::<T, MOST_PIECES, 8>(out, pieces, scale),
        }
        .launch(device)
    }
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
    // The best split gives each multiprocessor as many blocks. Beyond a few waves, that no longer matters.
    let filling = [0, 1, OCCUPANCY, 2 * OCCUPANCY, 3 * OCCUPANCY]
        .map(|each| (each * gpu.multiprocessors / blocks).min(tiles).clamp(1, MOST_PIECES));
    filling.into_iter().min_by(|&a, &b| time(a).total_cmp(&time(b))).unwrap_or(1)
}

/// What a tile of keys or values holds where its sequence has ended.
#[derive(Clone, Copy)]
pub(crate) enum PastTheEnd {
    Zeros,
    Anything,
}

/// Attends to piece `split`, out of `splits`, of a sequence of `len` keys. `scores` and `values` give those of
/// a tile of `N` keys.
#[tile_fn]
pub(crate) fn attend_to_piece<T: Float + Mma, const N: usize, const D: usize>(
    [split, splits]: [usize; 2],
    len: usize,
    past_the_end: PastTheEnd,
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
    let masked_scores = |j: usize| {
        let counts = Tile::<i32, S![1, N]>::iota() < (len - j * N).min(N) as i32;
        counts.select(scores(j), f32::NEG_INFINITY)
    };
    if let PastTheEnd::Zeros = past_the_end {
        // With one loop for all tiles, the last is loaded ahead too.
        for j in start..end {
            partial.add(masked_scores(j), scale, || values(j));
        }
    } else {
        for j in start..end.min(whole_tiles) {
            partial.add(scores(j), scale, || values(j));
        }
        // After the whole tiles may come one that `len` cuts short. Only one block has it.
        let last = whole_tiles;
        if start <= last && last < end {
            partial.add(masked_scores(last), scale, || counted(|| values(last), len, last));
        }
    }
    partial
}

/// Stores the result of a piece. `mean` is that of `partial`, or a multiple of it.
#[tile_fn]
pub(crate) fn store_piece<U: Float, const D: usize>(
    means: Out<U, S![1, 1, 1, GROUP, D]>,
    weights: Option<[Out<f32, S![1, 1, 1, GROUP, 1]>; 2]>,
    mean: Tile<f32, S![GROUP, D]>,
    partial: Partial<GROUP, D>,
) {
    means.tma(false).store(mean.reshape().cast());
    if let Some([peaks, totals]) = weights {
        peaks.tma(false).store(partial.peak.reshape());
        totals.tma(false).store(partial.total.reshape());
    }
}

/// The mean of up to `P` pieces' means, each weighted by its total under the greatest of their peaks.
#[tile_kernel]
fn merge_kernel<T: Float, const P: usize, const D: usize>(
    out: Out<T, S![1, 1, 1, D]>,
    [means, peaks, totals]: [&Tensor<f32, 5>; 3],
    scale: f32,
) {
    let [batch, head, i, j] = out.index();
    let scale = Scale::new(scale);
    let pieces = Tile::<usize, S![P, 1]>::iota();
    let peaks = peaks.gather_or((batch, head, pieces, i, 0usize), true, scale.lowest);
    let totals = totals.gather_or((batch, head, pieces, i, 0usize), true, 0.0);
    let means = means.gather_or((batch, head, pieces, i, positions::<S![1, D]>(j, D)), true, 0.0);
    let weights = totals * scale.decay::<P>(peaks, peaks.max::<0>().broadcast());
    let mean = (means * weights).sum::<0>() / weights.sum::<0>().maximum(f32::MIN_POSITIVE);
    out.store(mean.reshape().cast());
}
