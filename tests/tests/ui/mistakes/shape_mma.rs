use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel(y: Out<f32, S![16, 32]>, x: &Tensor<f32, 2>) {
    let a = x.tiles::<S![16, 8]>().load([0, 0]);
    let b = x.tiles::<S![4, 32]>().load([0, 0]);
    y.store(a.mma(b, Tile::zeros()));
}

fn main() {}
