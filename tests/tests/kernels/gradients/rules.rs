//! Each rule against finite differences, in whole tiles and in tiles with padding.

use super::{Square, check_all};
use cutile_runtime::{GradientCheck, prelude::*};

const WHOLE_AND_RAGGED: &[[usize; 2]] = &[[4, 4], [3, 3]];

/// A whole number from 0 to 2 that depends on the data, so that the compiler cannot know it.
#[tile_fn]
fn run_time_index(b: Square) -> usize {
    (b.at([0, 1]).abs() * 1000.0) as usize % 3
}

#[tile_fn]
fn lanewise(case: u32, a: Square, b: Square) -> Square {
    match case {
        0 => a + b - a * b,
        1 => -a / (b + 2.0),
        2 => (a * 5.0) % (b + 1.5),
        3 => a.mul_add(b, a),
        4 => a.abs() + b.copysign(a),
        5 => a.maximum(b) + 2.0 * a.minimum(b * b),
        6 => a.maximum_with(b, Mode::PROPAGATE_NAN) * a.add_with(b, Mode::DOWN),
        7 => a.exp() + b.exp2(),
        8 => (a + 1.0).ln() + (b + 1.0).log2() + (a * b + 1.0).log10(),
        9 => (a + 1.0).sqrt() + (b + 1.0).rsqrt() + (a + 2.0).recip(),
        10 => a.sin() * b.cos() + a.tan(),
        11 => a.sinh() * b.cosh() + a.tanh(),
        12 => (a + 1.0).powf(b),
        13 => a.powi(3) + (b + 2.0).powi(-2) + a.powi(0),
        14 => (a + 2.0).powi(run_time_index(b) as i32 - 3),
        15 => a.atan2(b) + b.atan(),
        16 => a.asin() + 2.0 * b.acos() + (a * b).atanh(),
        17 => a.ln_1p() + b.exp_m1(),
        18 => (a * 5.0).sigmoid() + a.hypot(b),
        19 => (a * 3.0).floor() * b + (a * 3.0).ceil() + (b * 3.0).round() * a + (a * 3.0).fract(),
        20 => (a * 3.0).trunc() * b + (a * 3.0).round_ties_even() + a.signum() * b,
        21 => (a * 5.0).rem_euclid(b - 1.5) + (a * 5.0).div_euclid(b - 1.5) * b,
        22 => a.clamp(-0.3, 0.4) + a.clamp(b - 0.5, b * b),
        23 => (a < b).select(a * b, b.sin()),
        24 => (a * 4.0).cast::<i32>().cast::<f64>() * b,
        25 => with_pullback(|a, b| a * b, (a.sin(), b), |_, dy| (dy * b, dy * a.sin())),
        _ => unreachable!(),
    }
}

#[tile_fn]
fn folds(case: u32, a: Square, b: Square) -> Square {
    match case {
        0 => a.exp().sum::<1>() * b + a.sum::<0>(),
        1 => (a + 1.0).mean::<1>() * b + (a * b).mean::<0>(),
        2 => (a - 1.0).max::<1>() * b + (b + 1.0).min::<0>(),
        3 => a.product::<1>() * b + b.product::<0>(),
        4 => a.exp().cumsum::<1>() * b.cos().cumsum_rev::<0>(),
        5 => a.cumprod::<1>() + b.cumprod::<0>(),
        6 => (a + 1.0).matmul(b.exp()),
        7 => a.mma(a.transpose(), b),
        8 => a * b.at([1, 2]) + a.at([run_time_index(b), 1]),
        9 => b * a.argmax::<1>().cast::<f64>() + a.argmin::<0>().cast::<f64>(),
        10 => a.sort::<1>() * b + b.sort::<0>(),
        11 => b.take::<1>(a.argsort::<1>()) * a,
        12 => a.take::<0>((b.abs() * 2.9).cast::<i32>()) * b,
        13 => a.flip::<1>() * b + b.exp().flip::<0>(),
        14 => a.top_k::<1, S![4, 2]>().0.exp().sum::<1>() * b,
        15 => {
            let weights = (a - a.max::<1>()).exp();
            weights / weights.sum::<1>() * b
        }
        // The last of a running sum is meant, though it may be padding.
        16 => b * a.cumsum::<1>().exp().at([1, 3]),
        17 => {
            let softmax = |a: Square| a.exp() / a.exp().sum::<1>();
            with_pullback(softmax, a * b.max::<0>(), |y, dy| y * (dy - (y * dy).sum::<1>()))
        }
        _ => unreachable!(),
    }
}

#[tile_fn]
fn rearranging(case: u32, a: Square, b: Square) -> Square {
    match case {
        0 => a.transpose() * b,
        1 => a.reshape::<S![2, 2, 4]>().permute::<S![4, 2, 2]>([2, 0, 1]).reshape::<S![4, 4]>() * b,
        2 => a.extract::<S![4, 2]>([0, 1]).concat::<1, S![4, 4]>(b.extract([0, 0])) * a,
        3 => a.extract::<S![2, 4]>([1, 0]).concat::<0, S![4, 4]>(b.extract([0, 0])) * a,
        4 => a.insert([1, 0], b.extract::<S![2, 2]>([0, 1]).sin()) * b,
        5 => {
            let index = run_time_index(b);
            a.insert([0, index], b.extract::<S![4, 1]>([0, 2 - index]).exp()) * b
        }
        6 => a.extract::<S![1, 4]>([2, 0]).broadcast::<S![4, 4]>() * b,
        7 => {
            let batch = a.reshape::<S![2, 2, 4]>().matmul(b.reshape::<S![2, 4, 2]>());
            batch.reshape::<S![2, 4]>().concat::<0, S![4, 4]>(a.extract([0, 0]))
        }
        8 => [a, b, a * b][run_time_index(b)].sin(),
        _ => unreachable!(),
    }
}

#[tile_fn]
fn first_large(a: Square, b: Square) -> Square {
    let mut x = a;
    for round in 0..9 {
        for step in 0..round {
            x = (x * b).sin() + 0.3;
            if step > 1 && x.at([0, 0]) + round as f64 > 4.0 {
                return x * a;
            }
        }
    }
    x
}

#[tile_fn]
fn control(case: u32, a: Square, b: Square) -> Square {
    let mut x = a;
    let mut y = b;
    match case {
        0 | 1 | 2 => {
            if (a.at([0, 0]) > 0.0) == (case == 0) {
                x = x.sin() * y;
            } else if b.at([0, 0]) > -0.5 || case == 2 {
                y = y * y;
            }
        }
        3 => {
            if a.at([0, 0]) < 2.0 {
                return (a * b).exp();
            }
            x = x.ln();
        }
        // More iterations than one stretch between checkpoints has.
        4 => {
            for i in 3..14 + run_time_index(b) {
                (x, y) = (y.sin() + a * 0.1, x.cos() * b + i as f64 * 0.1);
            }
        }
        5 => {
            for _ in 5..run_time_index(b) {
                x = x.ln();
            }
        }
        6 => {
            for i in (-3..=7).rev().step_by(2) {
                if i == 3 {
                    continue;
                }
                x = (x + y * i as f64).tanh();
            }
        }
        7 => {
            while x.abs().sum::<1>().sum::<0>().item() < 40.0 {
                x = x * 1.3 + y.sin() * 0.1;
            }
        }
        8 => x = first_large(a, b),
        9 => {
            'outer: for i in 0..5 {
                for j in 0..5 {
                    x = (x * y).cos();
                    if j == i {
                        continue 'outer;
                    }
                    if i + j + run_time_index(b) > 5 {
                        break 'outer;
                    }
                    y = y + x.mean::<1>();
                }
            }
        }
        10 => {
            let mut rounds = 0;
            x = loop {
                y = (y * a).exp() * 0.5;
                rounds += 1;
                if rounds > run_time_index(b) {
                    break y * x;
                }
            };
        }
        11 => {
            for i in -2i8..2 {
                x = if i % 2 == 0 { x.sort::<1>() } else { x.sigmoid() * y };
                y = with_pullback(|y| y * y, y, |_, dy| 2.0 * y * dy);
            }
        }
        _ => unreachable!(),
    }
    x * y
}

/// So long that `take` searches it in a loop.
type Line = Tile<f64, S![128]>;

#[tile_fn]
fn long_lines(x: Line) -> Line {
    x.sort::<0>() * x.take::<0>(Tile::<i32, S![128]>::iota() * 7 % 50).flip::<0>()
}

tests::on_both_devices! {
    fn ops_on_each_lane(device) {
        check_all(device, lanewise, 26, WHOLE_AND_RAGGED);
    }

    fn reductions_scans_products_and_sorts(device) {
        check_all(device, folds, 18, WHOLE_AND_RAGGED);
    }

    fn ops_that_move_lanes(device) {
        check_all(device, rearranging, 9, &[[4, 4]]);
    }

    fn branches_and_loops(device) {
        check_all(device, control, 12, WHOLE_AND_RAGGED);
    }

    fn long_lines_are_sorted_and_taken(device) {
        let cpu = Device::cpu();
        let pullback = tile_closure!(|x: Line, dy: Line| vjp(long_lines, x).1(dy));
        let x = Vec::from_iter((0..128).map(|i| f64::from(i * 37 % 128) / 64.0 - 1.0));
        GradientCheck::new().run(
            [&x],
            |[x]| cpu.eval(long_lines, x.to_vec()),
            |[x], dy| Ok([device.eval(pullback, (x.to_vec(), dy.to_vec()))?]),
        )?;
    }
}
