//! The kernels of one decode step.
//!
//! With one token, each matrix meets a single vector, and tensor cores have nothing to do. The time
//! goes to launches and to waiting for memory. So a layer is five kernels, each of many small blocks
//! that multiply `R` rows by the vector, `K` columns at a time, and sum along them. `matrix.rs` says
//! why those tiles are always whole.

use cutile_runtime::prelude::*;

/// No score is below it, yet it is finite: subtracting it from a masked score gives no NaN.
const LOWEST_SCORE: f32 = f32::MIN;

/// The RMS norm that comes before a matrix. Its gain is a tensor, and so a parameter of its own.
#[derive(Clone, Copy, KernelArg)]
pub struct Norm {
    /// One over the length of the vector, without its padding.
    pub share: f32,
    pub epsilon: f32,
}

/// `matrix × rms_norm(x)` for one tile of rows: `R` from each of `G` groups.
///
/// The norm is one factor for the whole vector, so it is found in the same pass and applied last.
#[tile_fn]
fn normed_product<T: Float, const G: usize, const R: usize, const K: usize>(
    matrix: &Tensor<T, 3>,
    [group, i]: [usize; 2],
    x: &Tensor<f32, 1>,
    gain: &Tensor<T, 3>,
    norm: Norm,
) -> Tile<f32, S![G, R]> {
    let matrix = matrix.tiles::<S![G, R, K]>();
    let x = x.tiles::<S![K]>();
    let mut squares = Tile::<f32, S![1, 1, K]>::zeros();
    let mut sums = Tile::<f32, S![G, R, K]>::zeros();
    for k in 0..x.count(0) {
        let rows = matrix.load([group, i, k]);
        let values = x.load([k]);
        let gain = gain.tiles::<S![1, 1, K]>().load([0, 0, k]);
        sums += rows.cast::<f32>() * gain.cast::<f32>() * values;
        squares += values * values;
    }
    sums.sum::<2>().reshape::<S![G, R]>()
        * (squares.sum::<2>().reshape::<S![1, 1]>() * norm.share + norm.epsilon).rsqrt()
}

/// The two rows of a tile.
#[tile_fn]
fn halves<const R: usize>(pair: Tile<f32, S![2, R]>) -> [Tile<f32, S![R]>; 2] {
    [0, 1].map(|row| pair.extract::<S![1, R]>([row, 0]).reshape())
}

/// Looks up the current token's embedding, and the cosines and sines of its position.
#[tile_kernel]
pub fn begin<T: Float, const K: usize>(
    x: Band<f32, S![K], 0>,
    turn: Out<f32, S![128]>,
    tokens: &Tensor<i32, 1>,
    position: &Tensor<i32, 1>,
    embedding: &Tensor<T, 2>,
    turns: &Tensor<f32, 2>,
) {
    let position = position.at([0]) as usize;
    let token = tokens.at([position]) as usize;
    turn.store(turns.tiles::<S![1, 128]>().load([position, 0]).reshape());
    for k in 0..x.count() {
        x.tile(k).store(embedding.tiles::<S![1, K]>().load([token, k]).cast::<f32>().reshape());
    }
}

/// Norm, the query, key and value projections, the rotary embedding, and the write to the cache.
///
/// The rotation pairs element `i` of a head with element `i + D / 2`, so each half of a head is a group
/// of `matrix`, and a block takes `R` rows from both. The grid is `[D / 2 / R, query heads + heads of the cache]`.
#[tile_kernel]
#[allow(clippy::too_many_arguments)]
pub fn project<T: Float, const D: usize, const R: usize, const K: usize>(
    queries: &mut Tensor<f32, 2>,
    cache: &mut Tensor<T, 3>,
    x: &Tensor<f32, 1>,
    gain: &Tensor<T, 3>,
    norm: Norm,
    matrix: &Tensor<T, 3>,
    turn: &Tensor<f32, 1>,
    position: &Tensor<i32, 1>,
) {
    let [low, head, _] = block_index();
    let high = low + D / 2 / R;
    let turn = turn.tiles::<S![R]>();
    let position = position.at([0]) as usize;
    let cos = turn.load([low]);
    let sin = turn.load([high]);
    let [a, b] = halves(normed_product::<T, 2, R, K>(matrix, [head, low], x, gain, norm));

    let query_heads = queries.shape()[0];
    let is_value = head >= query_heads + cache.shape()[0] / 2;
    let (a, b) = if is_value { (a, b) } else { (a * cos - b * sin, b * cos + a * sin) };
    assert!(low < D / 2 / R && grid_shape()[2] == 1, "two blocks would write the same tile");
    // SAFETY: each block has its own `head` and `low`, every `high` is above every `low`, and no block
    // reads either tensor.
    unsafe {
        if head < query_heads {
            queries.store([head, low], a.reshape::<S![1, R]>());
            queries.store([head, high], b.reshape::<S![1, R]>());
        } else {
            cache
                .store([head - query_heads, position, low], a.cast::<T>().reshape::<S![1, 1, R]>());
            cache.store(
                [head - query_heads, position, high],
                b.cast::<T>().reshape::<S![1, 1, R]>(),
            );
        }
    }
}

/// A softmax-weighted sum of values, part of the way through.
#[tile_struct]
#[derive(Clone, Copy)]
struct Attention<const D: usize> {
    /// The greatest score so far. The other two are relative to it.
    peak: Tile<f32, S![1, 1]>,
    weight: Tile<f32, S![1, 1]>,
    sum: Tile<f32, S![1, D]>,
}

/// Adds tile `n` of one head's cache, leaving out what lies after `position`.
#[tile_fn]
fn attend_to<T: Float, const D: usize, const N: usize>(
    so_far: Attention<D>,
    query: Tile<f32, S![1, D]>,
    cache: &Tensor<T, 3>,
    head: usize,
    n: usize,
    position: i32,
) -> Attention<D> {
    // `seen` masks the padding too.
    let tiles = cache.tiles::<S![1, N, D]>().pad(Padding::Zero);
    let keys = tiles.load([head, n, 0]).reshape::<S![N, D]>();
    let values = tiles.load([head + cache.shape()[0] / 2, n, 0]).reshape::<S![N, D]>();
    let seen = Tile::<i32, S![N, 1]>::iota() + (n * N) as i32 <= position;
    let scores = seen.select((keys.cast::<f32>() * query).sum::<1>(), f32::NEG_INFINITY);
    let peak = so_far.peak.maximum(scores.max::<0>());
    let weights = (scores - peak).exp();
    let fade = (so_far.peak - peak).exp();
    Attention {
        peak,
        weight: so_far.weight * fade + weights.sum::<0>(),
        sum: so_far.sum * fade + (values.cast::<f32>() * weights).sum::<0>(),
    }
}

/// Attention of each query head, split among blocks that take turns at tiles of `N` positions.
///
/// Each split gives its own softmax-weighted mean, its greatest score and its total weight, which
/// [`merge_and_add`] combines. The cache holds at least one tile for each split, all finite.
#[tile_kernel]
pub fn attend<T: Float, const D: usize, const N: usize>(
    means: Out<f32, S![1, 1, D]>,
    peaks: Out<f32, S![1, 1, 1]>,
    totals: Out<f32, S![1, 1, 1]>,
    queries: &Tensor<f32, 2>,
    cache: &Tensor<T, 3>,
    position: &Tensor<i32, 1>,
) {
    let [split, head, _] = means.index();
    let [splits, heads, _] = means.shape();
    let position = position.at([0]);
    let kv_head = (head as u32 * (cache.shape()[0] / 2) as u32 / heads as u32) as usize;
    let query = queries.tiles::<S![1, D]>().load([head, 0]) * (D as f32).rsqrt();

    let nothing =
        Attention { peak: Tile::splat(LOWEST_SCORE), weight: Tile::zeros(), sum: Tile::zeros() };
    // The first tile is outside the loop, so that its loads need not wait for that of `position`.
    let mut state = attend_to::<T, D, N>(nothing, query, cache, kv_head, split, position);
    let tiles = (position as usize / N + 1).min(cache.tiles::<S![1, N, D]>().count(1));
    for n in (split + splits..tiles).step_by(splits) {
        state = attend_to::<T, D, N>(state, query, cache, kv_head, n, position);
    }
    // The weight is 0 for a split with no positions, and otherwise at least 1.
    means.store((state.sum / state.weight.maximum(1.0)).reshape());
    // These stay apart: in `peak + weight.ln()`, a great peak would round the weight away.
    peaks.store(state.peak.reshape());
    totals.store(state.weight.reshape());
}

/// Merges the `SPLITS` parts of attention, `H` heads at a time, and adds their projection to `x`.
#[tile_kernel]
pub fn merge_and_add<
    T: Float,
    const D: usize,
    const SPLITS: usize,
    const R: usize,
    const H: usize,
>(
    x: Out<f32, S![R]>,
    means: &Tensor<f32, 3>,
    peaks: &Tensor<f32, 3>,
    totals: &Tensor<f32, 3>,
    matrix: &Tensor<T, 3>,
) {
    let residual = x.load();
    let matrix = matrix.tiles::<S![R, H, D]>();
    let mut sum = Tile::<f32, S![R, H, D]>::zeros();
    for h in 0..matrix.count(1) {
        let rows = matrix.load([x.index()[0], h, 0]);
        let means = means.tiles::<S![SPLITS, H, D]>().load([0, h, 0]);
        let peaks = peaks.tiles::<S![SPLITS, H, 1]>().load([0, h, 0]);
        let totals = totals.tiles::<S![SPLITS, H, 1]>().load([0, h, 0]);
        let weights = totals * (peaks - peaks.max::<0>()).exp();
        sum += rows.cast::<f32>() * (means * (weights / weights.sum::<0>())).sum::<0>();
    }
    x.store(residual + sum.sum::<2>().sum::<1>().reshape::<S![R]>());
}

/// Norm, the gate and up projections, which are the two groups of `matrix`, and SiLU.
#[tile_kernel]
pub fn expand<T: Float, const R: usize, const K: usize>(
    y: Out<f32, S![R]>,
    x: &Tensor<f32, 1>,
    gain: &Tensor<T, 3>,
    norm: Norm,
    matrix: &Tensor<T, 3>,
) {
    let [gate, up] = halves(normed_product::<T, 2, R, K>(matrix, [0, y.index()[0]], x, gain, norm));
    y.store(gate / (1.0 + (-gate).exp()) * up);
}

/// `x += matrix × y`
#[tile_kernel]
pub fn multiply_and_add<T: Float, const R: usize, const K: usize>(
    x: Out<f32, S![R]>,
    y: &Tensor<f32, 1>,
    matrix: &Tensor<T, 3>,
) {
    let residual = x.load();
    let matrix = matrix.tiles::<S![1, R, K]>();
    let y = y.tiles::<S![K]>();
    let mut sums = Tile::<f32, S![1, R, K]>::zeros();
    for k in 0..y.count(0) {
        sums += matrix.load([0, x.index()[0], k]).cast::<f32>() * y.load([k]);
    }
    x.store(residual + sums.sum::<2>().reshape::<S![R]>());
}

/// The last norm, and the score of each token.
#[tile_kernel]
pub fn score<T: Float, const R: usize, const K: usize>(
    logits: Out<f32, S![R]>,
    x: &Tensor<f32, 1>,
    gain: &Tensor<T, 3>,
    norm: Norm,
    matrix: &Tensor<T, 3>,
) {
    logits.store(
        normed_product::<T, 1, R, K>(matrix, [0, logits.index()[0]], x, gain, norm).reshape(),
    );
}

/// Moves to the next position, and puts there the first token with the greatest score.
#[tile_kernel(worker_warps = 8)]
pub fn advance<const N: usize>(
    tokens: Band<i32, S![1], 0>,
    position: Out<i32, S![1]>,
    logits: &Tensor<f32, 1>,
) {
    let next = position.load() + 1;
    let logits = logits.tiles::<S![N]>().pad(Padding::NegInf);
    // Each lane keeps its own best, so that the loop needs no reduction.
    let mut best = Tile::<f32, S![N]>::splat(f32::NEG_INFINITY);
    let mut tile = Tile::<i32, S![N]>::zeros();
    for n in 0..logits.count(0) {
        let scores = logits.load([n]);
        tile = (scores > best).select(n as i32, tile);
        best = best.maximum(scores);
    }
    let candidates = tile * N as i32 + Tile::<i32, S![N]>::iota();
    let token = (best == best.max::<0>()).select(candidates, i32::MAX).min::<0>();
    tokens.tile(next.item() as usize).store(token);
    position.store(next);
}
