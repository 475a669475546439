//! Attention for one new token of each sequence, in [pieces](crate::pieces).

use crate::{
    Attention, Real,
    attention::{Keys, length_of},
    pieces::{GROUP, Pieces, attend_to_piece, store_piece},
};
use cutile_runtime::{AsTensor, AsTensorMut, prelude::*};

/// Attends to one piece of a sequence's keys.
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
    let source = Keys::<T, N, D>::new(k, v, [batch, head]);
    let query = q.tiles::<S![1, 1, GROUP, D]>().load([batch, head, i, 0]).reshape::<S![GROUP, D]>();
    let scores = |j: usize| source.scores(query, j);
    let partial = attend_to_piece([split, splits], len, scale, scores, |j: usize| source.values(j));
    store_piece(means, peaks_and_totals, partial.mean(), partial);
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
    let mut pieces = Pieces::new(device, grouped, capacity)?;
    // Both launches, for tiles of `$n` keys and `$d` elements of a head.
    macro_rules! tiled {
        ($n:literal, $d:literal) => {{
            let Pieces { means, peaks_and_totals } = &mut pieces;
            split_kernel::<T, $n, $d>(means, peaks_and_totals, &q, k, v, options.lengths, scale)
                .launch(device)?;
            pieces.merge::<T, $d>(device, &mut out, scale)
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
