//! The kinds of output, several at once, and grids.

use cutile_runtime::prelude::*;

#[tile_kernel]
fn several(
    sums: Out<i32, S![4, 1]>,
    running: Band<i32, S![4, 8], 1>,
    total: Atomic<i64, 1>,
    x: &Tensor<i32, 2>,
) {
    let (tiles, [i, _]) = (x.tiles::<S![4, 8]>(), running.index());
    let mut before = Tile::<i32, S![4, 1]>::zeros();
    for k in 0..running.count() {
        let tile = tiles.load([i, k]);
        running.tile(k).store(before + tile.cumsum::<1>());
        before += tile.sum::<1>();
    }
    sums.store(before);
    total.fetch_add([0], before.sum::<0>().item() as i64);
    total.fetch_add([1], (sums.mask() as i64).sum::<0>().item() * running.shape()[1] as i64);
}

#[tile_kernel]
fn dealt(out: Dealt<i32, S![1, 2, 4]>, other: Dealt<i32, S![8]>) {
    let [_, rows, _] = out.shape();
    for tile in out {
        let [a, b, c] = tile.index();
        tile.store(tile.load() + (((a * rows + b) * 10 + c) as i32));
    }
    for tile in other {
        tile.store(tile.load() + tile.index()[0] as i32);
    }
}

#[tile_kernel]
fn whereabouts(out: &mut Tensor<usize, 3>) {
    let ([x, y, z], [width, height, depth]) = (block_index(), grid_shape());
    let digits =
        [width, height, depth, x, y, z].into_iter().fold(0, |number, digit| number * 10 + digit);
    // SAFETY: each block has its own element.
    unsafe { out.store([z, y, x], Tile::<usize, S![1, 1, 1]>::splat(digits)) };
}

checks! {
    fn a_tile_a_band_and_a_shared_total(device) {
        let [rows, columns] = [10, 21];
        let xs: Vec<i32> = (0..210).map(|at| at * 7 % 11 - 3).collect();
        let (x, mut total) = (device.tensor([rows, columns], &xs)?, device.zeros([2])?);
        let (mut sums, mut running) = (device.zeros([rows, 1])?, device.zeros([rows, columns])?);
        run!(device, several(&mut sums, &mut running, &mut total, &x));
        let prefix = |at: usize| xs[at - at % columns..=at].iter().sum::<i32>();
        assert_eq!(running.to_vec()?, (0..210).map(prefix).collect::<Vec<_>>());
        assert_eq!(sums.to_vec()?, xs.chunks(columns).map(|row| row.iter().sum()).collect::<Vec<i32>>());
        assert_eq!(total.to_vec()?, [xs.iter().sum::<i32>().into(), 210]);
    }

    fn each_dealt_tile_is_visited_once(device) {
        for blocks in [None, Some(1), Some(7), Some(500)] {
            let (mut out, mut other) = (device.full([3, 21, 10], 1)?, device.full([45], 1)?);
            run!(device, match blocks {
                Some(blocks) => dealt(&mut out, &mut other).grid([blocks, 1, 1]),
                None => dealt(&mut out, &mut other),
            });
            let expected = (0..630).map(|at| 1 + (at / 210 * 21 + at % 210 / 20) * 10 + at % 10 / 4);
            assert_eq!(out.to_vec()?, expected.collect::<Vec<_>>());
            assert_eq!(other.to_vec()?, (0..45).map(|at| 1 + at / 8).collect::<Vec<_>>());
        }
    }

    fn a_grid_of_three_axes(device) {
        let mut out = device.zeros([2, 3, 5])?;
        run!(device, whereabouts(&mut out).grid([5, 3, 2]));
        let expected = (0..30).map(|at| 532_000 + at % 5 * 100 + at / 5 % 3 * 10 + at / 15);
        assert_eq!(out.to_vec()?, expected.collect::<Vec<_>>());
    }
}
