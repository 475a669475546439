use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel(y: Out<f32, S![16, 32]>, x: &Tensor<f32, 2>) {
    y.store(x.tiles::<S![32]>().load([0]).broadcast());
}

fn main() {}
