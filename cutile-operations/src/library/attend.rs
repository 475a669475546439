//! Attention.

use crate::{kernels, operation, prelude::*};
use cutile_kernels::{Attention, AttentionBackward};

/// Attention of `q`, of shape `[batch, heads, queries, size]`, over `k` and `v`, of shape `[batch, key_heads, keys, size]`.
///
/// Scores are multiplied by `scale`. If it is `causal`, the last query belongs to the last key, and each sees only the keys
/// up to its own.
#[operation(backward = attention_backward)]
#[expect(clippy::too_many_arguments, reason = "an operation names each of its tensors")]
pub fn attention<T: Real + Mma>(
    device: &Device,
    #[like(q)] out: &mut TensorMut<T, 4>,
    #[saved]
    #[shape(batch, heads, queries, 2)]
    log_sums: &mut TensorMut<f32, 4>,
    #[shape(batch, heads, queries, size)] q: &Tensor<T, 4>,
    #[shape(batch, _, _, size)] k: &Tensor<T, 4>,
    #[like(k)] v: &Tensor<T, 4>,
    scale: f32,
    causal: bool,
) -> Result<(), Error> {
    let options = Attention::new().scale(scale).causal(causal);
    kernels::attention_with_log_sums(device, (out, log_sums), q, k, v, options)
}

#[operation]
#[expect(clippy::too_many_arguments, reason = "an operation names each of its tensors")]
fn attention_backward<T: Real + Mma>(
    device: &Device,
    #[like(q)] d_q: &mut TensorMut<T, 4>,
    #[like(k)] d_k: &mut TensorMut<T, 4>,
    #[like(v)] d_v: &mut TensorMut<T, 4>,
    q: &Tensor<T, 4>,
    k: &Tensor<T, 4>,
    v: &Tensor<T, 4>,
    out: &Tensor<T, 4>,
    log_sums: &Tensor<f32, 4>,
    d_out: &Tensor<T, 4>,
    scale: f32,
    causal: bool,
) -> Result<(), Error> {
    let options =
        AttentionBackward::new(Attention::new().scale(scale).causal(causal)).log_sums(log_sums);
    kernels::attention_backward(device, (d_q, d_k, d_v), (q, k, v), out, d_out, options)
}
