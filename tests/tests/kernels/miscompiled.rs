//! Kernels that `tileiras` gets wrong, or cannot compile, unless they are legalized. Each must match
//! plain Rust, optimized and for a debugger, and compile with no fallback.

use cutile_runtime::prelude::*;
use tests::on_both_devices;

/// Whole numbers from -3 to 3, whose sums are exact in any order.
fn numbers(len: usize, seed: u64) -> Vec<f32> {
    tests::random(len, seed).into_iter().map(|x| (3.0 * x).round()).collect()
}

fn matrix<T: Element>(
    device: &Device,
    shape: [usize; 2],
    values: &[f32],
    convert: fn(f32) -> T,
) -> Result<Tensor<T, 2>, Error> {
    device.tensor(shape, &Vec::from_iter(values.iter().copied().map(convert)))
}

/// The row-major matrix with these elements.
fn table([rows, columns]: [usize; 2], element: impl Fn(usize, usize) -> f32) -> Vec<f32> {
    (0..rows * columns).map(|at| element(at / columns, at % columns)).collect()
}

/// Checks that what `launch` makes of a zeroed output is `expected`, at `-O3` and at `-O0`.
#[track_caller]
fn check(
    device: &Device,
    shape: [usize; 2],
    expected: &[f32],
    launch: impl Fn(
        &mut Tensor<f32, 2>,
        &mut dyn FnMut(Launch<'_>) -> Result<(), Error>,
    ) -> Result<(), Error>,
) -> Result<(), Error> {
    for debug in [false, true] {
        let mut y = device.zeros(shape)?;
        launch(&mut y, &mut |launch| if debug { launch.debug() } else { launch }.launch(device))?;
        assert_eq!(y.to_vec()?, expected, "debug = {debug}");
        launch(&mut y, &mut |launch| {
            let compiled = if debug { launch.debug() } else { launch }.compile_for("sm_90")?;
            assert_eq!(compiled.cautious_form(), None);
            Ok(())
        })?;
    }
    Ok(())
}

#[tile_kernel]
fn scan_rows_of_product(y: Out<f32, S![64, 64]>, a: &Tensor<f16, 2>, b: &Tensor<f16, 2>) {
    let left = a.tiles::<S![64, 32]>().load([0, 0]);
    let right = b.tiles::<S![32, 64]>().load([0, 0]);
    y.store(left.mma(right, Tile::<f32, _>::zeros()).cumsum::<1>());
}

/// Each pair of rows becomes one line, with the lanes of the two by turns.
#[tile_kernel]
fn scan_interleaved(y: Out<f32, S![4, 32]>, x: &Tensor<f32, 2>) {
    let halves = x.load_like(&y).reshape::<S![2, 2, 32]>();
    let interleaved = halves.permute::<S![2, 32, 2]>([1, 2, 0]).reshape::<S![4, 32]>();
    y.store(interleaved.cumsum_rev::<1>());
}

#[tile_kernel]
fn argmax_interleaved(y: Out<f32, S![4, 8]>, x: &Tensor<f32, 2>) {
    let halves = x.load_like(&y).reshape::<S![2, 2, 8]>();
    let interleaved = halves.permute::<S![2, 8, 2]>([1, 2, 0]).reshape::<S![4, 8]>();
    y.store(interleaved + interleaved.argmax::<0>().cast::<f32>());
}

/// Where the element at `[i, j]` of an interleaved tile of four rows came from.
fn source_of_interleaved(i: usize, j: usize, width: usize) -> [usize; 2] {
    let place = i * width + j;
    [place % 2 * 2 + place / (2 * width), place / 2 % width]
}

#[tile_kernel]
fn shallow_product<T: Mma>(c: Out<f32, S![64, 8]>, a: &Tensor<T, 2>, b: &Tensor<T, 2>) {
    let left = a.tiles::<S![64, 4]>();
    let right = b.tiles::<S![4, 8]>();
    let [row, column] = c.index();
    let mut sums = c.load();
    for k in 0..left.count(1) {
        sums = left.load([row, k]).mma(right.load([k, column]), sums);
    }
    c.store(sums);
}

/// A ragged product of column-major operands.
fn check_shallow_product<T: Mma>(device: &Device, convert: fn(f32) -> T) -> Result<(), Error> {
    let [m, k, n] = [80, 112, 48];
    let left = numbers(k * m, 1);
    let right = numbers(n * k, 2);
    let expected = table([m, n], |i, j| (0..k).map(|l| left[l * m + i] * right[j * k + l]).sum());
    let a = matrix(device, [k, m], &left, convert)?;
    let b = matrix(device, [n, k], &right, convert)?;
    check(device, [m, n], &expected, |c, go| {
        go(shallow_product::<T>(c, &a.transpose(), &b.transpose()))
    })
}

/// Row `i` of `x × x`, times the sum of the first `i + 1` gates, as in gated linear attention.
#[tile_kernel]
fn gated<const SPELLING: usize>(
    y: Out<f32, S![64, 64]>,
    x: &Tensor<bf16, 2>,
    gates: &Tensor<f32, 2>,
) {
    let gates = gates.tiles::<S![1, 64]>().load([0, 0]);
    let totals = match SPELLING {
        0 => gates.transpose().cumsum::<0>(),
        1 => gates.cumsum::<1>().transpose(),
        2 => gates.reshape::<S![64]>().cumsum::<0>().reshape::<S![64, 1]>(),
        3 => {
            let is_before = Tile::<i32, S![1, 64]>::iota() <= Tile::<i32, S![64, 1]>::iota();
            is_before.select(gates.broadcast::<S![64, 64]>(), 0.0).sum::<1>()
        }
        _ => {
            y.store(gates.transpose().cumsum::<0>().broadcast());
            y.load().max::<1>()
        }
    };
    let x = x.load_like(&y);
    y.store(x.mma(x, Tile::<f32, _>::zeros()) * totals);
}

/// `(a, b) = (b, a + row)` for each row of `x`.
#[tile_kernel]
fn take_turns(y: Out<f32, S![1, 32]>, x: &Tensor<f32, 2>) {
    let rows = x.tiles::<S![1, 32]>();
    let mut a = y.load();
    let mut b = a;
    for i in 0..rows.count(0) {
        (a, b) = (b, a + rows.load([i, 0]));
    }
    y.store(a);
}

#[tile_kernel]
fn transpose_tile(y: Out<f32, S![64, 8]>, x: &Tensor<f32, 2>) {
    y.store(x.tiles::<S![8, 64]>().load([0, 0]).transpose() + 1.0);
}

on_both_devices! {
    fn a_scan_of_a_product(device) {
        let [left, right] = [1, 2].map(|seed| numbers(64 * 32, seed));
        let product = |i: usize, j: usize| (0..32).map(|k| left[i * 32 + k] * right[k * 64 + j]).sum::<f32>();
        let expected = table([64, 64], |i, j| (0..=j).map(|column| product(i, column)).sum());
        let a = matrix(device, [64, 32], &left, f16::from_f32)?;
        let b = matrix(device, [32, 64], &right, f16::from_f32)?;
        check(device, [64, 64], &expected, |y, go| go(scan_rows_of_product(y, &a, &b)))?;
    }

    fn a_scan_of_a_permutation(device) {
        let values = numbers(4 * 32, 1);
        let moved = |i, j| {
            let [row, column] = source_of_interleaved(i, j, 32);
            values[row * 32 + column]
        };
        let expected = table([4, 32], |i, j| (j..32).map(|column| moved(i, column)).sum());
        let x = device.tensor([4, 32], &values)?;
        check(device, [4, 32], &expected, |y, go| go(scan_interleaved(y, &x)))?;
    }

    fn an_argmax_of_a_permutation(device) {
        let values = numbers(8 * 16, 1);
        let moved = |i: usize, j: usize| {
            let [row, column] = source_of_interleaved(i % 4, j % 8, 8);
            values[(i / 4 * 4 + row) * 16 + j / 8 * 8 + column]
        };
        let expected = table([8, 16], |i, j| {
            let column = [0, 1, 2, 3].map(|row| moved(i / 4 * 4 + row, j));
            let greatest = column.into_iter().fold(f32::MIN, f32::max);
            moved(i, j) + column.iter().position(|&value| value == greatest).unwrap() as f32
        });
        let x = device.tensor([8, 16], &values)?;
        check(device, [8, 16], &expected, |y, go| go(argmax_interleaved(y, &x)))?;
    }

    fn a_shallow_product_of_tf32(device) {
        check_shallow_product(device, tf32::from_f32)?;
    }

    fn a_shallow_product_of_bf16(device) {
        check_shallow_product(device, bf16::from_f32)?;
    }

    fn a_scan_beside_a_product_in_each_spelling(device) {
        let values = numbers(64 * 64, 1);
        let gates = numbers(64, 2);
        let square = |i: usize, j: usize| (0..64).map(|k| values[i * 64 + k] * values[k * 64 + j]).sum::<f32>();
        let expected = table([64, 64], |i, j| square(i, j) * gates[..=i].iter().sum::<f32>());
        let x = matrix(device, [64, 64], &values, bf16::from_f32)?;
        let gates = device.tensor([1, 64], &gates)?;
        check(device, [64, 64], &expected, |y, go| go(gated::<0>(y, &x, &gates)))?;
        check(device, [64, 64], &expected, |y, go| go(gated::<1>(y, &x, &gates)))?;
        check(device, [64, 64], &expected, |y, go| go(gated::<2>(y, &x, &gates)))?;
        check(device, [64, 64], &expected, |y, go| go(gated::<3>(y, &x, &gates)))?;
        check(device, [64, 64], &expected, |y, go| go(gated::<4>(y, &x, &gates)))?;
    }

    fn tiles_that_take_turns_in_a_loop(device) {
        let values = numbers(5 * 32, 1);
        let expected = table([1, 32], |_, j| values[32 + j] + values[3 * 32 + j]);
        let x = device.tensor([5, 32], &values)?;
        check(device, [1, 32], &expected, |y, go| go(take_turns(y, &x)))?;
    }

    fn a_transposed_tile_of_a_ragged_tensor_is_padded(device) {
        let values = numbers(8 * 64, 1);
        let expected = table([64, 8], |i, j| if j < 5 { values[j * 64 + i] + 1.0 } else { 1.0 });
        let x = device.tensor([8, 64], &values)?;
        let first_rows = x.narrow(0, 0..5)?;
        check(device, [64, 8], &expected, |y, go| go(transpose_tile(y, &first_rows)))?;
    }
}

#[tile_kernel]
fn branch_of_masks(y: Out<f32, S![4, 4]>, keeps: bool) {
    let mask: Tile<bool, S![4, 4]> = if keeps { Tile::splat(true) } else { Tile::splat(false) };
    y.store(mask.select(y.load() + 1.0, 2.0));
}

on_both_devices! {
    fn a_branch_can_give_constant_masks(device) {
        check(device, [4, 4], &[1.0; 16], |y, run| run(branch_of_masks(y, true)))?;
        check(device, [4, 4], &[2.0; 16], |y, run| run(branch_of_masks(y, false)))?;
    }
}

/// Each tile of `y` is that of `x`, limited by a gathered tile. The second is that of `other` instead.
#[tile_kernel]
fn limit_all_but_one(
    y: Band<f32, S![32, 8], 0>,
    x: &Tensor<f32, 2>,
    other: &Tensor<f32, 2>,
    limits: &Tensor<f32, 1>,
    shuffle: i32,
) {
    let limits = limits.gather_or([Tile::<i32, S![32, 8]>::iota() ^ shuffle], true, 0.0);
    for k in 0..y.count() {
        let limited = limits.minimum(x.tiles::<S![32, 8]>().load([k, 0]));
        y.tile(k).store(if k == 1 { other.tiles().load([0, 0]) } else { limited });
    }
}

on_both_devices! {
    fn a_branch_can_give_a_tile_of_a_loop_that_carries_nothing(device) {
        let [values, others, limits] = [(768, 1), (256, 2), (256, 3)].map(|(len, seed)| numbers(len, seed));
        let expected = table([96, 8], |i, j| {
            let lane = i % 32 * 8 + j;
            if i / 32 == 1 { others[lane] } else { values[i * 8 + j].min(limits[lane ^ 5]) }
        });
        let x = device.tensor([96, 8], &values)?;
        let other = device.tensor([32, 8], &others)?;
        let limits = device.tensor([256], &limits)?;
        check(device, [96, 8], &expected, |y, run| run(limit_all_but_one(y, &x, &other, &limits, 5)))?;
    }
}

/// Each row of `y` sums the first rows of `x`: all 32, or as many as its own number.
#[tile_kernel]
fn sums_by_a_constant_factor<T: Mma, const ALL: bool>(y: Out<f32, S![128, 64]>, x: &Tensor<T, 2>) {
    let is_earlier = Tile::<i32, S![1, 32]>::iota() < Tile::<i32, S![128, 1]>::iota();
    let factor = if ALL { Tile::splat(1.0f32) } else { is_earlier.select(1.0f32, 0.0) };
    y.store(factor.cast::<T>().matmul(x.tiles::<S![32, 64]>().load([0, 0])));
}

fn constant_factors<T: Mma>(device: &Device, convert: fn(f32) -> T) -> Result<(), Error> {
    let values = numbers(32 * 64, 1);
    let x = matrix(device, [32, 64], &values, convert)?;
    let sum = |rows: usize, j: usize| values.chunks(64).take(rows).map(|row| row[j]).sum();
    let all = table([128, 64], |_, j| sum(32, j));
    check(device, [128, 64], &all, |y, run| run(sums_by_a_constant_factor::<T, true>(y, &x)))?;
    let earlier = table([128, 64], sum);
    check(device, [128, 64], &earlier, |y, run| run(sums_by_a_constant_factor::<T, false>(y, &x)))
}

on_both_devices! {
    fn a_factor_can_be_constant(device) {
        constant_factors(device, bf16::from_f32)?;
        constant_factors(device, tf32::from_f32)?;
        constant_factors(device, f8e4m3::from_f32)?;
    }
}
