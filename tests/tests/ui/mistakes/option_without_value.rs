use cutile_runtime::prelude::*;

#[tile_kernel(occupancy)]
fn kernel(y: Out<f32, S![64]>) {
    y.store(Tile::zeros());
}

fn main() {}
