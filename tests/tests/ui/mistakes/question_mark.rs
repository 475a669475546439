use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel(y: Out<i32, S![1]>, n: i32) {
    y.store(Tile::splat(n.checked_add(1)?));
}

fn main() {}
