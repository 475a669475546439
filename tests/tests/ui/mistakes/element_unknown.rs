use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel(y: Out<i128, S![64]>) {
    y.store(y.load());
}

fn main() {}
