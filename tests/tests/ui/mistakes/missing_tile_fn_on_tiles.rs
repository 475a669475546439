use cutile_runtime::prelude::*;

fn double(t: Tile<f32, S![64]>) -> Tile<f32, S![64]> {
    t * 2.0
}

#[tile_kernel]
fn kernel(y: Out<f32, S![64]>) {
    y.store(double(y.load()));
}

fn main() {}
