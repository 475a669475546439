use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel(y: Out<f32, S![16, 32]>, x: &Tensor<f32, 2>) {
    let a = x.tiles::<S![16, 16]>().load([0, 0]);
    let acc = Tile::<i32, S![16, 32]>::zeros();
    y.store(a.mma(x.load_like(&y), acc));
}

fn main() {}
