use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel(y: Out<i32, S![1]>, x: i32) {
    let x = x
        .abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs()
        .abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs()
        .abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs()
        .abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs()
        .abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs()
        .abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs()
        .abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs()
        .abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs()
        .abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs()
        .abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs()
        .abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs()
        .abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs()
        .abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs()
        .abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs()
        .abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs()
        .abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs()
        .abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs()
        .abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs()
        .abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs()
        .abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs().abs();
    y.store(Tile::splat(x));
}

fn main() {}
