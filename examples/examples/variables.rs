//! Two kernels whose variables are worth a look in cuda-gdb: a ragged softmax, and a product of matrices.
//!
//! ```sh
//! cargo cutile gdb --break variables::softmax -- variables
//! variables --expected        # what plain Rust says that some of those variables hold
//! ```

use cutile_runtime::prelude::*;
use std::env;

#[tile_kernel]
pub(crate) fn softmax<const R: usize, const N: usize>(
    y: Out<f32, S![R, N]>,
    x: &Tensor<f32, 2>,
    scale: f32,
) {
    let [block, _] = y.index();
    assert!(x.shape()[1] <= N, "a row must fit one tile");
    let rows = x.tiles::<S![R, N]>().pad(Padding::NegInf).load([block, 0]);
    let rows = rows * scale;
    let peaks = rows.max::<1>();
    let weights = (rows - peaks).exp();
    y.store(weights / weights.sum::<1>());
}

#[tile_fn]
fn accumulate(
    so_far: Tile<f32, S![128, 128]>,
    left: Tile<bf16, S![128, 16]>,
    right: Tile<bf16, S![16, 128]>,
) -> Tile<f32, S![128, 128]> {
    let product = left.mma(right, Tile::zeros());
    so_far + product
}

#[tile_kernel]
pub(crate) fn gemm(c: Out<f32, S![128, 128]>, a: &Tensor<bf16, 2>, b: &Tensor<bf16, 2>) {
    let [i, j] = c.index();
    let mut sum = Tile::zeros();
    for k in 0..a.tiles::<S![128, 16]>().count(1) {
        let from_a = a.tiles::<S![128, 16]>().load([i, k]);
        let from_b = b.tiles::<S![16, 128]>().load([k, j]);
        sum = accumulate(sum, from_a, from_b);
    }
    c.store(sum);
}

/// The softmax is of `ROWS` × `COLUMNS`, which fills neither its last block nor its tiles' width.
pub(crate) const ROWS: usize = 7;
pub(crate) const COLUMNS: usize = 50;
pub(crate) const SCALE: f32 = 0.5;

/// The product is of `M` × `K` by `K` × `N`, which makes two blocks of five turns.
pub(crate) const M: usize = 256;
pub(crate) const N: usize = 128;
pub(crate) const K: usize = 80;

/// Small whole numbers, so that every sum is exact.
pub(crate) fn matrix(rows: usize, columns: usize) -> Vec<Vec<f32>> {
    let row =
        |i: usize| (0..columns).map(|j| ((i * 7 + j * 3 + i * j) % 23) as f32 - 11.0).collect();
    (0..rows).map(row).collect()
}

/// The product of `a` and `b`, as far as the first `terms` terms of each sum.
pub(crate) fn partial_product(a: &[Vec<f32>], b: &[Vec<f32>], terms: usize) -> Vec<Vec<f32>> {
    let lane = |row: &[f32], j: usize| (0..terms).map(|l| row[l] * b[l][j]).sum();
    a.iter().map(|row| (0..N).map(|j| lane(row, j)).collect()).collect()
}

fn softmax_of(row: &[f32]) -> Vec<f32> {
    let total: f32 = row.iter().map(|x| (x * SCALE).exp()).sum();
    row.iter().map(|x| (x * SCALE).exp() / total).collect()
}

fn main() -> Result<(), Error> {
    let x = matrix(ROWS, COLUMNS);
    let a = matrix(M, K);
    let b = matrix(K, N);
    if env::args().any(|argument| argument == "--expected") {
        let scaled =
            Vec::from_iter(x.iter().map(|row| Vec::from_iter(row.iter().map(|x| x * SCALE))));
        let sums = Vec::from_iter((0..=K / 16).map(|turns| partial_product(&a, &b, 16 * turns)));
        println!("scale = {SCALE}\nx = {x:?}\nscaled = {scaled:?}\na = {a:?}\nsums = {sums:?}");
        return Ok(());
    }

    let device = Device::auto()?;
    let mut y = device.zeros([ROWS, COLUMNS])?;
    softmax::<4, 64>(&mut y, &device.tensor([ROWS, COLUMNS], &x.concat())?, SCALE)
        .launch(&device)?;
    let expected = x.iter().flat_map(|row| softmax_of(row));
    assert!(
        y.to_vec()?.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-6)
    );

    let narrow =
        |matrix: &[Vec<f32>]| Vec::from_iter(matrix.concat().into_iter().map(bf16::from_f32));
    let left = device.tensor([M, K], &narrow(&a))?;
    let right = device.tensor([K, N], &narrow(&b))?;
    let mut c = device.zeros([M, N])?;
    gemm(&mut c, &left, &right).launch(&device)?;
    assert_eq!(c.to_vec()?, partial_product(&a, &b, K).concat());

    println!("a softmax and a product on {device}: right");
    Ok(())
}
