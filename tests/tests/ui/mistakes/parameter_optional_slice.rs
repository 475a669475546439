use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel(y: Out<f32, S![64]>, bias: Option<&[f32]>) {
    y.store(y.load());
}

fn main() {}
