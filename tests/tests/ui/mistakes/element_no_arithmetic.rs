use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel(y: Out<f8e4m3, S![64]>) {
    y.store(y.load() + y.load());
}

fn main() {}
