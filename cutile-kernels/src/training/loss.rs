//! Cross-entropy together with its gradient, alone or behind a linear layer.
//!
//! The gradient of a row's loss by its logits is `softmax(logits) - one_hot(target)`. It needs nothing
//! from later layers, so the kernel that finds the loss writes it, over the logits. A linear layer can
//! then pass that gradient on at once, for a few rows at a time, and use the same memory for the next:
//!
//! ```text
//! for each chunk of rows:
//!     logits = x × weightᵀ
//!     loss, logits = the loss, and its gradient
//!     dx = logits × weight
//!     d_weight += logitsᵀ × x
//! ```

use crate::{
    Fusion, Real,
    arguments::require,
    gemm::product,
    gpu::{Generation, Gpu},
    matmul, matmul_fused,
    rows::exp,
};
use cutile_runtime::{AsTensor, AsTensorMut, TensorMut, prelude::*};

/// The most classes that go by in small tiles.
const SHORT_ROW: usize = 1024;
/// Two blocks on a multiprocessor keep memory busy. With more, fewer rows stay in the cache between their two passes.
const LONG_ROW_HINTS: Hints = Hints::new().worker_warps(8).occupancy(2);
/// The logits of a tile that share one running peak. They lie in one thread, so the loop has no barrier.
const SHARING: usize = 4;

/// The greatest of a row's logits, and the sum of `exp(logit - greatest)`. `read` gives each of its `tiles`.
#[tile_fn]
fn peak_and_total<const N: usize>(
    tiles: usize,
    read: impl Fn(usize) -> Tile<f32, S![1, N]>,
) -> [Tile<f32, S![1, 1]>; 2] {
    // The peaks start finite, so that `-inf` adds nothing.
    let mut peaks = Tile::<f32, S![1, N / SHARING]>::splat(f32::MIN);
    let mut totals = Tile::<f32, S![1, N / SHARING]>::zeros();
    for k in 0..tiles {
        let x = read(k).reshape::<S![SHARING, N / SHARING]>();
        let raised = peaks.maximum(x.max::<0>());
        totals = totals * exp(peaks - raised) + exp(x - raised).sum::<0>();
        peaks = raised;
    }
    let peak = peaks.max::<1>();
    [peak, (totals * exp(peaks - peak)).sum::<1>()]
}

/// Stores `scale` times the gradient of a row's loss, and gives that loss. `read` gives each tile of its logits, and
/// may read them from `gradient`.
#[tile_fn]
fn differentiate<T: Float, const N: usize>(
    gradient: &Band<T, S![1, N], 1>,
    target: i32,
    scale: f32,
    read: impl Fn(usize) -> Tile<f32, S![1, N]> + Copy,
) -> Tile<f32, S![1, 1]> {
    if target < 0 {
        for k in 0..gradient.count() {
            gradient.tile(k).store(Tile::zeros());
        }
        return Tile::zeros();
    }
    let target = target as usize;
    assert!(target < gradient.shape()[1], "a target must be negative, or name a class");
    let [peak, total] = peak_and_total::<N>(gradient.count(), read);
    let loss = peak - read(target / N).at([0, target % N]) + total.ln();

    let share = total.recip();
    // Backwards, since the tiles that were read last are the likeliest to be in the cache.
    for k in (0..gradient.count()).rev() {
        let probability = exp(read(k) - peak) * share;
        let lane = if k == target / N { (target % N) as i32 } else { -1 };
        let is_target = Tile::<i32, S![1, N]>::iota() == lane;
        gradient.tile(k).store((is_target.select(probability - 1.0, probability) * scale).cast());
    }
    loss
}

#[tile_kernel]
fn loss_kernel<T: Float, const N: usize>(
    loss: Out<f32, S![1]>,
    logits: Band<T, S![1, N], 1>,
    targets: &Tensor<i32, 1>,
    scale: f32,
) {
    let read = |k| logits.tile(k).pad(Padding::NegInf).load().cast::<f32>();
    loss.store(differentiate::<T, N>(&logits, targets.at(loss.index()), scale, read).reshape());
}

#[tile_kernel]
fn backward_kernel<T: Float, const N: usize>(
    d_logits: Band<T, S![1, N], 1>,
    logits: &Tensor<T, 2>,
    targets: &Tensor<i32, 1>,
    d_loss: &Tensor<f32, 1>,
) {
    let [i, _] = d_logits.index();
    let read = |k| logits.tiles::<S![1, N]>().pad(Padding::NegInf).load([i, k]).cast::<f32>();
    differentiate::<T, N>(&d_logits, targets.at([i]), d_loss.at([i]), read);
}

/// The backward pass of [`cross_entropy`](crate::cross_entropy). Unlike [`cross_entropy_with_gradient`], it keeps the
/// logits, and each row's loss has a gradient of its own.
pub fn cross_entropy_backward<T: Real>(
    device: &Device,
    d_logits: &mut impl AsTensorMut<T, 2>,
    logits: &impl AsTensor<T, 2>,
    targets: &impl AsTensor<i32, 1>,
    d_loss: &impl AsTensor<f32, 1>,
) -> Result<(), Error> {
    let d_logits = d_logits.as_tensor_mut();
    let logits = logits.as_tensor();
    let targets = targets.as_tensor();
    let d_loss = d_loss.as_tensor();
    let [rows, classes] = logits.shape();
    require!(
        "cross_entropy_backward",
        [d_logits, logits, targets, d_loss],
        d_logits.shape() == logits.shape() => "`d_logits` and `logits` must have the same shape",
        [d_loss.len(), targets.len()] == [rows; 2] => "`d_loss` and `targets` must have one element for each row of `logits`",
    );
    match classes {
        ..=SHORT_ROW => backward_kernel::<T, 512>(d_logits, logits, targets, d_loss),
        _ => backward_kernel::<T, 8192>(d_logits, logits, targets, d_loss).hints(LONG_ROW_HINTS),
    }
    .launch(device)
}

/// The loss of [`cross_entropy`](crate::cross_entropy), and its gradient, which **replaces `logits`**.
///
/// The gradient is that of `scale` times the sum of the losses. So for their mean, pass one over the
/// number of targets that count. A negative target is ignored: its loss and its gradient are zero.
/// One past the last class stops the kernel.
pub fn cross_entropy_with_gradient<T: Real>(
    device: &Device,
    (loss, logits): (&mut impl AsTensorMut<f32, 1>, &mut impl AsTensorMut<T, 2>),
    targets: &impl AsTensor<i32, 1>,
    scale: f32,
) -> Result<(), Error> {
    let loss = loss.as_tensor_mut();
    let logits = logits.as_tensor_mut();
    let targets = targets.as_tensor();
    let [rows, classes] = logits.shape();
    require!(
        "cross_entropy_with_gradient",
        [loss, logits, targets],
        [loss.len(), targets.len()] == [rows; 2] => "`loss` and `targets` must have one element for each row of `logits`",
        classes > 0 => "there must be at least one class",
    );
    match classes {
        ..=SHORT_ROW => loss_kernel::<T, 512>(loss, logits, targets, scale),
        _ => loss_kernel::<T, 8192>(loss, logits, targets, scale).hints(LONG_ROW_HINTS),
    }
    .launch(device)
}

/// `sum += scale * a × b`
#[tile_kernel]
fn add_product_kernel<T: Mma, W: Float, const M: usize, const N: usize, const K: usize>(
    sum: Out<W, S![M, N]>,
    [a, b]: [&Tensor<T, 2>; 2],
    scale: f32,
) {
    let terms = product::<T, M, N, K>(a, b, sum.index());
    sum.store((sum.load().cast::<f32>() + terms * scale).cast());
}

/// The same by an atomic addition, which unlike a load takes no registers and is not waited for. Only one
/// block adds to each tile, so the order is still fixed.
#[tile_kernel]
fn add_atomically_kernel<T: Mma, W: Real, const M: usize, const N: usize, const K: usize>(
    sum: Atomic<W, 2>,
    [a, b]: [&Tensor<T, 2>; 2],
    scale: f32,
) {
    let [j, i, _] = block_index();
    // Padding that is not asked for would cost the addition a mask and a check.
    let a = a.tiles::<S![M, K]>().pad(Padding::Zero);
    let b = b.tiles::<S![K, N]>().pad(Padding::Zero);
    let mut terms = Tile::<f32, S![M, N]>::zeros();
    for k in 0..a.count(1) {
        terms = a.load([i, k]).mma(b.load([k, j]), terms);
    }
    sum.add_tile([i, j], (terms * scale).cast::<W>());
}

/// `sum += scale * a × b`
fn add_product<T: Mma, W: Real>(
    device: &Device,
    sum: &mut TensorMut<W, 2>,
    [a, b]: [&Tensor<T, 2>; 2],
    scale: f32,
) -> Result<(), Error> {
    if const { size_of::<T>() > 2 } {
        return add_product_kernel::<T, W, 64, 64, 16>(sum, [a, b], scale).launch(device);
    }
    // Only on Hopper is every `tileiras` able to add a tile of `bf16` atomically.
    if Gpu::of(device).generation != Generation::Hopper {
        return add_product_kernel::<T, W, 128, 128, 32>(sum, [a, b], scale)
            .hints(Hints::new().worker_warps(8))
            .launch(device);
    }
    const M: usize = 128;
    const N: usize = 256;
    // A grid has at most 65,535 blocks along y.
    let [rows, columns] = sum.shape();
    (0..rows).step_by(M << 15).try_for_each(|start| {
        let part = start..rows.min(start + (M << 15));
        let grid = [columns.div_ceil(N), part.len().div_ceil(M), 1];
        let a = a.narrow(0, part.clone())?;
        add_atomically_kernel::<T, W, M, N, 64>(&mut sum.narrow_mut(0, part)?, [&a, b], scale)
            .grid(grid)
            .launch(device)
    })
}

/// The options of [`linear_cross_entropy`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct LinearLoss {
    scale: f32,
    rows_at_once: usize,
}

impl LinearLoss {
    /// The gradients are those of `scale` times the sum of the losses.
    pub fn new(scale: f32) -> Self {
        Self { scale, rows_at_once: 2048 }
    }

    /// How many rows of logits are in memory at a time. The default is 2,048. `d_weight` is read,
    /// rounded and written once for each so many.
    pub fn rows_at_once(self, rows: usize) -> Self {
        Self { rows_at_once: rows, ..self }
    }
}

/// [`cross_entropy_with_gradient`] of the logits `x × weightᵀ`, with the gradients of `x` and `weight`.
/// The logits are never all in memory.
///
/// `weight` has a row for each class. `d_weight` may have a wider type than it.
pub fn linear_cross_entropy<T: Real + Mma, W: Real>(
    device: &Device,
    (loss, dx, d_weight): (
        &mut impl AsTensorMut<f32, 1>,
        &mut impl AsTensorMut<T, 2>,
        &mut impl AsTensorMut<W, 2>,
    ),
    x: &impl AsTensor<T, 2>,
    weight: &impl AsTensor<T, 2>,
    targets: &impl AsTensor<i32, 1>,
    LinearLoss { scale, rows_at_once }: LinearLoss,
) -> Result<(), Error> {
    let loss = loss.as_tensor_mut();
    let dx = dx.as_tensor_mut();
    let d_weight = d_weight.as_tensor_mut();
    let x = x.as_tensor();
    let weight = weight.as_tensor();
    let targets = targets.as_tensor();
    let [rows, columns] = x.shape();
    let classes = weight.shape()[0];
    require!(
        "linear_cross_entropy",
        [loss, dx, d_weight, x, weight, targets],
        [dx.shape(), d_weight.shape()] == [x.shape(), weight.shape()] => "each gradient must have the shape of its tensor",
        weight.shape()[1] == columns => "`x` and `weight` must have as many columns",
        [loss.len(), targets.len()] == [rows; 2] => "`loss` and `targets` must have one element for each row of `x`",
        classes > 0 => "there must be at least one class",
        rows_at_once > 0 => "`rows_at_once` must be at least 1",
    );
    if rows == 0 {
        return d_weight.fill(W::ZERO);
    }

    // Rows that start at multiples of 16 bytes can be read with wide loads.
    let mut scratch =
        device.empty::<T, 2>([rows.min(rows_at_once), classes.next_multiple_of(8)])?;
    for start in (0..rows).step_by(rows_at_once) {
        let chunk = start..rows.min(start.saturating_add(rows_at_once));
        let x = x.narrow(0, chunk.clone())?;
        let mut logits = scratch.slice_mut([0..chunk.len(), 0..classes])?;
        matmul(device, &mut logits, &x, &weight.transpose())?;

        // The scale comes after the products, since it could make an `f16` gradient vanish.
        let outputs = (&mut loss.slice_mut(chunk.clone())?, &mut logits);
        cross_entropy_with_gradient(device, outputs, &targets.slice(chunk.clone())?, 1.0)?;
        matmul_fused(
            device,
            &mut dx.narrow_mut(0, chunk)?,
            &logits,
            weight,
            Fusion::new().scale(scale),
        )?;
        let by_class = logits.transpose();
        if start == 0 {
            matmul_fused(device, d_weight, &by_class, &x, Fusion::new().scale(scale))?;
        } else {
            add_product(device, d_weight, [&by_class, &x], scale)?;
        }
    }
    Ok(())
}
