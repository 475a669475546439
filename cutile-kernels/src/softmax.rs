//! Softmax, and the cross-entropy that is built on it.

use crate::{
    Real,
    arguments::require,
    rows::{exp, light_hints, load_f32, with_row_tile},
};
use cutile_runtime::{AsTensor, AsTensorMut, View, prelude::*};

/// Rows of up to this many elements are held whole, and read once.
const NARROW: usize = 8192;
/// Wider rows go by in tiles of this many elements.
const WIDE_TILE: usize = THREADS * LOADS * VECTOR;
/// The threads of a block that works on wide rows.
const THREADS: usize = 256;
/// The loads that each of them makes for one tile.
const LOADS: usize = 2;
/// The elements of each load.
const VECTOR: usize = 8;
const WIDE_HINTS: Hints = Hints::new().worker_warps(THREADS / 32).occupancy(6);

#[tile_kernel]
fn softmax_kernel<T: Float, const R: usize, const N: usize>(y: Out<T, S![R, N]>, x: &Tensor<T, 2>) {
    let mut x = x.tiles::<S![R, N]>().pad(Padding::NegInf).load(y.index()).cast::<f32>();
    if R > 1 {
        // A row that is all padding would make NaN, which is never stored, but `check_nan` reports.
        let rows = (y.shape()[0] - y.index()[0] * R).min(R);
        x = (Tile::<i32, S![R, 1]>::iota() < rows as i32).select(x, 0.0);
    }
    let terms = exp(x - x.max::<1>());
    y.store((terms * terms.sum::<1>().recip()).cast());
}

/// The greatest element of some tiles, and the sum of `exp(element - greatest)`.
///
/// Both are kept for each of `C` columns, so the threads meet only once, at the end. The peaks start
/// finite, so that `-inf` adds nothing.
#[tile_fn]
fn peak_and_total<const R: usize, const C: usize>(
    [first, end]: [usize; 2],
    tile: impl Fn(usize) -> Tile<f32, S![R, C]>,
) -> [Tile<f32, S![1, 1]>; 2] {
    let mut peaks = Tile::<f32, S![1, C]>::splat(f32::MIN);
    let mut totals = Tile::<f32, S![1, C]>::zeros();
    for k in first..end {
        let x = tile(k);
        let raised = peaks.maximum(x.max::<0>());
        totals = totals * exp(peaks - raised) + exp(x - raised).sum::<0>();
        peaks = raised;
    }
    let peak = peaks.max::<1>();
    [peak, (totals * exp(peaks - peak)).sum::<1>()]
}

/// [`peak_and_total`] of row `i`. `elements`, if there are any, are all of `x` as one line. Its tiles
/// are aligned whatever the width of a row, so each thread loads [`VECTOR`] elements at once.
#[tile_fn]
fn of_row<T: Float>(
    x: &Tensor<T, 2>,
    elements: Option<&Tensor<T, 1>>,
    i: usize,
) -> [Tile<f32, S![1, 1]>; 2] {
    if let Some(elements) = elements {
        // The mask of the row covers the padding too.
        let line = elements.tiles::<S![WIDE_TILE]>().pad(Padding::Zero);
        let width = x.shape()[1];
        let start = i * width;
        let tiles = [start / WIDE_TILE, (start + width).div_ceil(WIDE_TILE).min(line.count(0))];
        peak_and_total::<LOADS, { VECTOR * THREADS }>(tiles, |k| {
            // A lane before the row's start wraps round to a great column, so one test masks both ends.
            let column = Tile::<u32, S![WIDE_TILE]>::iota()
                .wrapping_add((k * WIDE_TILE).wrapping_sub(start) as u32);
            let in_row = column < width as u32;
            in_row.select(line.load([k]).cast::<f32>(), f32::NEG_INFINITY).reshape()
        })
    } else {
        let rows = x.tiles::<S![1, WIDE_TILE]>().pad(Padding::NegInf);
        peak_and_total::<{ VECTOR * LOADS }, THREADS>([0, rows.count(1)], |k| {
            load_f32(rows, i, k).reshape()
        })
    }
}

/// All of `x` as one line for [`of_row`], if it can be seen so.
fn flat<T: Float>(x: &Tensor<T, 2>) -> Option<View<'_, T, 1>> {
    // `of_row` counts columns in 32 bits.
    if x.is_contiguous() && x.shape()[1] < 1 << 30 { x.reshape([x.len()]).ok() } else { None }
}

#[tile_kernel]
fn wide_softmax_kernel<T: Float>(
    y: Band<T, S![1, WIDE_TILE], 1>,
    x: &Tensor<T, 2>,
    elements: Option<&Tensor<T, 1>>,
) {
    let rows = x.tiles::<S![1, WIDE_TILE]>();
    let [i, _] = y.index();
    let [peak, total] = of_row::<T>(x, elements, i);
    let share = total.recip();
    // Backwards, since the tiles that were read last are the likeliest to be in the cache.
    for k in (0..y.count()).rev() {
        y.tile(k).store((exp(load_f32(rows, i, k) - peak) * share).cast());
    }
}

/// The softmax of each row of `x`.
pub fn softmax<T: Real>(
    device: &Device,
    y: &mut impl AsTensorMut<T, 2>,
    x: &impl AsTensor<T, 2>,
) -> Result<(), Error> {
    let y = y.as_tensor_mut();
    let x = x.as_tensor();
    require!(
        "softmax",
        [y, x],
        x.shape() == y.shape() => "`x` and `y` must have the same shape",
    );
    if x.shape()[1] <= NARROW {
        let kernel = with_row_tile!(x.shape()[1], |R, N| {
            softmax_kernel::<T, R, N>(y, x).hints(light_hints(N))
        });
        return kernel.launch(device);
    }
    wide_softmax_kernel(y, x, flat(x).as_deref()).hints(WIDE_HINTS).launch(device)
}

#[tile_kernel]
fn cross_entropy_kernel<T: Float>(
    loss: Out<f32, S![1]>,
    logits: &Tensor<T, 2>,
    elements: Option<&Tensor<T, 1>>,
    targets: &Tensor<i32, 1>,
) {
    let [i] = loss.index();
    let target = targets.at([i]);
    if target < 0 {
        return loss.store(Tile::zeros());
    }
    let [peak, total] = of_row::<T>(logits, elements, i);
    loss.store((peak - logits.at([i, target as usize]) as f32 + total.ln()).reshape());
}

/// `loss[i] = -ln(softmax(logits[i])[targets[i]])`. A negative target is ignored, with a loss of zero.
/// One past the last class stops the kernel.
pub fn cross_entropy<T: Real>(
    device: &Device,
    loss: &mut impl AsTensorMut<f32, 1>,
    logits: &impl AsTensor<T, 2>,
    targets: &impl AsTensor<i32, 1>,
) -> Result<(), Error> {
    let loss = loss.as_tensor_mut();
    let logits = logits.as_tensor();
    let targets = targets.as_tensor();
    require!(
        "cross_entropy",
        [loss, logits, targets],
        [loss.len(), targets.len()] == [logits.shape()[0]; 2] => "`loss` and `targets` must have one element for each row of `logits`",
    );
    cross_entropy_kernel(loss, logits, flat(logits).as_deref(), targets)
        .hints(WIDE_HINTS)
        .launch(device)
}
