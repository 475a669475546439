use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel(y: Out<f32, S![64]>, x: &Tensor<f32, 1>) {
    let t = x.load_like(&y);
    let r = if x.is_empty() { t } else { 0.0 };
    y.store(r);
}

fn main() {}
