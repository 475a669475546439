use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel(y: Out<i32, S![64]>, x: &Tensor<i32, 1>) {
    y.store(x.load_like(&y) * 0.5);
}

fn main() {}
