use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel(y: Out<f32, S![16, 32]>, x: &Tensor<f32, 2>) {
    let mut total = Tile::<f32, S![16, 1]>::zeros();
    total += x.load_like(&y);
    y.store(total.broadcast());
}

fn main() {}
