use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel(y: Out<i32, S![64]>, x: &Tensor<i32, 1>) {
    for lane in x.load_like(&y) {
        y.store(Tile::splat(lane));
    }
}

fn main() {}
