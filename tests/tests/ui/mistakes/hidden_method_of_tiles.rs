use cutile_runtime::prelude::*;

#[tile_fn]
pub trait Activation {
    fn sigmoid(&self) -> Self;
}

#[tile_fn]
impl<D: Shape> Activation for Tile<f32, D> {
    fn sigmoid(&self) -> Self {
        (*self / 4.0 + 0.5).clamp(0.0, 1.0)
    }
}

fn main() {}
