use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel(y: &mut Tensor<f32, 1>) {
    y.store([0], Tile::<f32, S![64]>::zeros());
}

fn main() {}
