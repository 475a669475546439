//! Matrix products. A transposed operand is a transposed view: its strides tell the compiler.

use crate::{Epilogue, Identity};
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

#[tile_kernel(occupancy = 1)]
pub(crate) fn gemm_kernel<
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
) {
    check_shapes(c.shape(), a.shape(), b.shape());
    for out in c {
        out.store(E::apply(product::<T, M, N, K>(a, b, out.index()) * scale).cast());
    }
}

#[tile_kernel(occupancy = 1)]
pub(crate) fn gemm_bias_kernel<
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
) {
    check_shapes(c.shape(), a.shape(), b.shape());
    assert!(bias.len() == c.shape()[1], "`bias` must have one element for each column of `c`");
    for out in c {
        let bias = bias.tiles::<S![N]>().tma(false).load([out.index()[1]]).cast::<f32>();
        out.store(E::apply(product::<T, M, N, K>(a, b, out.index()) * scale + bias).cast());
    }
}

#[tile_kernel(occupancy = 1)]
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

/// Evaluates `$launch` with `$M`, `$N` and `$K` set to the tiles that [`Tiling::of`] chose.
macro_rules! with_tiling {
    ($tiling:expr, |$M:ident, $N:ident, $K:ident| $launch:expr) => {
        with_tiling!(@ $tiling, $M, $N, $K, $launch;
            Plain => 64, 64, 16, 1; FewRows => 64, 32, 256, 1; Small => 64, 128, 128, 1; Medium => 128, 128, 128, 1; Large => 128, 256, 64, 1; Paired => 256, 256, 64, 2)
    };
    (@ $tiling:expr, $M:ident, $N:ident, $K:ident, $launch:expr; $($name:ident => $m:literal, $n:literal, $k:literal, $ctas:literal);*) => {
        match $tiling {
            $(Tiling::$name => {
                const $M: usize = $m;
                const $N: usize = $n;
                const $K: usize = $k;
                $launch.hints(Hints::new().ctas($ctas))
            })*
        }
    };
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Tiling {
    /// For `f32`, which tensor cores do not multiply.
    Plain,
    FewRows,
    Small,
    Medium,
    Large,
    /// Two thread blocks share each tile, and the loads for it.
    Paired,
}

impl Tiling {
    fn of<T>(device: &Device, [batches, m, n]: [usize; 3]) -> Self {
        let tiles = |rows: usize, columns: usize| {
            batches.saturating_mul(m.div_ceil(rows)).saturating_mul(n.div_ceil(columns))
        };
        let full = device.multiprocessors() * 3 / 4;
        match () {
            () if size_of::<T>() > 2 => Self::Plain,
            () if m <= 64 => Self::FewRows,
            () if tiles(256, 256) * 2 >= full && m > 128 => Self::Paired,
            () if tiles(128, 256) >= full => Self::Large,
            () if tiles(128, 128) >= full => Self::Medium,
            () => Self::Small,
        }
    }
}

/// `c = a × b`, summed in `f32`. The operands are `f32`, `tf32`, `f16`, `bf16` or 8-bit floats.
pub fn matmul<T: Mma, U: AnyFloat>(
    device: &Device,
    c: &mut Tensor<U, 2>,
    a: &Tensor<T, 2>,
    b: &Tensor<T, 2>,
) -> Result<(), Error> {
    matmul_fused(device, c, a, b, 1.0, None, Identity)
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
    let [m, n] = c.shape();
    with_tiling!(Tiling::of::<T>(device, [1, m, n]), |M, N, K| match bias {
        Some(bias) => gemm_bias_kernel::<T, U, E, M, N, K>(c, a, b, scale, bias),
        None => gemm_kernel::<T, U, E, M, N, K>(c, a, b, scale),
    })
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
