//! Tuned kernels, written in safe Rust with the public API of `cutile-runtime`.
//!
//! Each function picks tiles that suit the GPU and launches on `device`. All take tensors or
//! views, of any shape and with any strides. Shapes that do not agree are [`Error::InvalidArgument`],
//! and nothing runs.
//!
//! [`Error::InvalidArgument`]: cutile_runtime::Error::InvalidArgument
//!
//! ```
//! use cutile_runtime::prelude::*;
//!
//! let device = Device::auto()?;
//! let x = device.tensor([1, 2], &[3.0f32, 3.0])?;
//! let mut y = device.zeros([1, 2])?;
//! cutile_kernels::softmax(&device, &mut y, &x)?;
//! assert!(y.to_vec()?.iter().all(|share| (share - 0.5).abs() < 1e-6));
//! # Ok::<(), Error>(())
//! ```

#![forbid(unsafe_code)]

mod arguments;
mod attention;
mod attention_options;
mod decode;
mod elementwise;
mod epilogue;
mod experts;
mod fusion;
mod gathered;
mod gemm;
mod gpu;
mod int4;
mod lookup;
mod norm;
mod packed;
mod paged;
mod pieces;
mod product_plan;
mod ragged;
mod realign;
mod reduce;
mod reduction;
mod rows;
mod sample;
mod scan;
mod score_scale;
mod seen;
mod softmax;
mod tiling;
mod training;
mod vector_product;

pub use arguments::Real;
pub use attention::{attention, attention_with_log_sums};
pub use attention_options::Attention;
pub use decode::decode_attention;
pub use elementwise::{Line, add, map, silu_mul, transpose, zip_map};
pub use epilogue::{Epilogue, Gelu, GeluTanh, Identity, Relu, Silu};
pub use experts::{Routing, grouped_matmul};
pub use fusion::Fusion;
pub use gemm::{batched_matmul, matmul, matmul_fused};
pub use int4::{Int4Weights, int4_matmul};
pub use lookup::{embedding, rotary};
pub use norm::{add_rms_norm, layer_norm, rms_norm};
pub use packed::{Packed, packed_attention, packed_attention_with_log_sums};
pub use paged::{PagedCache, append_to_pages, paged_decode_attention};
pub use reduce::{argmax, argmax_along, max, max_along, min, min_along, sum, sum_along};
pub use sample::{Sampling, sample};
pub use scan::cumsum;
pub use softmax::{cross_entropy, softmax};
pub use training::{
    AdamState, AdamW, AttentionBackward, LinearLoss, adamw, attention_backward,
    cross_entropy_backward, cross_entropy_with_gradient, dropout, embedding_backward,
    layer_norm_backward, linear_cross_entropy, map_backward, packed_attention_backward,
    rms_norm_backward, rotary_backward, silu_mul_backward, softmax_backward, zip_map_backward,
};
