use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel<const N: usize>(y: Out<f32, S![N / 2]>, x: &Tensor<f32, 1>) {
    y.store(x.tiles::<S![N]>().load([0]));
}

fn main() {}
