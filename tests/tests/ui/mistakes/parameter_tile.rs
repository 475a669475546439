use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel(y: Out<f32, S![64]>, x: Tile<f32, S![64]>) {
    y.store(x);
}

fn main() {}
