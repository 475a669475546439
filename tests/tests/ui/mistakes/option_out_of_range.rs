use cutile_runtime::prelude::*;

#[tile_kernel(worker_warps = 6)]
fn kernel(y: Out<f32, S![64]>) {
    y.store(Tile::zeros());
}

fn main() {}
