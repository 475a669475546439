use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel(y: Out<f32, S![64]>, x: &Tensor<f32, 1>) {
    let total = Tile::zeros();
    for k in 0..4 {
        total = total + x.tiles::<S![64]>().load([k]);
    }
    y.store(total);
}

fn main() {}
