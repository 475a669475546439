//! Positions that name no element, and tensors whose shapes must agree.

use super::{harness::failure, source::line_of};
use cutile_runtime::prelude::*;

const SOURCE: &str = include_str!("positions.rs");

#[track_caller]
fn assert_says(error: &str, marker: &str, parts: &[&str]) {
    let place = format!("positions.rs:{}:", line_of(SOURCE, marker));
    assert!(error.contains(&place) && parts.iter().all(|part| error.contains(part)), "{error}");
}

#[tile_kernel]
fn look_up(y: Out<i32, S![4]>, table: &Tensor<i32, 1>, ids: &Tensor<i32, 1>) {
    y.store(table.gather([ids.load_like(&y) - 1])); // the gather
}

#[tile_kernel]
fn shifted(y: Out<i32, S![4]>, x: &Tensor<i32, 1>, by: usize) {
    y.store(x.gather([Tile::<usize, S![4]>::iota() + y.index()[0] * 4 + by]) * 2); // the shift
}

#[tile_kernel]
fn count(counts: Atomic<u32, 1>, ids: &Tensor<i32, 1>, extra: usize) {
    counts.fetch_add([ids.tiles::<S![4]>().load([0]) - 1], 1); // the tile of counts
    counts.fetch_add([extra], 10); // the one count
}

#[tile_kernel]
fn count_some(counts: Atomic<u32, 1>, ids: &Tensor<i32, 1>) {
    let ids = ids.tiles::<S![8]>().load([0]);
    counts.masked(ids != 1).fetch_add([ids], 1);
    counts.masked(Tile::<u32, S![4]>::iota() == 2).add_tile([0], Tile::<u32, S![4]>::splat(10));
}

#[tile_kernel]
fn misfit(counts: Atomic<u32, 1>) {
    let mask = Tile::<u32, S![8]>::iota() < 3;
    counts.masked(mask).fetch_add([Tile::<u32, S![4]>::iota()], 1); // the misfit
}

#[tile_kernel]
fn rows<const LENIENT: bool>(y: Out<i32, S![4, 8]>, table: &Tensor<i32, 2>, ids: &Tensor<i32, 1>) {
    let ids = ids.tiles::<S![4]>().load([0]) - 1;
    if LENIENT {
        y.store(table.tiles().load_rows_or(ids, 0, ids != 0, -1));
    } else {
        y.store(table.tiles().load_rows(ids, 0)); // the rows
    }
}

#[tile_kernel]
fn crossed(y: Out<i32, S![2, 4]>, sums: Atomic<i32, 3>, x: &Tensor<i32, 2>, plane: usize) {
    let rows = 1 - Tile::<i32, S![2, 1]>::iota();
    let columns = Tile::<u8, S![4]>::iota();
    let picked = x.gather((rows, columns));
    y.store(picked + x.gather_or((0, columns + 1), true, 100));
    sums.fetch_add((plane, rows, columns), picked);
}

#[tile_kernel]
fn add(y: Out<f32, S![4, 256]>, a: &Tensor<f32, 2>, b: &Tensor<f32, 2>, use_b: bool) {
    let mut sum = a.load_like(&y);
    if use_b {
        sum += b.load_like(&y); // the second load
    }
    y.store(sum);
}

#[tile_kernel]
fn three_outputs(a: Out<f32, S![4, 1024]>, b: Out<f32, S![4, 1024]>, peak: Out<f32, S![4, 1]>) {
    b.store(a.load());
    peak.store(a.load().max::<1>());
}

tests::on_both_devices! {
    fn a_gather_checks_its_positions_but_for_padding(device) {
        let table = device.tensor([2], &[5, 6])?;
        let mut y = device.zeros([3])?;
        look_up(&mut y, &table, &device.tensor([3], &[2, 1, 2])?).launch(device)?;
        assert_eq!(y.to_vec()?, [6, 5, 6]);
        for id in [0, 3] {
            let error = failure(device, look_up(&mut y, &table, &device.tensor([3], &[2, id, 2])?));
            assert_says(&error, "the gather", &["out of bounds along axis 0 of `table`", "`gather_or`"]);
        }
    }

    fn lanes_that_the_output_drops_are_padding(device) {
        let x = device.tensor([7], &[1, 2, 3, 4, 5, 6, 7])?;
        let mut y = device.zeros([6])?;
        shifted(&mut y, &x, 1).launch(device)?;
        assert_eq!(y.to_vec()?, [4, 6, 8, 10, 12, 14]);
        assert_says(&failure(device, shifted(&mut y, &x, 2)), "the shift", &["out of bounds"]);
    }

    fn an_atomic_checks_its_positions_but_for_padding(device) {
        let ids = device.tensor([3], &[1, 3, 3])?;
        let mut counts = device.zeros([3])?;
        count(&mut counts, &ids, 1).grid([1, 1, 1]).launch(device)?;
        assert_eq!(counts.to_vec()?, [1, 10, 2]);
        let error = failure(device, count(&mut counts, &ids, 99).grid([1, 1, 1]));
        assert_says(&error, "the one count", &["`counts` has shape [3]", "`masked(..)`"]);
        let error = failure(device, count(&mut counts, &device.full([3], 4)?, 0).grid([1, 1, 1]));
        assert_says(&error, "the tile of counts", &["out of bounds along axis 0 of `counts`"]);
    }

    fn a_masked_atomic_leaves_lanes_out(device) {
        let mut counts = device.zeros([3])?;
        let ids = device.tensor([6], &[0, 1, -1, 2, 99, 0])?;
        count_some(&mut counts, &ids).grid([1, 1, 1]).launch(device)?;
        assert_eq!(counts.to_vec()?, [2, 0, 11]);
        let error = failure(device, misfit(&mut counts).grid([1, 1, 1]));
        assert_says(&error, "the misfit", &["the mask of an atomic must broadcast"]);
    }

    fn rows_are_checked_or_masked(device) {
        let table = device.tensor([2, 2], &[1, 2, 3, 4])?;
        let mut y = device.zeros([3, 2])?;
        rows::<false>(&mut y, &table, &device.tensor([3], &[2, 1, 2])?).launch(device)?;
        assert_eq!(y.to_vec()?, [3, 4, 1, 2, 3, 4]);
        let ids = device.tensor([3], &[1, 2, 7])?;
        rows::<true>(&mut y, &table, &ids).launch(device)?;
        assert_eq!(y.to_vec()?, [-1, -1, 3, 4, -1, -1]);
        assert_says(&failure(device, rows::<false>(&mut y, &table, &ids)), "the rows", &["`load_rows_or`"]);
    }

    fn positions_in_a_tuple_broadcast(device) {
        let x = device.tensor([2, 4], &[1, 2, 3, 4, 5, 6, 7, 8])?;
        let mut y = device.zeros([2, 4])?;
        let mut sums = device.zeros([2, 2, 4])?;
        crossed(&mut y, &mut sums, &x, 1).launch(device)?;
        assert_eq!(y.to_vec()?, [7, 9, 11, 108, 3, 5, 7, 104]);
        assert_eq!(sums.to_vec()?, [vec![0; 8], x.to_vec()?].concat());
    }

    fn load_like_needs_the_shape_of_the_output(device) {
        let a = device.full([3, 1000], 1.0)?;
        let mut y = device.zeros([3, 1000])?;
        for shape in [[3, 769], [1, 1000], [3, 1001]] {
            let b = device.full(shape, 1.0)?;
            let error = add(&mut y, &a, &b, true).launch(device).unwrap_err().to_string();
            let shapes = [format!("`b` has shape {shape:?}"), "`y` has shape [3, 1000]".into()];
            assert_says(&error, "the second load", &[&shapes[0], &shapes[1], ".tiles().load(index)"]);
            add(&mut y, &a, &b, false).launch(device)?;
        }
        assert_eq!(y.to_vec()?, [1.0; 3000]);
    }

    fn outputs_that_are_tiled_alike_have_one_extent(device) {
        let launch = |shapes: [[usize; 2]; 3]| {
            let [a, b, peak] = shapes.map(|shape| device.zeros(shape));
            three_outputs(&mut a?, &mut b?, &mut peak?).launch(device)
        };
        launch([[3, 1000], [3, 1000], [3, 1]])?;
        let error = launch([[3, 1000], [3, 10], [3, 1]]).unwrap_err().to_string();
        assert!(error.contains("`b` has shape [3, 10] and `a` has [3, 1000]"), "{error}");
        let error = launch([[3, 1000], [3, 1000], [2, 1]]).unwrap_err().to_string();
        assert!(error.contains("along axis 0, but `peak` has shape [2, 1]"), "{error}");
    }
}
