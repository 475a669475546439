use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel(total: Atomic<f32, 1>) {
    total.fetch_max([0], 1.0);
}

fn main() {}
