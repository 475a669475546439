use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel(y: Out<i32, S![1]>, n: i32) {
    if n {
        y.store(Tile::zeros());
    }
}

fn main() {}
