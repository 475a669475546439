//! The layers that work on each row by itself.

use crate::{kernels, operation, prelude::*};

/// Divides each row of `x` by its root mean square, and multiplies it by `weight`.
#[operation(backward = rms_norm_backward)]
pub fn rms_norm<T: Real>(
    device: &Device,
    #[like(x)] y: &mut TensorMut<T, 2>,
    #[shape(.., n)] x: &Tensor<T, 2>,
    #[shape(n)] weight: &Tensor<T, 1>,
    epsilon: f32,
) -> Result<(), Error> {
    kernels::rms_norm(device, y, x, weight, epsilon)
}

#[operation]
fn rms_norm_backward<T: Real>(
    device: &Device,
    #[like(x)] d_x: &mut TensorMut<T, 2>,
    #[like(weight)] d_weight: &mut TensorMut<T, 1>,
    #[shape(.., n)] x: &Tensor<T, 2>,
    #[shape(n)] weight: &Tensor<T, 1>,
    #[like(x)] d_y: &Tensor<T, 2>,
    epsilon: f32,
) -> Result<(), Error> {
    kernels::rms_norm_backward(device, (d_x, d_weight), x, weight, d_y, epsilon)
}

/// Gives each row of `x` a mean of 0 and a variance of 1, multiplies it by `weight`, and adds `bias`.
#[operation(backward = layer_norm_backward)]
pub fn layer_norm<T: Real>(
    device: &Device,
    #[like(x)] y: &mut TensorMut<T, 2>,
    #[shape(.., n)] x: &Tensor<T, 2>,
    #[shape(n)] weight: &Tensor<T, 1>,
    #[shape(n)] bias: &Tensor<T, 1>,
    epsilon: f32,
) -> Result<(), Error> {
    kernels::layer_norm(device, y, x, weight, bias, epsilon)
}

#[operation]
#[expect(clippy::too_many_arguments, reason = "an operation names each of its tensors")]
fn layer_norm_backward<T: Real>(
    device: &Device,
    #[like(x)] d_x: &mut TensorMut<T, 2>,
    #[like(weight)] d_weight: &mut TensorMut<T, 1>,
    #[like(weight)] d_bias: &mut TensorMut<T, 1>,
    #[shape(.., n)] x: &Tensor<T, 2>,
    #[shape(n)] weight: &Tensor<T, 1>,
    #[like(x)] d_y: &Tensor<T, 2>,
    epsilon: f32,
) -> Result<(), Error> {
    kernels::layer_norm_backward(device, (d_x, d_weight, d_bias), x, weight, d_y, epsilon)
}

/// The softmax of each row of `x`.
#[operation(backward = softmax_backward)]
pub fn softmax<T: Real>(
    device: &Device,
    #[like(x)] y: &mut TensorMut<T, 2>,
    #[shape(.., _)] x: &Tensor<T, 2>,
) -> Result<(), Error> {
    kernels::softmax(device, y, x)
}

#[operation]
fn softmax_backward<T: Real>(
    device: &Device,
    #[like(y)] d_x: &mut TensorMut<T, 2>,
    #[shape(.., _)] y: &Tensor<T, 2>,
    #[like(y)] d_y: &Tensor<T, 2>,
) -> Result<(), Error> {
    kernels::softmax_backward(device, d_x, y, d_y)
}

/// `silu(gate) * up`. The two may be halves of the rows of one tensor.
#[operation(backward = silu_mul_backward)]
pub fn silu_mul<T: Real>(
    device: &Device,
    #[like(gate)] y: &mut TensorMut<T, 2>,
    #[shape(.., _)] gate: &Tensor<T, 2>,
    #[like(gate)] up: &Tensor<T, 2>,
) -> Result<(), Error> {
    kernels::silu_mul(device, y, gate, up)
}

#[operation]
fn silu_mul_backward<T: Real>(
    device: &Device,
    #[like(gate)] d_gate: &mut TensorMut<T, 2>,
    #[like(gate)] d_up: &mut TensorMut<T, 2>,
    #[shape(.., _)] gate: &Tensor<T, 2>,
    #[like(gate)] up: &Tensor<T, 2>,
    #[like(gate)] d_y: &Tensor<T, 2>,
) -> Result<(), Error> {
    kernels::silu_mul_backward(device, (d_gate, d_up), gate, up, d_y)
}
