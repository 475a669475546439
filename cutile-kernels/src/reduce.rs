//! Reductions and running sums along each row. For columns, pass a transposed view.

use crate::{
    Real,
    arguments::require,
    rows::{load_f32, with_row_tile},
};
use cutile_runtime::{AsTensor, AsTensorMut, prelude::*};

const ONE_FOR_EACH_ROW: &str = "`y` must have one element for each row of `x`";

/// Whether `x` has long rows that lie side by side in memory, as the columns of a matrix do. A tile
/// must then hold [`SIDE_BY_SIDE`] of them, or most of what it fetches goes unused.
fn lies_by_columns<T>(x: &Tensor<T, 2>) -> bool {
    let [rows, columns] = x.shape();
    let [down, across] = x.strides();
    down < across && rows > 1 && columns > 128
}

/// This many 16-bit elements fill the 32 bytes that a GPU fetches at once.
const SIDE_BY_SIDE: usize = 16;

/// Defines a reduction and its kernel. Each lane of a tile combines the elements that pass through it,
/// and the lanes are reduced once, at the end. `$padding` and `$identity` change no result under
/// `$combine`, and `$of_nothing` is the result for an empty row.
macro_rules! reductions {
    ($($(#[$doc:meta])* $name:ident $kernel:ident: $padding:ident, $identity:expr, $of_nothing:expr, |$a:ident, $b:ident| $combine:expr;)*) => {$(
        #[tile_kernel]
        fn $kernel<T: Float, const R: usize, const N: usize>(y: Out<T, S![R]>, x: &Tensor<T, 2>) {
            let rows = x.tiles::<S![R, N]>().pad(Padding::$padding);
            let [i] = y.index();
            let start: f32 = if x.shape()[1] == 0 { $of_nothing } else { $identity };
            let mut $a: Tile<f32, S![R, N]> = Tile::splat(start);
            for k in 0..rows.count(1) {
                let $b = load_f32(rows, i, k);
                $a = $combine;
            }
            y.store($a.$name::<1>().reshape().cast());
        }

        $(#[$doc])*
        pub fn $name<T: Real>(device: &Device, y: &mut impl AsTensorMut<T, 1>, x: &impl AsTensor<T, 2>) -> Result<(), Error> {
            let y = y.as_tensor_mut();
            let x = x.as_tensor();
            require!(stringify!($name), [y, x], y.len() == x.shape()[0] => ONE_FOR_EACH_ROW);
            if lies_by_columns(x) {
                return $kernel::<T, SIDE_BY_SIDE, 512>(y, x).launch(device);
            }
            with_row_tile!(x.shape()[1], |R, N| $kernel::<T, R, N>(y, x)).launch(device)
        }
    )*};
}

reductions! {
    /// The sum of each row.
    sum sum_kernel: Zero, 0.0, 0.0, |a, b| a + b;
    /// The least element of each row. As in [`f32::min`], NaN counts only where there is nothing else.
    /// An empty row gives infinity.
    min min_kernel: Nan, f32::NAN, f32::INFINITY, |a, b| a.minimum(b);
    /// The greatest element of each row. As in [`f32::max`], NaN counts only where there is nothing else.
    /// An empty row gives minus infinity.
    max max_kernel: Nan, f32::NAN, f32::NEG_INFINITY, |a, b| a.maximum(b);
}

#[tile_kernel]
fn argmax_kernel<T: Float, const R: usize, const N: usize>(y: Out<i32, S![R]>, x: &Tensor<T, 2>) {
    let rows = x.tiles::<S![R, N]>().pad(Padding::Nan);
    let [i] = y.index();
    // Each lane keeps its own best, so that the lanes are compared only once.
    let mut best = Tile::<f32, S![R, N]>::splat(f32::NAN);
    let mut position = Tile::<i32, S![R, N]>::zeros();
    for k in 0..rows.count(1) {
        let x = load_f32(rows, i, k);
        // A comparison with NaN is false, so any number is better than the NaN that `best` starts as.
        let better = !(x.is_nan() | (x <= best));
        best = better.select(x, best);
        position = better.select(Tile::<i32, S![1, N]>::iota() + (k * N) as i32, position);
    }
    // The least position among the lanes that have the row's best. A row of NaN has no such lane.
    let first = (best == best.max::<1>()).select(position, i32::MAX).min::<1>();
    y.store((first == i32::MAX).select(0, first).reshape());
}

/// The position of the first greatest element of each row. NaN is passed over, and a row with no
/// number gives 0.
pub fn argmax<T: Real>(
    device: &Device,
    y: &mut impl AsTensorMut<i32, 1>,
    x: &impl AsTensor<T, 2>,
) -> Result<(), Error> {
    let y = y.as_tensor_mut();
    let x = x.as_tensor();
    require!(
        "argmax",
        [y, x],
        y.len() == x.shape()[0] => ONE_FOR_EACH_ROW,
        x.shape()[1] <= i32::MAX as usize => "a row is too long for an `i32` index",
    );
    if lies_by_columns(x) {
        return argmax_kernel::<T, SIDE_BY_SIDE, 256>(y, x).launch(device);
    }
    with_row_tile!(x.shape()[1].min(4096), |R, N| argmax_kernel::<T, R, N>(y, x)).launch(device)
}

#[tile_kernel]
fn cumsum_kernel<T: Float, const R: usize, const N: usize>(
    y: Band<T, S![R, N], 1>,
    x: &Tensor<T, 2>,
) {
    // The sum of the tiles before this one.
    let mut before = Tile::<f32, S![R, 1]>::zeros();
    for k in 0..y.count() {
        let x = load_f32(x.tiles::<S![R, N]>(), y.index()[0], k);
        y.tile(k).store((before + x.cumsum::<1>()).cast());
        before += x.sum::<1>();
    }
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
    let widest = if lies_by_columns(x) { 128 } else { 2048 };
    with_row_tile!(x.shape()[1].min(widest), |R, N| cumsum_kernel::<T, R, N>(y, x)).launch(device)
}
