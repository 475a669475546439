use cutile_runtime::prelude::*;

#[tile_kernel(num_warps = 8)]
fn kernel(y: Out<f32, S![64]>) {
    y.store(Tile::zeros());
}

fn main() {}
