//! Cross-entropy, alone and behind a linear layer.

use crate::{kernels, maps::Line, operation, prelude::*};
use cutile_kernels::LinearLoss;

#[tile_kernel]
fn narrow_kernel<I: Integer>(narrow: Out<i32, Line>, targets: &Tensor<I, 1>) {
    // A target that no `i32` holds must not wrap around, to name some other class or none.
    narrow.store(targets.load_like(&narrow).cast::<i64>().clamp(-1, i32::MAX as i64).cast());
}

/// The targets as the library takes them.
fn narrowed<I: Integer>(device: &Device, targets: &Tensor<I, 1>) -> Result<Tensor<i32, 1>, Error> {
    let mut narrow = device.empty(targets.shape())?;
    narrow_kernel(&mut narrow, targets).launch(device)?;
    Ok(narrow)
}

/// The cross-entropy of each row of `logits` against its class in `targets`, as `f32`. A negative target is ignored:
/// its loss and its gradient are zero.
#[operation(I in [i64, i32, u32], backward = cross_entropy_backward)]
pub fn cross_entropy<T: Real, I: Integer>(
    device: &Device,
    #[shape(..)] loss: &mut TensorMut<f32, 1>,
    #[shape(.., _)] logits: &Tensor<T, 2>,
    #[shape(..)] targets: &Tensor<I, 1>,
) -> Result<(), Error> {
    kernels::cross_entropy(device, loss, logits, &narrowed(device, targets)?)
}

#[operation(I in [i64, i32, u32])]
fn cross_entropy_backward<T: Real, I: Integer>(
    device: &Device,
    #[like(logits)] d_logits: &mut TensorMut<T, 2>,
    #[shape(.., _)] logits: &Tensor<T, 2>,
    #[shape(..)] targets: &Tensor<I, 1>,
    #[shape(..)] d_loss: &Tensor<f32, 1>,
) -> Result<(), Error> {
    kernels::cross_entropy_backward(device, d_logits, logits, &narrowed(device, targets)?, d_loss)
}

/// The sum of the cross-entropies of the logits `x × weightᵀ`, which are never all in memory. `weight` has a row for each
/// class. It finds the gradients as it goes, so it suits training alone.
#[operation(I in [i64, i32, u32], backward = linear_cross_entropy_backward)]
pub fn linear_cross_entropy<T: Real + Mma, I: Integer>(
    device: &Device,
    #[shape()] loss: &mut TensorMut<f32, 0>,
    #[saved]
    #[like(x)]
    x_slopes: &mut TensorMut<T, 2>,
    #[saved]
    #[shape(classes, n)]
    weight_slopes: &mut TensorMut<T, 2>,
    #[shape(.., n)] x: &Tensor<T, 2>,
    #[shape(classes, n)] weight: &Tensor<T, 2>,
    #[shape(..)] targets: &Tensor<I, 1>,
) -> Result<(), Error> {
    let rows = x.shape()[0];
    let mut losses = device.empty([rows])?;
    let outputs = (&mut losses, x_slopes, weight_slopes);
    let options = LinearLoss::new(shrinkage(rows).recip());
    kernels::linear_cross_entropy(
        device,
        outputs,
        x,
        weight,
        &narrowed(device, targets)?,
        options,
    )?;
    kernels::sum(device, &mut loss.reshape_mut([1])?, &losses.reshape([1, rows])?)
}

/// What the gradients of so many rows are divided by while they are saved. Those of a weight could overflow an `f16`, and
/// those of `x` vanish if they were divided by `rows`. A power of two changes no digit.
fn shrinkage(rows: usize) -> f32 {
    rows.isqrt().next_power_of_two() as f32
}

#[tile_kernel]
fn rescale_kernel<T: Float>(
    gradient: Out<T, Line>,
    slopes: &Tensor<T, 1>,
    d_loss: &Tensor<f32, 1>,
    shrinkage: f32,
) {
    gradient
        .store((slopes.load_like(&gradient).cast::<f32>() * (d_loss.at([0]) * shrinkage)).cast());
}

#[operation]
fn linear_cross_entropy_backward<T: Real>(
    device: &Device,
    #[like(x_slopes)] d_x: &mut TensorMut<T, 2>,
    #[like(weight_slopes)] d_weight: &mut TensorMut<T, 2>,
    #[shape(.., _)] x_slopes: &Tensor<T, 2>,
    weight_slopes: &Tensor<T, 2>,
    d_loss: &Tensor<f32, 0>,
) -> Result<(), Error> {
    let shrinkage = shrinkage(x_slopes.shape()[0]);
    for (gradient, slopes) in [(d_x, x_slopes), (d_weight, weight_slopes)] {
        let line = [slopes.len()];
        rescale_kernel(
            &mut gradient.reshape_mut(line)?,
            &slopes.reshape(line)?,
            &d_loss.reshape([1])?,
            shrinkage,
        )
        .launch(device)?;
    }
    Ok(())
}
