//! Matrix products. A transposed operand is a transposed view: its strides tell the compiler.

use crate::{
    Epilogue,
    tiling::{Tiling, with_tiling},
};
use cutile_runtime::prelude::*;

/// Tile `[i, j]` of `a × b`.
#[tile_fn]
fn product<T: Mma, const M: usize, const N: usize, const K: usize>(
    a: &Tensor<T, 2>,
    b: &Tensor<T, 2>,
    [i, j]: [usize; 2],
) -> Tile<f32, S![M, N]> {
    let (a, b) = (a.tiles::<S![M, K]>(), b.tiles::<S![K, N]>());
    let mut acc = Tile::zeros();
    for k in 0..a.count(1) {
        acc = a.load([i, k]).mma(b.load([k, j]), acc);
    }
    acc
}

#[tile_fn]
fn check_shapes([m, n]: [usize; 2], a: [usize; 2], b: [usize; 2]) {
    assert!(
        (a, b) == ([m, b[0]], [a[1], n]),
        "the shapes of `c`, `a` and `b` must be [m, n], [m, k] and [k, n]"
    );
}

#[tile_kernel]
fn gemm_kernel<T: Mma, U: AnyFloat, const M: usize, const N: usize, const K: usize>(
    c: Dealt<U, S![M, N]>,
    a: &Tensor<T, 2>,
    b: &Tensor<T, 2>,
) {
    check_shapes(c.shape(), a.shape(), b.shape());
    for out in c {
        out.store(product::<T, M, N, K>(a, b, out.index()).cast());
    }
}

/// Without `has_bias`, `bias` is empty.
#[tile_kernel]
fn fused_gemm_kernel<
    T: Mma,
    U: AnyFloat,
    E: Epilogue,
    const M: usize,
    const N: usize,
    const K: usize,
>(
    c: Dealt<U, S![M, N]>,
    a: &Tensor<T, 2>,
    b: &Tensor<T, 2>,
    scale: f32,
    bias: &Tensor<U, 1>,
    has_bias: bool,
) {
    check_shapes(c.shape(), a.shape(), b.shape());
    assert!(
        !has_bias | (bias.len() == c.shape()[1]),
        "`bias` must have one element for each column of `c`"
    );
    for out in c {
        let bias = if has_bias {
            bias.tiles::<S![N]>().tma(false).load([out.index()[1]]).cast::<f32>()
        } else {
            Tile::zeros()
        };
        out.store(E::apply(product::<T, M, N, K>(a, b, out.index()) * scale + bias).cast());
    }
}

#[tile_kernel]
fn batched_gemm_kernel<T: Mma, U: AnyFloat, const M: usize, const N: usize, const K: usize>(
    c: Dealt<U, S![1, M, N]>,
    a: &Tensor<T, 3>,
    b: &Tensor<T, 3>,
) {
    let ([batches, m, n], [a_batches, a_m, a_k], [b_batches, b_k, b_n]) =
        (c.shape(), a.shape(), b.shape());
    assert!(
        (a_batches, b_batches) == (batches, batches),
        "`c`, `a` and `b` must have the same number of matrices"
    );
    check_shapes([m, n], [a_m, a_k], [b_k, b_n]);
    let (a, b) = (a.tiles::<S![1, M, K]>(), b.tiles::<S![1, K, N]>());
    for out in c {
        let [batch, i, j] = out.index();
        let mut acc = Tile::<f32, S![M, N]>::zeros();
        for k in 0..a.count(2) {
            acc = a
                .load([batch, i, k])
                .reshape::<S![M, K]>()
                .mma(b.load([batch, k, j]).reshape::<S![K, N]>(), acc);
        }
        out.store(acc.reshape().cast());
    }
}

/// `c = a × b`, summed in `f32`. The operands are `f32`, `tf32`, `f16`, `bf16` or 8-bit floats.
pub fn matmul<T: Mma, U: AnyFloat>(
    device: &Device,
    c: &mut Tensor<U, 2>,
    a: &Tensor<T, 2>,
    b: &Tensor<T, 2>,
) -> Result<(), Error> {
    let [m, n] = c.shape();
    with_tiling!(Tiling::of::<T>(device, [1, m, n]), |M, N, K| gemm_kernel::<T, U, M, N, K>(
        c, a, b
    ))
    .launch(device)
}

/// `c = epilogue(scale · (a × b) + bias)`, where `bias` has one element for each column.
///
/// With 8-bit floats, `scale` is the product of the operands' scales, and `b` is fastest as the
/// transposed view of a `[n, k]` tensor.
pub fn matmul_fused<T: Mma, U: AnyFloat, E: Epilogue>(
    device: &Device,
    c: &mut Tensor<U, 2>,
    a: &Tensor<T, 2>,
    b: &Tensor<T, 2>,
    scale: f32,
    bias: Option<&Tensor<U, 1>>,
    _epilogue: E,
) -> Result<(), Error> {
    let ([m, n], none) = (c.shape(), device.zeros([0])?);
    let tiling = Tiling::of::<T>(device, [1, m, n]);
    // With four warps, this accumulator leaves no registers for an epilogue.
    let warps = if tiling == Tiling::Medium { Hints::new().worker_warps(8) } else { Hints::new() };
    with_tiling!(tiling, |M, N, K| fused_gemm_kernel::<T, U, E, M, N, K>(
        c,
        a,
        b,
        scale,
        bias.unwrap_or(&none),
        bias.is_some()
    ))
    .hints(warps)
    .launch(device)
}

/// `c[i] = a[i] × b[i]` for each `i`, as [`matmul`].
pub fn batched_matmul<T: Mma, U: AnyFloat>(
    device: &Device,
    c: &mut Tensor<U, 3>,
    a: &Tensor<T, 3>,
    b: &Tensor<T, 3>,
) -> Result<(), Error> {
    with_tiling!(
        Tiling::of::<T>(device, c.shape()),
        |M, N, K| batched_gemm_kernel::<T, U, M, N, K>(c, a, b)
    )
    .launch(device)
}
