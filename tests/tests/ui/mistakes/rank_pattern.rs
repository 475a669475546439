use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel(y: Out<f32, S![16, 32]>, x: &Tensor<f32, 2>) {
    let [i] = y.index();
    y.store(x.tiles().load([i, 0]));
}

fn main() {}
