//! The products of a matrix and a vector, which are nearly all of a decode step.
//!
//! With one token tensor cores have nothing to do, and the time goes to reading the weights. Each block
//! multiplies `R` rows by the vector, `K` columns at a time. `matrix.rs` says why those tiles are always whole.
//!
//! The vector has the matrix's type. A thread then loads the same columns of both, and they meet without a
//! trip through shared memory. Sums are `f32`.
//!
//! No kernel of a step writes the weights, so each block loads its first tile while the kernels before it
//! are still running. That is why the loads come first, with the vector last, and why the first tile is
//! outside the loop: see docs/dependent-launch.md.

use cutile_runtime::prelude::*;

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
    x: &Tensor<T, 1>,
    gain: &Tensor<T, 3>,
    norm: Norm,
) -> Tile<f32, S![G, R]> {
    let part = |k: usize| {
        let rows = matrix.tiles::<S![G, R, K]>().load([group, i, k]);
        let gain = gain.tiles::<S![1, 1, K]>().load([0, 0, k]);
        let values = x.tiles::<S![K]>().load([k]).cast::<f32>().reshape::<S![1, 1, K]>();
        let products = rows.cast::<f32>() * (gain.cast::<f32>() * values);
        (products.sum::<2>(), (values * values).sum::<2>())
    };
    let (mut sums, mut squares) = part(0);
    for k in 1..x.tiles::<S![K]>().count(0) {
        let (more_sums, more_squares) = part(k);
        sums += more_sums;
        squares += more_squares;
    }
    (sums * (squares * norm.share + norm.epsilon).rsqrt()).reshape()
}

/// The two rows of a tile.
#[tile_fn]
fn halves<const R: usize>(pair: Tile<f32, S![2, R]>) -> [Tile<f32, S![1, R]>; 2] {
    [0, 1].map(|row| pair.extract::<S![1, R]>([row, 0]))
}

/// Norm, the query, key and value projections, and the rotary embedding of the first `turned_heads`.
///
/// The rotation pairs each element of a head's first half with one of its second half. So each half is a
/// group of `matrix`, and a block takes `R` rows from both. `turn` has the cosines, and then the sines.
#[tile_kernel]
pub fn project<T: Float, const R: usize, const K: usize>(
    heads: Out<f32, S![2, R]>,
    x: &Tensor<T, 1>,
    gain: &Tensor<T, 3>,
    norm: Norm,
    matrix: &Tensor<T, 3>,
    turn: &Tensor<f32, 2>,
    turned_heads: usize,
) {
    let [head, i] = heads.index();
    let cos = turn.tiles::<S![1, R]>().load([0, i]);
    let sin = turn.tiles::<S![1, R]>().load([1, i]);
    let plain = normed_product::<T, 2, R, K>(matrix, [head, i], x, gain, norm);
    let [a, b] = halves(plain);
    let is_first_half = Tile::<i32, S![2, 1]>::iota() == 0;
    let turned = plain * cos + is_first_half.select(-b, a) * sin;
    heads.store(if head < turned_heads { turned } else { plain });
}

/// Norm, the gate and up projections, which are the two groups of `matrix`, and SiLU.
#[tile_kernel]
pub fn expand<T: Float, const R: usize, const K: usize>(
    y: Out<T, S![R]>,
    x: &Tensor<T, 1>,
    gain: &Tensor<T, 3>,
    norm: Norm,
    matrix: &Tensor<T, 3>,
) {
    let [gate, up] = halves(normed_product::<T, 2, R, K>(matrix, [0, y.index()[0]], x, gain, norm));
    y.store((gate / (1.0 + (-gate).exp()) * up).cast::<T>().reshape());
}

/// `x += matrix × y`, with a `rounded` copy for the next product.
#[tile_kernel]
pub fn multiply_and_add<T: Float, const R: usize, const K: usize>(
    x: Out<f32, S![R]>,
    rounded: Out<T, S![R]>,
    y: &Tensor<T, 1>,
    matrix: &Tensor<T, 3>,
) {
    let [i] = x.index();
    let part = |k: usize| {
        let rows = matrix.tiles::<S![1, R, K]>().load([0, i, k]);
        let values = y.tiles::<S![K]>().load([k]);
        (rows.cast::<f32>() * values.cast::<f32>()).sum::<2>()
    };
    let residual = x.load();
    let mut sums = part(0);
    for k in 1..y.tiles::<S![K]>().count(0) {
        sums += part(k);
    }
    let sums = residual + sums.reshape::<S![R]>();
    x.store(sums);
    rounded.store(sums.cast());
}

/// The last norm, and the score of each token.
#[tile_kernel]
pub fn score<T: Float, const R: usize, const K: usize>(
    logits: Out<f32, S![R]>,
    x: &Tensor<T, 1>,
    gain: &Tensor<T, 3>,
    norm: Norm,
    matrix: &Tensor<T, 3>,
) {
    logits.store(
        normed_product::<T, 1, R, K>(matrix, [0, logits.index()[0]], x, gain, norm).reshape(),
    );
}
