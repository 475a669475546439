//! The attention of one new token to a context of any length.
//!
//! The new token's own key and value are not in the cache yet: they join it at the end of the step. So no
//! earlier kernel of the step writes the cache, and its first tiles load while those are still running.
//!
//! A short context takes one block for each query head. A long one is split into *pieces*, which take
//! turns at its tiles. A block then reads a piece once for all the query heads that share its keys, and a
//! second kernel merges the pieces.

use crate::{config::Config, model::Weight};
use cutile_runtime::prelude::*;

/// No score is below it, yet it is finite: subtracting it from a masked score gives no NaN.
const LOWEST_SCORE: f32 = f32::MIN;
/// The query heads that a block takes together: the fewest rows that tensor cores multiply.
const GROUP: usize = 16;
/// The most positions that a block reads from a piece at once.
const PIECE_TILE: usize = 128;

/// How the blocks share the work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Split {
    /// One for each query head, which reads 128 positions at once.
    Short,
    /// The same with 256 positions, where a head is small enough.
    Medium,
    EightPieces,
    ThirtyTwoPieces,
}

impl Split {
    /// The one for this many positions in the cache.
    pub fn for_context(cached: usize) -> Self {
        match cached {
            0..=128 => Self::Short,
            129..=512 => Self::Medium,
            513..=2048 => Self::EightPieces,
            _ => Self::ThirtyTwoPieces,
        }
    }

    fn pieces(self) -> usize {
        match self {
            Self::Short | Self::Medium => 1,
            Self::EightPieces => 8,
            Self::ThirtyTwoPieces => 32,
        }
    }

    /// The positions that a cache needs for `length` tokens: whole tiles, and one for each piece.
    pub fn capacity(length: usize) -> usize {
        length.max(Self::for_context(length).pieces() * PIECE_TILE).next_multiple_of(256)
    }
}

/// A softmax-weighted sum of values, part of the way through.
#[tile_struct]
#[derive(Clone, Copy)]
struct Partial<const D: usize> {
    /// The greatest score so far. The other two are relative to it.
    peak: Tile<f32, S![1, 1]>,
    total: Tile<f32, S![1, 1]>,
    sum: Tile<f32, S![1, D]>,
}

/// As [`Partial`], for the query heads that a block takes together.
#[tile_struct]
#[derive(Clone, Copy)]
struct Partials<const D: usize> {
    peak: Tile<f32, S![GROUP, 1]>,
    total: Tile<f32, S![GROUP, 1]>,
    sum: Tile<f32, S![GROUP, D]>,
}

#[tile_fn]
impl<const D: usize> Partial<D> {
    /// The attention of the new token to itself alone.
    fn of_new_token(
        query: Tile<f32, S![1, D]>,
        key: Tile<f32, S![1, D]>,
        value: Tile<f32, S![1, D]>,
    ) -> Self {
        Self {
            peak: (query * key).sum::<1>() * (D as f32).rsqrt(),
            total: Tile::splat(1.0),
            sum: value,
        }
    }

    /// Takes in `N` more values, or means of values that each stand for a total weight.
    fn and<const N: usize>(
        self,
        scores: Tile<f32, S![N, 1]>,
        totals: Tile<f32, S![N, 1]>,
        values: Tile<f32, S![N, D]>,
    ) -> Self {
        let peak = self.peak.maximum(scores.max::<0>());
        let weights = totals * (scores - peak).exp();
        let fade = (self.peak - peak).exp();
        Self {
            peak,
            total: self.total * fade + weights.sum::<0>(),
            sum: self.sum * fade + (values * weights).sum::<0>(),
        }
    }
}

/// Tile `n` of one head of the cache.
#[tile_fn]
fn cached<T: Float, const N: usize, const D: usize>(
    cache: &Tensor<T, 3>,
    head: usize,
    n: usize,
) -> Tile<T, S![1, N, D]> {
    // TMA would keep the kernel from starting early.
    cache.tiles::<S![1, N, D]>().tma(false).pad(Padding::Zero).load([head, n, 0])
}

/// The whole attention of each query head. `new` has the new token's keys, and then its values.
#[tile_kernel(worker_warps = 8)]
fn attend<T: Float, const D: usize, const N: usize>(
    mixed: Out<T, S![1, 1, D]>,
    queries: &Tensor<f32, 3>,
    new: &Tensor<f32, 3>,
    keys: &Tensor<T, 3>,
    values: &Tensor<T, 3>,
    length: &Tensor<u64, 1>,
) {
    let [head, i, _] = mixed.index();
    let first_keys = cached::<T, N, D>(keys, head, 0);
    let first_values = cached::<T, N, D>(values, head, 0);
    let length = length.at([0]);
    let query = queries.tiles::<S![1, 1, D]>().load([head, i, 0]).reshape::<S![1, D]>();
    let [key, value] =
        [0, 1].map(|half| new.tiles::<S![1, 1, D]>().load([half, head, 0]).reshape());

    let count = length as i32 - 1;
    let add =
        |so_far: Partial<D>, n: usize, keys: Tile<T, S![1, N, D]>, values: Tile<T, S![1, N, D]>| {
            let is_seen = Tile::<i32, S![N, 1]>::iota() < count - (n * N) as i32;
            let scores =
                (keys.reshape::<S![N, D]>().cast::<f32>() * query).sum::<1>() * (D as f32).rsqrt();
            let scores = is_seen.select(scores, f32::NEG_INFINITY);
            so_far.and::<N>(scores, Tile::splat(1.0), values.reshape::<S![N, D]>().cast())
        };
    let mut partial = add(Partial::of_new_token(query, key, value), 0, first_keys, first_values);
    for n in 1..(count as usize).div_ceil(N).min(keys.tiles::<S![1, N, D]>().count(1)) {
        partial =
            add(partial, n, cached::<T, N, D>(keys, head, n), cached::<T, N, D>(values, head, n));
    }
    mixed.store((partial.sum * partial.total.recip()).cast::<T>().reshape());
}

/// The attention to one piece of the cache: its mean, its greatest score and its total weight. The axes of
/// the outputs are key head, piece and query head.
#[tile_kernel]
fn attend_to_piece<T: Float + Mma, const D: usize, const N: usize>(
    means: Out<f32, S![1, 1, GROUP, D]>,
    peaks: Out<f32, S![1, 1, GROUP, 1]>,
    totals: Out<f32, S![1, 1, GROUP, 1]>,
    queries: &Tensor<f32, 3>,
    keys: &Tensor<T, 3>,
    values: &Tensor<T, 3>,
    length: &Tensor<u64, 1>,
) {
    let [head, piece, i, _] = means.index();
    let pieces = means.shape()[1];
    let first_keys = cached::<T, N, D>(keys, head, piece);
    let first_values = cached::<T, N, D>(values, head, piece);
    let length = length.at([0]);
    let queries =
        queries.tiles::<S![1, GROUP, D]>().tma(false).pad(Padding::Zero).load([head, i, 0]);
    let queries = queries.reshape::<S![GROUP, D]>().cast::<T>();

    let count = length as i32 - 1;
    let add = |so_far: Partials<D>,
               n: usize,
               keys: Tile<T, S![1, N, D]>,
               values: Tile<T, S![1, N, D]>| {
        let is_seen = Tile::<i32, S![1, N]>::iota() < count - (n * N) as i32;
        let scores =
            queries.mma(keys.reshape::<S![N, D]>().transpose(), Tile::<f32, S![GROUP, N]>::zeros());
        let scores = is_seen.select(scores * (D as f32).rsqrt(), f32::NEG_INFINITY);
        let peak = so_far.peak.maximum(scores.max::<1>());
        let weights = (scores - peak).exp();
        let fade = (so_far.peak - peak).exp();
        Partials {
            peak,
            total: so_far.total * fade + weights.sum::<1>(),
            sum: weights.cast::<T>().mma(values.reshape::<S![N, D]>(), so_far.sum * fade),
        }
    };
    let nothing =
        Partials { peak: Tile::splat(LOWEST_SCORE), total: Tile::zeros(), sum: Tile::zeros() };
    let mut partial = add(nothing, piece, first_keys, first_values);
    let tiles = (count as usize).div_ceil(N).min(keys.tiles::<S![1, N, D]>().count(1));
    for n in (piece + pieces..tiles).step_by(pieces) {
        // This changes nothing, but it spares the loop a check.
        let n = n.min(keys.tiles::<S![1, N, D]>().count(1) - 1);
        partial =
            add(partial, n, cached::<T, N, D>(keys, head, n), cached::<T, N, D>(values, head, n));
    }
    // The total is 0 for a piece with no positions, and otherwise at least 1.
    means.tma(false).store((partial.sum * partial.total.maximum(1.0).recip()).reshape());
    // These stay apart: in `peak + total.ln()`, a great peak would round the total away.
    peaks.tma(false).store(partial.peak.reshape());
    totals.tma(false).store(partial.total.reshape());
}

/// Merges the `P` pieces of each query head, and the new token's own value.
#[tile_kernel]
fn merge<T: Float, const D: usize, const P: usize>(
    mixed: Out<T, S![1, 1, D]>,
    queries: &Tensor<f32, 3>,
    new: &Tensor<f32, 3>,
    means: &Tensor<f32, 4>,
    peaks: &Tensor<f32, 4>,
    totals: &Tensor<f32, 4>,
) {
    let [head, i, _] = mixed.index();
    let means = means.tiles::<S![1, P, 1, D]>().load([head, 0, i, 0]).reshape();
    let peaks = peaks.tiles::<S![1, P, 1, 1]>().load([head, 0, i, 0]).reshape();
    let totals = totals.tiles::<S![1, P, 1, 1]>().load([head, 0, i, 0]).reshape();
    let query = queries.tiles::<S![1, 1, D]>().load([head, i, 0]).reshape();
    let [key, value] =
        [0, 1].map(|half| new.tiles::<S![1, 1, D]>().load([half, head, 0]).reshape());
    let whole = Partial::<D>::of_new_token(query, key, value).and::<P>(peaks, totals, means);
    mixed.store((whole.sum * whole.total.recip()).cast::<T>().reshape());
}

/// A [`Split`], with room for the results of its pieces.
pub struct Attention {
    split: Split,
    means: Tensor<f32, 4>,
    peaks: Tensor<f32, 4>,
    totals: Tensor<f32, 4>,
}

impl Attention {
    pub fn new(device: &Device, config: &Config, split: Split) -> Result<Self, Error> {
        let Config { heads, kv_heads, head_size, .. } = *config;
        let room = |size| device.zeros([kv_heads, split.pieces(), heads / kv_heads, size]);
        Ok(Self { split, means: room(head_size)?, peaks: room(1)?, totals: room(1)? })
    }

    /// Gives `run` the launches that write each query head's result to the start of `mixed`.
    ///
    /// `heads` are the new token's queries, keys and values, and `cache` has the keys and the values of the
    /// others. `length` counts them all. `D` is the size of a head.
    pub fn launch<T: Weight, const D: usize>(
        &mut self,
        mixed: &mut Tensor<T, 1>,
        heads: &Tensor<f32, 2>,
        cache: &Tensor<T, 3>,
        length: &Tensor<u64, 1>,
        run: &dyn Fn(Launch<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let Self { split, means, peaks, totals } = self;
        let [kv_heads, _, group, _] = means.shape();
        let mixed =
            &mut mixed.slice_mut(..kv_heads * group * D)?.reshape_mut([kv_heads, group, D])?;
        let (queries, new) = heads.split(0, kv_heads * group)?;
        let queries = &queries.reshape([kv_heads, group, D])?;
        let new = &new.reshape([2, kv_heads, D])?;
        let (keys, values) = &cache.split(0, kv_heads)?;

        if split.pieces() > 1 {
            // Tensor cores do not multiply `f32`, and without them a large tile takes long to compile.
            let launch = match (size_of::<T>(), D) {
                (2, 64) => attend_to_piece::<T, D, PIECE_TILE>(
                    means, peaks, totals, queries, keys, values, length,
                ),
                (2, _) => {
                    attend_to_piece::<T, D, 64>(means, peaks, totals, queries, keys, values, length)
                }
                _ => {
                    attend_to_piece::<T, D, 16>(means, peaks, totals, queries, keys, values, length)
                }
            };
            run(launch)?;
        }
        run(match split {
            Split::Medium if D * size_of::<T>() <= 128 => {
                attend::<T, D, 256>(mixed, queries, new, keys, values, length)
            }
            Split::Short | Split::Medium => {
                attend::<T, D, 128>(mixed, queries, new, keys, values, length)
            }
            Split::EightPieces => merge::<T, D, 8>(mixed, queries, new, &*means, &*peaks, &*totals),
            Split::ThirtyTwoPieces => {
                merge::<T, D, 32>(mixed, queries, new, &*means, &*peaks, &*totals)
            }
        })
    }
}
