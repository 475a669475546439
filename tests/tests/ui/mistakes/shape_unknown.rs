use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel(y: Out<f32, S![64]>, x: &Tensor<f32, 1>) {
    let tiles = x.tiles();
    y.store(Tile::splat(tiles.count(0) as f32));
}

fn main() {}
