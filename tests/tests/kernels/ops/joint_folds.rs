//! Reductions and scans of tuples and structs of tiles.

use super::{
    harness::{compile, failure},
    reference::{make_all, whole_numbers},
    source::line_of,
};
use cutile_runtime::prelude::*;
use tests::assert_close;

/// `state = decay * state + input`, along each row in both directions.
#[tile_kernel]
fn recurrence(
    forward: Out<f32, S![4, 32]>,
    backward: Out<f32, S![4, 32]>,
    decay: &Tensor<f32, 2>,
    input: &Tensor<f32, 2>,
) {
    let pair = (decay.load_like(&forward), input.load_like(&forward));
    let (_, states) = pair.scan::<1>((1.0, 0.0), |(a1, b1), (a2, b2)| (a1 * a2, b1 * a2 + b2));
    forward.store(states);
    backward.store(pair.scan_rev::<1>((1.0, 0.0), |(a1, b1), (a2, b2)| (a1 * a2, b1 * a2 + b2)).1);
}

/// The greatest of each column, its last position, and whether any is odd: three element types.
#[tile_kernel]
fn last_greatest(
    best: Out<i64, S![1, 4]>,
    place: Out<i16, S![1, 4]>,
    has_odd: Out<bool, S![1, 4]>,
    x: &Tensor<i64, 2>,
) {
    let t = x.tiles::<S![16, 4]>().load([0, 0]);
    let rows = Tile::<i16, S![16, 1]>::iota().broadcast::<S![16, 4]>();
    let ((greatest, row), odd) = ((t, rows), t & 1 == 1)
        .reduce::<0>(((i64::MIN, -1), false), |(a, a_is_odd), (b, b_is_odd)| {
            (if a > b { a } else { b }, a_is_odd | b_is_odd)
        });
    best.store(greatest);
    place.store(row);
    has_odd.store(odd);
}

/// A sum of exponentials, as `sum * exp(max)`.
#[tile_struct]
#[derive(Clone, Copy)]
struct Softmax<T: Float, D: Shape> {
    max: Tile<T, D>,
    sum: Tile<T, D>,
}

#[tile_fn]
impl<D: Shape> Softmax<f32, D> {
    fn merge(self, other: Self) -> Self {
        let max = self.max.maximum(other.max);
        Self { max, sum: self.sum * (self.max - max).exp() + other.sum * (other.max - max).exp() }
    }
}

#[tile_struct]
struct Counted<D: Shape> {
    softmax: Softmax<f32, D>,
    count: Tile<u32, D>,
}

#[tile_kernel]
fn log_sum_exp(
    total: Out<f32, S![4, 1]>,
    count: Out<u32, S![4, 1]>,
    running: Out<f32, S![4, 32]>,
    x: &Tensor<f32, 2>,
) {
    let each = Softmax { max: x.load_like(&running), sum: Tile::splat(1.0) };
    let nothing = Softmax { max: Tile::splat(f32::MIN), sum: Tile::zeros() };
    let so_far = each.scan::<1>(nothing, Softmax::merge);
    running.store(so_far.max + so_far.sum.ln());

    let counted = Counted { softmax: each, count: Tile::splat(1) };
    let all = counted.reduce::<1>(Counted { softmax: nothing, count: Tile::zeros() }, |a, b| {
        Counted { softmax: a.softmax.merge(b.softmax), count: a.count + b.count }
    });
    total.store(all.softmax.max + all.softmax.sum.ln());
    count.store(all.count);
}

/// Structs that cannot be folded stay valid.
#[tile_struct]
#[allow(dead_code, reason = "it only has to compile")]
struct Mixed<D: Shape> {
    tile: Tile<f32, D>,
    scale: f32,
}

#[tile_struct]
#[allow(dead_code, reason = "it only has to compile")]
struct Constrained<D: Shape>
where
    D: cutile_runtime::shape::Axis<1>,
{
    tile: Tile<f32, D>,
}

#[tile_kernel]
fn two_sums(y: Out<f32, S![1]>, a: &Tensor<f32, 1>, b: &Tensor<f32, 1>) {
    let pair = (a.tiles::<S![4]>().load([0]), b.tiles::<S![4]>().load([0]));
    let (a, b) = pair.reduce::<0>((0.0, 0.0), |x, y| (x.0 + y.0, x.1 + y.1)); // the pair
    y.store(a / b);
}

checks! {
    fn a_scan_of_a_pair_solves_a_recurrence(device) {
        for [rows, columns] in [[4, 32], [6, 19]] {
            let decays = whole_numbers(rows * columns, -1..2, 1);
            let inputs = whole_numbers(rows * columns, -9..9, 2);
            let decay = device.tensor([rows, columns], &make_all(&decays))?;
            let input = device.tensor([rows, columns], &make_all(&inputs))?;
            let mut forward = device.zeros([rows, columns])?;
            let mut backward = device.zeros([rows, columns])?;
            run!(device, recurrence(&mut forward, &mut backward, &decay, &input));

            let step = |state: f64, at: usize| decays[at] * state + inputs[at];
            let start = |at: usize| at - at % columns;
            let from_start = (0..rows * columns).map(|at| (start(at)..=at).fold(0.0, step));
            let from_end = (0..rows * columns).map(|at| (at..start(at) + columns).rev().fold(0.0, step));
            assert_close(&forward.to_vec()?, &Vec::from_iter(from_start), 0.0);
            assert_close(&backward.to_vec()?, &Vec::from_iter(from_end), 0.0);
        }
    }

    fn tuples_nest_and_mix_element_types(device) {
        for rows in [16, 5] {
            // Each is below the zero that padding holds, and the first column has no odd one.
            let number = |(at, x): (usize, f64)| x as i64 * if at % 4 == 0 { 2 } else { 1 };
            let xs: Vec<i64> = whole_numbers(rows * 4, -4..0, 3).into_iter().enumerate().map(number).collect();
            let mut best = device.zeros([1, 4])?;
            let mut place = device.zeros([1, 4])?;
            let mut has_odd = device.zeros([1, 4])?;
            run!(device, last_greatest(&mut best, &mut place, &mut has_odd, &device.tensor([rows, 4], &xs)?));
            for column in 0..4 {
                let line = || xs[column..].iter().copied().step_by(4);
                let found = (best.to_vec()?[column], place.to_vec()?[column]);
                assert_eq!(Some(found), line().zip(0..).max());
                assert_eq!(has_odd.to_vec()?[column], line().any(|x| x % 2 != 0));
            }
        }
    }

    fn structs_fold_by_their_own_methods(device) {
        for [rows, columns] in [[4, 32], [3, 21]] {
            let xs = whole_numbers(rows * columns, -30..-5, 4);
            let x = device.tensor([rows, columns], &make_all(&xs))?;
            let mut total = device.zeros([rows, 1])?;
            let mut count = device.zeros([rows, 1])?;
            let mut running = device.zeros([rows, columns])?;
            run!(device, log_sum_exp(&mut total, &mut count, &mut running, &x));

            let plain = |part: &[f64]| part.iter().map(|x| x.exp()).sum::<f64>().ln();
            let so_far = (0..xs.len()).map(|at| plain(&xs[at - at % columns..=at]));
            assert_close(&running.to_vec()?, &Vec::from_iter(so_far), 1e-5);
            assert_close(&total.to_vec()?, &Vec::from_iter(xs.chunks(columns).map(plain)), 1e-5);
            assert_eq!(count.to_vec()?, vec![columns as u32; rows]);
        }
    }
}

tests::on_both_devices! {
    fn tiles_of_unlike_lengths_are_refused(device) {
        let a = device.full([3], 6.0)?;
        let mut y = device.zeros([1])?;
        two_sums(&mut y, &a, &device.full([3], 2.0)?).launch(device)?;
        assert_eq!(y.to_vec()?, [3.0]);
        let line = line_of(include_str!("joint_folds.rs"), "the pair");
        for length in [2, 4] {
            let error = failure(device, two_sums(&mut y, &a, &device.full([length], 2.0)?));
            assert!(error.contains("`pad(..)`") && error.contains(&format!("joint_folds.rs:{line}:")), "{error}");
        }
    }
}

#[test]
fn compiles_for_sm_120() {
    CHECKS.iter().for_each(|&check| compile(check, "sm_120"));
}
