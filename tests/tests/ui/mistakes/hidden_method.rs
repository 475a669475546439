use cutile_runtime::prelude::*;

#[tile_fn]
pub trait Guarded {
    fn rsqrt(self) -> Self;
}

#[tile_fn]
impl Guarded for f32 {
    fn rsqrt(self) -> f32 {
        1.0 / (self + 1e-6).sqrt()
    }
}

fn main() {}
