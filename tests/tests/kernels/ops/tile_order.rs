//! Which block gets which tile of an `Out`.

use cutile_runtime::prelude::*;
use tests::on_both_devices;

#[tile_fn]
fn multiplied(
    x: &Tensor<f32, 2>,
    [i, j]: [usize; 2],
    sum: Tile<f32, S![1, 1]>,
) -> Tile<f32, S![1, 1]> {
    let x = x.tiles::<S![1, 1]>();
    x.load([i, 0]).mma(x.load([j, 0]), sum)
}

#[tile_fn]
fn store_block(y: Out<usize, S![1, 1, 1]>, zero: Tile<f32, S![1, 1]>) {
    y.store(zero.cast::<usize>().reshape::<S![1, 1, 1]>() + block_index()[0]);
}

#[tile_kernel]
fn batched(y: Out<usize, S![1, 1, 1]>, x: &Tensor<f32, 2>) {
    let [_, i, j] = y.index();
    let mut sum = Tile::zeros();
    for _ in 0..x.shape()[1] {
        sum = multiplied(x, [i, j], sum);
    }
    store_block(y, sum);
}

/// The loop ends at the tile's position along axis 1. With a `WINDOW`, it starts near there too.
#[tile_kernel]
fn causal<const WINDOW: bool>(y: Out<usize, S![1, 1, 1]>, x: &Tensor<f32, 2>) {
    let [_, i, _] = y.index();
    let mut sum = Tile::zeros();
    for k in if WINDOW { i.max(1) - 1 } else { 0 }..i + 1 {
        sum = multiplied(x, [k, k], sum);
    }
    store_block(y, sum);
}

on_both_devices! {
    fn the_tiles_of_a_batched_product_go_down_before_they_go_across(device) {
        let x = device.zeros([4, 1])?;
        let mut y = device.zeros([2, 2, 3])?;
        batched(&mut y, &x).launch(device)?;
        assert_eq!(y.to_vec()?, [0, 2, 4, 1, 3, 5, 6, 8, 10, 7, 9, 11]);
    }

    fn the_longest_tiles_come_first(device) {
        let x = device.zeros([4, 1])?;
        let mut y = device.zeros([2, 3, 1])?;
        causal::<false>(&mut y, &x).launch(device)?;
        assert_eq!(y.to_vec()?, [4, 2, 0, 5, 3, 1]);
        causal::<true>(&mut y, &x).launch(device)?;
        assert_eq!(y.to_vec()?, [0, 1, 2, 3, 4, 5]);

        let mut y = device.zeros([11, 4, 3])?;
        causal::<false>(&mut y, &x).launch(device)?;
        let mut blocks = y.to_vec()?;
        blocks.sort_unstable();
        assert!(blocks.into_iter().eq(0..y.len()));
    }
}
