use candle_core::{Result, Tensor};
use cutile_candle::prelude::{Shape, Tile, tile_fn};

#[tile_fn]
fn quick_gelu_of<D: Shape>(x: Tile<f32, D>) -> Tile<f32, D> {
    x * (1.702 * x).sigmoid()
}

/// One kernel forward and one backward, on the device that `x` is on.
pub fn quick_gelu(x: &Tensor) -> Result<Tensor> {
    cutile_candle::map(x, quick_gelu_of)
}
