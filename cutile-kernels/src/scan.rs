//! Running sums along each row.
//!
//! A block can go along its rows, and carry the sum so far from tile to tile. But a few long rows would
//! then leave most of the GPU idle. For those, each tile is summed by a block of its own, and the running
//! sums of those sums say where each tile starts:
//!
//! ```text
//! row                  1  2 |  3  4 |  5  6
//! sums of tiles           3 |     7 |    11
//! their running sums      3 |    10 |    21
//! result               1  3 |  6 10 | 15 21
//! ```

use crate::{
    Real,
    arguments::require,
    gpu::Gpu,
    ragged::{Ragged, load_tile},
    reduction::{Reducer, Sum, as_batch},
    rows::{
        TILE_AREA, coarse_width, lies_by_columns, looping_width, row_ranges, with_coarse_row_tile,
        with_small_row_tile,
    },
};
use cutile_runtime::{AsTensor, AsTensorMut, TensorMut, prelude::*};

/// The threads of a block.
const THREADS: usize = 128;

#[tile_kernel]
fn cumsum_kernel<T: Float, const R: usize, const N: usize>(
    y: Band<T, S![R, N], 1>,
    x: &Tensor<T, 2>,
    ragged: Option<Ragged>,
) {
    // The sum of the tiles before this one.
    let mut before = Tile::<f32, S![R, 1]>::zeros();
    for k in 0..y.count() {
        let x = load_tile::<T, R, N>(x, [y.index()[0], k], ragged).cast::<f32>();
        y.tile(k).store((before + x.cumsum::<1>()).cast());
        before += x.sum::<1>();
    }
}

/// `ends` has the running sum at the end of each tile.
#[tile_kernel]
fn tile_cumsum_kernel<T: Float, const R: usize, const N: usize>(
    out: Out<T, S![R, N]>,
    x: &Tensor<T, 2>,
    ends: &Tensor<f32, 2>,
) {
    let [i, k] = out.index();
    let end_of_last = ends.tiles::<S![R, 1]>().load([i, k.max(1) - 1]);
    let before = Tile::<bool, S![R, 1]>::splat(k > 0).select(end_of_last, 0.0);
    out.store((before + x.load_like(&out).cast::<f32>().cumsum::<1>()).cast());
}

fn scan_rows<T: Real>(
    device: &Device,
    y: &mut TensorMut<T, 2>,
    x: &Tensor<T, 2>,
) -> Result<(), Error> {
    let shape @ [rows, columns] = x.shape();
    let gpu = Gpu::of(device);
    // With a row for each thread, the threads need not meet. That takes many rows that lie side by side.
    let is_tall = lies_by_columns(shape, x.strides()) && rows >= THREADS * gpu.multiprocessors;
    let widest = if is_tall { TILE_AREA / THREADS } else { TILE_AREA };
    let width = looping_width(shape, x.strides()).min(widest);
    // The split takes two more launches, and reads `x` twice.
    if is_tall || !gpu.should_split(2 * x.len() * size_of::<T>(), columns.div_ceil(width) / 2) {
        let ragged = is_tall.then_some(Ragged {});
        let launch = with_small_row_tile!(width, |R, N| cumsum_kernel::<T, R, N>(y, x, ragged));
        return launch.launch(device);
    }
    let width = coarse_width(shape, x.strides());
    let tiles = columns.div_ceil(width);
    let sums = Reducer::<T, Sum, 1>::new(device, &*as_batch(x)?).states_of_tiles()?;
    let mut ends = device.empty([rows, tiles])?;
    scan_rows::<f32>(device, ends.as_tensor_mut(), &sums.into_shape([rows, tiles])?)?;
    let launch = with_coarse_row_tile!(width, |R, N| tile_cumsum_kernel::<T, R, N>(y, x, &ends));
    launch.launch(device)
}

/// The running sum along each row.
pub fn cumsum<T: Real>(
    device: &Device,
    y: &mut impl AsTensorMut<T, 2>,
    x: &impl AsTensor<T, 2>,
) -> Result<(), Error> {
    let y = y.as_tensor_mut();
    let x = x.as_tensor();
    require!(
        "cumsum",
        [y, x],
        x.shape() == y.shape() => "`x` and `y` must have the same shape",
    );
    row_ranges(x.shape()).try_for_each(|rows| {
        scan_rows(device, y.narrow_mut(0, rows.clone())?.as_tensor_mut(), &*x.narrow(0, rows)?)
    })
}
