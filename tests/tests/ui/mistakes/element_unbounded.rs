use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel<T>(y: Out<T, S![64]>, x: &Tensor<T, 1>) {
    y.store(x.load_like(&y));
}

fn main() {}
