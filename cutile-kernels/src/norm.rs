//! RMS norm and layer norm, over each row.
//!
//! A block holds the first tile of its rows in registers and loops over any others. Where one tile
//! covers a row, which a launch knows, the loops vanish and each element is read once.

use crate::{
    Real,
    arguments::require,
    rows::{heavy_hints, light_hints, load_f32, whole_tile_width, with_row_tile},
};
use cutile_runtime::{AsTensor, AsTensorMut, prelude::*};

/// Tile number `k` of a vector that has one element for each column.
#[tile_fn]
fn column_values<T: Float, const N: usize>(vector: &Tensor<T, 1>, k: usize) -> Tile<f32, S![N]> {
    vector.tiles::<S![N]>().load([k]).cast()
}

/// Stores the RMS norm of some rows. `read` gives each of their tiles once, and `read_again` after that.
#[tile_fn]
fn store_rms_norm<T: Float, const R: usize, const N: usize>(
    y: Band<T, S![R, N], 1>,
    weight: &Tensor<T, 1>,
    epsilon: f32,
    read: impl Fn(usize) -> Tile<f32, S![R, N]>,
    read_again: impl Fn(usize) -> Tile<f32, S![R, N]>,
) {
    let columns = y.shape()[1];
    if columns > 0 {
        let first = read(0);
        let mut squares = first * first;
        for k in 1..y.count() {
            let x = read(k);
            squares += x * x;
        }
        let scale = (squares.sum::<1>() * (columns as f32).recip() + epsilon).rsqrt();
        let store = |k, x: Tile<f32, S![R, N]>| {
            y.tile(k).store((x * scale * column_values::<T, N>(weight, k)).cast())
        };
        store(0, first);
        for k in 1..y.count() {
            store(k, read_again(k));
        }
    }
}

#[tile_kernel]
fn rms_norm_kernel<T: Float, const R: usize, const N: usize>(
    y: Band<T, S![R, N], 1>,
    x: &Tensor<T, 2>,
    weight: &Tensor<T, 1>,
    epsilon: f32,
) {
    let read = |k| load_f32(x.tiles::<S![R, N]>(), y.index()[0], k);
    store_rms_norm(y, weight, epsilon, read, read);
}

/// `y = x / sqrt(mean(x²) + epsilon) * weight`, over each row.
pub fn rms_norm<T: Real>(
    device: &Device,
    y: &mut impl AsTensorMut<T, 2>,
    x: &impl AsTensor<T, 2>,
    weight: &impl AsTensor<T, 1>,
    epsilon: f32,
) -> Result<(), Error> {
    let y = y.as_tensor_mut();
    let x = x.as_tensor();
    let weight = weight.as_tensor();
    require!(
        "rms_norm",
        [y, x, weight],
        x.shape() == y.shape() => "`x` and `y` must have the same shape",
        weight.len() == x.shape()[1] => "`weight` must have one element for each column",
    );
    let kernel = with_row_tile!(whole_tile_width(x.shape()[1], 1024), |R, N| {
        rms_norm_kernel::<T, R, N>(y, x, weight, epsilon).hints(light_hints(N))
    });
    kernel.launch(device)
}

#[tile_kernel]
fn add_rms_norm_kernel<T: Float, const R: usize, const N: usize>(
    y: Band<T, S![R, N], 1>,
    residual: Band<T, S![R, N], 1>,
    x: &Tensor<T, 2>,
    weight: &Tensor<T, 1>,
    epsilon: f32,
) {
    let add = |k| {
        let sum = residual.tile(k).load() + x.tiles::<S![R, N]>().load([y.index()[0], k]);
        residual.tile(k).store(sum);
        sum.cast()
    };
    store_rms_norm(y, weight, epsilon, add, |k| residual.tile(k).load().cast());
}

/// `residual += x`, then `y` is the [`rms_norm`] of `residual`.
pub fn add_rms_norm<T: Real>(
    device: &Device,
    y: &mut impl AsTensorMut<T, 2>,
    residual: &mut impl AsTensorMut<T, 2>,
    x: &impl AsTensor<T, 2>,
    weight: &impl AsTensor<T, 1>,
    epsilon: f32,
) -> Result<(), Error> {
    let y = y.as_tensor_mut();
    let residual = residual.as_tensor_mut();
    let x = x.as_tensor();
    let weight = weight.as_tensor();
    require!(
        "add_rms_norm",
        [y, residual, x, weight],
        [x.shape(), residual.shape()] == [y.shape(); 2] => "`x`, `residual` and `y` must have the same shape",
        weight.len() == x.shape()[1] => "`weight` must have one element for each column",
    );
    let kernel = with_row_tile!(x.shape()[1], |R, N| {
        add_rms_norm_kernel::<T, R, N>(y, residual, x, weight, epsilon).hints(heavy_hints(N))
    });
    kernel.launch(device)
}

#[tile_kernel]
fn layer_norm_kernel<T: Float, const R: usize, const N: usize>(
    y: Band<T, S![R, N], 1>,
    x: &Tensor<T, 2>,
    weight: &Tensor<T, 1>,
    bias: &Tensor<T, 1>,
    epsilon: f32,
) {
    // `inside` masks the padding, so it needs no mask of its own.
    let rows = x.tiles::<S![R, N]>().pad(Padding::Zero);
    let [i, _] = y.index();
    let columns = y.shape()[1];
    if columns > 0 {
        // Rows are measured from their first element. A mean that is far from zero would be rounded by
        // more than a small variance can bear.
        let origin = load_f32(x.tiles::<S![R, 1]>(), i, 0);
        let inside = |k, x: Tile<f32, S![R, N]>| weight.tiles::<S![N]>().mask([k]).select(x, 0.0);
        let read = |k| load_f32(rows, i, k) - origin;

        // The mean.
        let first = read(0);
        let share = (columns as f32).recip();
        let mut sums = inside(0, first);
        for k in 1..y.count() {
            sums += inside(k, read(k));
        }
        let mean = sums.sum::<1>() * share;

        // The variance.
        let first = inside(0, first - mean);
        let mut squares = first * first;
        for k in 1..y.count() {
            let x = inside(k, read(k) - mean);
            squares += x * x;
        }
        let scale = (squares.sum::<1>() * share + epsilon).rsqrt();

        let store = |k, x: Tile<f32, S![R, N]>| {
            let out = y.tile(k);
            let weighted = x * scale * column_values::<T, N>(weight, k);
            out.store((weighted + column_values::<T, N>(bias, k)).cast());
        };
        store(0, first);
        for k in 1..y.count() {
            store(k, read(k) - mean);
        }
    }
}

/// `y = (x - mean(x)) / sqrt(variance(x) + epsilon) * weight + bias`, over each row.
pub fn layer_norm<T: Real>(
    device: &Device,
    y: &mut impl AsTensorMut<T, 2>,
    x: &impl AsTensor<T, 2>,
    weight: &impl AsTensor<T, 1>,
    bias: &impl AsTensor<T, 1>,
    epsilon: f32,
) -> Result<(), Error> {
    let y = y.as_tensor_mut();
    let x = x.as_tensor();
    let weight = weight.as_tensor();
    let bias = bias.as_tensor();
    require!(
        "layer_norm",
        [y, x, weight, bias],
        x.shape() == y.shape() => "`x` and `y` must have the same shape",
        weight.len() == x.shape()[1] => "`weight` must have one element for each column",
        bias.len() == x.shape()[1] => "`bias` must have one element for each column",
    );
    let kernel = with_row_tile!(whole_tile_width(x.shape()[1], 256), |R, N| {
        layer_norm_kernel::<T, R, N>(y, x, weight, bias, epsilon).hints(heavy_hints(N))
    });
    kernel.launch(device)
}
