use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel(y: Out<f32, S![64]>, x: &Tensor<f32, 1>) {
    let t = x.load_like(&y);
    y.store(if t > 0.0 { t } else { -t });
}

fn main() {}
