use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel<const N: usize>(y: Out<f32, S![N.min(64)]>, x: &Tensor<f32, 1>) {
    y.store(x.load_like(&y));
}

fn main() {}
