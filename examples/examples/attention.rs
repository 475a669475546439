//! State carried through a loop, and masks: causal flash attention for one head.
//!
//! `cutile-kernels` has the tuned form, with batches, grouped heads and ragged lengths.

use cutile_runtime::prelude::*;

const D: usize = 64;

/// Each block takes `B` queries, and meets the keys `B` at a time, so the scores are never stored.
#[tile_kernel]
pub(crate) fn attention<const B: usize>(
    out: Out<f32, S![B, D]>,
    q: &Tensor<f16, 2>,
    k: &Tensor<f16, 2>,
    v: &Tensor<f16, 2>,
    scale: f32,
) {
    let [i, _] = out.index();
    let queries = q.load_like(&out);
    let keys = k.transpose().tiles::<S![D, B]>();
    let values = v.tiles::<S![B, D]>();
    let positions = Tile::<usize, S![B, 1]>::iota() + i * B;

    // For each query: the greatest score so far, and the sums of its weights and weighted values.
    let mut peak = Tile::<f32, S![B, 1]>::splat(f32::NEG_INFINITY);
    let mut total = Tile::<f32, S![B, 1]>::zeros();
    let mut sum = Tile::<f32, S![B, D]>::zeros();
    for j in 0..i + 1 {
        let scores = queries.mma(keys.load([0, j]), Tile::<f32, S![B, B]>::zeros()) * scale;
        let visible = Tile::<usize, S![1, B]>::iota() + j * B <= positions;
        let scores = visible.select(scores, f32::NEG_INFINITY);

        // A new peak scales down all that was summed under the old one.
        let new_peak = peak.maximum(scores.max::<1>());
        let weights = (scores - new_peak).exp();
        let decay = (peak - new_peak).exp();
        total = total * decay + weights.sum::<1>();
        sum = weights.cast::<f16>().mma(values.load([j, 0]), sum * decay);
        peak = new_peak;
    }
    out.store(sum / total);
}

fn main() -> Result<(), Error> {
    let device = Device::auto()?;
    let len = 150;
    let scale = (D as f32).sqrt().recip();
    let data = [0.37, 0.71, 1.3].map(|step: f32| {
        Vec::from_iter((0..len * D).map(|at| f16::from_f32((at as f32 * step).sin())))
    });
    let [q, k, v] = data.each_ref().map(|values| device.tensor([len, D], values));
    let mut out = device.zeros([len, D])?;
    attention::<64>(&mut out, &q?, &k?, &v?, scale).launch(&device)?;

    let [q, k, v] = data.map(|values| Vec::from_iter(values.into_iter().map(f64::from)));
    for (i, row) in out.to_vec()?.chunks(D).enumerate() {
        let score = |j: usize| (0..D).map(|d| q[i * D + d] * k[j * D + d]).sum::<f64>();
        let weights = Vec::from_iter((0..=i).map(|j| (score(j) * f64::from(scale)).exp()));
        for (d, &found) in row.iter().enumerate() {
            let sum: f64 = (0..=i).map(|j| weights[j] * v[j * D + d]).sum();
            assert!((f64::from(found) - sum / weights.iter().sum::<f64>()).abs() < 2e-3);
        }
    }
    println!("{len} tokens on {device}: right");
    Ok(())
}
