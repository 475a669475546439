use cutile_runtime::prelude::*;

#[tile_fn]
pub fn half(n: i32) -> i32 {
    n / 2;
}

fn main() {}
