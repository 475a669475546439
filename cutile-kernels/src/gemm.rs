//! Matrix products. A transposed operand is a transposed view: its strides tell the compiler.

use crate::{
    Epilogue, Fusion, Identity,
    arguments::require,
    tiling::{Tiling, uneven_split, with_tiling},
};
use cutile_runtime::{AsTensor, AsTensorMut, TensorMut, prelude::*};

/// Tile `[i, j]` of `a × b`.
#[tile_fn]
pub(crate) fn product<T: Mma, const M: usize, const N: usize, const K: usize>(
    a: &Tensor<T, 2>,
    b: &Tensor<T, 2>,
    [i, j]: [usize; 2],
) -> Tile<f32, S![M, N]> {
    // Hopper's fastest instructions take 64 rows at a time, but as few as 8 columns.
    if M < 64 && N >= 64 {
        sum_along::<T, N, M, K>(b.transpose(), a.transpose(), [j, i]).transpose()
    } else {
        sum_along::<T, M, N, K>(a, b, [i, j])
    }
}

/// Tile `[i, j]` of `a × b`, summed along the inner axis `K` terms at a time.
#[tile_fn]
fn sum_along<T: Mma, const M: usize, const N: usize, const K: usize>(
    a: &Tensor<T, 2>,
    b: &Tensor<T, 2>,
    [i, j]: [usize; 2],
) -> Tile<f32, S![M, N]> {
    let a = a.tiles::<S![M, K]>();
    let b = b.tiles::<S![K, N]>();
    let mut acc = Tile::zeros();
    for k in 0..a.count(1) {
        acc = a.load([i, k]).mma(b.load([k, j]), acc);
    }
    acc
}

#[tile_kernel]
fn gemm_kernel<T: Mma, U: AnyFloat, const M: usize, const N: usize, const K: usize>(
    c: Dealt<U, S![M, N]>,
    a: &Tensor<T, 2>,
    b: &Tensor<T, 2>,
) {
    for out in c {
        out.store(product::<T, M, N, K>(a, b, out.index()).cast());
    }
}

/// Stores `epilogue(scale · sums + bias)`.
#[tile_fn]
fn finish<U: AnyFloat, B: Element, E: Epilogue, const M: usize, const N: usize>(
    out: Out<U, S![M, N]>,
    sums: Tile<f32, S![M, N]>,
    scale: f32,
    bias: Option<&Tensor<B, 1>>,
) {
    let mut sums = sums * scale;
    if let Some(bias) = bias {
        sums += bias.tiles::<S![N]>().load([out.index()[1]]).cast::<f32>();
    }
    out.store(E::apply(sums).cast());
}

#[tile_kernel]
fn fused_gemm_kernel<
    T: Mma,
    U: AnyFloat,
    B: Element,
    E: Epilogue,
    const M: usize,
    const N: usize,
    const K: usize,
>(
    c: Dealt<U, S![M, N]>,
    a: &Tensor<T, 2>,
    b: &Tensor<T, 2>,
    scale: f32,
    bias: Option<&Tensor<B, 1>>,
) {
    for out in c {
        finish::<U, B, E, M, N>(out, product::<T, M, N, K>(a, b, out.index()), scale, bias);
    }
}

/// Tiles of 128 × 192, which is no power of two. `c`, `b` and the bias each come in two parts, and a
/// block takes 128 columns of the first and 64 of the second.
#[tile_kernel(occupancy = 1, worker_warps = 8)]
#[allow(clippy::too_many_arguments)]
fn uneven_gemm_kernel<T: Mma, U: AnyFloat, B: Element, E: Epilogue>(
    c: Out<U, S![128, 128]>,
    c_rest: Out<U, S![128, 64]>,
    a: &Tensor<T, 2>,
    b: &Tensor<T, 2>,
    b_rest: &Tensor<T, 2>,
    scale: f32,
    biases: Option<[&Tensor<B, 1>; 2]>,
) {
    let a = a.tiles::<S![128, 64]>();
    let [i, j] = c.index();
    let mut sums = Tile::zeros();
    let mut sums_rest = Tile::zeros();
    for k in 0..a.count(1) {
        let rows = a.load([i, k]);
        sums = rows.mma(b.tiles::<S![64, 128]>().load([k, j]), sums);
        sums_rest = rows.mma(b_rest.tiles::<S![64, 64]>().load([k, j]), sums_rest);
    }
    finish::<U, B, E, 128, 128>(c, sums, scale, biases.map(|[bias, _]| bias));
    finish::<U, B, E, 128, 64>(c_rest, sums_rest, scale, biases.map(|[_, rest]| rest));
}

#[tile_kernel]
fn batched_gemm_kernel<T: Mma, U: AnyFloat, const M: usize, const N: usize, const K: usize>(
    c: Dealt<U, S![1, M, N]>,
    a: &Tensor<T, 3>,
    b: &Tensor<T, 3>,
) {
    let a = a.tiles::<S![1, M, K]>();
    let b = b.tiles::<S![1, K, N]>();
    for out in c {
        let [batch, i, j] = out.index();
        let mut acc = Tile::<f32, S![M, N]>::zeros();
        for k in 0..a.count(2) {
            let rows = a.load([batch, i, k]).reshape::<S![M, K]>();
            let columns = b.load([batch, k, j]).reshape::<S![K, N]>();
            acc = rows.mma(columns, acc);
        }
        out.store(acc.reshape().cast());
    }
}

fn check_shapes<T, U>(
    function: &'static str,
    c: &Tensor<U, 2>,
    a: &Tensor<T, 2>,
    b: &Tensor<T, 2>,
) -> Result<(), Error> {
    let [m, k] = a.shape();
    let [_, n] = b.shape();
    require!(
        function,
        [c, a, b],
        [c.shape(), b.shape()] == [[m, n], [k, n]] => "the shapes of `c`, `a` and `b` must be [m, n], [m, k] and [k, n]",
    );
    Ok(())
}

/// `c = a × b`, summed in `f32`. The operands are `f32`, `tf32`, `f16`, `bf16` or 8-bit floats.
pub fn matmul<T: Mma, U: AnyFloat>(
    device: &Device,
    c: &mut impl AsTensorMut<U, 2>,
    a: &impl AsTensor<T, 2>,
    b: &impl AsTensor<T, 2>,
) -> Result<(), Error> {
    let c = c.as_tensor_mut();
    let a = a.as_tensor();
    let b = b.as_tensor();
    check_shapes("matmul", c, a, b)?;
    let [m, n] = c.shape();
    if let Some(at) = uneven_split::<T>(device, [m, n]) {
        return launch_uneven::<T, U, f32, Identity>(device, c, [a, b], 1.0, None, at);
    }
    let tiling = Tiling::of::<T>(device, [1, m, n]);
    with_tiling!(T, tiling, |M, N, K| gemm_kernel::<T, U, M, N, K>(c, a, b)).launch(device)
}

/// `c = epilogue(scale · (a × b) + bias)`, as [`matmul`] with the parts that `fusion` has.
///
/// With 8-bit floats, the scale is the product of the operands' scales, and `b` is fastest as the
/// transposed view of a `[n, k]` tensor.
pub fn matmul_fused<T: Mma, U: AnyFloat, B: AnyFloat, E: Epilogue>(
    device: &Device,
    c: &mut impl AsTensorMut<U, 2>,
    a: &impl AsTensor<T, 2>,
    b: &impl AsTensor<T, 2>,
    fusion: Fusion<'_, B, E>,
) -> Result<(), Error> {
    let c = c.as_tensor_mut();
    let a = a.as_tensor();
    let b = b.as_tensor();
    check_shapes("matmul_fused", c, a, b)?;
    let Fusion { scale, bias, .. } = fusion;
    if let Some(bias) = bias {
        require!(
            "matmul_fused",
            [c, bias],
            bias.len() == c.shape()[1] => "`bias` must have one element for each column of `c`",
        );
    }
    let [m, n] = c.shape();
    if let Some(at) = uneven_split::<T>(device, [m, n]) {
        return launch_uneven::<T, U, B, E>(device, c, [a, b], scale, bias, at);
    }
    let tiling = Tiling::of::<T>(device, [1, m, n]);
    // With four warps, this accumulator leaves no registers for an epilogue.
    let warps = if tiling == Tiling::Medium { Hints::new().worker_warps(8) } else { Hints::new() };
    let kernel = with_tiling!(T, tiling, |M, N, K| {
        fused_gemm_kernel::<T, U, B, E, M, N, K>(c, a, b, scale, bias)
    });
    kernel.hints(warps).launch(device)
}

/// Launches [`uneven_gemm_kernel`], with the columns from `at` on as the second part.
fn launch_uneven<T: Mma, U: AnyFloat, B: Element, E: Epilogue>(
    device: &Device,
    c: &mut TensorMut<U, 2>,
    [a, b]: [&Tensor<T, 2>; 2],
    scale: f32,
    bias: Option<&Tensor<B, 1>>,
    at: usize,
) -> Result<(), Error> {
    let (mut c, mut c_rest) = c.split_mut(1, at)?;
    let (b, b_rest) = b.split(1, at)?;
    let biases = bias.map(|bias| bias.split(0, at)).transpose()?;
    let biases = biases.as_ref().map(|(bias, rest)| [&**bias, &**rest]);
    uneven_gemm_kernel::<T, U, B, E>(&mut c, &mut c_rest, a, &b, &b_rest, scale, biases)
        .launch(device)
}

/// `c[i] = a[i] × b[i]` for each `i`, as [`matmul`].
pub fn batched_matmul<T: Mma, U: AnyFloat>(
    device: &Device,
    c: &mut impl AsTensorMut<U, 3>,
    a: &impl AsTensor<T, 3>,
    b: &impl AsTensor<T, 3>,
) -> Result<(), Error> {
    let c = c.as_tensor_mut();
    let a = a.as_tensor();
    let b = b.as_tensor();
    let [batches, m, n] = c.shape();
    let [a_batches, a_m, a_k] = a.shape();
    let [b_batches, b_k, b_n] = b.shape();
    require!(
        "batched_matmul",
        [c, a, b],
        [a_batches, b_batches] == [batches; 2] => "`c`, `a` and `b` must have the same number of matrices",
        [m, n, a_k] == [a_m, b_n, b_k] => "their matrices must be [m, n], [m, k] and [k, n]",
    );
    let tiling = Tiling::of::<T>(device, c.shape());
    with_tiling!(T, tiling, |M, N, K| batched_gemm_kernel::<T, U, M, N, K>(c, a, b)).launch(device)
}
