use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel(x: &Tensor<f32, 1>) -> f32 {
    x.at([0])
}

fn main() {}
