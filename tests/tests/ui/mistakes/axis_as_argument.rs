use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel(y: Out<f32, S![16, 32]>, x: &Tensor<f32, 2>) {
    let t = x.load_like(&y);
    y.store(t - t.sum(1));
}

fn main() {}
