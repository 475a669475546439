use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel(y: Out<i32, S![1]>, n: i32) {
    println!("{} {}", n);
    y.store(Tile::splat(n));
}

fn main() {}
