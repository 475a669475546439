use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel(y: Band<f32, S![1, 64], 2>) {
    y.tile(0).store(Tile::zeros());
}

fn main() {}
