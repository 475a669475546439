//! Kernels as a user first writes them, with no tuning but their tile sizes. Those with `CHECKED`
//! unset are their unsafe twins, which leave out the checks on tile indices.

use cutile_runtime::prelude::*;

#[tile_kernel]
pub fn softmax<const R: usize, const N: usize>(y: Out<f32, S![R, N]>, x: &Tensor<f32, 2>) {
    let t = x.tiles::<S![R, N]>().pad(Padding::NegInf).load(y.index());
    let e = (t - t.max::<1>()).exp();
    y.store(e / e.sum::<1>());
}

#[tile_kernel]
pub fn gather<const CHECKED: bool>(
    y: Out<f32, S![1, 1024]>,
    table: &Tensor<f32, 1>,
    positions: &Tensor<i32, 2>,
) {
    let index = [positions.load_like(&y)];
    y.store(if CHECKED { table.gather(index) } else { table.gather_or(index, true, 0.0) });
}

#[tile_fn]
fn load<S: Shape, const CHECKED: bool>(
    tiles: Tiles<bf16, S>,
    index: S::Array<Scalar<usize>>,
) -> Tile<bf16, S> {
    // SAFETY: the benchmark passes tensors whose shapes agree.
    if CHECKED { tiles.load(index) } else { unsafe { tiles.load_unchecked(index) } }
}

#[tile_kernel(occupancy = 1)]
pub fn gemm<const M: usize, const N: usize, const K: usize, const CHECKED: bool>(
    c: Out<f32, S![M, N]>,
    a: &Tensor<bf16, 2>,
    b: &Tensor<bf16, 2>,
) {
    let a = a.tiles::<S![M, K]>();
    let b = b.tiles::<S![K, N]>();
    let [i, j] = c.index();
    let mut acc = Tile::zeros();
    for k in 0..a.count(1) {
        acc = load::<_, CHECKED>(a, [i, k]).mma(load::<_, CHECKED>(b, [k, j]), acc);
    }
    c.store(acc);
}

/// Every query sees every key, of which there must be whole tiles.
#[tile_kernel(occupancy = 1)]
pub fn attention<const CHECKED: bool>(
    out: Out<bf16, S![1, 128, 128]>,
    q: &Tensor<bf16, 3>,
    k: &Tensor<bf16, 3>,
    v: &Tensor<bf16, 3>,
) {
    let head = out.index()[0];
    let scale = std::f32::consts::LOG2_E / 128f32.sqrt();
    let tile = |tensor: &Tensor<bf16, 3>, index| {
        load::<S![1, 128, 128], CHECKED>(tensor.tiles(), index).reshape::<S![128, 128]>()
    };
    let query = tile(q, out.index());
    let mut peak = Tile::<f32, S![128, 1]>::splat(f32::NEG_INFINITY);
    let mut total = Tile::<f32, S![128, 1]>::zeros();
    let mut sum = Tile::<f32, S![128, 128]>::zeros();
    for j in 0..k.shape()[1] / 128 {
        let scores = query.mma(tile(k.transpose(), [head, 0, j]), Tile::<f32, _>::zeros());
        let raised = peak.maximum(scores.max::<1>() * scale);
        let weights = (scores * scale - raised).exp2_with(Mode::FLUSH);
        let decay = (peak - raised).exp2_with(Mode::FLUSH);
        (peak, total) = (raised, total * decay + weights.sum::<1>());
        sum = weights.cast::<bf16>().mma(tile(v, [head, j, 0]), sum * decay);
    }
    out.store((sum * total.recip()).reshape().cast());
}
