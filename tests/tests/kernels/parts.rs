//! `narrow` and `select` on an input, and tiles that start anywhere.

use cutile_runtime::prelude::*;

/// The sum and the greatest of each range of `x` that `starts` gives.
#[tile_kernel]
fn summarize(
    sums: Out<f32, S![1]>,
    greatest: Out<f32, S![1]>,
    x: &Tensor<f32, 1>,
    starts: &Tensor<i32, 1>,
) {
    let [i] = sums.index();
    let tiles = x.narrow(0, starts.at([i])..starts.at([i + 1])).tiles::<S![4]>();
    let mut total = Tile::<f32, S![4]>::zeros();
    let mut best = Tile::<f32, S![1]>::splat(f32::NEG_INFINITY);
    for k in 0..tiles.count(0) {
        let tile = tiles.load([k]);
        total += tile;
        best = best.maximum(tile.max::<0>());
    }
    sums.store(total.sum::<0>());
    greatest.store(best);
}

/// `y[r][c] = x[1 + c][plane][first + r]`
#[tile_kernel]
fn corner(y: Out<i32, S![2, 4]>, x: &Tensor<i32, 3>, plane: u8, first: usize) {
    let [rows, columns] = y.shape();
    let part =
        x.permute([2, 1, 0]).narrow(2, 1..=columns).select(1, plane).narrow(0, first..first + rows);
    y.store(part.load_like(&y));
}

/// Reads the part `x[1][2..5]` in every other way.
#[tile_kernel]
fn each_access(y: Band<i32, S![1, 4], 0>, x: &Tensor<i32, 3>) {
    let part = x.select(0, 1).narrow(0, 2..5);
    let lanes = Tile::<i32, S![1, 4]>::iota();
    y.tile(0).store(part.gather_or((lanes - 1, 1), true, -1));
    y.tile(1).store(part.tiles::<S![1, 4]>().load_rows(Tile::<i32, S![1]>::splat(2), 0));
    y.tile(2).store(lanes * 0 + part.select(0, 1).select(0, 3).at([]));
    y.tile(3).store(lanes * 0 + (10 * part.shape()[0] + part.strides()[0]) as i32);
}

/// The scores of one request's query against its own keys, which lie among other requests'.
#[tile_kernel]
fn scores(
    y: Out<f32, S![64, 64]>,
    q: &Tensor<bf16, 2>,
    k: &Tensor<bf16, 2>,
    starts: &Tensor<u32, 1>,
) {
    let keys = k.narrow(0, starts.at([0])..starts.at([1])).transpose().tiles::<S![64, 64]>();
    let queries = q.tiles::<S![64, 64]>().load([0, 0]);
    let mut sum = Tile::zeros();
    for j in 0..keys.count(1) {
        sum = queries.mma(keys.load([0, j]), sum);
    }
    y.store(sum);
}

/// The sum of each element's neighbours above and to the right, with 100 outside.
#[tile_kernel]
fn neighbours(y: Out<i32, S![2, 4]>, x: &Tensor<i32, 2>) {
    let [i, j] = y.index();
    let [row, column] = [2 * i as isize, 4 * j as isize];
    let tiles = x.tiles::<S![2, 4]>();
    y.store(tiles.load_at([row - 1, column], 100) + tiles.load_at([row, column + 1], 100));
}

#[tile_kernel]
fn window_at(y: Out<i32, S![4]>, x: &Tensor<i32, 1>, start: isize) {
    y.store(x.narrow(0, 1..3).tiles::<S![4]>().load_at([start], -1));
}

fn numbered<const R: usize>(device: &Device, shape: [usize; R]) -> Result<Tensor<i32, R>, Error> {
    device.tensor(shape, &Vec::from_iter(0..shape.iter().product::<usize>() as i32))
}

tests::on_both_devices! {
    fn a_range_is_read_up_to_its_own_edges(device) {
        let mut values = Vec::from_iter((1..=16).map(|n| -n as f32));
        values[3] = f32::NAN;
        values[15] = f32::INFINITY;
        let x = device.tensor([16], &values)?;
        let starts = device.tensor([6], &[0, 3, 4, 4, 13, 15])?;
        let mut sums = device.zeros([5])?;
        let mut greatest = device.zeros([5])?;
        summarize(&mut sums, &mut greatest, &x, &starts).launch(device)?;
        let but_the_nan = |found: Vec<f32>| [found[0], found[2], found[3], found[4]];
        assert_eq!(but_the_nan(sums.to_vec()?), [-6.0, 0.0, -81.0, -29.0]);
        assert_eq!(but_the_nan(greatest.to_vec()?), [-1.0, f32::NEG_INFINITY, -5.0, -14.0]);
    }

    fn a_bad_range_is_a_failed_check(device) {
        let x = device.zeros([16])?;
        for bounds in [[5, 4], [0, 17], [-1, 3], [-3, -1], [i32::MAX, i32::MAX]] {
            let starts = device.tensor([2], &bounds)?;
            let launched = summarize(&mut device.zeros([1])?, &mut device.zeros([1])?, &x, &starts).launch(device);
            let error = launched.and_then(|()| device.synchronize()).unwrap_err().to_string();
            assert!(error.contains("out of order or out of bounds along axis 0 of `x`"), "{error}");
        }
    }

    fn parts_of_parts_keep_their_axes(device) {
        let x = numbered(device, [7, 3, 6])?;
        let mut y = device.zeros([3, 5])?;
        corner(&mut y, &x, 2, 3).launch(device)?;
        let expected = (0..15).map(|at| 18 * (1 + at % 5) + 6 * 2 + 3 + at / 5);
        assert_eq!(y.to_vec()?, Vec::from_iter(expected));

        for (plane, first, message) in [(3, 0, "index out of bounds along axis 1"), (0, 4, "along axis 0 of `x`")] {
            let launched = corner(&mut y, &x, plane, first).launch(device);
            let error = launched.and_then(|()| device.synchronize()).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }

    fn a_part_is_an_input_like_any_other(device) {
        let mut y = device.zeros([4, 4])?;
        each_access(&mut y, &numbered(device, [2, 6, 4])?).launch(device)?;
        assert_eq!(y.to_vec()?, [[-1, 33, 37, 41], [40, 41, 42, 43], [39; 4], [34; 4]].concat());
    }

    fn an_infinity_in_the_next_request_stays_out_of_a_product(device) {
        let key = |at: usize| if (5..75).contains(&(at / 64)) { 1.0 } else { f32::INFINITY };
        let k = device.tensor([200, 64], &Vec::from_iter((0..200 * 64).map(|at| bf16::from_f32(key(at)))))?;
        let q = device.full([64, 64], bf16::ONE)?;
        let mut y = device.zeros([64, 64])?;
        scores(&mut y, &q, &k, &device.tensor([2], &[5, 75])?).launch(device)?;
        let expected = (0..64 * 64).map(|at| if at % 64 < 6 { 128.0 } else { 64.0 });
        assert_eq!(y.to_vec()?, Vec::from_iter(expected));
    }

    fn a_tile_may_start_outside_the_tensor(device) {
        let x = numbered(device, [5, 3])?;
        let mut y = device.zeros([3, 5])?;
        neighbours(&mut y, &x.transpose()).launch(device)?;
        let element = |row: i32, column: i32| if row >= 0 && column < 5 { 3 * column + row } else { 100 };
        let expected = (0..15).map(|at| element(at / 5 - 1, at % 5) + element(at / 5, at % 5 + 1));
        assert_eq!(y.to_vec()?, Vec::from_iter(expected));

        let x = numbered(device, [4])?;
        let mut y = device.zeros([4])?;
        for (start, expected) in [(-1, [-1, 1, 2, -1]), (1, [2, -1, -1, -1]), (isize::MIN, [-1; 4]), (isize::MAX, [-1; 4]), (1 << 32, [-1; 4])] {
            window_at(&mut y, &x, start).launch(device)?;
            assert_eq!(y.to_vec()?, expected, "from {start}");
        }
    }
}

#[tile_kernel]
fn wrong_axis(y: Out<f32, S![4]>, x: &Tensor<f32, 1>) {
    y.store(x.narrow(1, 0..4).load_like(&y));
}

#[test]
fn an_axis_that_the_tensor_lacks_is_refused() -> Result<(), Error> {
    let device = Device::cpu();
    let error =
        wrong_axis(&mut device.zeros([4])?, &device.zeros([4])?).launch(&device).unwrap_err();
    assert!(error.to_string().contains("the axis"), "{error}");
    Ok(())
}

#[test]
fn they_compile_at_the_first_attempt() -> Result<(), Error> {
    let cpu = Device::cpu();
    let matrix = cpu.zeros([256, 64])?;
    for arch in ["sm_90", "sm_120"] {
        for compiled in [
            scores(&mut cpu.zeros([64, 64])?, &matrix, &matrix, &cpu.zeros([2])?)
                .compile_for(arch)?,
            corner(&mut cpu.zeros([3, 5])?, &cpu.zeros([7, 3, 6])?, 0, 0).compile_for(arch)?,
            neighbours(&mut cpu.zeros([3, 5])?, &cpu.zeros([3, 5])?).compile_for(arch)?,
        ] {
            assert_eq!(compiled.cautious_form(), None, "{}", compiled.symbol());
        }
    }
    Ok(())
}
