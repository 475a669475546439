//! Reductions and scans.

use super::{
    harness::Report,
    reference::{make_all, values, whole_numbers},
};
use cutile_runtime::{prelude::*, shape::Broadcast};

const ROWS: usize = 8;
const COLUMNS: usize = 64;
type Plane<T> = Tile<T, S![8, 64]>;
type Results = Band<f64, S![8, 64], 0>;

/// Stores a plane of results, with a reduced axis stretched back.
#[tile_fn]
fn put<T: Element, S: Shape>(out: Band<f64, S![8, 64], 0>, plane: usize, tile: Tile<T, S>)
where
    S![8, 64]: Broadcast<S, Output = S![8, 64]>,
{
    out.tile(plane).store(tile.broadcast::<S![8, 64]>() as f64);
}

/// Small enough that no type rounds: a product has few factors of two, and the rest ones.
#[tile_kernel]
fn folds<T: Number>(out: Band<f64, S![8, 64], 0>, x: &Tensor<T, 2>, y: &Tensor<T, 2>) {
    let x: Plane<T> = x.tiles().load([0, 0]);
    let y: Plane<T> = y.tiles().load([0, 0]);
    put(out, 0, y.sum::<1>());
    put(out, 1, y.product::<1>());
    put(out, 2, x.min::<1>());
    put(out, 3, x.max::<0>());
    put(out, 4, x.argmin::<0>());
    put(out, 5, x.argmax::<1>());
    put(out, 6, y.cumsum::<1>());
    put(out, 7, y.cumsum_rev::<0>());
    put(out, 8, y.cumprod::<0>());
}

type Reference = (&'static str, usize, fn(&[f64], usize) -> f64);

fn least(line: &[f64]) -> f64 {
    line.iter().copied().fold(f64::NAN, f64::min)
}

fn greatest(line: &[f64]) -> f64 {
    line.iter().copied().fold(f64::NAN, f64::max)
}

fn position(line: &[f64], wanted: f64) -> f64 {
    line.iter().position(|&x| x == wanted).unwrap_or(0) as f64
}

/// Checks one plane against a function of the line along `axis`, and the position in that line.
fn judge(
    kind: &str,
    (name, axis, reference): Reference,
    xs: &[f64],
    found: &[f64],
    report: &mut Report,
) {
    let expected = (0..ROWS * COLUMNS).map(|at| match axis {
        0 => {
            let column: Vec<f64> = xs[at % COLUMNS..].iter().copied().step_by(COLUMNS).collect();
            reference(&column, at / COLUMNS)
        }
        _ => reference(&xs[at / COLUMNS * COLUMNS..][..COLUMNS], at % COLUMNS),
    });
    report.same(&format!("{name} of {kind}"), found, &expected.collect::<Vec<_>>());
}

const FOLDS: [Reference; 9] = [
    ("sum", 1, |line, _| line.iter().sum()),
    ("product", 1, |line, _| line.iter().product()),
    ("min", 1, |line, _| least(line)),
    ("max", 0, |line, _| greatest(line)),
    ("argmin", 0, |line, _| position(line, least(line))),
    ("argmax", 1, |line, _| position(line, greatest(line))),
    ("cumsum", 1, |line, at| line[..=at].iter().sum()),
    ("cumsum_rev", 0, |line, at| line[at..].iter().sum()),
    ("cumprod", 0, |line, at| line[..=at].iter().product()),
];

fn number<T: Number>(device: &Device, report: &mut Report) -> Result<(), Error> {
    // For an unsigned type the negative ones are the greatest. There are many ties.
    let mut xs = whole_numbers(ROWS * COLUMNS, -9..9, 1);
    if T::NAME.contains('f') {
        xs[..4].copy_from_slice(&[f64::NAN, 6.0, 18.0, 1.0]);
        xs[COLUMNS..2 * COLUMNS].fill(f64::NEG_INFINITY);
        xs[2 * COLUMNS..3 * COLUMNS].fill(f64::NAN);
    }
    let ys: Vec<f64> = (0..ROWS * COLUMNS).map(|at| if at % 13 == 0 { 2.0 } else { 1.0 }).collect();
    let x = device.tensor([ROWS, COLUMNS], &make_all::<T>(&xs))?;
    let y = device.tensor([ROWS, COLUMNS], &make_all::<T>(&ys))?;
    let mut out = device.zeros([FOLDS.len() * ROWS, COLUMNS])?;
    run!(device, folds::<T>(&mut out, &x, &y));
    let xs = values(&x);
    for (plane, found) in out.to_vec()?.chunks(ROWS * COLUMNS).enumerate() {
        judge(
            T::NAME,
            FOLDS[plane],
            if (2..6).contains(&plane) { &xs } else { &ys },
            found,
            report,
        );
    }
    Ok(())
}

#[tile_fn]
fn farther(a: f32, b: f32) -> f32 {
    if a.abs() > b.abs() || (a.abs() == b.abs() && a > b) { a } else { b }
}

#[tile_fn]
fn store_closures(out: Results, x: Plane<f32>, cap: f32) {
    put(out, 0, (x > 7.0).any::<0>());
    put(out, 1, (x > -9.0).all::<0>());
    put(out, 2, (x as i32).reduce::<1>(0, |a, b| a ^ b));
    put(out, 3, x.reduce::<0>(0.0, farther));
    put(out, 4, x.abs().reduce::<1>(0.0, |a, b| (a + b).min(cap)));
    put(out, 5, x.scan::<1>(0.0, |a, b| if b != 0.0 { b } else { a }));
    put(out, 6, x.scan_rev::<1>(0.0, |a, b| if a != 0.0 { a } else { b }));
    put(out, 7, x.scan::<0>(0.0, |a, _| a));
    put(out, 8, (x > 0.0).scan::<1>(false, |a, b| a ^ b));
    put(
        out,
        9,
        x.sum::<0>().sum::<1>()
            - x.reshape::<S![2, 4, 8, 8]>().sum::<2>().reshape::<S![64]>().sum::<0>().item(),
    );
    put(out, 10, x.max::<1>().sum::<1>().cumsum::<1>());
}

#[tile_kernel]
fn closures(out: Band<f64, S![8, 64], 0>, x: &Tensor<f32, 2>, cap: f32) {
    store_closures(out, x.tiles().load([0, 0]), cap);
}

fn last_nonzero(line: &[f64]) -> f64 {
    line.iter().copied().rfind(|&x| x != 0.0).unwrap_or(0.0)
}

const CLOSURES: [Reference; 11] = [
    ("any", 0, |line, _| line.iter().any(|&x| x > 7.0).into()),
    ("all", 0, |line, _| line.iter().all(|&x| x > -9.0).into()),
    ("xor", 1, |line, _| line.iter().fold(0, |a, &b| a ^ b as i32).into()),
    (
        "a helper",
        0,
        |line, _| if -least(line) > greatest(line) { least(line) } else { greatest(line) },
    ),
    ("a capture", 1, |line, _| line.iter().map(|x| x.abs()).sum::<f64>().min(290.0)),
    ("the later", 1, |line, at| last_nonzero(&line[..=at])),
    ("the first visited", 1, |line, at| last_nonzero(&line[at..])),
    ("the left", 0, |line, _| line[0]),
    ("parity", 1, |line, at| (line[..=at].iter().filter(|&&x| x > 0.0).count() % 2) as f64),
    ("every axis", 0, |_, _| 0.0),
    ("an axis of one", 1, |line, _| greatest(line)),
];

#[tile_kernel]
fn unarithmetic<T: AnyFloat>(out: Band<f64, S![8, 64], 0>, x: &Tensor<f32, 2>) {
    let x: Plane<T> = x.tiles().load([0, 0]) as T;
    put(out, 0, x.reduce::<1>(0.5, |a, b| (a > b).select(a, b)));
    put(out, 1, x.scan::<0>(0.5, |a, b| (a as f32).max(b as f32) as T));
}

fn storage_only<T: AnyFloat>(device: &Device) -> Result<(), Error> {
    let xs: Vec<f64> = whole_numbers(ROWS * COLUMNS, -1..3, 2).into_iter().map(f64::exp2).collect();
    let (x, mut out) = (device.tensor([8, 64], &make_all(&xs))?, device.zeros([16, 64])?);
    run!(device, unarithmetic::<T>(&mut out, &x));
    let rows: [Reference; 2] =
        [("reduce", 1, |line, _| greatest(line)), ("scan", 0, |line, at| greatest(&line[..=at]))];
    for (row, found) in rows.into_iter().zip(out.to_vec()?.chunks(ROWS * COLUMNS)) {
        judge(T::NAME, row, &xs, found, &mut Report::default());
    }
    Ok(())
}

checks! {
    fn of_signed_integers(device) {
        let report = &mut Report::default();
        for check in [number::<i8>, number::<i32>, number::<i64>] {
            check(device, report)?;
        }
    }

    fn of_unsigned_integers(device) {
        let report = &mut Report::default();
        for check in [number::<u16>, number::<u32>] {
            check(device, report)?;
        }
    }

    fn of_floats(device) {
        let report = &mut Report::default();
        for check in [number::<f16>, number::<bf16>, number::<f32>, number::<f64>] {
            check(device, report)?;
        }
    }

    fn with_closures(device) {
        let xs = whole_numbers(ROWS * COLUMNS, -9..9, 3);
        let (x, mut out) = (device.tensor([8, 64], &make_all(&xs))?, device.zeros([11 * 8, 64])?);
        run!(device, closures(&mut out, &x, 290.0));
        let report = &mut Report::default();
        for (row, found) in CLOSURES.into_iter().zip(out.to_vec()?.chunks(ROWS * COLUMNS)) {
            judge("f32", row, &xs, found, report);
        }
    }

    fn of_floats_without_arithmetic(device) {
        storage_only::<tf32>(device)?;
        storage_only::<f8e4m3>(device)?;
    }

    blackwell:

    fn of_scales(device) { storage_only::<f8e8m0>(device)? }
}
