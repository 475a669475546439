use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel<D: Shape>(y: Out<f32, D>) {
    y.store(Tile::zeros());
}

fn main() {}
