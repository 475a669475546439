//! The ready-made operations. Each takes `f32`, `f16` or `bf16`, and has a gradient.
//!
//! They are `#[inline]` so that only a crate which calls one compiles its kernels.

use crate::{apply::apply_for_one, run::Argument};
use candle_core::{Result, Tensor};
use cutile_operations::library;

/// Divides each row of `x`, which is its last axis, by its root mean square, and multiplies it by `weight`.
#[inline]
pub fn rms_norm(x: &Tensor, weight: &Tensor, epsilon: f32) -> Result<Tensor> {
    apply_for_one(library::rms_norm {}, &[x.into(), weight.into(), Argument::plain(epsilon)])
}

/// Gives each row of `x` a mean of 0 and a variance of 1, multiplies it by `weight`, and adds `bias`.
#[inline]
pub fn layer_norm(x: &Tensor, weight: &Tensor, bias: &Tensor, epsilon: f32) -> Result<Tensor> {
    apply_for_one(
        library::layer_norm {},
        &[x.into(), weight.into(), bias.into(), Argument::plain(epsilon)],
    )
}

/// The softmax along the last axis.
#[inline]
pub fn softmax(x: &Tensor) -> Result<Tensor> {
    apply_for_one(library::softmax {}, &[x.into()])
}

/// `silu(gate) * up`
#[inline]
pub fn silu_mul(gate: &Tensor, up: &Tensor) -> Result<Tensor> {
    apply_for_one(library::silu_mul {}, &[gate.into(), up.into()])
}

/// Rotary position embedding of `x`, of shape `[batch, heads, tokens, size]`. Element `j` of a head pairs with
/// `j + size / 2`, as in Llama.
///
/// `cos` and `sin` have the shape `[tokens, size / 2]` or `[batch, tokens, size / 2]`. They get no gradient.
#[inline]
pub fn rotary(x: &Tensor, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
    let for_each_sequence = |table: &Tensor| match (table.rank(), x.dims().first()) {
        (2, Some(&batch)) => table.broadcast_left(batch).map(Argument::Tensor),
        _ => Ok(table.into()),
    };
    apply_for_one(library::rotary {}, &[x.into(), for_each_sequence(cos)?, for_each_sequence(sin)?])
}

/// `softmax(q × kᵀ · scale) × v`, for tensors of shape `[batch, heads, tokens, size]`. `k` and `v` may have fewer heads.
///
/// If it is `causal`, the last query belongs to the last key, and each sees only the keys up to its own.
#[inline]
pub fn attention(q: &Tensor, k: &Tensor, v: &Tensor, scale: f32, causal: bool) -> Result<Tensor> {
    let arguments = [q.into(), k.into(), v.into(), Argument::plain(scale), Argument::plain(causal)];
    apply_for_one(library::attention {}, &arguments)
}

/// The cross-entropy of each row of `logits` against its class in `targets`, as `f32`.
///
/// The targets are `u32`, `i32` or `i64`. A negative one is ignored: its loss and its gradient are zero.
#[inline]
pub fn cross_entropy(logits: &Tensor, targets: &Tensor) -> Result<Tensor> {
    apply_for_one(library::cross_entropy {}, &[logits.into(), targets.into()])
}

/// The sum of the [`cross_entropy`] of the logits `x × weightᵀ`, which are never all in memory. It finds the gradients as
/// it goes, so it suits training alone.
#[inline]
pub fn linear_cross_entropy(x: &Tensor, weight: &Tensor, targets: &Tensor) -> Result<Tensor> {
    apply_for_one(library::linear_cross_entropy {}, &[x.into(), weight.into(), targets.into()])
}
