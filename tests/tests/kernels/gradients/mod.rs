//! `vjp`, against finite differences and against values that are worked out by hand.

mod checker;
mod exact;
mod padding;
mod random;
mod refusals;
mod rules;
mod types;

use cutile_runtime::{GradientCheck, prelude::*};
use std::ops::Range;

type Square = Tile<f64, S![4, 4]>;

/// Many functions of two tiles, of which the first argument picks one. That is a constant.
trait Family: Fn(Scalar<u32>, Square, Square) -> Square + Copy + Send + Sync + 'static {}
impl<F: Fn(Scalar<u32>, Square, Square) -> Square + Copy + Send + Sync + 'static> Family for F {}

/// A kernel is lowered anew for each combination of options. So these bits of a number, highest
/// first, make it a constant, and rustc compiles the kernel only once.
type Bits = [Option<u8>; 10];

fn bits_of(case: u32) -> Bits {
    std::array::from_fn(|position| ((case >> (9 - position)) & 1 == 1).then_some(0))
}

#[tile_fn]
fn number_of(bits: [Option<u8>; 10]) -> u32 {
    let mut number = 0;
    for bit in bits {
        number = number * 2 + if let Some(_) = bit { 1 } else { 0 };
    }
    number
}

#[tile_kernel]
fn forward<F: Fn(u32, Square, Square) -> Square + Copy>(
    y: Out<f64, S![4, 4]>,
    a: &Tensor<f64, 2>,
    b: &Tensor<f64, 2>,
    family: F,
    case: [Option<u8>; 10],
) {
    y.store(family(number_of(case), a.load_like(&y), b.load_like(&y)));
}

#[tile_kernel]
fn backward<F: Fn(u32, Square, Square) -> Square + Copy>(
    da: Out<f64, S![4, 4]>,
    db: Out<f64, S![4, 4]>,
    [a, b, dy]: [&Tensor<f64, 2>; 3],
    family: F,
    case: [Option<u8>; 10],
) {
    let case = number_of(case);
    let (_y, pullback) = vjp(|a, b| family(case, a, b), (a.load_like(&da), b.load_like(&da)));
    let (for_a, for_b) = pullback(dy.load_like(&da));
    da.store(for_a);
    db.store(for_b);
}

/// The gradients of one function, for inputs of `shape`.
fn gradients(
    device: &Device,
    family: impl Family,
    case: u32,
    shape: [usize; 2],
    [a, b, dy]: [&[f64]; 3],
) -> Result<[Vec<f64>; 2], Error> {
    let [a, b, dy] =
        [device.tensor(shape, a)?, device.tensor(shape, b)?, device.tensor(shape, dy)?];
    let mut da = device.zeros(shape)?;
    let mut db = device.zeros(shape)?;
    backward(&mut da, &mut db, [&a, &b, &dy], family, bits_of(case)).launch(device)?;
    Ok([da.to_vec()?, db.to_vec()?])
}

/// Compares the gradients that `device` gives with finite differences on the CPU, at seeded inputs.
fn check(
    device: &Device,
    family: impl Family,
    case: u32,
    shape: [usize; 2],
    seed: u64,
) -> Result<(), Error> {
    let cpu = Device::cpu();
    let mut generator = fastrand::Rng::with_seed(seed);
    let [a, b] = [(); 2]
        .map(|()| Vec::from_iter((0..shape[0] * shape[1]).map(|_| generator.f64() * 1.8 - 0.9)));
    let run = |check: GradientCheck| {
        check.run(
            [&a, &b],
            |[a, b]| {
                let mut y = cpu.zeros(shape)?;
                let [a, b] = [cpu.tensor(shape, a)?, cpu.tensor(shape, b)?];
                forward(&mut y, &a, &b, family, bits_of(case)).launch(&cpu)?;
                y.to_vec()
            },
            |[a, b], dy| gradients(device, family, case, shape, [a, b, dy]),
        )
    };
    // Now and then a step crosses the edge of a branch. A wrong gradient fails a shorter step too.
    run(GradientCheck::new()).or_else(|_| run(GradientCheck::new().step(1e-8)))
}

/// Runs `test` on each case, on all cores, and lists those that fail.
fn for_each_case(cases: Range<u32>, test: &(dyn Fn(u32) -> Result<(), Error> + Sync)) {
    let pending = std::sync::Mutex::new(cases);
    let failures = std::sync::Mutex::new(Vec::new());
    let next = || pending.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(case) = next() {
                    if let Err(error) = test(case) {
                        failures.lock().unwrap().push(format!("case {case}: {error}"));
                    }
                }
            });
        }
    });
    let failures = failures.into_inner().unwrap();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// Checks the first `count` functions of `family`, for inputs of each of `shapes`.
fn check_all(device: &Device, family: impl Family, count: u32, shapes: &[[usize; 2]]) {
    for_each_case(0..count, &|case| {
        shapes.iter().try_for_each(|&shape| check(device, family, case, shape, case.into()))
    });
}
