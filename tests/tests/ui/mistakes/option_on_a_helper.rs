use cutile_runtime::prelude::*;

#[tile_fn(occupancy = 2)]
pub fn square(n: i32) -> i32 {
    n * n
}

fn main() {}
