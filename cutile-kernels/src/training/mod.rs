//! Backward passes, losses and an optimizer.
//!
//! A function that has several outputs takes them as a tuple. Each overwrites its gradients, and none
//! adds with atomics unless you allow it, so the same call on the same device always gives the same bits.

mod adamw;
mod attention;
mod dropout;
mod elementwise;
mod embedding;
mod loss;
mod norm;
mod softmax;

pub use adamw::{AdamState, AdamW, adamw};
pub use attention::{AttentionBackward, attention_backward, packed_attention_backward};
pub use dropout::dropout;
pub use elementwise::{map_backward, rotary_backward, silu_mul_backward, zip_map_backward};
pub use embedding::embedding_backward;
pub use loss::{
    LinearLoss, cross_entropy_backward, cross_entropy_with_gradient, linear_cross_entropy,
};
pub use norm::{layer_norm_backward, rms_norm_backward};
pub use softmax::softmax_backward;
