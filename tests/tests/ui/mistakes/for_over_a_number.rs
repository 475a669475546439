use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel(y: Out<i32, S![1]>, n: i32) {
    for i in n {
        y.store(Tile::splat(i));
    }
}

fn main() {}
