//! The functions that are built from several ops, `mean`, `matmul`, and 4-bit integers.

use super::{
    harness::{Report, Row, compile},
    reference::{Format, Round, identical, make_all, values, whole_numbers},
};
use cutile_runtime::{CpuOptions, Factor, prelude::*};
use tests::assert_close;

/// An expression, the error in units in the last place that `docs/ops.md` states, and its value.
type Reference = (&'static str, f64, fn(f64, f64) -> f64);

macro_rules! table {
    (|$a:ident, $b:ident| $($tile:expr => $ulps:expr, $host:expr;)*) => {
        row_kernel! { functions<T: Float> -> T, |$a, $b| $($tile;)* }
        #[allow(unused_variables)]
        const FUNCTIONS: &[Reference] = &[$((stringify!($tile), $ulps, |$a, $b| $host)),*];
    };
}

table! { |a, b|
    a.ln_1p() => 2.0, a.ln_1p();
    a.exp_m1() => 5.0, a.exp_m1();
    a.sigmoid() => 5.0, if a < 0.0 { a.exp() / (1.0 + a.exp()) } else { 1.0 / (1.0 + (-a).exp()) };
    a.sin_cos().0 => 2.0, a.sin();
    a.sin_cos().1 => 2.0, a.cos();
    a.atan() => 3.0, a.atan();
    a.asin() => 5.0, a.asin();
    a.acos() => 5.0, a.acos();
    // Rust's own formula loses digits near -1, but not near 1.
    a.atanh() => 4.0, a.abs().atanh().copysign(a) * if a.abs() > 1.0 { f64::NAN } else { 1.0 };
    a.hypot(b) => 2.0, a.hypot(b);
}

/// Two rows of operands: each pair of special values, then numbers from all over the type's range.
fn operands<T: Float>() -> Vec<f64> {
    let format = Format::of::<T>();
    let below_one = 1.0 - format.ulp(0.5);
    let positive = [0.0, format.ulp(0.0), 0.5, below_one, 1.0, 88.5, format.max, f64::INFINITY];
    let special: Vec<f64> = positive.into_iter().flat_map(|x| [x, -x]).chain([f64::NAN]).collect();
    let mut pairs: Vec<[f64; 2]> =
        special.iter().flat_map(|&a| special.iter().map(move |&b| [a, b])).collect();

    let mut generator = fastrand::Rng::with_seed(5);
    let width = 8 * size_of::<T>() as u32;
    for _ in 0..2000 {
        let [any, other] = [(); 2].map(|()| format.decode(generator.u64(..) >> (64 - width)));
        let sign = if generator.bool() { 1.0 } else { -1.0 };
        let moderate = sign * generator.f64() * 2f64.powi(generator.i32(-3..8));
        let near_one = sign * (1.0 - generator.f64() * 2f64.powi(-generator.i32(0..width as i32)));
        let tiny = sign * generator.f64() * 2f64.powi(-generator.i32(0..width as i32));
        pairs.extend([[any, other], [any, any * near_one], [moderate, tiny]]);
        pairs.extend([[near_one, moderate], [tiny, near_one]]);
    }
    [0, 1].into_iter().flat_map(|side| pairs.iter().map(move |pair| pair[side])).collect()
}

fn within_bounds<T: Float>(device: &Device) -> Result<(), Error> {
    let format = Format::of::<T>();
    let xs = operands::<T>();
    let len = xs.len() / 2;
    let x = device.tensor([2, len], &make_all::<T>(&xs))?;
    let mut out = device.zeros([FUNCTIONS.len(), len])?;
    run!(device, functions::<T>(&mut out, &x));

    let xs = values(&x);
    let mut report = Report::default();
    for (&(name, ulps, reference), found) in FUNCTIONS.iter().zip(values(&out).chunks(len)) {
        // A 16-bit result is rounded from an `f32`. The reference for an `f64` has an error too.
        let allowed = match size_of::<T>() {
            2 => 1.0,
            4 => ulps,
            _ => ulps + 1.0,
        };
        let wrong = (0..len).filter_map(|at| {
            let exact = reference(xs[at], xs[len + at]);
            let is_close = exact != 0.0 && (found[at] - exact).abs() <= allowed * format.ulp(exact);
            let is_right = identical(found[at], format.round(exact, Round::Even))
                || (exact.is_finite() && is_close);
            (!is_right).then(|| {
                format!("{:?} gives {:?}, not {exact:?}", [xs[at], xs[len + at]], found[at])
            })
        });
        report.note(&format!("{} `{name}`", format.name), wrong);
    }
    Ok(())
}

#[tile_kernel]
fn of_numbers(y: Band<f32, S![1], 0>, a: f32, b: f32) {
    let (sine, cosine) = a.sin_cos();
    let results = [
        a.ln_1p(),
        a.exp_m1(),
        a.sigmoid(),
        sine,
        cosine,
        a.atan(),
        a.asin(),
        a.acos(),
        a.atanh(),
        a.hypot(b),
    ];
    for (at, result) in results.into_iter().enumerate() {
        y.tile(at).store(Tile::splat(result));
    }
}

#[tile_kernel]
fn defined_everywhere(y: Out<f32, S![8]>, x: &Tensor<f32, 1>) {
    let t = x.load_like(&y);
    let logarithm = t.maximum(-1.0).ln_1p();
    let sum = t.exp_m1() + t.sigmoid() + t.atan() + t.hypot(t);
    y.store(logarithm.maximum(sum).maximum(t.clamp(-1.0, 1.0).atanh()));
}

#[test]
fn no_nan_arises_on_the_way_to_a_number() -> Result<(), Error> {
    let device = Device::cpu_with(CpuOptions::new().check_nan(true));
    let xs = [f32::NEG_INFINITY, -1.0, -0.0, 1e-30, 1.0, 200.0, f32::MAX, f32::INFINITY];
    let mut y = device.zeros([8])?;
    defined_everywhere(&mut y, &device.tensor([8], &xs)?).launch(&device)?;
    assert!(y.to_vec()?.iter().all(|y| !y.is_nan()));
    Ok(())
}

#[tile_kernel]
fn moments(means: Out<f32, S![4, 1]>, variances: Out<f32, S![4, 1]>, x: &Tensor<f32, 2>) {
    let t = x.tiles::<S![4, 16]>().load([means.index()[0], 0]);
    let centred = t - t.mean::<1>();
    means.store(t.mean::<1>());
    variances.store((centred * centred).mean::<1>());
}

#[tile_kernel]
fn other_means(y: Band<f16, S![1], 0>, x: &Tensor<f16, 2>) {
    let tiles = x.tiles::<S![4, 16]>();
    y.tile(0).store(tiles.load([0, 0]).reshape::<S![64]>().mean::<0>());
    y.tile(1).store(tiles.load([0, 0]).mean::<0>().mean::<1>().reshape());
    y.tile(2).store(tiles.pad(Padding::Zero).load([0, 0]).reshape::<S![64]>().mean::<0>());
}

#[test]
fn the_mean_of_whole_tiles_counts_nothing() -> Result<(), Error> {
    let device = Device::cpu();
    let mut means = device.zeros([4, 1])?;
    let mut variances = device.zeros([4, 1])?;
    let ir = moments(&mut means, &mut variances, &device.zeros([4, 16])?).ir()?;
    assert!(!ir.contains("select") && !ir.contains(" addi "), "{ir}");
    Ok(())
}

#[tile_kernel]
fn product<T: Factor<U>, U: Element>(c: Out<f64, S![16, 32]>, a: &Tensor<T, 2>, b: &Tensor<U, 2>) {
    let a = a.tiles::<S![16, 32]>().load([0, 0]);
    c.store(a.matmul(b.tiles::<S![32, 32]>().load([0, 0])).cast());
}

/// The bound `Mma` is enough to know that the product is of `f32`.
#[tile_kernel]
fn doubled_square<T: Mma>(c: Out<f32, S![16, 16]>, a: &Tensor<T, 2>) {
    let a = a.load_like(&c);
    c.store(a.matmul(a).abs() * 2.0);
}

fn multiplies<T: Factor<U>, U: Element>(device: &Device) -> Result<(), Error> {
    let a = device.tensor([5, 21], &make_all::<T>(&whole_numbers(5 * 21, -9..9, 1)))?;
    let b = device.tensor([21, 7], &make_all::<U>(&whole_numbers(21 * 7, -9..9, 2)))?;
    let mut c = device.zeros([5, 7])?;
    run!(device, product::<T, U>(&mut c, &a, &b));
    let [a, b] = [values(&a), values(&b)];
    let element = |at: usize| (0..21).map(|k| a[at / 7 * 21 + k] * b[k * 7 + at % 7]).sum();
    assert_eq!(c.to_vec()?, (0..5 * 7).map(element).collect::<Vec<f64>>(), "{}", T::NAME);
    Ok(())
}

#[tile_kernel]
fn nibbles(
    unsigned: Out<u8, S![4, 128]>,
    signed: Out<i8, S![4, 128]>,
    least: Out<u8, S![4, 1]>,
    bytes: &Tensor<u8, 2>,
) {
    let t = bytes.tiles::<S![4, 64]>().load([0, 0]);
    unsigned.store(t.unpack_u4());
    signed.store(t.unpack_i4());
    least.store((t | 0x21).unpack_u4::<S![4, 128]>().min::<1>());
}

checks! {
    fn of_f16(device) { within_bounds::<f16>(device)? }
    fn of_bf16(device) { within_bounds::<bf16>(device)? }
    fn of_f32(device) { within_bounds::<f32>(device)? }
    fn of_f64(device) { within_bounds::<f64>(device)? }

    fn numbers_have_the_functions_too(device) {
        let mut y = device.zeros([10])?;
        run!(device, of_numbers(&mut y, 0.375, -2.0));
        let expected: Vec<f64> = FUNCTIONS.iter().map(|(_, _, host)| host(0.375, -2.0)).collect();
        assert_close(&y.to_vec()?, &expected, 1e-6);
    }

    fn a_mean_is_that_of_the_elements(device) {
        for [rows, columns] in [[4, 16], [6, 11], [3, 1]] {
            let xs = whole_numbers(rows * columns, 1..50, 3);
            let x = device.tensor([rows, columns], &make_all(&xs))?;
            let mut means = device.zeros([rows, 1])?;
            let mut variances = device.zeros([rows, 1])?;
            run!(device, moments(&mut means, &mut variances, &x));
            let mean = |row: &[f64]| row.iter().sum::<f64>() / columns as f64;
            let variance = |row: &[f64]| mean(&Vec::from_iter(row.iter().map(|x| (x - mean(row)).powi(2))));
            assert_close(&means.to_vec()?, &Vec::from_iter(xs.chunks(columns).map(mean)), 1e-6);
            assert_close(&variances.to_vec()?, &Vec::from_iter(xs.chunks(columns).map(variance)), 1e-5);
        }
    }

    fn a_mean_counts_only_padding_that_is_asked_for(device) {
        // Their sum is too great for an `f16`.
        let x = device.full([3, 8], f16::from_f32(8192.0))?;
        let mut y = device.zeros([3])?;
        run!(device, other_means(&mut y, &x));
        assert_eq!(values(&y), [8192.0, 8192.0, 8192.0 * 24.0 / 64.0]);
    }

    fn a_product_needs_no_accumulator(device) {
        multiplies::<f16, f16>(device)?;
        multiplies::<f32, f32>(device)?;
        multiplies::<f64, f64>(device)?;
        multiplies::<i8, u8>(device)?;
        let mut c = device.zeros([16, 16])?;
        run!(device, doubled_square::<bf16>(&mut c, &device.full([16, 16], bf16::from_f32(0.5))?));
        assert_eq!(c.to_vec()?, [8.0; 256]);
    }

    fn each_byte_holds_two_integers(device) {
        for columns in [64, 5] {
            let bytes: Vec<u8> = (0..=255).rev().take(4 * columns).collect();
            let mut unsigned = device.zeros([4, 2 * columns])?;
            let mut signed = device.zeros([4, 2 * columns])?;
            let mut least = device.zeros([4, 1])?;
            let x = device.tensor([4, columns], &bytes)?;
            run!(device, nibbles(&mut unsigned, &mut signed, &mut least, &x));

            let halves = |byte: u8| [byte % 16, byte / 16];
            let expected: Vec<u8> = bytes.iter().copied().flat_map(halves).collect();
            let with_sign = |&half: &u8| half as i8 - if half >= 8 { 16 } else { 0 };
            let least_of = |row: &[u8]| row.iter().flat_map(|byte| halves(byte | 0x21)).min();
            assert_eq!(unsigned.to_vec()?, expected);
            assert_eq!(signed.to_vec()?, Vec::from_iter(expected.iter().map(with_sign)));
            assert_eq!(least.to_vec()?, Vec::from_iter(bytes.chunks(columns).filter_map(least_of)));
        }
    }
}

#[test]
fn compiles_for_sm_120() {
    CHECKS.iter().for_each(|&check| compile(check, "sm_120"));
}
