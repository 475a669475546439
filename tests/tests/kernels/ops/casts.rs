//! Conversions between every two element types, bitcasts, and each type as an argument.

use super::{
    harness::{Report, Row},
    reference::{Format, Round, identical, integer_edges, make, make_all, value, values},
};
use cutile_runtime::prelude::*;

#[tile_fn]
fn bits<T: AnyFloat>(x: Row<T>) -> Row<u64> {
    x.to_bits().cast::<u64>()
}

const TARGETS: [&str; 16] = [
    "bool", "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "f16", "bf16", "f32", "f64",
    "tf32", "f8e4m3", "f8e5m2",
];

#[tile_fn]
fn store_casts<T: Element>(out: Band<u64, S![1, 128], 0>, x: Row<T>) {
    let results = [
        x as bool as u64,
        x as i8 as u64,
        x as u8 as u64,
        x as i16 as u64,
        x as u16 as u64,
        x as i32 as u64,
        x as u32 as u64,
        x as i64 as u64,
        x as u64,
        bits(x as f16),
        bits(x as bf16),
        bits(x as f32),
        bits(x as f64),
        bits(x as tf32),
        bits(x as f8e4m3),
        bits(x as f8e5m2),
    ];
    store_rows(out, results);
}

#[tile_fn]
fn store_rows<const N: usize>(out: Band<u64, S![1, 128], 0>, rows: [Row<u64>; N]) {
    for (row, result) in rows.into_iter().enumerate() {
        out.tile(row).store(result);
    }
}

/// Also copies `x`, with `first` in place of its first element.
#[tile_kernel]
fn casts<T: Element>(
    out: Band<u64, S![1, 128], 0>,
    copy: Out<T, S![1, 128]>,
    x: &Tensor<T, 2>,
    first: T,
) {
    let x = x.load_like(&copy);
    store_casts(out, x);
    copy.store((Tile::<usize, S![1, 128]>::iota() + copy.index()[1] == 0).select(first, x));
}

#[tile_kernel]
fn casts_of_nibbles(out: Band<u64, S![1, 128], 0>, x: &Tensor<u8, 1>) {
    store_casts(out, x.tiles::<S![64]>().load([0]).unpack::<f4e2m1, S![1, 128]>());
}

#[derive(Clone, Copy, Debug)]
enum Source {
    Int(i128),
    Float(f64),
}

/// What `as` gives: a float, or an integer extended to 64 bits.
fn converted(source: Source, target: &'static str) -> Result<f64, u64> {
    macro_rules! integer {
        ($x:expr, $($ty:ident)*) => {
            match target {
                $(stringify!($ty) => Err($x as $ty as u64),)*
                _ => Err(u64::from($x as f64 != 0.0)),
            }
        };
    }
    #[allow(clippy::unnecessary_cast)]
    match (source, Format::named(target)) {
        (Source::Int(x), None) => integer!(x, i8 u8 i16 u16 i32 u32 i64 u64),
        (Source::Float(x), None) => integer!(x, i8 u8 i16 u16 i32 u32 i64 u64),
        (Source::Float(x), Some(format)) => Ok(format.round(x, Round::Even)),
        (Source::Int(x), Some(format)) => {
            let wide = match target {
                "f64" => x as f64,
                // Rounded to odd, so that the next rounding is as if it were the only one.
                "f16" | "bf16" if x.abs() >> 53 != 0 => {
                    ((x >> 12 | i128::from(x & 0xfff != 0)) << 12) as f64
                }
                "f16" | "bf16" => x as f64,
                _ => (x as f32).into(),
            };
            Ok(format.round(wide, Round::Even))
        }
    }
}

fn judge(name: &str, sources: &[Source], found: &[u64], report: &mut Report) {
    for (target, found) in TARGETS.into_iter().zip(found.chunks(sources.len())) {
        let wrong = sources.iter().zip(found).filter_map(|(&source, &found)| {
            let expected = match source {
                Source::Float(unchanged) if target == name => Ok(unchanged),
                _ => converted(source, target),
            };
            let found = Format::named(target).map(|format| format.decode(found)).ok_or(found);
            (format!("{found:?}") != format!("{expected:?}"))
                .then(|| format!("{source:?} gives {found:?}, not {expected:?}"))
        });
        report.note(&format!("{name} as {target}"), wrong);
    }
}

/// Limits of each integer and float type, ties, and random numbers of every magnitude.
fn float_samples() -> Vec<f64> {
    let mut samples = vec![0.0, 0.5, 0.999, 1.07, 2.5, 448.0, 464.0, 500.0, 61440.0, 65520.0, 3e9];
    samples.extend([1e-7, 1e-40, 1e-310, 1e38, 1e300, f64::INFINITY, f64::NAN]);
    for bits in [7, 8, 15, 16, 31, 32, 63, 64] {
        let limit = 2f64.powi(bits);
        samples.extend([
            limit,
            limit - 0.5,
            limit + 1.0,
            limit.next_down(),
            (limit as f32).next_down().into(),
        ]);
    }
    for tie in [3, 4, 8, 11, 24].map(|bits| 2f64.powi(-bits)) {
        samples.extend([1.0 + tie, 1.0 + 3.0 * tie]);
    }
    let mut generator = fastrand::Rng::with_seed(4);
    samples.resize_with(128, || generator.f64() * 2f64.powi(generator.i32(-20..40)));
    samples.into_iter().flat_map(|x| [x, -x]).collect()
}

fn samples(name: &'static str, bytes: usize) -> Vec<u64> {
    let (bits, mut generator) = (8 * bytes as u32, fastrand::Rng::with_seed(5));
    match Format::named(name) {
        _ if bytes == 1 => {
            (0..256).map(|byte| if name == "bool" { byte % 2 } else { byte }).collect()
        }
        Some(format) => float_samples().into_iter().map(|x| format.encode(x)).collect(),
        None => {
            let mut lanes = integer_edges(bits);
            lanes.resize_with(256, || (generator.i64(..) >> (64 - generator.u32(1..=bits))) as u64);
            lanes
        }
    }
}

fn from<T: Element>(device: &Device, report: &mut Report) -> Result<(), Error> {
    let mut xs: Vec<T> = samples(T::NAME, size_of::<T>()).into_iter().map(T::from_lane).collect();
    let x = device.tensor([1, 256], &xs)?;
    let (mut out, mut copy) = (device.zeros([16, 256])?, device.zeros([1, 256])?);
    run!(device, casts::<T>(&mut out, &mut copy, &x, xs[201]));
    let source = |&x: &T| match Format::named(T::NAME) {
        Some(_) => Source::Float(value(x)),
        None => Source::Int(x.to_string().parse().unwrap_or(x.to_lane().into())),
    };
    judge(T::NAME, &xs.iter().map(source).collect::<Vec<_>>(), &out.to_vec()?, report);
    xs[0] = xs[201];
    report.same(&format!("a copy of {}", T::NAME), &copy.to_vec()?, &xs);
    Ok(())
}

row_kernel! { rounded<T: Float> -> f64, |x|
    x.cast_with::<f32>(Mode::TOWARD_ZERO) as f64;
    x.cast_with::<f32>(Mode::DOWN) as f64;
    x.cast_with::<f32>(Mode::UP) as f64;
    (x as f32).cast_with::<tf32>(Mode::NEAREST_AWAY) as f64;
    (x as f32).cast_with::<tf32>(Mode::TOWARD_ZERO) as f64;
    (x as f32).cast_with::<f16>(Mode::TOWARD_ZERO) as f64;
    (x as f32).cast_with::<bf16>(Mode::TOWARD_ZERO) as f64;
}

row_kernel! { bitcasts<T: Integer> -> f64, |x|
    (x as u64).bitcast::<f64>();
    (x as i32).bitcast::<f32>() as f64;
    Row::<tf32>::from_bits(x as u32) as f64;
    (x as u16).bitcast::<f16>() as f64;
    (x as u16).bitcast::<i16>().bitcast::<bf16>() as f64;
    (x as u8).bitcast::<f8e4m3>() as f64;
    (x as u8).bitcast::<f8e4m3>().bitcast::<f8e5m2>() as f64;
}

row_kernel! { to_blackwell<T: Float> -> f32, |x|
    x as f4e2m1 as f32;
    (x as f4e2m1).pack::<S![64]>().unpack::<f4e2m1, S![1, 128]>() as f32;
    (x < 0.0).select(x as f4e2m1, 1.5 as f4e2m1) as f32;
    x as i32 as f4e2m1 as f32;
    x.abs() as f8e8m0 as f32;
    x.abs().cast_with::<f8e8m0>(Mode::UP) as f32;
}

/// The same conversions of constants, which are folded while the kernel is lowered.
#[tile_kernel]
fn constants(out: Band<u64, S![1, 128], 0>) {
    store_casts(out, Tile::splat(-1.07f32));
}

checks! {
    fn from_narrow_integers(device) {
        let report = &mut Report::default();
        for check in [from::<bool>, from::<i8>, from::<u8>, from::<i16>, from::<u16>] {
            check(device, report)?;
        }
    }

    fn from_wide_integers(device) {
        let report = &mut Report::default();
        for check in [from::<i32>, from::<u32>, from::<i64>, from::<u64>] {
            check(device, report)?;
        }
    }

    fn from_floats(device) {
        let report = &mut Report::default();
        for check in [from::<f16>, from::<bf16>, from::<f32>, from::<f64>] {
            check(device, report)?;
        }
    }

    fn from_floats_without_arithmetic(device) {
        let report = &mut Report::default();
        for check in [from::<tf32>, from::<f8e4m3>, from::<f8e5m2>] {
            check(device, report)?;
        }
    }

    fn of_constants(device) {
        let mut out = device.zeros([16, 1])?;
        run!(device, constants(&mut out));
        judge("f32", &[Source::Float((-1.07f32).into())], &out.to_vec()?, &mut Report::default());
        assert_eq!(f8e4m3::from_bits(out.to_vec()?[14] as u8).to_f32(), -1.125);
    }

    fn with_a_direction(device) {
        let (xs, mut out) = (float_samples(), device.zeros([7, 256])?);
        let x = device.tensor([1, 256], &xs)?;
        run!(device, rounded::<f64>(&mut out, &x));
        let rows = [("f32", Round::Zero), ("f32", Round::Down), ("f32", Round::Up), ("tf32", Round::Away), ("tf32", Round::Zero), ("f16", Round::Zero), ("bf16", Round::Zero)];
        let mut report = Report::default();
        for ((target, round), found) in rows.into_iter().zip(out.to_vec()?.chunks(256)) {
            let operand = |x: f64| if target == "f32" { x } else { (x as f32).into() };
            let expected: Vec<f64> = xs.iter().map(|&x| Format::named(target).unwrap().round(operand(x), round)).collect();
            report.same(&format!("to {target}, {round:?}"), found, &expected);
        }
    }

    fn of_bits(device) {
        // Bit 22 keeps a `tf32` NaN one, where the low bits are dropped.
        let xs: Vec<u64> = samples("u64", 8).into_iter().map(|x| x | 1 << 22).collect();
        let (x, mut out) = (device.tensor([1, 256], &xs)?, device.zeros([7, 256])?);
        run!(device, bitcasts::<u64>(&mut out, &x));
        let rows = [("f64", 64), ("f32", 32), ("tf32", 32), ("f16", 16), ("bf16", 16), ("f8e4m3", 8), ("f8e5m2", 8)];
        let mut report = Report::default();
        for ((target, width), found) in rows.into_iter().zip(out.to_vec()?.chunks(256)) {
            let decode = |x: &u64| Format::named(target).unwrap().decode(x & u64::MAX >> (64 - width));
            report.same(target, found, &xs.iter().map(decode).collect::<Vec<_>>());
        }
    }

    blackwell:

    fn from_scales(device) { from::<f8e8m0>(device, &mut Report::default())? }

    fn from_4_bit_floats(device) {
        let bytes: Vec<u8> = (0..64).map(|i| (i * 37 % 256) as u8).collect();
        let (x, mut out) = (device.tensor([64], &bytes)?, device.zeros([16, 128])?);
        run!(device, casts_of_nibbles(&mut out, &x));
        let nibbles = bytes.iter().flat_map(|byte| [byte & 15, byte >> 4]);
        let sources: Vec<_> = nibbles.map(|bits| Source::Float(Format::of::<f4e2m1>().decode(bits.into()))).collect();
        judge("f4e2m1", &sources, &out.to_vec()?, &mut Report::default());
    }

    fn to_scales_and_4_bit_floats(device) {
        let xs: Vec<f64> = (0..128).map(|i| f64::from(i) / 8.0 - 8.0625 + f64::from(i % 2) / 16.0).map(|x| if x == 0.0 { 5.0 } else { x }).collect();
        let (x, mut out) = (device.tensor([1, 128], &make_all(&xs))?, device.zeros([6, 128])?);
        run!(device, to_blackwell::<f32>(&mut out, &x));
        let (nibble, scale) = (|x| value(make::<f4e2m1>(x)), Format::of::<f8e8m0>());
        for (at, found) in values(&out).into_iter().enumerate() {
            let x = xs[at % 128];
            let rows = [nibble(x), nibble(x), if x < 0.0 { nibble(x) } else { 1.5 }, nibble((x as i32).into()), scale.round(x.abs(), Round::Zero), scale.round(x.abs(), Round::Up)];
            assert!(identical(found, rows[at / 128]), "row {} gives {found} for {x}", at / 128);
        }
    }
}
