//! Seeded random functions, with branches, loops and jumps, against finite differences.
//!
//! The seed is a constant of the kernel. So each `match` on it below is decided while the kernel is
//! lowered, and what is left is one random program.

use super::{Square, check, for_each_case};
use cutile_runtime::prelude::*;

/// The variables of a program.
type State = [Square; 3];

/// Another seed, for each number of a `draw`.
#[tile_fn]
fn next(seed: u64, draw: u64) -> u64 {
    let mixed = (seed ^ (seed >> 29)).wrapping_add(draw).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (mixed ^ (mixed >> 32)).wrapping_mul(0xD6E8_FEB8_6659_FD93) >> 7
}

#[tile_fn]
fn variable(seed: u64, state: State) -> Square {
    state[(seed % 3) as usize]
}

/// None of these makes its operands much larger, so that finite differences stay exact.
#[tile_fn]
fn expression(seed: u64, depth: u32, state: State) -> Square {
    if depth == 0 {
        return variable(seed, state);
    }
    let x = expression(next(seed, 1), depth - 1, state);
    let y = expression(next(seed, 2), (depth - 1) * (next(seed, 3) % 2) as u32, state);
    match seed % 26 {
        0 => (x + y) * 0.7,
        1 => x * 0.6 - y * 0.5,
        2 => x * y.tanh(),
        3 => x / (y * y + 1.0),
        4 => x.sin() + 0.1,
        5 => x.cos() * y,
        6 => (x.sigmoid() - 0.4) * 2.0,
        7 => (x * x + 0.5).sqrt() - 0.9,
        8 => (x * x).ln_1p() - (-y * y).exp_m1(),
        9 => x.maximum(y + 0.013),
        10 => (x - 0.017).abs().minimum(y + 0.41),
        11 => (x > 0.019).select((x + 0.5).ln(), y),
        12 => x.clamp(-0.53, 0.61) + y * 0.2,
        13 => x - y.mean::<1>(),
        14 => x * y.tanh().sum::<0>() * 0.4,
        15 => x.max::<1>() - y,
        16 => x.tanh().product::<0>() + y,
        17 => x.cumsum::<1>() * 0.4,
        18 => x.cos().cumprod::<0>() * y,
        19 => x.tanh().matmul(y) * 0.4,
        20 => x.transpose(),
        21 => x.sort::<1>(),
        22 => x.flip::<0>() * 0.5 + y * 0.5,
        23 => x.hypot(y + 3.0) - 3.0,
        24 => x * y.at([1, 2]).sin(),
        _ => x.atan2(y * y + 1.0),
    }
}

/// A condition that only the data decides.
#[tile_fn]
fn condition(seed: u64, state: State) -> bool {
    let lane = variable(seed, state).at([(seed / 3 % 3) as usize, (seed / 9 % 3) as usize]);
    (lane * 7.0 + 0.37).sin() > 0.23
}

#[tile_fn]
fn assignment(seed: u64, state: State) -> State {
    let mut changed = state;
    changed[(seed % 3) as usize] = expression(next(seed, 4), 1 + (seed / 3 % 2) as u32, state);
    changed
}

/// Two statements, which nest up to `depth` deep.
#[tile_fn]
fn block(seed: u64, depth: u32, state: State) -> State {
    statement(next(seed, 5), depth, statement(next(seed, 6), depth / 2, state))
}

#[tile_fn]
fn statement(seed: u64, depth: u32, mut state: State) -> State {
    if depth == 0 {
        return assignment(seed, state);
    }
    let inner = |state: State| block(next(seed, 7), depth - 1, state);
    let other = |state: State| assignment(next(seed, 8), state);
    let holds = |state: State| condition(next(seed, 9), state);
    let rounds = (seed / 8 % 4) as usize + condition(next(seed, 10), state) as usize;
    match seed % 8 {
        0 => state = if holds(state) { inner(state) } else { other(state) },
        1 => {
            if holds(state) {
                return other(state);
            }
            state = inner(state);
        }
        2 => {
            for _ in 0..rounds {
                state = inner(state);
            }
        }
        3 => {
            for round in (0..=rounds).rev() {
                state = other(state);
                if holds(state) {
                    continue;
                }
                state = inner(state);
                state[0] += round as f64 * 0.1;
            }
        }
        4 => {
            let mut round = 0;
            while round < rounds + 1 {
                state = inner(state);
                if holds(state) {
                    break;
                }
                round += 1;
            }
        }
        5 => {
            for round in 0..rounds + 1 {
                if round > 0 && holds(state) {
                    return other(state);
                }
                state = inner(state);
            }
        }
        6 => {
            'outer: for round in 0..rounds {
                for _ in 0..=round {
                    state = other(state);
                    if holds(state) {
                        continue 'outer;
                    } else if condition(next(seed, 11), state) {
                        break 'outer;
                    }
                }
                state = inner(state);
            }
        }
        _ => state = inner(other(state)),
    }
    state
}

/// The programs before this one have one branch or loop. The rest have several, and nest them.
const FIRST_NESTED: u32 = 100;

#[tile_fn]
fn program(case: u32, a: Square, b: Square) -> Square {
    let depth = if case < FIRST_NESTED { 1 } else { 2 };
    let [x, y, z] = block(next(case as u64, 0), depth, [a, b, a * b]);
    x + y * 0.7 - z * 0.4
}

/// Every second program has tiles with padding.
fn check_programs(device: &Device, cases: std::ops::Range<u32>) {
    for_each_case(cases, &|case| {
        let extent = 3 + case as usize % 2;
        check(device, program, case, [extent, extent], case.into())
    });
}

tests::on_both_devices! {
    fn a_sample_of_small_programs(device) {
        check_programs(device, 0..12);
    }
}

/// `tileiras` takes up to a minute for one of these.
#[test]
fn a_sample_of_nested_programs() {
    check_programs(&Device::cpu(), FIRST_NESTED..FIRST_NESTED + 16);
}

#[test]
#[ignore = "takes minutes"]
fn a_thousand_programs() {
    check_programs(&Device::cpu(), 0..1000);
}
