use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel<const B: i32>(y: Out<f32, S![B]>) {
    y.store(Tile::zeros());
}

fn main() {}
