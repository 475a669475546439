use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel(y: &mut Out<f32, S![64]>) {
    y.store(Tile::zeros());
}

fn main() {}
