//! `sort`, `argsort`, `top_k`, `take` and `flip`, against the slices of plain Rust.

use super::{
    harness::{Report, compile, failure},
    reference::{Format, integer_edges, make_all, whole_numbers},
    source::line_of,
};
use cutile_runtime::prelude::*;

/// The positions of `line` in a stable order, with NaN last.
fn order_of<T: PartialOrd>(line: &[T], descends: bool) -> Vec<usize> {
    let is_nan = |x: &T| x.partial_cmp(x).is_none();
    let mut order: Vec<usize> = (0..line.len()).collect();
    order.sort_by(|&a, &b| match line[a].partial_cmp(&line[b]) {
        Some(ordering) if descends => ordering.reverse(),
        Some(ordering) => ordering,
        None => is_nan(&line[a]).cmp(&is_nan(&line[b])),
    });
    order
}

fn sorted<T: PartialOrd + Copy>(line: &[T], descends: bool) -> Vec<T> {
    order_of(line, descends).into_iter().map(|at| line[at]).collect()
}

fn positions<T: PartialOrd>(line: &[T], descends: bool) -> Vec<i32> {
    order_of(line, descends).into_iter().map(|at| at as i32).collect()
}

fn reversed<T: Copy>(line: &[T]) -> Vec<T> {
    line.iter().rev().copied().collect()
}

/// What `each` makes of the rows of `xs`, one after another.
fn by_rows<T, U>(xs: &[T], columns: usize, each: impl Fn(&[T]) -> Vec<U>) -> Vec<U> {
    xs.chunks(columns).flat_map(each).collect()
}

/// Many ties, among them the extremes of the type, and for a float both zeros and NaN.
fn awkward<T: Number>(len: usize) -> Vec<T> {
    let mut pool: Vec<T> = make_all(&whole_numbers(8, -9..9, 1));
    match Format::named(T::NAME) {
        Some(format) => {
            let positive = [0.0, format.ulp(0.0), format.max, f64::INFINITY, f64::NAN];
            pool.extend(positive.into_iter().flat_map(|x| make_all::<T>(&[x, -x])));
        }
        None => pool.extend(integer_edges(8 * size_of::<T>() as u32).into_iter().map(T::from_lane)),
    }
    let mut generator = fastrand::Rng::with_seed(2);
    (0..len).map(|_| pool[generator.usize(..pool.len())]).collect()
}

#[tile_kernel]
fn orders<T: Number>(
    ascending: Out<T, S![4, 16]>,
    order: Out<i32, S![4, 16]>,
    top: Out<T, S![4, 4]>,
    top_order: Out<i32, S![4, 4]>,
    x: &Tensor<T, 2>,
) {
    let t = x.load_like(&ascending);
    ascending.store(t.sort::<1>());
    order.store(t.argsort::<1>());
    let (values, positions) = t.top_k::<1, S![4, 4]>();
    top.store(values);
    top_order.store(positions);
}

fn sorts<T: Number + PartialOrd>(device: &Device, shapes: &[[usize; 2]]) -> Result<(), Error> {
    let mut report = Report::default();
    for &[rows, columns] in shapes {
        let xs = awkward::<T>(rows * columns);
        let k = columns.min(4);
        let mut ascending = device.zeros([rows, columns])?;
        let mut order = device.zeros([rows, columns])?;
        let mut top = device.zeros([rows, k])?;
        let mut top_order = device.zeros([rows, k])?;
        let x = device.tensor([rows, columns], &xs)?;
        run!(device, orders::<T>(&mut ascending, &mut order, &mut top, &mut top_order, &x));

        let what = |name| format!("{name} of {columns} {}", T::NAME);
        report.same(
            &what("sort"),
            &ascending.to_vec()?,
            &by_rows(&xs, columns, |row| sorted(row, false)),
        );
        report.same(
            &what("argsort"),
            &order.to_vec()?,
            &by_rows(&xs, columns, |row| positions(row, false)),
        );
        report.same(
            &what("top_k"),
            &top.to_vec()?,
            &by_rows(&xs, columns, |row| sorted(row, true)[..k].to_vec()),
        );
        let expected = by_rows(&xs, columns, |row| positions(row, true)[..k].to_vec());
        report.same(&what("positions of top_k"), &top_order.to_vec()?, &expected);
    }
    Ok(())
}

const RAGGED: &[[usize; 2]] = &[[39, 11]];

#[tile_kernel]
fn long_line<const N: usize>(y: Out<f32, S![N]>, x: &Tensor<f32, 1>) {
    y.store(x.load_like(&y).sort::<0>());
}

/// Of 64-bit floats, whose keys and positions do not fit one integer.
#[tile_kernel]
fn long_top(y: Out<f64, S![2, 32]>, order: Out<i32, S![2, 32]>, x: &Tensor<f64, 2>) {
    let (values, positions) = x.tiles::<S![2, 256]>().load([y.index()[0], 0]).top_k::<1, _>();
    y.store(values);
    order.store(positions);
}

#[tile_kernel]
fn long_take(y: Out<i32, S![512]>, x: &Tensor<i32, 1>, from: &Tensor<u16, 1>) {
    y.store(x.tiles::<S![512]>().load([0]).take::<0>(from.load_like(&y)));
}

/// Along the middle one of three axes.
#[tile_kernel]
fn middle(
    descending: Out<i32, S![2, 8, 4]>,
    same: Out<i32, S![2, 8, 4]>,
    greatest: Out<i32, S![2, 1, 4]>,
    x: &Tensor<i32, 3>,
) {
    let t = x.load_like(&same);
    descending.store(t.sort::<1>().flip::<1>());
    same.store(t.take::<1>(t.argsort::<1>()));
    greatest.store(t.take_into::<1, _>(t.top_k::<1, S![2, 1, 4]>().1));
}

#[tile_kernel]
fn flipped<T: Element>(rows: Out<T, S![4, 16]>, columns: Out<T, S![4, 16]>, x: &Tensor<T, 2>) {
    let t = x.load_like(&rows);
    rows.store(t.flip::<1>());
    columns.store(t.flip::<0>());
}

fn flips<T: Element>(device: &Device, [rows, columns]: [usize; 2]) -> Result<(), Error> {
    let range = if T::NAME == "bool" { 0..2 } else { -8..9 };
    let xs: Vec<T> = make_all(&whole_numbers(rows * columns, range, 3));
    let mut along_rows = device.zeros([rows, columns])?;
    let mut along_columns = device.zeros([rows, columns])?;
    run!(
        device,
        flipped::<T>(&mut along_rows, &mut along_columns, &device.tensor([rows, columns], &xs)?)
    );
    assert_eq!(along_rows.to_vec()?, by_rows(&xs, columns, reversed));
    assert_eq!(along_columns.to_vec()?, reversed(&Vec::from_iter(xs.chunks(columns))).concat());
    Ok(())
}

/// Each result is the greatest of some negative numbers, which a zero of padding would beat.
#[tile_kernel]
fn folded_afterwards(y: Band<i32, S![1], 0>, x: &Tensor<i32, 2>) {
    let t = x.tiles::<S![4, 8]>().load([0, 0]);
    let flat = t.reshape::<S![32]>();
    let results = [
        t.sort::<1>(),
        t.sort::<0>().flip::<1>(),
        t.take::<1>(t.argsort::<1>()),
        t.sort::<1>().maximum(t),
        flat.sort::<0>().flip::<0>().reshape(),
        flat.sort::<0>().reshape::<S![4, 8]>().sort::<0>().sort::<1>(),
    ];
    for (at, result) in results.into_iter().enumerate() {
        y.tile(at).store(result.max::<1>().max::<0>().reshape());
    }
    y.tile(6).store(flat.top_k::<0, S![16]>().0.max::<0>());
    // A divisor of padding passes its check, wherever it has gone.
    y.tile(7).store((-1000 / flat.sort::<0>()).max::<0>());
}

/// The padding between the rows moves to the end.
#[tile_kernel]
fn flattened(y: Out<i32, S![32]>, order: Out<i32, S![32]>, x: &Tensor<i32, 2>) {
    let flat = x.tiles::<S![4, 8]>().load([0, 0]).reshape::<S![32]>();
    y.store(flat.sort::<0>());
    order.store(flat.argsort::<0>());
}

/// In the last lines, the lane of `a` is padding and that of `b` is not.
#[tile_kernel]
fn sum_of_greater(y: Out<i32, S![1, 1]>, a: &Tensor<i32, 1>, b: &Tensor<i32, 1>) {
    let [a, b] = [a, b].map(|x| x.tiles::<S![4]>().load([0]));
    let pairs = a.concat::<0, S![8]>(b).reshape::<S![2, 4]>().transpose();
    let (greater, positions) = pairs.top_k::<1, S![4, 1]>();
    y.store((greater + pairs.take_into::<1, S![4, 1]>(positions)).sum::<0>());
}

#[tile_kernel]
fn running_top(y: Out<f32, S![8]>, x: &Tensor<f32, 1>) {
    let tiles = x.tiles::<S![8]>();
    let mut best = tiles.load([0]).top_k::<0, S![8]>().0;
    for at in 1..tiles.count(0) {
        best = best.concat::<0, S![16]>(tiles.load([at])).top_k::<0, _>().0;
    }
    y.store(best);
}

#[tile_kernel]
fn asked_for(y: Band<f32, S![4], 0>, x: &Tensor<f32, 1>) {
    let t = x.tiles::<S![4]>().pad(Padding::NegInf).load([0]);
    y.tile(0).store(t.sort::<0>());
    y.tile(1).store(t.flip::<0>());
    y.tile(2).store(t.take::<0>(3));
}

#[tile_kernel]
fn taken<I: Integer>(y: Out<f32, S![8]>, x: &Tensor<f32, 1>, from: &Tensor<I, 1>) {
    let t = x.tiles::<S![4]>().load([0]);
    y.store(t.take_into::<0, S![8]>(from.tiles::<S![8]>().load([0]))); // the take
}

/// The lanes past the end name padding, but the store drops them.
#[tile_kernel]
fn neighbours(y: Out<f32, S![8]>, x: &Tensor<f32, 1>) {
    y.store(x.load_like(&y).take::<0>(Tile::<u32, S![8]>::iota() ^ 1));
}

#[tile_kernel]
fn flat_flip(y: Out<f32, S![8]>, x: &Tensor<f32, 2>) {
    y.store(x.tiles::<S![2, 4]>().load([0, 0]).reshape::<S![8]>().flip::<0>()); // the flip
}

#[tile_kernel]
fn sorted_sums(y: Out<f32, S![4]>, a: &Tensor<f32, 1>, b: &Tensor<f32, 1>) {
    let sums = a.tiles::<S![4]>().load([0]) + b.tiles::<S![4]>().load([0]);
    y.store(sums.sort::<0>()); // the sort
}

/// The divisors that were asked for have moved to the front, and the real zero to the end.
#[tile_kernel]
fn divided(y: Out<i32, S![1]>, x: &Tensor<i32, 1>) {
    let t = x.tiles::<S![4]>().pad(Padding::Zero).load([0]);
    y.store((12 / (t + 1).flip::<0>()).sum::<0>()); // the division
}

#[track_caller]
fn assert_refused(device: &Device, launch: Launch<'_>, marker: &str, words: &str) {
    let error = failure(device, launch);
    let line = line_of(include_str!("order.rs"), marker);
    assert!(error.contains(words) && error.contains(&format!("order.rs:{line}:")), "{error}");
}

checks! {
    fn of_f32(device) { sorts::<f32>(device, &[[40, 16], [39, 11], [5, 3]])? }
    fn of_f16(device) { sorts::<f16>(device, RAGGED)? }
    fn of_bf16(device) { sorts::<bf16>(device, RAGGED)? }
    fn of_f64(device) { sorts::<f64>(device, RAGGED)? }
    fn of_i8(device) { sorts::<i8>(device, RAGGED)? }
    fn of_u32(device) { sorts::<u32>(device, RAGGED)? }
    fn of_i64(device) { sorts::<i64>(device, RAGGED)? }

    fn a_line_of_2048(device) {
        for len in [2048, 1500] {
            let xs = tests::random(len, 4);
            let mut y = device.zeros([len])?;
            run!(device, long_line::<2048>(&mut y, &device.tensor([len], &xs)?));
            assert_eq!(y.to_vec()?, sorted(&xs, false));
        }
    }

    fn the_greatest_32_of_200(device) {
        let xs = awkward::<f64>(3 * 200);
        let mut y = device.zeros([3, 32])?;
        let mut order = device.zeros([3, 32])?;
        run!(device, long_top(&mut y, &mut order, &device.tensor([3, 200], &xs)?));
        assert_eq!(y.to_vec()?, by_rows(&xs, 200, |row| sorted(row, true)[..32].to_vec()));
        assert_eq!(order.to_vec()?, by_rows(&xs, 200, |row| positions(row, true)[..32].to_vec()));
    }

    fn a_line_of_one(device) {
        let mut y = device.zeros([3])?;
        run!(device, long_line::<1>(&mut y, &device.tensor([3], &[2.0, -1.0, 0.5])?));
        assert_eq!(y.to_vec()?, [2.0, -1.0, 0.5]);
    }

    fn a_long_line_is_searched_in_parts(device) {
        for len in [512, 300] {
            let xs: Vec<i32> = make_all(&whole_numbers(len, -999..999, 5));
            let from: Vec<u16> = make_all(&whole_numbers(700, 0..len as i32, 6));
            let mut y = device.zeros([700])?;
            run!(device, long_take(&mut y, &device.tensor([len], &xs)?, &device.tensor([700], &from)?));
            assert_eq!(y.to_vec()?, Vec::from_iter(from.iter().map(|&at| xs[usize::from(at)])));
        }
    }

    fn an_inner_axis(device) {
        for [planes, rows, columns] in [[2, 8, 4], [3, 5, 3]] {
            let xs: Vec<i32> = make_all(&whole_numbers(planes * rows * columns, -20..-1, 7));
            let x = device.tensor([planes, rows, columns], &xs)?;
            let mut descending = device.zeros(x.shape())?;
            let mut same = device.zeros(x.shape())?;
            let mut greatest = device.zeros([planes, 1, columns])?;
            run!(device, middle(&mut descending, &mut same, &mut greatest, &x));
            for at in 0..planes * columns {
                let line = |all: &[i32]| {
                    let first = at / columns * rows * columns + at % columns;
                    Vec::from_iter(all[first..].iter().copied().step_by(columns).take(rows))
                };
                assert_eq!(line(&descending.to_vec()?), sorted(&line(&xs), true));
                assert_eq!(line(&same.to_vec()?), sorted(&line(&xs), false));
                assert_eq!(Some(greatest.to_vec()?[at]), line(&xs).into_iter().max());
            }
        }
    }

    fn a_flip_reverses_the_elements(device) {
        flips::<f32>(device, [4, 16])?;
        [1, 6, 11, 13].into_iter().try_for_each(|columns| flips::<i16>(device, [3, columns]))?;
        flips::<bool>(device, [3, 7])?;
        flips::<f8e4m3>(device, [3, 7])?;
    }

    fn padding_stays_padding(device) {
        for [rows, columns] in [[3, 5], [4, 8]] {
            let xs: Vec<i32> = make_all(&whole_numbers(rows * columns, -99..-1, 8));
            let mut y = device.zeros([8])?;
            run!(device, folded_afterwards(&mut y, &device.tensor([rows, columns], &xs)?));
            let greatest = sorted(&xs, true)[0];
            assert_eq!(y.to_vec()?, [&[greatest; 7][..], &[-1000 / greatest]].concat());
        }
    }

    fn padding_among_the_data_goes_last(device) {
        let xs = [i32::MAX, 4, -1, 4, i32::MAX, 0];
        let mut y = device.zeros([6])?;
        let mut order = device.zeros([6])?;
        run!(device, flattened(&mut y, &mut order, &device.tensor([2, 3], &xs)?));
        assert_eq!(y.to_vec()?, sorted(&xs, false));
        assert_eq!(order.to_vec()?, [2, 10, 1, 8, 0, 9]);
    }

    fn a_line_may_begin_with_padding(device) {
        let a = device.tensor([2], &[-1, -50])?;
        let mut y = device.zeros([1, 1])?;
        run!(device, sum_of_greater(&mut y, &a, &device.tensor([4], &[-10, -20, -300, -4000])?));
        assert_eq!(y.to_vec()?, [2 * (-1 - 20 - 300 - 4000)]);
    }

    fn a_loop_keeps_the_greatest_so_far(device) {
        for len in [43, 9, 5] {
            let xs: Vec<f32> = make_all(&whole_numbers(len, -99..-1, 9));
            let mut y = device.zeros([len.min(8)])?;
            run!(device, running_top(&mut y, &device.tensor([len], &xs)?));
            assert_eq!(y.to_vec()?, sorted(&xs, true)[..len.min(8)]);
        }
    }

    fn padding_that_is_asked_for_moves_as_data(device) {
        let mut y = device.zeros([12])?;
        run!(device, asked_for(&mut y, &device.tensor([3], &[2.0, 3.0, 1.0])?));
        let least = f32::NEG_INFINITY;
        assert_eq!(y.to_vec()?, [[least, 1.0, 2.0, 3.0], [least, 1.0, 3.0, 2.0], [least; 4]].concat());
    }

    fn positions_that_are_padding_or_dropped_pass(device) {
        let x = device.tensor([3], &[10.0, 11.0, 12.0])?;
        let mut y = device.zeros([5])?;
        run!(device, taken::<i8>(&mut y, &x, &device.tensor([5], &[2, 0, 0, 1, 2])?));
        assert_eq!(y.to_vec()?, [12.0, 10.0, 10.0, 11.0, 12.0]);
        let mut y = device.zeros([4])?;
        run!(device, neighbours(&mut y, &device.tensor([4], &[1.0, 2.0, 3.0, 4.0])?));
        assert_eq!(y.to_vec()?, [2.0, 1.0, 4.0, 3.0]);
    }
}

tests::on_both_devices! {
    fn take_checks_its_positions(device) {
        let x = device.full([3], 1.0)?;
        let mut y = device.zeros([2])?;
        for outside in [4, -1, 1 << 32] {
            let from = device.tensor([2], &[0, outside])?;
            assert_refused(device, taken::<i64>(&mut y, &x, &from), "the take", "out of bounds");
        }
        let from = device.tensor([2], &[0, 3])?;
        assert_refused(device, taken::<i64>(&mut y, &x, &from), "the take", "`pad(..)`");
    }

    fn a_flip_of_padding_among_the_data_is_refused(device) {
        let mut y = device.zeros([4])?;
        flat_flip(&mut y, &device.tensor([1, 4], &[1.0, 2.0, 3.0, 4.0])?).launch(device)?;
        assert_eq!(y.to_vec()?, [4.0, 3.0, 2.0, 1.0]);
        assert_refused(device, flat_flip(&mut y, &device.zeros([2, 2])?), "the flip", "flip before");
    }

    fn a_sort_of_both_data_and_padding_is_refused(device) {
        let [a, b] = [device.zeros([3])?, device.zeros([2])?];
        assert_refused(device, sorted_sums(&mut device.zeros([3])?, &a, &b), "the sort", "`pad(..)`");
    }

    fn data_that_moves_past_the_edge_is_still_checked(device) {
        let x = device.tensor([2], &[-1, 5])?;
        assert_refused(device, divided(&mut device.zeros([1])?, &x), "the division", "divide by zero");
    }
}

#[tile_kernel]
fn misshapen<const CASE: usize>(x: &Tensor<f32, 2>) {
    let t = x.tiles::<S![4, 8]>().load([0, 0]);
    match CASE {
        0 => _ = t.top_k::<1, S![4, 16]>(),
        1 => _ = t.top_k::<1, S![2, 4]>(),
        2 => _ = t.top_k::<1, S![4]>(),
        3 => _ = t.take_into::<1, S![8]>(0),
        _ => _ = (t as u8).unpack_i4::<S![4, 8]>(),
    }
}

#[test]
fn a_shape_that_cannot_result_is_refused() -> Result<(), Error> {
    let x = Device::cpu().zeros([4, 8])?;
    for (launch, words) in [
        (misshapen::<0>(&x), "no more elements than there are"),
        (misshapen::<1>(&x), "only the chosen axis"),
        (misshapen::<2>(&x), "only the chosen axis"),
        (misshapen::<3>(&x), "only the chosen axis"),
        (misshapen::<4>(&x), "two 4-bit integers"),
    ] {
        let error = launch.grid([1, 1, 1]).ir().unwrap_err().to_string();
        assert!(error.contains(words) && error.contains("order.rs:"), "{error}");
    }
    Ok(())
}

#[test]
fn whole_tiles_pay_nothing_for_padding() -> Result<(), Error> {
    let device = Device::cpu();
    let x = device.zeros([4, 16])?;
    let ir = flipped::<f32>(&mut device.zeros([4, 16])?, &mut device.zeros([4, 16])?, &x).ir()?;
    assert!(!ir.contains("select") && !ir.contains("assert") && !ir.contains(" addi "), "{ir}");
    let ir = neighbours(&mut device.zeros([8])?, &device.zeros([8])?).ir()?;
    assert_eq!(ir.matches(" reduce ").count(), 1, "{ir}");
    Ok(())
}

#[test]
fn compiles_for_sm_120() {
    CHECKS.iter().for_each(|&check| compile(check, "sm_120"));
}
