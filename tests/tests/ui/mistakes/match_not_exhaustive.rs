use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel(y: Out<i32, S![1]>, n: i32) {
    let m = match n {
        0 => 1,
        1..=9 => 2,
    };
    y.store(Tile::splat(m));
}

fn main() {}
