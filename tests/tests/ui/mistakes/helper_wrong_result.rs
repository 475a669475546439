use cutile_runtime::prelude::*;

#[tile_fn]
pub fn half(n: i32) -> f32 {
    n / 2
}

fn main() {}
