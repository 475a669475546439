use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel(y: Out<i32, S![1]>, n: i32) {
    let total = 0;
    total += n;
    y.store(Tile::splat(total));
}

fn main() {}
