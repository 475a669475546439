use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel(y: Out<i32, S![1]>, n: i32) {
    if n < 0 {
        break;
    }
    y.store(Tile::splat(n));
}

fn main() {}
