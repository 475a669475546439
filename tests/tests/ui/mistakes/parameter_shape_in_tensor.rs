use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel<const B: usize>(y: &mut Tensor<f32, { [B] }>) {}

fn main() {}
