//! Softmax, and the cross-entropy that is built on it.

use crate::rows::{exp, light_hints, load_f32, with_row_tile};
use cutile_runtime::prelude::*;

/// Rows of up to this many elements are held whole, and read once.
const NARROW: usize = 8192;
/// Wider rows go by in tiles of this many elements, each as a matrix with a column for each thread.
const WIDE_TILE: usize = 4096;
const THREADS: usize = 256;
const PER_THREAD: usize = WIDE_TILE / THREADS;
const WIDE_HINTS: Hints = Hints::new().worker_warps(THREADS / 32).occupancy(6);

#[tile_kernel]
fn softmax_kernel<T: Float, const R: usize, const N: usize>(y: Out<T, S![R, N]>, x: &Tensor<T, 2>) {
    assert!(x.shape() == y.shape(), "`x` and `y` must have the same shape");
    let x = x.tiles::<S![R, N]>().pad(Padding::NegInf).load(y.index()).cast::<f32>();
    let terms = exp(x - x.max::<1>());
    y.store((terms * terms.sum::<1>().recip()).cast());
}

/// The greatest element of row `i`, and the sum of `e` to each element less that.
///
/// Each thread keeps both for its own columns, so the threads meet only once, at the end. The peaks
/// start finite, so that `-inf` adds nothing.
#[tile_fn]
fn peak_and_total<T: Float>(
    rows: Tiles<T, S![1, WIDE_TILE]>,
    i: usize,
) -> [Tile<f32, S![1, 1]>; 2] {
    let (mut peaks, mut totals) =
        (Tile::<f32, S![1, THREADS]>::splat(f32::MIN), Tile::<f32, S![1, THREADS]>::zeros());
    for k in 0..rows.count(1) {
        let x = load_f32(rows, i, k).reshape::<S![PER_THREAD, THREADS]>();
        let raised = peaks.maximum(x.max::<0>());
        (peaks, totals) = (raised, totals * exp(peaks - raised) + exp(x - raised).sum::<0>());
    }
    let peak = peaks.max::<1>();
    [peak, (totals * exp(peaks - peak)).sum::<1>()]
}

#[tile_kernel]
fn wide_softmax_kernel<T: Float>(y: Band<T, S![1, WIDE_TILE], 1>, x: &Tensor<T, 2>) {
    assert!(x.shape() == y.shape(), "`x` and `y` must have the same shape");
    let (rows, [i, _]) = (x.tiles().pad(Padding::NegInf), y.index());
    let [peak, total] = peak_and_total(rows, i);
    let share = total.recip();
    // Backwards, since the tiles that were read last are the likeliest to be in the cache.
    for k in (0..y.count()).rev() {
        y.tile(k).store((exp(load_f32(rows, i, k) - peak) * share).cast());
    }
}

/// The softmax of each row of `x`.
pub fn softmax<T: Float>(
    device: &Device,
    y: &mut Tensor<T, 2>,
    x: &Tensor<T, 2>,
) -> Result<(), Error> {
    match x.shape()[1] {
        ..=NARROW => with_row_tile!(x.shape()[1], |R, N| softmax_kernel::<T, R, N>(y, x)
            .hints(light_hints(N))),
        _ => wide_softmax_kernel::<T>(y, x).hints(WIDE_HINTS),
    }
    .launch(device)
}

#[tile_kernel]
fn cross_entropy_kernel<T: Float>(
    loss: Out<f32, S![1]>,
    logits: &Tensor<T, 2>,
    targets: &Tensor<i32, 1>,
) {
    let ([count, _], [i]) = (logits.shape(), loss.index());
    assert!(
        (loss.shape(), targets.shape()) == ([count], [count]),
        "`loss` and `targets` must have one element for each row of `logits`"
    );
    let target = targets.at([i]);
    if target < 0 {
        return loss.store(Tile::zeros());
    }
    let [peak, total] = peak_and_total(logits.tiles().pad(Padding::NegInf), i);
    loss.store((peak - logits.at([i, target as usize]) as f32 + total.ln()).reshape());
}

/// `loss[i] = -ln(softmax(logits[i])[targets[i]])`. A negative target is ignored, with a loss of zero.
/// One past the last class stops the kernel.
pub fn cross_entropy<T: Float>(
    device: &Device,
    loss: &mut Tensor<f32, 1>,
    logits: &Tensor<T, 2>,
    targets: &Tensor<i32, 1>,
) -> Result<(), Error> {
    cross_entropy_kernel::<T>(loss, logits, targets).hints(WIDE_HINTS).launch(device)
}
