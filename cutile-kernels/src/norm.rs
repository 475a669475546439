//! RMS norm and layer norm, over each row.
//!
//! A block holds the first tile of its rows in registers and loops over any others. Where one tile
//! covers a row, which a launch knows, the loops vanish and each element is read once.
//!
//! A few long rows would leave most of the GPU idle. Those are first [reduced](crate::reduction) to their
//! statistics, and then each tile is scaled by a block of its own.

use crate::{
    Real,
    arguments::require,
    gpu::Gpu,
    ragged::{Ragged, first_column, gather_line, gather_tile, load_tile},
    reduction::{Elements, Reducer, Reduction, as_batch, load_state},
    rows::{
        WIDEST, coarse_width, heavy_hints, lies_by_columns, load_f32, looping_width, masked_hints,
        one_tile_holds_a_row, row_ranges, with_coarse_row_tile, with_row_tile,
    },
};
use cutile_runtime::{AsTensor, AsTensorMut, TensorMut, prelude::*};

/// The width of the tiles with which each block should take whole rows of `x`, unless they are better
/// split.
fn band_width<T>(device: &Device, x: &Tensor<T, 2>) -> Option<usize> {
    let columns = x.shape()[1];
    if one_tile_holds_a_row(x) {
        return Some(columns);
    }
    let by_columns = lies_by_columns(x.shape(), x.strides());
    let width = if by_columns { looping_width(x.shape(), x.strides()) } else { WIDEST / 2 };
    let tiles = columns.div_ceil(width);
    (!Gpu::of(device).should_split(x.len() * size_of::<T>(), tiles)).then_some(width)
}

/// The hints for rows that are too long for the widest tile, if those of `x` are, in tiles of `width`.
fn looping_hints<T>(x: &Tensor<T, 2>, width: usize) -> Option<Hints> {
    (width == WIDEST / 2 && x.shape()[1] > WIDEST).then(|| heavy_hints(WIDEST))
}

/// Tile number `k` of a vector that has one element for each column.
#[tile_fn]
fn column_values<T: Float, const N: usize>(
    vector: &Tensor<T, 1>,
    k: usize,
    ragged: Option<Ragged>,
) -> Tile<f32, S![N]> {
    if ragged.is_some() {
        gather_line::<T, N>(vector, k)
    } else {
        vector.tiles::<S![N]>().load([k]).cast()
    }
}

/// Stores the RMS norm of some rows. `read` gives each of their tiles once, and `read_again` after that.
#[tile_fn]
fn store_rms_norm<T: Float, const R: usize, const N: usize>(
    y: Band<T, S![R, N], 1>,
    weight: &Tensor<T, 1>,
    epsilon: f32,
    ragged: Option<Ragged>,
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
            y.tile(k).store((x * scale * column_values::<T, N>(weight, k, ragged)).cast())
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
    ragged: Option<Ragged>,
) {
    let read = |k| load_tile::<T, R, N>(x, [y.index()[0], k], ragged).cast();
    store_rms_norm(y, weight, epsilon, ragged, read, read);
}

struct SumOfSquares;

#[tile_fn]
impl Reduction<1> for SumOfSquares {
    const NOTHING: f32 = 0.0;

    fn start<S: Shape>() -> [Tile<f32, S>; 1] {
        [Tile::zeros()]
    }

    fn add<const R: usize, const N: usize>(
        [squares]: [Tile<f32, S![R, N]>; 1],
        elements: Elements<R, N>,
    ) -> [Tile<f32, S![R, N]>; 1] {
        let x = elements.values;
        [squares + x * x]
    }

    fn across<const R: usize, const N: usize>(
        [squares]: [Tile<f32, S![R, N]>; 1],
    ) -> [Tile<f32, S![R, 1]>; 1] {
        [squares.sum::<1>()]
    }
}

/// A layer norm from the [`Moments`] of each row if there is a `bias`, and else an RMS norm from its
/// [`SumOfSquares`].
#[tile_kernel]
fn scale_kernel<T: Float, const R: usize, const N: usize>(
    out: Out<T, S![R, N]>,
    x: &Tensor<T, 2>,
    states: &Tensor<f32, 2>,
    weight: &Tensor<T, 1>,
    bias: Option<&Tensor<T, 1>>,
    epsilon: f32,
) {
    let share = (out.shape()[1] as f32).recip();
    let [i, k] = out.index();
    let [squares] = load_state::<1, R>(states, i);
    let scale = (squares * share + epsilon).rsqrt();
    let weight = gather_line::<T, N>(weight, k);
    let values = gather_tile::<T, R, N>(x, [i, k], 0.0).cast::<f32>();
    if let Some(bias) = bias {
        let [_, mean] = load_state::<2, R>(states, i);
        let centred = values - first_column::<T, R>(x, i) - mean;
        out.store((centred * scale * weight + gather_line::<T, N>(bias, k)).cast());
    } else {
        out.store((values * scale * weight).cast());
    }
}

/// A norm of rows that are split among blocks: a layer norm if there is a `bias`.
fn split_norm<T: Real, F: Reduction<K>, const K: usize>(
    device: &Device,
    y: &mut TensorMut<T, 2>,
    x: &Tensor<T, 2>,
    weight: &Tensor<T, 1>,
    bias: Option<&Tensor<T, 1>>,
    epsilon: f32,
) -> Result<(), Error> {
    let states = Reducer::<T, F, K>::new(device, &*as_batch(x)?).states()?;
    let launch = with_coarse_row_tile!(coarse_width(x.shape(), x.strides()), |R, N| {
        scale_kernel::<T, R, N>(y, x, &states, weight, bias, epsilon)
    });
    launch.launch(device)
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
    row_ranges(x.shape()).try_for_each(|rows| {
        let mut y = y.narrow_mut(0, rows.clone())?;
        rms_norm_of_rows(device, y.as_tensor_mut(), &*x.narrow(0, rows)?, weight, epsilon)
    })
}

fn rms_norm_of_rows<T: Real>(
    device: &Device,
    y: &mut TensorMut<T, 2>,
    x: &Tensor<T, 2>,
    weight: &Tensor<T, 1>,
    epsilon: f32,
) -> Result<(), Error> {
    let Some(width) = band_width(device, x) else {
        return split_norm::<T, SumOfSquares, 1>(device, y, x, weight, None, epsilon);
    };
    let launch = with_row_tile!(width, |R, N| {
        let ragged = Ragged::of(x.shape()[1], [R, N]);
        rms_norm_kernel::<T, R, N>(y, x, weight, epsilon, ragged)
            .hints(looping_hints(x, N).unwrap_or(masked_hints(N, ragged)))
    });
    launch.launch(device)
}

#[tile_kernel]
fn add_rms_norm_kernel<T: Float, const R: usize, const N: usize>(
    y: Band<T, S![R, N], 1>,
    residual: Band<T, S![R, N], 1>,
    x: &Tensor<T, 2>,
    weight: &Tensor<T, 1>,
    epsilon: f32,
    ragged: Option<Ragged>,
) {
    let add = |k| {
        let index = [y.index()[0], k];
        // The gather goes first, so that it is under way while the other load waits.
        let sum = if ragged.is_some() {
            gather_tile::<T, R, N>(x, index, 0.0) + residual.tile(k).pad(Padding::Zero).load()
        } else {
            residual.tile(k).load() + x.tiles::<S![R, N]>().load(index)
        };
        residual.tile(k).store(sum);
        sum.cast()
    };
    store_rms_norm(y, weight, epsilon, ragged, add, |k| residual.tile(k).load().cast());
}

#[tile_kernel]
fn accumulate_kernel<T: Float, const R: usize, const N: usize>(
    out: Out<T, S![R, N]>,
    x: &Tensor<T, 2>,
) {
    out.store(gather_tile::<T, R, N>(x, out.index(), 0.0) + out.load());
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
    row_ranges(x.shape()).try_for_each(|rows| {
        let mut y = y.narrow_mut(0, rows.clone())?;
        let mut residual = residual.narrow_mut(0, rows.clone())?;
        let x = x.narrow(0, rows)?;
        if let Some(width) = band_width(device, &x) {
            let launch = with_row_tile!(width, |R, N| {
                add_rms_norm_kernel::<T, R, N>(
                    &mut y,
                    &mut residual,
                    &x,
                    weight,
                    epsilon,
                    Ragged::of(x.shape()[1], [R, N]),
                )
                .hints(looping_hints(&x, N).unwrap_or(heavy_hints(N)))
            });
            return launch.launch(device);
        }
        let accumulate = with_coarse_row_tile!(coarse_width(x.shape(), x.strides()), |R, N| {
            accumulate_kernel::<T, R, N>(&mut residual, &x)
        });
        accumulate.launch(device)?;
        split_norm::<T, SumOfSquares, 1>(
            device,
            y.as_tensor_mut(),
            &residual,
            weight,
            None,
            epsilon,
        )
    })
}

#[tile_kernel]
fn layer_norm_kernel<T: Float, const R: usize, const N: usize>(
    y: Band<T, S![R, N], 1>,
    x: &Tensor<T, 2>,
    weight: &Tensor<T, 1>,
    bias: &Tensor<T, 1>,
    epsilon: f32,
    ragged: Option<Ragged>,
) {
    let [i, _] = y.index();
    let columns = y.shape()[1];
    if columns > 0 {
        // Rows are measured from their first element. A mean that is far from zero would be rounded by
        // more than a small variance can bear.
        let origin = if ragged.is_some() {
            first_column::<T, R>(x, i)
        } else {
            load_f32(x.tiles::<S![R, 1]>(), i, 0)
        };
        let inside = |k, x: Tile<f32, S![R, N]>| weight.tiles::<S![N]>().mask([k]).select(x, 0.0);
        let read = |k| load_tile::<T, R, N>(x, [i, k], ragged).cast::<f32>() - origin;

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
            let weighted = x * scale * column_values::<T, N>(weight, k, ragged);
            out.store((weighted + column_values::<T, N>(bias, k, ragged)).cast());
        };
        store(0, first);
        for k in 1..y.count() {
            store(k, read(k) - mean);
        }
    }
}

/// The sum of the squares about the mean, the mean, and the number of elements, by Welford's method. As in
/// [`layer_norm_kernel`], rows are measured from their first element.
struct Moments;

#[tile_fn]
impl Reduction<3> for Moments {
    const NOTHING: f32 = 0.0;

    fn start<S: Shape>() -> [Tile<f32, S>; 3] {
        [Tile::zeros(); 3]
    }

    fn add<const R: usize, const N: usize>(
        [squares, mean, count]: [Tile<f32, S![R, N]>; 3],
        elements: Elements<R, N>,
    ) -> [Tile<f32, S![R, N]>; 3] {
        let inside = elements.inside.broadcast::<S![R, N]>();
        let surprise = inside.select(elements.values - elements.origin - mean, 0.0);
        let step = surprise.div_with(count + 1.0, Mode::APPROX);
        [squares + surprise * (surprise - step), mean + step, inside.select(count + 1.0, count)]
    }

    fn across<const R: usize, const N: usize>(
        [squares, means, counts]: [Tile<f32, S![R, N]>; 3],
    ) -> [Tile<f32, S![R, 1]>; 3] {
        let count = counts.sum::<1>();
        let mean = (means * counts).sum::<1>() / count.maximum(1.0);
        let apart = means - mean;
        [(squares + counts * apart * apart).sum::<1>(), mean, count]
    }
}

/// The greatest rows that [`layer_norm_kernel`] takes, in bytes. It reads them three times, which costs
/// little only while they stay in the cache.
const CACHED_ROW_BYTES: usize = 64 << 10;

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
    let columns = x.shape()[1];
    row_ranges(x.shape()).try_for_each(|rows| {
        let mut y = y.narrow_mut(0, rows.clone())?;
        let y = y.as_tensor_mut();
        let x = x.narrow(0, rows)?;
        let width = band_width(device, &x);
        let Some(width) = width.filter(|_| columns * size_of::<T>() <= CACHED_ROW_BYTES) else {
            return split_norm::<T, Moments, 3>(device, y, &x, weight, Some(bias), epsilon);
        };
        // A wide tile that is nearly half empty costs this kernel more than a loop does.
        let is_just_past =
            width == columns && columns > 2048 && 5 * columns < 3 * columns.next_power_of_two();
        let launch = with_row_tile!(if is_just_past { 1024 } else { width }, |R, N| {
            layer_norm_kernel::<T, R, N>(
                y,
                &x,
                weight,
                bias,
                epsilon,
                Ragged::of(x.shape()[1], [R, N]),
            )
            .hints(looping_hints(&x, N).unwrap_or(heavy_hints(N)))
        });
        launch.launch(device)
    })
}
