//! Softmax, and the cross-entropy that is built on it.

use crate::rows::{exp_shifted, load_f32, with_row_tile};
use cutile_runtime::prelude::*;

/// The greatest element of each row so far, and the sum of `e` to each element less that.
#[tile_struct]
#[derive(Clone, Copy)]
struct Running<const R: usize> {
    peak: Tile<f32, S![R, 1]>,
    total: Tile<f32, S![R, 1]>,
}

#[tile_fn]
impl<const R: usize> Running<R> {
    /// Also gives the terms of the sum. The peak is finite, so that a tile of `-inf` adds nothing.
    fn of<const N: usize>(x: Tile<f32, S![R, N]>) -> (Self, Tile<f32, S![R, N]>) {
        let peak = x.max::<1>().maximum(f32::MIN);
        let terms = exp_shifted(x, peak);
        (Self { peak, total: terms.sum::<1>() }, terms)
    }

    /// What a term of this sum must be multiplied by to be one of a sum with a higher `peak`.
    fn decay(self, peak: Tile<f32, S![R, 1]>) -> Tile<f32, S![R, 1]> {
        ((self.peak - peak) * std::f32::consts::LOG2_E).exp2_with(Mode::FLUSH)
    }

    /// This, the sum over the first tile of row `i`, extended over the others.
    fn finish<T: Float, const N: usize>(mut self, rows: Tiles<T, S![R, N]>, i: usize) -> Self {
        for k in 1..rows.count(1) {
            let (next, _) = Self::of(load_f32(rows, i, k));
            let peak = self.peak.maximum(next.peak);
            self =
                Self { peak, total: self.total * self.decay(peak) + next.total * next.decay(peak) };
        }
        self
    }
}

#[tile_kernel]
pub(crate) fn softmax_kernel<T: Float, const R: usize, const N: usize>(
    y: Band<T, S![R, N], 1>,
    x: &Tensor<T, 2>,
) {
    assert!(x.shape() == y.shape(), "`x` and `y` must have the same shape");
    let (rows, [i, _]) = (x.tiles::<S![R, N]>().pad(Padding::NegInf), y.index());
    if y.count() > 0 {
        let (first, terms) = Running::of(load_f32(rows, i, 0));
        let all = first.finish(rows, i);
        let share = all.total.recip();
        y.tile(0).store((terms * (first.decay(all.peak) * share)).cast());
        // Backwards, since the tiles that were read last are the likeliest to be in the cache.
        for k in (1..y.count()).rev() {
            y.tile(k).store((exp_shifted(load_f32(rows, i, k), all.peak) * share).cast());
        }
    }
}

/// The softmax of each row of `x`.
pub fn softmax<T: Float>(
    device: &Device,
    y: &mut Tensor<T, 2>,
    x: &Tensor<T, 2>,
) -> Result<(), Error> {
    with_row_tile!(x.shape()[1], |R, N| softmax_kernel::<T, R, N>(y, x)).launch(device)
}

#[tile_kernel]
fn cross_entropy_kernel<T: Float, const R: usize, const N: usize>(
    loss: Out<f32, S![R]>,
    logits: &Tensor<T, 2>,
    targets: &Tensor<i32, 1>,
) {
    let ([count, classes], [i]) = (logits.shape(), loss.index());
    assert!(
        (loss.shape(), targets.shape()) == ([count], [count]),
        "`loss` and `targets` must have one element for each row of `logits`"
    );
    let (rows, target) =
        (logits.tiles::<S![R, N]>().pad(Padding::NegInf), targets.load_like(&loss));
    assert!(target.cast::<isize>() < classes as isize, "a target is past the last class");
    let all = Running::of(load_f32(rows, i, 0)).0.finish(rows, i);
    let chosen = logits.gather([Tile::iota() + i * R, target.cast()]).cast::<f32>();
    let surprise = (all.peak.reshape::<S![R]>() - chosen) + all.total.ln().reshape::<S![R]>();
    loss.store((target >= 0).select(surprise, 0.0));
}

/// `loss[i] = -ln(softmax(logits[i])[targets[i]])`. A negative target is ignored, with a loss of zero.
/// One past the last class stops the kernel.
pub fn cross_entropy<T: Float>(
    device: &Device,
    loss: &mut Tensor<f32, 1>,
    logits: &Tensor<T, 2>,
    targets: &Tensor<i32, 1>,
) -> Result<(), Error> {
    with_row_tile!(logits.shape()[1], |R, N| cross_entropy_kernel::<T, R, N>(loss, logits, targets))
        .launch(device)
}
