use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel(y: Out<i32, S![1]>, n: i32) {
    let items = vec![n, n];
    y.store(Tile::splat(items[0]));
}

fn main() {}
