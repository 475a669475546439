use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel(y: Out<f32, S![16, 32]>, x: &Tensor<f32, 2>) {
    let sums: Tile<f32, S![16]> = x.load_like(&y).sum::<1>();
    y.store(sums.reshape::<S![16, 1]>().broadcast());
}

fn main() {}
