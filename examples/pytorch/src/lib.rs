//! The ready-made operations, as the Python package `tile_layers`.

use cutile_torch::library::{
    attention, cross_entropy, layer_norm, linear_cross_entropy, rms_norm, rotary, silu_mul, softmax,
};

cutile_torch::module!(tile_layers {
    attention,
    cross_entropy,
    layer_norm,
    linear_cross_entropy,
    rms_norm,
    rotary,
    silu_mul,
    softmax,
});
