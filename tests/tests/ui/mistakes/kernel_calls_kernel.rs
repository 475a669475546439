use cutile_runtime::prelude::*;

#[tile_kernel]
fn clear(y: Out<f32, S![64]>) {
    y.store(Tile::zeros());
}

#[tile_kernel]
fn kernel(y: Out<f32, S![64]>) {
    clear(y);
}

fn main() {}
