//! The kernels for training, at the shapes of several models. `training.py` has the same shapes.

mod attention;
mod by_hand;
mod layers;
mod loss;
mod optimizer;

use crate::{Workload, for_each_shape};

/// Sequences, heads, tokens, the size of a head, and 1 if it is causal.
const ATTENTION: [[usize; 5]; 4] =
    [[4, 32, 4096, 128, 0], [4, 32, 4096, 128, 1], [8, 32, 2048, 64, 0], [8, 32, 2048, 64, 1]];
/// Rows and columns.
const NORMS: [[usize; 2]; 3] = [[32768, 4096], [16384, 2048], [65536, 768]];
const GATES: [[usize; 2]; 2] = [[16384, 14336], [16384, 8192]];
const LOGITS: [[usize; 2]; 3] = [[4096, 128_256], [4096, 50304], [16384, 32000]];
/// Tokens, the heads of the queries and the keys together, and the size of a head.
const ROTARY: [[usize; 3]; 2] = [[16384, 40, 128], [16384, 40, 64]];
/// Rows, their width, the classes, and the rows that we take at once: our default, or as many as Liger takes.
const LINEAR_LOSS: [[usize; 4]; 3] =
    [[8192, 2048, 128_256, 2048], [8192, 4096, 128_256, 2048], [8192, 2048, 128_256, 256]];
/// Layers, width, the width of the keys, the hidden width and the vocabulary: SmolLM2-135M and Llama 3.2 1B.
const MODELS: [[usize; 5]; 2] = [[30, 576, 192, 1536, 49152], [16, 2048, 512, 8192, 128_256]];

pub fn workloads() -> Vec<Workload> {
    let kinds = [
        for_each_shape("training attention bf16", &ATTENTION, attention::backward::<false>),
        for_each_shape("training reproducible bf16", &ATTENTION, attention::backward::<true>),
        for_each_shape("training rms_norm bf16", &NORMS, layers::norm::<false>),
        for_each_shape("training layer_norm bf16", &NORMS, layers::norm::<true>),
        for_each_shape("training silu_mul bf16", &GATES, layers::silu_mul),
        for_each_shape("training rotary bf16", &ROTARY, layers::rotary),
        for_each_shape("training cross_entropy bf16", &LOGITS, loss::cross_entropy),
        for_each_shape("training linear_loss bf16", &LINEAR_LOSS, loss::linear),
        for_each_shape("training adamw f32", &MODELS, optimizer::adamw),
        for_each_shape("training vjp rms_norm bf16", &[[32768]], by_hand::rms_norm),
        for_each_shape("training vjp silu_mul bf16", &[GATES[0]], by_hand::silu_mul),
    ];
    kinds.into_iter().flatten().collect()
}
