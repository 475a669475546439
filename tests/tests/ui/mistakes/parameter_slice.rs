use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel(y: Out<f32, S![64]>, x: &[f32]) {
    y.store(Tile::splat(x[0]));
}

fn main() {}
