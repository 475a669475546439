//! The backward passes of RMS norm and layer norm.
//!
//! The gradient of a row needs sums along that row, and the gradient of the weight a sum down each
//! column. Where a tile holds whole rows, one kernel reads each element once. It takes the `vjp` of an RMS
//! norm, and for a layer norm follows the formula below. Each of its blocks adds up its own rows, and a
//! second kernel adds up the blocks:
//!
//! ```text
//! block 0: rows 0, 2, 4  ->  parts[0]
//! block 1: rows 1, 3     ->  parts[1]          d_weight = parts[0] + parts[1]
//! ```
//!
//! Wider rows take two passes. The first finds the sums along each row. In the second, each block goes
//! down some columns. With `z` for the normalized row and `g` for `dy * weight`:
//!
//! ```text
//! dx = scale * (g - mean(g) - z * mean(g * z))         an RMS norm has no mean(g)
//! ```

use crate::{
    Real,
    arguments::require,
    gpu::{Generation, Gpu},
    rows::{load_f32, with_row_tile},
};
use cutile_runtime::{AsTensor, AsTensorMut, TensorMut, prelude::*};

/// The longest row that one tile holds.
const NARROW: usize = 8192;

/// The first element of each row of tile `i`, if the rows are to be centred, and otherwise zero.
///
/// Rows are measured from there. A mean that is far from zero would be rounded by more than a small
/// variance can bear.
#[tile_fn]
fn origin<T: Float, const R: usize>(
    x: &Tensor<T, 2>,
    i: usize,
    centres: bool,
) -> Tile<f32, S![R, 1]> {
    if centres { load_f32(x.tiles::<S![R, 1]>().pad(Padding::Zero), i, 0) } else { Tile::zeros() }
}

/// The gradients of a layer norm's rows, and the terms of its weight's. `share` is one over their length.
/// In the lanes that are not `inside` the tensor, `dy` is zero.
///
/// The threads meet for two reductions here, where a `vjp` has four in a row. That is a quarter faster for short rows.
#[tile_fn]
fn layer_norm_pullback<const R: usize, const N: usize>(
    [x, weight, dy]: [Tile<f32, S![R, N]>; 3],
    inside: Tile<bool, S![R, N]>,
    share: f32,
    epsilon: f32,
) -> (Tile<f32, S![R, N]>, Tile<f32, S![R, N]>) {
    let x = inside.select(x, 0.0);
    let centred = inside.select(x - x.sum::<1>() * share, 0.0);
    let g = dy * weight;
    let (squares, gs, products) = (centred * centred, g, g * centred)
        .reduce::<1>((0.0, 0.0, 0.0), |a, b| (a.0 + b.0, a.1 + b.1, a.2 + b.2));
    let scale = (squares * share + epsilon).rsqrt();
    // With no epsilon, the scale of a row of padding is infinite.
    let z = inside.select(centred * scale, 0.0);
    (scale * (g - gs * share - z * (products * scale * share)), dy * z)
}

/// It is a layer norm if it has `bias_parts`.
#[tile_kernel]
fn narrow_kernel<T: Float, const R: usize, const N: usize>(
    dx: Dealt<T, S![R, N]>,
    weight_parts: Out<f32, S![1, N]>,
    bias_parts: Option<Out<f32, S![1, N]>>,
    [x, dy]: [&Tensor<T, 2>; 2],
    weight: &Tensor<T, 1>,
    epsilon: f32,
) {
    let centres = if let Some(_) = bias_parts { true } else { false };
    let share = (x.shape()[1] as f32).recip();
    let rms_norm = |x: Tile<f32, S![R, N]>, weight: Tile<f32, S![R, N]>| {
        x * ((x * x).sum::<1>() * share + epsilon).rsqrt() * weight
    };

    // With a weight for each row of the tile, its rows are added up only once, after the loop.
    let weight =
        weight.tiles::<S![N]>().pad(Padding::Zero).load([0]).cast::<f32>().broadcast::<S![R, N]>();
    // `vjp` leaves out the padding that nobody has asked for. The layer norm masks it by hand.
    let x_tiles = x.tiles::<S![R, N]>().tma(true);
    let x_tiles = if centres { x_tiles.pad(Padding::Zero) } else { x_tiles };
    let mut d_weight = Tile::<f32, S![R, N]>::zeros();
    let mut d_bias = Tile::<f32, S![R, N]>::zeros();
    for out in dx {
        let [i, j] = out.index();
        // With TMA, the next rows arrive while these are reduced.
        let rows = load_f32(x_tiles, i, j) - origin::<T, R>(x, i, centres);
        let dy = load_f32(dy.tiles::<S![R, N]>().pad(Padding::Zero).tma(true), i, j);
        let (for_rows, for_weight) = if centres {
            layer_norm_pullback([rows, weight, dy], out.mask(), share, epsilon)
        } else {
            let (_, pullback) = vjp(rms_norm, (rows, weight));
            pullback(dy)
        };
        out.store(for_rows.cast());
        d_weight += for_weight;
        d_bias += dy;
    }
    weight_parts.store(d_weight.sum::<0>().reshape());
    if let Some(bias_parts) = bias_parts {
        bias_parts.store(d_bias.sum::<0>().reshape());
    }
}

#[tile_kernel]
fn add_parts_kernel<W: Float>(total: Out<W, S![32]>, parts: &Tensor<f32, 2>) {
    let tiles = parts.tiles::<S![128, 32]>().pad(Padding::Zero);
    let mut sums = Tile::<f32, S![128, 32]>::zeros();
    for i in 0..tiles.count(0) {
        sums += tiles.load([i, total.index()[0]]);
    }
    total.store(sums.sum::<0>().reshape().cast());
}

/// The width of the tiles in which a wide row goes by.
const ALONG: usize = 2048;
/// The tile in which a block goes down its columns.
const DOWN: usize = 64;

/// For each row: its mean from its origin, its scale, `mean(g)` and `mean(g * z)`.
#[tile_kernel]
fn row_sums_kernel<T: Float, const CENTRES: bool>(
    sums: [Out<f32, S![1, 1]>; 4],
    [x, dy]: [&Tensor<T, 2>; 2],
    weight: &Tensor<T, 1>,
    epsilon: f32,
) {
    let [i, _] = sums[0].index();
    let share = (x.shape()[1] as f32).recip();
    let weight = weight.tiles::<S![ALONG]>().pad(Padding::Zero);
    let tile =
        |rows: &Tensor<T, 2>, k| load_f32(rows.tiles::<S![1, ALONG]>().pad(Padding::Zero), i, k);
    let origin = if CENTRES { x.at([i, 0]) as f32 } else { 0.0 };
    let centred = |k, mean: f32| weight.mask([k]).select(tile(x, k) - origin - mean, 0.0);
    let mean_of = |terms: Tile<f32, S![1, ALONG]>| terms.sum::<1>().item() * share;

    let mut offsets = Tile::zeros();
    if CENTRES {
        for k in 0..weight.count(0) {
            offsets += centred(k, 0.0);
        }
    }
    let mean = mean_of(offsets);

    let [mut squares, mut gs, mut products] = [Tile::<f32, S![1, ALONG]>::zeros(); 3];
    for k in 0..weight.count(0) {
        let x = centred(k, mean);
        let g = tile(dy, k) * weight.load([k]).cast::<f32>();
        squares += x * x;
        gs += g;
        products += g * x;
    }
    let scale = (mean_of(squares) + epsilon).rsqrt();
    let mean_g = if CENTRES { mean_of(gs) } else { 0.0 };
    for (out, value) in sums.into_iter().zip([mean, scale, mean_g, mean_of(products) * scale]) {
        out.store(Tile::splat(value));
    }
}

/// The gradients of the weight and the bias are matrices of one row here.
#[tile_kernel]
fn columns_kernel<T: Float, W: Float>(
    dx: Band<T, S![DOWN, DOWN], 0>,
    d_weight: Out<W, S![1, DOWN]>,
    d_bias: Option<Out<W, S![1, DOWN]>>,
    [x, dy]: [&Tensor<T, 2>; 2],
    weight: &Tensor<T, 1>,
    sums: [&Tensor<f32, 2>; 4],
) {
    let centres = if let Some(_) = d_bias { true } else { false };
    let [_, j] = dx.index();
    let weight = weight.tiles::<S![DOWN]>().load([j]).cast::<f32>();
    let [mut weight_terms, mut bias_terms] = [Tile::<f32, S![DOWN, DOWN]>::zeros(); 2];
    for i in 0..dx.count() {
        // Rows of padding are zeros with a scale of zero, so they add nothing.
        let [mean, scale, mean_g, mean_gz] =
            sums.map(|sum| sum.tiles::<S![DOWN, 1]>().pad(Padding::Zero).load([i, 0]));
        let [rows, dy] =
            [x, dy].map(|it| load_f32(it.tiles::<S![DOWN, DOWN]>().pad(Padding::Zero), i, j));
        let z = (rows - origin::<T, DOWN>(x, i, centres) - mean) * scale;
        dx.tile(i).store((scale * (dy * weight - mean_g - z * mean_gz)).cast());
        weight_terms += dy * z;
        bias_terms += dy;
    }
    d_weight.store(weight_terms.sum::<0>().reshape().cast());
    if let Some(d_bias) = d_bias {
        d_bias.store(bias_terms.sum::<0>().reshape().cast());
    }
}

/// How many blocks of [`narrow_kernel`] a multiprocessor has the registers for, and the warps of each.
fn blocks_and_warps<T>(device: &Device, x: &Tensor<T, 2>) -> (usize, usize) {
    let width = x.shape()[1].next_power_of_two();
    let has_whole_vectors = (x.strides()[0] * size_of::<T>()).is_multiple_of(16);
    // TMA takes warps of its own. Without it, only other blocks can keep loads in flight.
    let has_tma = has_whole_vectors && Gpu::of(device).generation != Generation::Compact;
    match (has_tma, width) {
        (true, ..=2048) => (3, 4),
        (true, ..=4096) => (2, 4),
        (true, _) => (1, 8),
        (false, ..=1024) => (4, 4),
        (false, _) => (NARROW / width, 8),
    }
}

/// The arguments of either norm's backward pass. It is a layer norm if it has `d_bias`.
struct Backward<'a, T, W> {
    dx: &'a mut TensorMut<T, 2>,
    d_weight: &'a mut TensorMut<W, 1>,
    d_bias: Option<&'a mut TensorMut<W, 1>>,
    x: &'a Tensor<T, 2>,
    weight: &'a Tensor<T, 1>,
    dy: &'a Tensor<T, 2>,
    epsilon: f32,
}

impl<T: Real, W: Real> Backward<'_, T, W> {
    fn launch(self, function: &'static str, device: &Device) -> Result<(), Error> {
        let Self { dx, d_weight, d_bias, x, weight, dy, .. } = &self;
        let columns = x.shape()[1];
        require!(
            function,
            [dx, d_weight, x, weight, dy],
            [dx.shape(), dy.shape()] == [x.shape(); 2] => "`dx`, `x` and `dy` must have the same shape",
            [weight.len(), d_weight.len()] == [columns; 2] => "`weight` and `d_weight` must have one element for each column",
        );
        if let Some(d_bias) = d_bias {
            require!(function, [d_bias, x], d_bias.len() == columns => "`d_bias` must have one element for each column");
        }

        if x.is_empty() {
            let mut sums = [Some(self.d_weight), self.d_bias].into_iter().flatten();
            sums.try_for_each(|sum| sum.fill(W::ZERO))
        } else if columns <= NARROW {
            self.in_one_pass(device)
        } else {
            self.in_two_passes(device)
        }
    }

    fn in_one_pass(self, device: &Device) -> Result<(), Error> {
        let Self { dx, d_weight, d_bias, x, weight, dy, epsilon } = self;
        let [rows, columns] = x.shape();
        let (resident, warps) = blocks_and_warps(device, x);
        let shape = [(device.multiprocessors() * resident).min(rows), columns];
        let mut weight_parts = device.empty(shape)?;
        let mut bias_parts = d_bias.is_some().then(|| device.empty(shape)).transpose()?;

        let bias_out = bias_parts.as_mut().map(|parts| parts as _);
        let kernel = with_row_tile!(columns, |R, N| {
            narrow_kernel::<T, R, N>(dx, &mut weight_parts, bias_out, [x, dy], weight, epsilon)
                .hints(Hints::new().occupancy(resident).worker_warps(warps))
        });
        kernel.launch(device)?;
        let mut sums =
            [Some((d_weight, weight_parts)), d_bias.zip(bias_parts)].into_iter().flatten();
        sums.try_for_each(|(total, parts)| add_parts_kernel(total, &parts).launch(device))
    }

    fn in_two_passes(self, device: &Device) -> Result<(), Error> {
        let Self { dx, d_weight, d_bias, x, weight, dy, epsilon } = self;
        let [rows, columns] = x.shape();
        let column = || device.empty([rows, 1]);
        let mut sums = [column()?, column()?, column()?, column()?];
        let outs = sums.each_mut().map(|sum| sum as _);
        match d_bias {
            Some(_) => row_sums_kernel::<T, true>(outs, [x, dy], weight, epsilon),
            None => row_sums_kernel::<T, false>(outs, [x, dy], weight, epsilon),
        }
        .launch(device)?;

        let mut d_weight = d_weight.reshape_mut([1, columns])?;
        let mut d_bias = d_bias.map(|sum| sum.reshape_mut([1, columns])).transpose()?;
        let d_bias = d_bias.as_mut().map(|sum| sum as _);
        columns_kernel(dx, &mut d_weight, d_bias, [x, dy], weight, sums.each_ref()).launch(device)
    }
}

/// The backward pass of [`rms_norm`](crate::rms_norm). `d_weight` may have a wider type than `weight`.
pub fn rms_norm_backward<T: Real, W: Real>(
    device: &Device,
    (dx, d_weight): (&mut impl AsTensorMut<T, 2>, &mut impl AsTensorMut<W, 1>),
    x: &impl AsTensor<T, 2>,
    weight: &impl AsTensor<T, 1>,
    dy: &impl AsTensor<T, 2>,
    epsilon: f32,
) -> Result<(), Error> {
    let backward = Backward {
        dx: dx.as_tensor_mut(),
        d_weight: d_weight.as_tensor_mut(),
        d_bias: None,
        x: x.as_tensor(),
        weight: weight.as_tensor(),
        dy: dy.as_tensor(),
        epsilon,
    };
    backward.launch("rms_norm_backward", device)
}

/// The backward pass of [`layer_norm`](crate::layer_norm). `d_weight` and `d_bias` may have a wider
/// type than `weight`.
pub fn layer_norm_backward<T: Real, W: Real>(
    device: &Device,
    (dx, d_weight, d_bias): (
        &mut impl AsTensorMut<T, 2>,
        &mut impl AsTensorMut<W, 1>,
        &mut impl AsTensorMut<W, 1>,
    ),
    x: &impl AsTensor<T, 2>,
    weight: &impl AsTensor<T, 1>,
    dy: &impl AsTensor<T, 2>,
    epsilon: f32,
) -> Result<(), Error> {
    let backward = Backward {
        dx: dx.as_tensor_mut(),
        d_weight: d_weight.as_tensor_mut(),
        d_bias: Some(d_bias.as_tensor_mut()),
        x: x.as_tensor(),
        weight: weight.as_tensor(),
        dy: dy.as_tensor(),
        epsilon,
    };
    backward.launch("layer_norm_backward", device)
}
