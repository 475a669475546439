use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel(y: Out<f32, S![64]>, x: &Tensor<f32, 1>, k: i32) {
    y.store(x.tiles::<S![64]>().load([k]));
}

fn main() {}
