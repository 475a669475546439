//! Ties, kinks and lanes that are left out, where finite differences say nothing.

use super::{Square, for_each_case, gradients};
use cutile_runtime::prelude::*;

const INFINITY: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;
/// `2 / √π * exp(-x²)` at 0, 0.5, 1 and 2. `erf` itself is too coarse for finite differences.
const BELL: [f64; 4] = [
    std::f64::consts::FRAC_2_SQRT_PI,
    0.8787825789354448,
    0.4151074974205947,
    0.020666985354092053,
];

#[tile_fn]
fn root_unless_negative(x: f64) -> f64 {
    let root = x.sqrt();
    if x < 0.0 {
        return x;
    }
    root
}

#[tile_fn]
fn function(case: u32, a: Square, b: Square) -> Square {
    match case {
        0 => a.abs(),
        1 => a.maximum(b),
        2 => a.minimum(b),
        3 => a.clamp(0.0, 1.0),
        4 => a.max::<1>().broadcast(),
        5 | 6 => a.product::<1>().broadcast(),
        7 => a.cumprod::<1>(),
        8 => a.powf(b),
        9 => a.hypot(b),
        10 => a.atan2(b),
        11 => a.sigmoid(),
        12 => a.ln_1p() + b.exp_m1(),
        13 => a.sort::<1>() * Tile::<f64, S![1, 4]>::iota(),
        14 => (a > 0.0).select(a.sqrt() * b.ln(), b),
        15 => (a > 0.0).select(a.ln(), 0.0).sum::<1>().broadcast(),
        16 => Tile::splat(root_unless_negative(a.at([0, 0])) + root_unless_negative(a.at([0, 3]))),
        17 => Tile::splat(a.sqrt().at([0, 3])),
        18 => a.sqrt().maximum(1.0),
        19 => a.sqrt().take::<1>(3),
        20 => (Tile::<i32, S![1, 4]>::iota() < 2).select(a.sqrt().cumsum::<1>(), 0.0),
        21 => {
            let mut x = a.sqrt();
            for _ in 0..b.at([0, 0]) as i32 {
                x = a;
            }
            x
        }
        22 => (a > 0.0).select(with_pullback(|a| a.sqrt(), a, |y, dy| dy / (2.0 * y)), 0.0),
        23 => a * stop_gradient(a * b),
        24 => with_pullback(|a| a.round(), a, |_, dy| dy) * b,
        25 => vjp(|x| x * a, a).0,
        26 => stop_gradient(vjp(|x| x * a, a).1(b)) * a,
        27 => a.erf() - b.erfc(),
        _ => unreachable!(),
    }
}

/// For each case: one row of `a` and of `b`, then of the gradients of the sum of the result. Those at
/// ties and kinks are what PyTorch's `abs`, `maximum`, `clamp`, `amax` and `pow` define.
#[rustfmt::skip]
const EXPECTED: &[[[f64; 4]; 4]] = &[
    [[-2.0, 0.0, -0.0, 3.0], [0.0; 4], [-1.0, 0.0, 0.0, 1.0], [0.0; 4]],
    [[1.0, 2.0, NAN, 4.0], [1.0, 3.0, 0.0, NAN], [0.5, 0.0, 0.0, 1.0], [0.5, 1.0, 1.0, 0.0]],
    [[1.0, 2.0, NAN, 4.0], [1.0, 3.0, 0.0, NAN], [0.5, 1.0, 0.0, 1.0], [0.5, 0.0, 1.0, 0.0]],
    [[-1.0, 0.0, 1.0, 2.0], [0.0; 4], [0.0, 1.0, 1.0, 0.0], [0.0; 4]],
    [[5.0, 1.0, 5.0, NAN], [0.0; 4], [2.0, 0.0, 2.0, 0.0], [0.0; 4]],
    [[2.0, 0.0, 3.0, 4.0], [0.0; 4], [0.0, 96.0, 0.0, 0.0], [0.0; 4]],
    [[2.0, 0.0, 3.0, 0.0], [0.0; 4], [0.0; 4], [0.0; 4]],
    [[2.0, 0.0, 3.0, 0.0], [0.0; 4], [1.0, 8.0, 0.0, 0.0], [0.0; 4]],
    [[0.0, 0.0, 0.0, 1.0], [0.0, 1.0, 2.0, 0.0], [0.0, 1.0, 0.0, 0.0], [0.0; 4]],
    [[0.0, 3e200, 0.0, -3e-200], [0.0, 4e200, 2.0, 4e-200], [0.0, 0.6, 0.0, -0.6], [0.0, 0.8, 1.0, 0.8]],
    [[0.0, 0.0, 2.0, 1.0], [0.0, 2.0, 0.0, 1.0], [0.0, 0.5, 0.0, 0.5], [0.0, 0.0, -0.5, -0.5]],
    [[0.0, -800.0, 800.0, -INFINITY], [0.0; 4], [0.25, 0.0, 0.0, 0.0], [0.0; 4]],
    [[0.0, 1e-30, 1.0, 3.0], [0.0, 1e-30, -0.0, -INFINITY], [1.0, 1.0, 0.5, 0.25], [1.0, 1.0, 1.0, 0.0]],
    [[7.0, 2.0, 7.0, 2.0], [0.0; 4], [2.0, 0.0, 3.0, 1.0], [0.0; 4]],
    [[-1.0, 0.0, NAN, 4.0], [0.0, -1.0, 2.0, 1.0], [0.0; 4], [1.0, 1.0, 1.0, 2.0]],
    [[-1.0, 0.0, 2.0, 4.0], [0.0; 4], [0.0, 0.0, 2.0, 1.0], [0.0; 4]],
    [[-1.0, 0.0, 0.0, 4.0], [0.0; 4], [4.0, 0.0, 0.0, 1.0], [0.0; 4]],
    [[-1.0, 0.0, 0.0, 4.0], [0.0; 4], [0.0, 0.0, 0.0, 1.0], [0.0; 4]],
    [[-1.0, 0.0, 1.0, 4.0], [0.0; 4], [0.0, 0.0, 0.25, 0.25], [0.0; 4]],
    [[-1.0, 0.0, 0.0, 4.0], [0.0; 4], [0.0, 0.0, 0.0, 1.0], [0.0; 4]],
    [[1.0, 4.0, 0.0, -1.0], [0.0; 4], [1.0, 0.25, 0.0, 0.0], [0.0; 4]],
    [[-1.0, 0.0, 1.0, 4.0], [2.0; 4], [1.0; 4], [0.0; 4]],
    [[-1.0, 0.0, 1.0, 4.0], [0.0; 4], [0.0, 0.0, 0.5, 0.25], [0.0; 4]],
    [[1.0, 2.0, 3.0, 4.0], [2.0; 4], [2.0, 4.0, 6.0, 8.0], [0.0; 4]],
    [[0.2, 1.7, -3.1, 4.0], [2.0; 4], [2.0; 4], [0.0, 2.0, -3.0, 4.0]],
    [[1.0, 2.0, 3.0, 4.0], [0.0; 4], [2.0, 4.0, 6.0, 8.0], [0.0; 4]],
    [[1.0, 2.0, 3.0, 4.0], [3.0; 4], [3.0, 6.0, 9.0, 12.0], [0.0; 4]],
    [[0.0, 0.5, 1.0, -2.0], [0.0, -0.5, 1.0, 2.0], BELL, BELL],
];

/// A product in which the last column of `b` holds NaN, and is left out afterwards.
#[tile_fn]
fn masked_product(_case: u32, a: Square, b: Square) -> Square {
    (Tile::<i32, S![1, 4]>::iota() < 3).select(a.matmul(b), 0.0)
}

tests::on_both_devices! {
    fn ties_kinks_and_lanes_that_are_left_out(device) {
        for_each_case(0..EXPECTED.len() as u32, &|case| {
            let [a, b, da, db] = &EXPECTED[case as usize];
            let found = gradients(device, function, case, [1, 4], [a, b, &[1.0; 4]])?;
            for (found, expected) in found.concat().into_iter().zip([*da, *db].concat()) {
                // A zero must be exact.
                let agrees = (found - expected).abs() <= 1e-14 * expected.abs();
                assert!(agrees, "case {case} gives {found}, not {expected}");
            }
            Ok(())
        });
    }

    fn a_column_that_is_left_out_of_a_product_may_hold_nan(device) {
        let b = [1.0, 2.0, 3.0, NAN].repeat(4);
        let [da, db] = gradients(device, masked_product, 0, [4, 4], [&[1.0; 16], &b, &[1.0; 16]])?;
        assert_eq!(da, [6.0; 16]);
        assert_eq!(db, [4.0, 4.0, 4.0, 0.0].repeat(4));
    }
}
