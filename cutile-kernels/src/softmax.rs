//! Softmax, and the cross-entropy that is built on it.
//!
//! Both need each row's *peak*, which is its greatest element, and its *total*: the sum of
//! `exp(element - peak)`. There are three [ways](Method) to find them.

use crate::{
    Real,
    arguments::require,
    gpu::Gpu,
    ragged::{Ragged, gather_tile},
    reduction::{Elements, Reducer, Reduction, as_batch, load_state},
    rows::{
        TILE_AREA, coarse_width, exp, lies_by_columns, load_f32, masked_hints,
        one_tile_holds_a_row, row_ranges, with_coarse_row_tile, with_row_tile,
    },
};
use cutile_runtime::{AsTensor, AsTensorMut, View, prelude::*};

/// How rows are shared among blocks.
enum Method {
    /// A tile holds whole rows, which are read once.
    Narrow,
    /// A block loops over one row.
    Wide,
    /// The rows are first [reduced](crate::reduction), by as many blocks as fill the GPU.
    Split,
}

impl Method {
    fn of<T>(device: &Device, x: &Tensor<T, 2>) -> Self {
        let tiles = x.shape()[1].div_ceil(WIDE_TILE);
        if one_tile_holds_a_row(x) {
            Self::Narrow
        } else if lies_by_columns(x.shape(), x.strides())
            || Gpu::of(device).should_split(x.len() * size_of::<T>(), tiles)
        {
            Self::Split
        } else {
            Self::Wide
        }
    }
}

/// Wide rows go by in tiles of this many elements.
const WIDE_TILE: usize = THREADS * LOADS * VECTOR;
/// The threads of a block that works on wide rows.
const THREADS: usize = 256;
/// The loads that each of them makes for one tile.
const LOADS: usize = 2;
/// The elements of each load.
const VECTOR: usize = 8;
const WIDE_HINTS: Hints = Hints::new().worker_warps(THREADS / 32).occupancy(6);

/// Tile `index` of `x`, with minus infinity past the end of a row.
#[tile_fn]
fn load_rows<T: Float, const R: usize, const N: usize>(
    x: &Tensor<T, 2>,
    index: [usize; 2],
    ragged: Option<Ragged>,
) -> Tile<f32, S![R, N]> {
    if ragged.is_none() {
        return x.tiles::<S![R, N]>().load(index).cast();
    }
    let mut tile = gather_tile::<T, R, N>(x, index, f32::NEG_INFINITY).cast::<f32>();
    if R > 1 {
        // A row that is all padding would make NaN, which is never stored, but `check_nan` reports.
        let rows = (x.shape()[0] - index[0] * R).min(R);
        tile = (Tile::<i32, S![R, 1]>::iota() < rows as i32).select(tile, 0.0);
    }
    tile
}

#[tile_kernel]
fn softmax_kernel<T: Float, const R: usize, const N: usize>(
    y: Out<T, S![R, N]>,
    x: &Tensor<T, 2>,
    ragged: Option<Ragged>,
) {
    let x = load_rows::<T, R, N>(x, y.index(), ragged);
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

/// The peak and the total. The peak starts finite, so that `-inf` adds nothing.
struct PeakAndTotal;

#[tile_fn]
impl Reduction<2> for PeakAndTotal {
    const NOTHING: f32 = f32::NEG_INFINITY;

    fn start<S: Shape>() -> [Tile<f32, S>; 2] {
        [Tile::splat(f32::MIN), Tile::zeros()]
    }

    fn add<const R: usize, const N: usize>(
        [peak, total]: [Tile<f32, S![R, N]>; 2],
        elements: Elements<R, N>,
    ) -> [Tile<f32, S![R, N]>; 2] {
        let x = elements.values;
        // The greater of the two is the new peak, whose term is 1. So one exponential is enough.
        let lesser = exp(-(x - peak).abs());
        [peak.maximum(x), (x > peak).select(total * lesser + 1.0, total + lesser)]
    }

    fn across<const R: usize, const N: usize>(
        [peaks, totals]: [Tile<f32, S![R, N]>; 2],
    ) -> [Tile<f32, S![R, 1]>; 2] {
        let peak = peaks.max::<1>();
        [peak, (totals * exp(peaks - peak)).sum::<1>()]
    }
}

fn peaks_and_totals<T: Real>(device: &Device, x: &Tensor<T, 2>) -> Result<Tensor<f32, 2>, Error> {
    Reducer::<T, PeakAndTotal, 2>::new(device, &*as_batch(x)?).states()
}

#[tile_kernel]
fn split_softmax_kernel<T: Float, const R: usize, const N: usize>(
    out: Out<T, S![R, N]>,
    x: &Tensor<T, 2>,
    states: &Tensor<f32, 2>,
) {
    let [peak, total] = load_state::<2, R>(states, out.index()[0]);
    let x = gather_tile::<T, R, N>(x, out.index(), f32::NEG_INFINITY).cast::<f32>();
    // Rows of padding have a total of zero. A row of minus infinity has too, and must give NaN.
    let total = states.tiles::<S![R, 1]>().mask([out.index()[0], 0]).select(total, 1.0);
    out.store((exp(x - peak) * total.recip()).cast());
}

/// Whether all the blocks for `x` run at once. A launch then lasts as long as one thread does.
fn is_brief<T>(device: &Device, x: &Tensor<T, 2>) -> bool {
    x.len() <= 4 * TILE_AREA * Gpu::of(device).multiprocessors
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
    row_ranges(x.shape()).try_for_each(|rows| {
        let y = &mut y.narrow_mut(0, rows.clone())?;
        let x = &*x.narrow(0, rows)?;
        match Method::of(device, x) {
            Method::Narrow => with_row_tile!(x.shape()[1], |R, N| {
                let ragged = Ragged::of(x.shape()[1], [R, N]);
                let hints = if is_brief(device, x) {
                    Hints::new().worker_warps(8)
                } else {
                    masked_hints(N, ragged)
                };
                softmax_kernel::<T, R, N>(y, x, ragged).hints(hints).launch(device)
            }),
            Method::Wide => {
                wide_softmax_kernel(y, x, flat(x).as_deref()).hints(WIDE_HINTS).launch(device)
            }
            Method::Split => {
                let states = peaks_and_totals(device, x)?;
                let launch = with_coarse_row_tile!(coarse_width(x.shape(), x.strides()), |R, N| {
                    split_softmax_kernel::<T, R, N>(y, x, &states)
                });
                launch.launch(device)
            }
        }
    })
}

/// Stores the losses of some rows, given their peaks and totals.
#[tile_fn]
fn store_losses<T: Float, const R: usize>(
    loss: Out<f32, S![R]>,
    logits: &Tensor<T, 2>,
    targets: &Tensor<i32, 1>,
    [peak, total]: [Tile<f32, S![R, 1]>; 2],
) {
    let [i] = loss.index();
    let target = loss.mask().select(targets.load_like(&loss), -1);
    let counts = target >= 0;
    assert!(
        !counts | (target.cast::<usize>() < logits.shape()[1]),
        "a target is past the last class"
    );
    let rows = Tile::<usize, S![R]>::iota() + i * R;
    let logit = logits.gather_or((rows, target), counts, T::ZERO).cast::<f32>();
    let losses = peak.reshape::<S![R]>() - logit + total.reshape::<S![R]>().ln();
    loss.store(counts.select(losses, 0.0));
}

#[tile_kernel]
fn narrow_cross_entropy_kernel<T: Float, const R: usize, const N: usize>(
    loss: Out<f32, S![R]>,
    logits: &Tensor<T, 2>,
    targets: &Tensor<i32, 1>,
    ragged: Option<Ragged>,
) {
    let x = load_rows::<T, R, N>(logits, [loss.index()[0], 0], ragged);
    let peak = x.max::<1>();
    store_losses(loss, logits, targets, [peak, exp(x - peak).sum::<1>()]);
}

#[tile_kernel]
fn split_cross_entropy_kernel<T: Float>(
    loss: Out<f32, S![256]>,
    logits: &Tensor<T, 2>,
    targets: &Tensor<i32, 1>,
    states: &Tensor<f32, 2>,
) {
    store_losses(loss, logits, targets, load_state::<2, 256>(states, loss.index()[0]));
}

#[tile_kernel]
fn wide_cross_entropy_kernel<T: Float>(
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
    row_ranges(logits.shape()).try_for_each(|rows| {
        let loss = &mut loss.narrow_mut(0, rows.clone())?;
        let targets = &*targets.narrow(0, rows.clone())?;
        let logits = &*logits.narrow(0, rows)?;
        let classes = logits.shape()[1];
        match Method::of(device, logits) {
            Method::Narrow => with_row_tile!(classes, |R, N| {
                let ragged = Ragged::of(logits.shape()[1], [R, N]);
                narrow_cross_entropy_kernel::<T, R, N>(loss, logits, targets, ragged)
                    .hints(masked_hints(N, ragged))
                    .launch(device)
            }),
            Method::Wide => {
                wide_cross_entropy_kernel(loss, logits, flat(logits).as_deref(), targets)
                    .hints(WIDE_HINTS)
                    .launch(device)
            }
            Method::Split => {
                let states = peaks_and_totals(device, logits)?;
                split_cross_entropy_kernel(loss, logits, targets, &states).launch(device)
            }
        }
    })
}
