//! Softmax, and the cross-entropy that is built on it.

use crate::{
    Real,
    arguments::{require, unread},
    rows::{exp, light_hints, load_f32, with_row_tile},
};
use cutile_runtime::{AsTensor, AsTensorMut, View, prelude::*};

/// Rows of up to this many elements are held whole, and read once.
const NARROW: usize = 8192;
/// Wider rows go by in tiles of this many elements.
const WIDE_TILE: usize = THREADS * LOADS * VECTOR;
const THREADS: usize = 256;
const LOADS: usize = 2;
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

/// The greatest element of some tiles, and the sum of `e` to each element less that.
///
/// Both are kept for each of `C` columns, so the threads meet only once, at the end. The peaks start
/// finite, so that `-inf` adds nothing.
#[tile_fn]
fn peak_and_total<const R: usize, const C: usize>(
    [first, end]: [usize; 2],
    tile: impl Fn(usize) -> Tile<f32, S![R, C]>,
) -> [Tile<f32, S![1, 1]>; 2] {
    let (mut peaks, mut totals) =
        (Tile::<f32, S![1, C]>::splat(f32::MIN), Tile::<f32, S![1, C]>::zeros());
    for k in first..end {
        let x = tile(k);
        let raised = peaks.maximum(x.max::<0>());
        (peaks, totals) = (raised, totals * exp(peaks - raised) + exp(x - raised).sum::<0>());
    }
    let peak = peaks.max::<1>();
    [peak, (totals * exp(peaks - peak)).sum::<1>()]
}

/// [`peak_and_total`] of row `i`. Where `FLAT`, `elements` is all of `x` as one line. Its tiles are
/// aligned whatever the width of a row, so each thread loads [`VECTOR`] elements at once.
#[tile_fn]
fn of_row<T: Float, const FLAT: bool>(
    x: &Tensor<T, 2>,
    elements: &Tensor<T, 1>,
    i: usize,
) -> [Tile<f32, S![1, 1]>; 2] {
    if FLAT {
        // The mask of the row covers the padding too.
        let line = elements.tiles::<S![WIDE_TILE]>().pad(Padding::Zero);
        let width = x.shape()[1];
        let start = i * width;
        let tiles = [start / WIDE_TILE, (start + width).div_ceil(WIDE_TILE).min(line.count(0))];
        peak_and_total::<LOADS, { VECTOR * THREADS }>(tiles, |k| {
            let column = Tile::<u32, S![WIDE_TILE]>::iota()
                .wrapping_add((k * WIDE_TILE).wrapping_sub(start) as u32);
            (column < width as u32)
                .select(line.load([k]).cast::<f32>(), f32::NEG_INFINITY)
                .reshape()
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
    (x.is_contiguous() && x.shape()[1] < 1 << 30).then(|| x.reshape([x.len()]).ok())?
}

#[tile_kernel]
fn wide_softmax_kernel<T: Float, const FLAT: bool>(
    y: Band<T, S![1, WIDE_TILE], 1>,
    x: &Tensor<T, 2>,
    elements: &Tensor<T, 1>,
) {
    let (rows, [i, _]) = (x.tiles::<S![1, WIDE_TILE]>(), y.index());
    let [peak, total] = of_row::<T, FLAT>(x, elements, i);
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
    let (y, x) = (y.as_tensor_mut(), x.as_tensor());
    require!(
        "softmax",
        [y, x],
        x.shape() == y.shape() => "`x` and `y` must have the same shape",
    );
    if x.shape()[1] <= NARROW {
        return with_row_tile!(x.shape()[1], |R, N| softmax_kernel::<T, R, N>(y, x)
            .hints(light_hints(N)))
        .launch(device);
    }
    let launch = |kernel: Launch<'_>| kernel.hints(WIDE_HINTS).launch(device);
    match flat(x) {
        Some(elements) => launch(wide_softmax_kernel::<T, true>(y, x, &elements)),
        None => launch(wide_softmax_kernel::<T, false>(y, x, &*unread(x)?)),
    }
}

#[tile_kernel]
fn cross_entropy_kernel<T: Float, const FLAT: bool>(
    loss: Out<f32, S![1]>,
    logits: &Tensor<T, 2>,
    elements: &Tensor<T, 1>,
    targets: &Tensor<i32, 1>,
) {
    let [i] = loss.index();
    let target = targets.at([i]);
    if target < 0 {
        return loss.store(Tile::zeros());
    }
    let [peak, total] = of_row::<T, FLAT>(logits, elements, i);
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
    let (loss, logits, targets) = (loss.as_tensor_mut(), logits.as_tensor(), targets.as_tensor());
    require!(
        "cross_entropy",
        [loss, logits, targets],
        [loss.len(), targets.len()] == [logits.shape()[0]; 2] => "`loss` and `targets` must have one element for each row of `logits`",
    );
    let launch = |kernel: Launch<'_>| kernel.hints(WIDE_HINTS).launch(device);
    match flat(logits) {
        Some(elements) => launch(cross_entropy_kernel::<T, true>(loss, logits, &elements, targets)),
        None => launch(cross_entropy_kernel::<T, false>(loss, logits, &*unread(logits)?, targets)),
    }
}
