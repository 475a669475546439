use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel(y: Out<f32, S![16, 32]>, x: &Tensor<f32, 2>) {
    y.store(x.load_like(&y).sum::<1>());
}

fn main() {}
