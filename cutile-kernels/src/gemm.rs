//! Matrix products. A transposed operand is a transposed view: its strides tell the compiler.
//!
//! A product takes one of three forms. With one row or one column, it is a [reduction](crate::reduction)
//! of the other operand. Otherwise it is cut into tiles, which are [streamed](crate::tiling) or
//! [gathered](crate::gathered), whichever should end sooner. If there are too few of those,
//! each is summed in *pieces* of the inner axis, and a second launch adds the pieces up, in a fixed order.

use crate::{
    Epilogue, Fusion, Identity,
    arguments::require,
    gathered::{self, Call},
    product_plan::Plan,
    realign::Operand,
    reduction::as_batch,
    tiling::{Product, Tiling, uneven_split, with_tiling},
    vector_product::VectorProduct,
};
use cutile_runtime::{AsTensor, AsTensorMut, TensorMut, prelude::*};

/// Tile `[i, j]` of `a × b`.
#[tile_fn]
pub(crate) fn product<T: Mma, const M: usize, const N: usize, const K: usize>(
    a: &Tensor<T, 2>,
    b: &Tensor<T, 2>,
    [i, j]: [usize; 2],
) -> Tile<f32, S![M, N]> {
    if const { is_turned(M, N) } {
        sum_along::<T, N, M, K>(b.transpose(), a.transpose(), [j, i]).transpose()
    } else {
        sum_along::<T, M, N, K>(a, b, [i, j])
    }
}

/// Whether a tile is better computed as its transpose. Hopper's fastest instructions take 64 rows at a
/// time, but as few as 8 columns.
pub(crate) const fn is_turned(rows: usize, columns: usize) -> bool {
    rows < 64 && columns >= 64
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

/// As [`sum_along`], for one matrix of a batch, and only the tiles `first..end` along the inner axis.
#[tile_fn]
fn sum_piece<T: Mma, const M: usize, const N: usize, const K: usize>(
    a: &Tensor<T, 3>,
    b: &Tensor<T, 3>,
    [batch, i, j]: [usize; 3],
    [first, end]: [usize; 2],
) -> Tile<f32, S![M, N]> {
    let a = a.tiles::<S![1, M, K]>();
    let b = b.tiles::<S![1, K, N]>();
    let mut acc = Tile::zeros();
    for k in first..end.min(a.count(2)) {
        let rows = a.load([batch, i, k]).reshape::<S![M, K]>();
        let columns = b.load([batch, k, j]).reshape::<S![K, N]>();
        acc = rows.mma(columns, acc);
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

/// `epilogue(scale · sums + bias)`, for tile `j` of the columns.
#[tile_fn]
pub(crate) fn fuse<B: Element, E: Epilogue, const M: usize, const N: usize>(
    sums: Tile<f32, S![M, N]>,
    j: usize,
    scale: f32,
    bias: Option<&Tensor<B, 1>>,
) -> Tile<f32, S![M, N]> {
    let mut sums = sums * scale;
    if let Some(bias) = bias {
        sums += bias.tiles::<S![N]>().load([j]).cast::<f32>();
    }
    E::apply(sums)
}

/// Stores what [`fuse`] makes of `sums`.
#[tile_fn]
fn finish<U: AnyFloat, B: Element, E: Epilogue, const M: usize, const N: usize>(
    out: Out<U, S![M, N]>,
    sums: Tile<f32, S![M, N]>,
    scale: f32,
    bias: Option<&Tensor<B, 1>>,
) {
    out.store(fuse::<B, E, M, N>(sums, out.index()[1], scale, bias).cast());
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
    // A multiprocessor runs one block, which waits for memory unless it asks further ahead.
    const LATENCY: usize = 7;
    let a = a.tiles::<S![128, 64]>().latency(LATENCY);
    let b = b.tiles::<S![64, 128]>().latency(LATENCY);
    let b_rest = b_rest.tiles::<S![64, 64]>().latency(LATENCY);
    let [i, j] = c.index();
    let mut sums = Tile::zeros();
    let mut sums_rest = Tile::zeros();
    for k in 0..a.count(1) {
        let rows = a.load([i, k]);
        sums = rows.mma(b.load([k, j]), sums);
        sums_rest = rows.mma(b_rest.load([k, j]), sums_rest);
    }
    finish::<U, B, E, 128, 128>(c, sums, scale, biases.map(|[bias, _]| bias));
    finish::<U, B, E, 128, 64>(c_rest, sums_rest, scale, biases.map(|[_, rest]| rest));
}

/// The axes of `c` are the piece, the batch, the rows and the columns. Each piece has `steps` tiles of the
/// inner axis.
#[tile_kernel]
fn batched_gemm_kernel<T: Mma, U: AnyFloat, const M: usize, const N: usize, const K: usize>(
    c: Dealt<U, S![1, 1, M, N]>,
    a: &Tensor<T, 3>,
    b: &Tensor<T, 3>,
    steps: usize,
) {
    for out in c {
        let [piece, batch, i, j] = out.index();
        let range = [piece * steps, (piece + 1) * steps];
        let sums = if const { is_turned(M, N) } {
            sum_piece::<T, N, M, K>(b.transpose(), a.transpose(), [batch, j, i], range).transpose()
        } else {
            sum_piece::<T, M, N, K>(a, b, [batch, i, j], range)
        };
        out.store(sums.reshape().cast());
    }
}

/// Adds up the pieces, `P` at a time, and stores `epilogue(scale · sums + bias)`.
#[tile_kernel]
fn sum_pieces_kernel<
    U: AnyFloat,
    B: Element,
    E: Epilogue,
    const P: usize,
    const M: usize,
    const N: usize,
>(
    c: Out<U, S![1, M, N]>,
    pieces: &Tensor<f32, 4>,
    scale: f32,
    bias: Option<&Tensor<B, 1>>,
) {
    let [batch, i, j] = c.index();
    let pieces = pieces.tiles::<S![P, 1, M, N]>().pad(Padding::Zero);
    let mut sums = Tile::<f32, S![P, 1, M, N]>::zeros();
    for first in 0..pieces.count(0) {
        sums += pieces.load([first, batch, i, j]);
    }
    let sums = sums.sum::<0>().reshape::<S![M, N]>();
    c.store(fuse::<B, E, M, N>(sums, j, scale, bias).reshape().cast());
}

/// `c = a × b` for `[batches, m, k]` and `[batches, k, n]`, followed by any `fusion`.
///
/// Where one launch of tiles does it all, that is left to `in_tiles`, which has the kernel for its caller's
/// rank and fusion.
fn multiply<T: Mma, U: AnyFloat, B: AnyFloat, E: Epilogue>(
    device: &Device,
    c: &mut TensorMut<U, 3>,
    [a, b]: [&Tensor<T, 3>; 2],
    fusion: Option<Fusion<'_, B, E>>,
    may_be_uneven: bool,
    in_tiles: impl FnOnce(&mut TensorMut<U, 3>, [&Tensor<T, 3>; 2], Tiling) -> Result<(), Error>,
) -> Result<(), Error> {
    let [batches, m, n] = c.shape();
    let k = a.shape()[2];
    if c.is_empty() {
        return Ok(());
    }
    if let Some(product) = VectorProduct::of([a, b])? {
        if fusion.is_none() {
            return product.store(device, c);
        }
        let mut sums = device.empty([batches, m, n])?;
        product.store::<f32>(device, sums.as_tensor_mut())?;
        return sum_pieces(device, c, &sums.into_shape([1, batches, m, n])?, fusion);
    }

    let mut operands = [a, b].map(Operand::new);
    let product = Product::of::<T, U>(device, [batches, m, n, k])
        .with_epilogue(fusion.is_some())
        .straddling(operands.iter().any(Operand::straddles));
    let plan = Plan::quickest(product, &operands, may_be_uneven);
    plan.prepare(device, &mut operands)?;
    let operands @ [a, b] = [&*operands[0].view()?, &*operands[1].view()?];

    // Their rows are whole vectors.
    let room_for = |pieces| device.empty([pieces, batches, m, n.next_multiple_of(4)]);
    let pieces = match plan {
        Plan::Streamed(plan) if plan.pieces == 1 => return in_tiles(c, operands, plan.tiling),
        Plan::Streamed(plan) => {
            let mut pieces = room_for(plan.pieces)?;
            let launch = with_tiling!(T, plan.tiling, |M, N, K| {
                batched_gemm_kernel::<T, f32, M, N, K>(&mut pieces, a, b, plan.steps)
            });
            launch.launch(device)?;
            pieces
        }
        Plan::Gathered(gathered::plan::Plan { number, loaded, pieces: 1, steps, .. }) => {
            let (scale, bias) = scale_and_bias(fusion);
            let call = Call { device, operands, loaded, steps, scale, bias };
            return call.run::<U, E>(c.reshape_mut([1, batches, m, n])?.as_tensor_mut(), number);
        }
        Plan::Gathered(gathered::plan::Plan { number, loaded, pieces, steps, .. }) => {
            let mut pieces = room_for(pieces)?;
            let call = Call::<T, f32> { device, operands, loaded, steps, scale: 1.0, bias: None };
            call.run::<f32, Identity>(pieces.as_tensor_mut(), number)?;
            pieces
        }
    };
    sum_pieces(device, c, &pieces, fusion)
}

fn scale_and_bias<B: AnyFloat, E>(
    fusion: Option<Fusion<'_, B, E>>,
) -> (f32, Option<&Tensor<B, 1>>) {
    fusion.map_or((1.0, None), |fusion| (fusion.scale, fusion.bias))
}

fn sum_pieces<U: AnyFloat, B: AnyFloat, E: Epilogue>(
    device: &Device,
    c: &mut TensorMut<U, 3>,
    pieces: &Tensor<f32, 4>,
    fusion: Option<Fusion<'_, B, E>>,
) -> Result<(), Error> {
    let (scale, bias) = scale_and_bias(fusion);
    match pieces.shape() {
        [1, _, _, 1] => sum_pieces_kernel::<U, B, E, 1, 1024, 1>(c, pieces, scale, bias),
        [1, _, 1, _] => sum_pieces_kernel::<U, B, E, 1, 1, 1024>(c, pieces, scale, bias),
        [..=12, ..] => sum_pieces_kernel::<U, B, E, 4, 8, 64>(c, pieces, scale, bias),
        _ => sum_pieces_kernel::<U, B, E, 64, 2, 16>(c, pieces, scale, bias),
    }
    .launch(device)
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
    multiply_matrices::<T, U, f32, Identity>(device, c, [a, b], None, |c, [a, b], tiling| {
        with_tiling!(T, tiling, |M, N, K| gemm_kernel::<T, U, M, N, K>(c, a, b)).launch(device)
    })
}

/// As [`multiply`], for single matrices. `in_tiles` is given only even tilings.
fn multiply_matrices<T: Mma, U: AnyFloat, B: AnyFloat, E: Epilogue>(
    device: &Device,
    c: &mut TensorMut<U, 2>,
    [a, b]: [&Tensor<T, 2>; 2],
    fusion: Option<Fusion<'_, B, E>>,
    in_tiles: impl FnOnce(&mut TensorMut<U, 2>, [&Tensor<T, 2>; 2], Tiling) -> Result<(), Error>,
) -> Result<(), Error> {
    let [m, n] = c.shape();
    let scale = fusion.as_ref().map_or(1.0, |fusion| fusion.scale);
    let bias = fusion.as_ref().and_then(|fusion| fusion.bias);
    let mut c = c.reshape_mut([1, m, n])?;
    let operands = [&*as_batch(a)?, &*as_batch(b)?];
    multiply(device, c.as_tensor_mut(), operands, fusion, true, |c, [a, b], tiling| {
        let mut c = c.select_mut(0, 0)?;
        let operands = [&*a.select(0, 0)?, &*b.select(0, 0)?];
        match (tiling, uneven_split(n)) {
            (Tiling::Uneven, Some(at)) => {
                launch_uneven::<T, U, B, E>(device, c.as_tensor_mut(), operands, scale, bias, at)
            }
            _ => in_tiles(c.as_tensor_mut(), operands, tiling),
        }
    })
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
    multiply_matrices(device, c, [a, b], Some(fusion), |c, [a, b], tiling| {
        let kernel = with_tiling!(T, tiling, |M, N, K| {
            fused_gemm_kernel::<T, U, B, E, M, N, K>(c, a, b, scale, bias)
        });
        kernel.hints(tiling.roomy_hints()).launch(device)
    })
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
    multiply::<T, U, f32, Identity>(device, c, [a, b], None, false, |c, [a, b], tiling| {
        let mut c = c.reshape_mut([1, batches, m, n])?;
        let launch = with_tiling!(T, tiling, |M, N, K| {
            batched_gemm_kernel::<T, U, M, N, K>(&mut c, a, b, a_k.div_ceil(K))
        });
        launch.launch(device)
    })
}
