use cutile_runtime::prelude::*;

#[deny(unused)]
#[tile_kernel]
pub fn kernel(y: Out<i32, S![1]>, n: i32, spare: i32) {
    let mut total = 0;
    let mut step = 2;
    for i in 0..n {
        total += step;
    }
    y.store(Tile::splat(total));
}

fn main() {}
