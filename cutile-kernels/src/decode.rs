//! Attention for one new token of each sequence, in [pieces](crate::pieces).

use crate::{
    Attention, Real,
    attention::{Keys, length_of},
    gpu::{Generation, Gpu, launch_ranges},
    pieces::{GROUP, PastTheEnd, attend_to_piece, in_pieces, store_piece},
    ragged::gather_tile,
};
use cutile_runtime::{AsTensor, AsTensorMut, TensorMut, prelude::*};

/// Attends to one piece of a sequence's keys.
#[tile_kernel]
#[allow(clippy::type_complexity)]
fn decode_kernel<T: Float + Mma, U: Float, const N: usize, const D: usize>(
    means: Out<U, S![1, 1, 1, GROUP, D]>,
    weights: Option<[Out<f32, S![1, 1, 1, GROUP, 1]>; 2]>,
    inputs: [&Tensor<T, 4>; 3],
    lengths: Option<&Tensor<i32, 1>>,
    scale: f32,
) {
    let [q, k, v] = inputs;
    let [batch, head, split, i, _] = means.index();
    let len = length_of(lengths, k.shape()[2], batch);
    let source = Keys::<T, N, D>::new(k, v, [batch, head]);
    // TMA would take longer to set up than this one tile takes to load.
    let query = gather_tile::<T, GROUP, D>(q.select(0, batch).select(0, head), [i, 0], 0.0);
    let scores = |j: usize| source.scores(query, j);
    let values = |j: usize| source.values(j);
    let piece = [split, means.shape()[2]];
    let past_the_end = lengths.map_or(PastTheEnd::Zeros, |_| PastTheEnd::Anything);
    let partial = attend_to_piece(piece, len, past_the_end, scale, scores, values);
    store_piece(means, weights, partial.mean(), partial);
}

/// Launches tiles of `N` keys and `D` elements of a head. `out` and `q` have an axis for the key heads.
fn decode_in_tiles<T: Real + Mma, const N: usize, const D: usize>(
    device: &Device,
    out: &mut TensorMut<T, 4>,
    inputs: [&Tensor<T, 4>; 3],
    lengths: Option<&Tensor<i32, 1>>,
    scale: f32,
) -> Result<(), Error> {
    let capacity = inputs[1].shape()[2];
    in_pieces!(device, out, capacity, scale, <T, N> |means, weights| {
        decode_kernel::<T, _, N, D>(means, weights, inputs, lengths, scale)
    })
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
    // Longer tiles take fewer steps. But with lengths, a sequence may be too short to share them among its blocks.
    let takes_long_tiles =
        options.lengths.is_none() && Gpu::of(device).generation == Generation::Hopper;
    let decode = match (is_f32, size) {
        (true, ..=64) => decode_in_tiles::<T, 16, 64>,
        (true, _) => decode_in_tiles::<T, 16, 256>,
        (false, ..=64) if takes_long_tiles => decode_in_tiles::<T, 128, 64>,
        (false, ..=128) if takes_long_tiles => decode_in_tiles::<T, 128, 128>,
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
