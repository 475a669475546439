use cutile_runtime::prelude::*;

struct Stats {
    total: Tile<f32, S![64]>,
}

#[tile_kernel]
fn kernel(y: Out<f32, S![64]>, n: usize) {
    let mut stats = Stats { total: Tile::zeros() };
    for _ in 0..n {
        stats.total += y.load();
    }
    y.store(stats.total);
}

fn main() {}
