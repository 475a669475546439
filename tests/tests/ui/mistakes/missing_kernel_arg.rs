use cutile_runtime::prelude::*;

struct Params {
    scale: f32,
}

#[tile_kernel]
fn kernel(y: Out<f32, S![64]>, params: Params) {
    y.store(y.load() * params.scale);
}

fn main() {}
