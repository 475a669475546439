use cutile_runtime::prelude::*;

fn square(n: i32) -> i32 {
    n * n
}

#[tile_kernel]
fn kernel(y: Out<i32, S![1]>, n: i32) {
    y.store(Tile::splat(square(n)));
}

fn main() {}
