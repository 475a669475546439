//! Seeded chains of operations between a ragged load and a fold, against plain Rust on the tensor's
//! own elements. A launch is right or refused: there is no third outcome.
//!
//! A chain's steps are constants of its kernel, so each is lowered and analysed as if written out.
//! All numbers stay small and whole, which makes every order of folding exact.

use cutile_runtime::prelude::*;

const STEPS: usize = 6;
const KINDS_OF_STEP: u64 = 28;
const ENDINGS: u64 = 12;
/// The ending that folds tiles by one operator and then lanes by another, which may be refused.
const MIXED_ENDING: usize = 11;
const TABLE: [f64; 5] = [3.0, -1.0, 4.0, -2.0, 5.0];
const LIMIT: f64 = 40.0;

type Plane = Tile<f64, S![4, 8]>;
type Rows = Vec<Vec<f64>>;

/// The steps of a chain. Every seed has from one to all of them, and 0 does nothing.
const fn steps_of(seed: u64) -> [usize; STEPS] {
    let mut steps = [0; STEPS];
    let mut state = seed;
    let mut at = 0;
    while at <= (seed / ENDINGS) as usize % STEPS {
        state = state.wrapping_add(0x9e37_79b9_7f4a_7c15).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        state ^= state >> 29;
        steps[at] = ((state >> 16) % KINDS_OF_STEP) as usize;
        at += 1;
    }
    steps
}

#[tile_fn]
fn step(kind: usize, mut t: Plane, w: Plane, table: &Tensor<f64, 1>, n: usize) -> Plane {
    let next = match kind {
        1 => t + 1.0,
        2 => t * -2.0,
        3 => t.abs(),
        4 => (t.clamp(0.0, 3.0).exp2() + 0.5).floor(),
        5 => (6.0 / t.abs()).floor(),
        6 => t * w,
        7 => t - w,
        8 => t - t.max::<1>(),
        9 => t - t.min::<0>(),
        10 => t + t.sum::<1>(),
        11 => t.cumsum::<1>(),
        12 => t.cumsum_rev::<0>(),
        13 => (t > 0.5).select(t, 3.0),
        14 => (t < w).select(1.0, t),
        15 if n > 1 => t + 2.0,
        15 => t * t,
        16 => {
            for _ in 0..n {
                t += w + 1.0;
            }
            t
        }
        17 => {
            let line = t.transpose().reshape::<S![32]>();
            (line + w.transpose().reshape::<S![32]>()).reshape::<S![8, 4]>().transpose()
        }
        18 => (t.extract::<S![4, 4]>([0, 0]) + 1.0).concat::<1, _>(t.extract::<S![4, 4]>([0, 1])),
        19 => t + Tile::<i32, S![1, 8]>::iota().cast::<f64>(),
        20 => {
            let mut rounds = 0;
            loop {
                if rounds == n {
                    break t - 1.0;
                }
                t = w - t;
                rounds += 1;
            }
        }
        21 => table.gather([(t as i32).rem_euclid(5)]),
        22 => t * n as f64,
        23 => t + (12 / w as i32) as f64,
        24 => t.insert([0, n % 2], t.extract::<S![4, 4]>([0, n % 2]) - 1.0),
        25 => (t * (4.0 / t.abs()) + 0.5).floor(),
        26 => t.maximum(w),
        27 => (n > 1).select(t, w),
        _ => return t,
    };
    next.maximum(const { -LIMIT }).minimum(LIMIT)
}

fn plain_step(kind: usize, t: &Rows, w: &Rows, n: usize) -> Rows {
    let lane = |i: usize, j: usize| {
        let column = || t.iter().map(|row| row[j]);
        let row = || t[i].iter().copied();
        let w = w[i][j];
        let t = t[i][j];
        let next = match kind {
            1 => t + 1.0,
            2 => t * -2.0,
            3 => t.abs(),
            4 => t.clamp(0.0, 3.0).exp2(),
            5 => (6.0 / t.abs()).floor(),
            6 => t * w,
            7 => t - w,
            8 => t - row().fold(f64::MIN, f64::max),
            9 => t - column().fold(f64::MAX, f64::min),
            10 => t + row().sum::<f64>(),
            11 => row().take(j + 1).sum(),
            12 => column().skip(i).sum(),
            13 if t <= 0.5 => 3.0,
            14 if t < w => 1.0,
            15 if n > 1 => t + 2.0,
            15 => t * t,
            16 => t + n as f64 * (w + 1.0),
            17 => t + w,
            18 if j < 4 => t + 1.0,
            19 => t + j as f64,
            20 => (0..n).fold(t, |t, _| w - t) - 1.0,
            21 => TABLE[t.rem_euclid(5.0) as usize],
            22 => t * n as f64,
            23 => t + f64::from(12 / w as i32),
            24 if j / 4 == n % 2 => t - 1.0,
            25 if t == 0.0 => -LIMIT,
            25 => 4.0 * t.signum(),
            26 => t.max(w),
            27 if n <= 1 => w,
            _ => t,
        };
        next.clamp(-LIMIT, LIMIT)
    };
    (0..t.len()).map(|i| (0..t[i].len()).map(|j| lane(i, j)).collect()).collect()
}

/// Endings up to 6 fold the first tile. The others gather all tiles of a row in a loop first.
#[tile_fn]
fn fold_chain(
    (steps, ending): ([usize; STEPS], usize),
    [x, w]: [&Tensor<f64, 2>; 2],
    table: &Tensor<f64, 1>,
    n: usize,
) -> Plane {
    let tiles = x.tiles::<S![4, 8]>();
    let tile = |k: usize| {
        let w = w.tiles::<S![4, 8]>().load([0, k]);
        let mut t = tiles.load([0, k]);
        for kind in steps {
            t = step(kind, t, w, table, n);
        }
        t
    };
    let gathered = |start: f64, combine: &dyn Fn(Plane, Plane) -> Plane| {
        let mut so_far = Plane::splat(start);
        for k in 0..tiles.count(1) {
            so_far = combine(so_far, tile(k));
        }
        so_far
    };
    match ending {
        0 => tile(0).sum::<1>().broadcast(),
        1 => tile(0).max::<0>().broadcast(),
        2 => tile(0).product::<1>().broadcast(),
        3 => tile(0).argmin::<1>().cast::<f64>().broadcast(),
        4 => tile(0).scan_rev::<1>(f64::NEG_INFINITY, |a, b| a.max(b)),
        5 => tile(0).reshape::<S![1, 32]>().min::<1>().broadcast(),
        6 => {
            let t = tile(0);
            t.mma(t.transpose(), Tile::<f64, S![4, 4]>::zeros()).max::<1>().broadcast()
        }
        7 => gathered(0.0, &|a, b| a + b).sum::<1>().broadcast(),
        8 => gathered(f64::NEG_INFINITY, &|a, b| a.maximum(b)).max::<1>().broadcast(),
        9 => (gathered(0.0, &|a, b| a - b) * n as f64).sum::<1>().max::<0>().broadcast(),
        10 => gathered(1.0, &|a, b| a * b.clamp(-2.0, 2.0)).product::<1>().broadcast(),
        _ => gathered(0.0, &|a, b| a + b).max::<1>().broadcast(),
    }
}

/// Element `[i, j]` of the result, from what the chain made of each tile.
fn plain_ending(ending: usize, tiles: &[Rows], n: usize, [i, j]: [usize; 2]) -> f64 {
    let greatest = |all: &mut dyn Iterator<Item = f64>| all.fold(f64::MIN, f64::max);
    let first = &tiles[0];
    let row = || first[i].iter().copied();
    let whole_row = |i: usize| tiles.iter().flat_map(move |tile| tile[i].iter().copied());
    let dot = |other: &Vec<f64>| row().zip(other).map(|(a, b)| a * b).sum();
    let lane_sum = |j: usize| tiles.iter().filter_map(|tile| tile[i].get(j)).sum();
    match ending {
        0 => row().sum(),
        1 => greatest(&mut first.iter().map(|row| row[j])),
        2 => row().product(),
        3 => row().position(|a| row().all(|b| a <= b)).unwrap() as f64,
        4 => greatest(&mut row().skip(j)),
        5 => first.iter().flatten().copied().fold(f64::MAX, f64::min),
        6 => greatest(&mut first.iter().map(dot)),
        7 => whole_row(i).sum(),
        8 => greatest(&mut whole_row(i)),
        9 => greatest(&mut (0..first.len()).map(|i| -whole_row(i).sum::<f64>() * n as f64)),
        10 => whole_row(i).map(|a| a.clamp(-2.0, 2.0)).product(),
        _ => greatest(&mut (0..first[i].len()).map(lane_sum)),
    }
}

#[tile_kernel]
fn chain<const SEED: u64>(
    y: Out<f64, S![4, 8]>,
    x: &Tensor<f64, 2>,
    w: &Tensor<f64, 2>,
    table: &Tensor<f64, 1>,
    n: usize,
) {
    let program = (const { steps_of(SEED) }, const { (SEED % ENDINGS) as usize });
    y.store(fold_chain(program, [x, w], table, n));
}

type Matrix = Tensor<f64, 2>;
type Chain =
    for<'a> fn(&'a mut Matrix, &'a Matrix, &'a Matrix, &'a Tensor<f64, 1>, usize) -> Launch<'a>;

/// The kernel of each seed below 2 to the number of bits that are listed.
macro_rules! chains {
    ($all:ident, $seed:expr;) => {
        $all.push((|y, x, w, table, n| chain::<{ $seed }>(y, x, w, table, n)) as Chain)
    };
    ($all:ident, $seed:expr; $bit:literal $($lower:literal)*) => {
        chains!($all, $seed; $($lower)*);
        chains!($all, $seed + $bit; $($lower)*);
    };
}

/// Whether the launch gave a result, which must then be right.
fn is_answered(
    device: &Device,
    seed: u64,
    kernel: Chain,
    shape: [usize; 2],
) -> Result<bool, Error> {
    let [height, width] = shape;
    let mut random = fastrand::Rng::with_seed(seed * 100 + width as u64);
    let n = random.usize(..4);
    // The divisors of step 23 are not zero, and in some rows nothing is above the padding.
    let choices = [-4.0, -3.0, -2.0, -1.0, -1.0, 2.0, 3.0];
    let [x, w] = [(); 2].map(|()| -> Vec<f64> {
        (0..height * width).map(|_| random.choice(choices).unwrap()).collect()
    });
    let mut y = device.zeros([height, width.min(8)])?;
    let inputs = [device.tensor(shape, &x)?, device.tensor(shape, &w)?];
    let table = device.tensor([5], &TABLE)?;
    let launched = kernel(&mut y, &inputs[0], &inputs[1], &table, n).launch(device);

    let steps = steps_of(seed);
    let ending = (seed % ENDINGS) as usize;
    let case = format!("seed {seed}: {steps:?} and ending {ending} on {shape:?}, with n = {n}");
    let found = match launched.and_then(|()| y.to_vec()) {
        Ok(found) => found,
        Err(error) => {
            let is_mixed = ending == MIXED_ENDING && width > 8 && width % 8 != 0;
            assert!(is_mixed && error.to_string().contains("data and padding"), "{case}: {error}");
            return Ok(false);
        }
    };
    let tile = |all: &[f64], start: usize| -> Rows {
        all.chunks(width).map(|row| row[start..width.min(start + 8)].to_vec()).collect()
    };
    let tiles = Vec::from_iter((0..width).step_by(8).map(|start| {
        let w = tile(&w, start);
        steps.iter().fold(tile(&x, start), |t, &kind| plain_step(kind, &t, &w, n))
    }));
    let place = |at: usize| [at / width.min(8), at % width.min(8)];
    let expected = (0..found.len()).map(|at| plain_ending(ending, &tiles, n, place(at)));
    assert_eq!(found, Vec::from_iter(expected), "{case}");
    Ok(true)
}

fn all_chains() -> impl Iterator<Item = (u64, Chain)> {
    let mut all = Vec::new();
    chains!(all, 0; 128 64 32 16 8 4 2 1);
    (0..).zip(all)
}

#[test]
fn a_chain_is_right_or_refused() -> Result<(), Error> {
    let device = tests::checked_cpu();
    let mut refused = 0;
    for (seed, kernel) in all_chains() {
        for shape in [[3, 5], [4, 3], [1, 8], [2, 13], [3, 17], [4, 16]] {
            refused += usize::from(!is_answered(&device, seed, kernel, shape)?);
        }
    }
    assert!(refused > 0, "the chains have no case of mixed lanes");
    Ok(())
}

/// Each kernel takes a compile, so this has fewer.
#[test]
#[ignore = "needs a GPU"]
fn a_chain_is_right_on_a_gpu() -> Result<(), Error> {
    let device = Device::cuda(0)?;
    let answerable = all_chains().filter(|(seed, _)| (seed % ENDINGS) as usize != MIXED_ENDING);
    for (seed, kernel) in answerable.step_by(4) {
        let shape = if seed % ENDINGS < 7 { [3, 5] } else { [3, 13] };
        assert!(is_answered(&device, seed, kernel, shape)?);
    }
    Ok(())
}
