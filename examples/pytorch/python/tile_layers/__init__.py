"""The ready-made operations of cutile-torch."""

from .tile_layers import (
    attention,
    compile_bundle,
    cross_entropy,
    layer_norm,
    linear_cross_entropy,
    rms_norm,
    rotary,
    silu_mul,
    softmax,
    synchronize,
)

__all__ = ["attention", "compile_bundle", "cross_entropy", "layer_norm", "linear_cross_entropy", "rms_norm", "rotary", "silu_mul", "softmax", "synchronize"]
