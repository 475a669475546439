//! Integer and `bool` operations against Rust's own, bit for bit.

use super::{
    harness::{Report, Row},
    reference::integer_edges,
};
use cutile_runtime::prelude::*;

type Reference<T> = (&'static str, fn(T, T, T) -> T);

trait Tested: Element {
    const ROWS: &[Reference<Self>];
    const SIGNED_ROWS: &[Reference<Self>] = &[];
}

/// Each row is an expression on tiles, then the same on the host.
macro_rules! table {
    ($kernel:ident<$bound:path> $rows_macro:ident |$a:ident, $b:ident, $c:ident| $($tile:expr => $host:expr;)*) => {
        row_kernel! { $kernel<T: $bound> -> T, |$a, $b, $c| $($tile;)* }
        macro_rules! $rows_macro {
            () => { &[$((stringify!($tile), |$a, $b, $c| ($host) as T)),*] };
        }
    };
}

/// A divisor that Rust accepts for any dividend.
#[tile_fn]
fn safe<T: Integer>(b: Row<T>) -> Row<T> {
    ((b == 0) | (!b == 0)).select(3 as T, b)
}

table! { integer_ops<Integer> integer_rows |a, b, c|
    a + b => a.wrapping_add(b);
    a - b => a.wrapping_sub(b);
    a * b => a.wrapping_mul(b);
    a.wrapping_mul(b).wrapping_add(c).wrapping_sub(a.wrapping_neg()) => a.wrapping_mul(b).wrapping_add(c).wrapping_add(a);
    a / safe(b) => a / safe(b);
    a % safe(b) => a % safe(b);
    a / 7 + a % 8 => a / 7 + a % 8;
    a.div_euclid(safe(b)) => a.div_euclid(safe(b));
    a.rem_euclid(safe(b)) => a.rem_euclid(safe(b));
    a.div_ceil(safe(b)) => ceiling(a, safe(b));
    a.next_multiple_of(safe(b)) => ceiling(a, safe(b)) * safe(b) as i128;
    a.is_multiple_of(b) as T => (a as i128).unsigned_abs().is_multiple_of((b as i128).unsigned_abs());
    a.mul_high(b) => (a as i128).wrapping_mul(b as i128) >> T::BITS;
    a.saturating_add(b) => a.saturating_add(b);
    a.saturating_sub(b) => a.saturating_sub(b);
    a.abs_diff(b).cast::<T>() => a.abs_diff(b);
    a.minimum(b) => a.min(b);
    a.maximum(b) => a.max(b);
    a.clamp(b.minimum(c), b.maximum(c)) => a.clamp(b.min(c), b.max(c));
    (a & b) ^ (!a | c) => (a & b) ^ (!a | c);
    a << b => a.wrapping_shl(b as u32);
    a >> b => a.wrapping_shr(b as u32);
    a.wrapping_shl(b as u32) ^ a.wrapping_shr(c as u32) => a.wrapping_shl(b as u32) ^ a.wrapping_shr(c as u32);
    a.rotate_left(b as u32) => a.rotate_left(b as u32);
    a.rotate_right(b as u32) => a.rotate_right(b as u32);
    a.pow(b as u32) => a.wrapping_pow(b as u32);
    a.pow(5) => a.wrapping_pow(5);
    a.count_ones() as T => a.count_ones();
    a.count_zeros() as T => a.count_zeros();
    a.leading_zeros() as T => a.leading_zeros();
    a.trailing_zeros() as T => a.trailing_zeros();
    a.maximum(1).ilog2() as T => a.max(1).ilog2();
    a.is_power_of_two() as T => a > 0 && a.count_ones() == 1;
    (a >> 1).next_power_of_two() => ((a >> 1).max(0) as u128).next_power_of_two();
    a.wrapping_abs() => (a as i128).unsigned_abs();
    a.unsigned_abs().cast::<T>() => (a as i128).unsigned_abs();
    a.is_negative() as T + 2 * a.is_positive() as T => u8::from((a as i128) < 0) + 2 * u8::from(a > 0);
    (a == b) as T + 2 * (a != c) as T => u8::from(a == b) + 2 * u8::from(a != c);
    (a < b) as T + 2 * (a <= b) as T => u8::from(a < b) + 2 * u8::from(a <= b);
    (a > b) as T + 2 * (a >= b) as T => u8::from(a > b) + 2 * u8::from(a >= b);
    [a, b, c].iter().map(|x| !x ^ (x << 1) ^ (x >> 2)).sum::<Row<T>>() => [a, b, c].iter().map(|x| !x ^ (x << 1) ^ (x >> 2)).fold(0, T::wrapping_add);
    [a, b].iter().product::<Row<T>>() + [c; 0].iter().product::<Row<T>>() => a.wrapping_mul(b).wrapping_add(1);
    (a < b).select(b, c) => if a < b { b } else { c };
}

table! { signed_ops<Signed> signed_rows |a, b, c|
    -a => a.wrapping_neg();
    -&b => b.wrapping_neg();
    b.abs() => b.wrapping_abs();
    c.signum() => c.signum();
}

/// Boolean operations, on operands that are loaded as `bool`.
#[tile_kernel]
fn bool_ops(out: Band<bool, S![1, 128], 0>, operands: &Tensor<bool, 2>, flag: bool) {
    let (rows, column) = (operands.tiles::<S![1, 128]>(), out.index()[1]);
    let (a, b, c) = (rows.load([0, column]), rows.load([1, column]), rows.load([2, column]));
    let results = [a & b, a | b, a ^ b, !a, a == b, a != b, a < b, a <= b, a > b, a >= b];
    for (row, result) in results.into_iter().enumerate() {
        out.tile(row).store(result);
    }
    out.tile(10).store(a.select(b, c));
    out.tile(11).store(a ^ flag);
}

macro_rules! tested {
    ($($ty:ident $($signed:ident)?),*) => {$(
        #[allow(unused_variables, clippy::unnecessary_cast, clippy::unnecessary_min_or_max)]
        const _: () = {
            type T = $ty;
            fn safe(b: T) -> T {
                if b == 0 || !b == 0 { 3 } else { b }
            }
            fn ceiling(a: T, b: T) -> i128 {
                let (a, b) = (a as i128, b as i128);
                -(-a * b.signum()).div_euclid(b.abs())
            }
            impl Tested for T {
                const ROWS: &[Reference<T>] = integer_rows!();
                $(const SIGNED_ROWS: &[Reference<T>] = $signed!();)?
            }
        };
    )*};
}
tested!(i8 signed_rows, i16 signed_rows, i32 signed_rows, i64 signed_rows, u8, u16, u32, u64);

type Kernel<T> = for<'a> fn(&'a mut Tensor<T, 2>, &'a Tensor<T, 2>) -> Launch<'a>;

/// Every pair of edge values, then random ones of every magnitude.
fn operands(bits: u32) -> [Vec<u64>; 3] {
    let (edges, mut generator) = (integer_edges(bits), fastrand::Rng::with_seed(2));
    let n = edges.len();
    [|i, n| i / n, |i, n| i % n, |i, n| (i / n + 3 * i) % n].map(
        |pick: fn(usize, usize) -> usize| {
            let lane = |i| match i < n * n {
                true => edges[pick(i, n)],
                false => (generator.i64(..) >> (64 - generator.u32(1..=bits))) as u64,
            };
            (0..500).map(lane).collect()
        },
    )
}

fn agree<T: Element>(
    device: &Device,
    kernel: Kernel<T>,
    rows: &[Reference<T>],
) -> Result<(), Error> {
    let lanes = operands(8 * size_of::<T>() as u32).concat();
    let (xs, len): (Vec<T>, _) =
        (lanes.iter().map(|&x| T::from_lane(x)).collect(), lanes.len() / 3);
    let (x, mut out) = (device.tensor([3, len], &xs)?, device.zeros([rows.len(), len])?);
    run!(device, kernel(&mut out, &x));
    let mut report = Report::default();
    for ((name, reference), found) in rows.iter().zip(out.to_vec()?.chunks(len)) {
        let wrong = (0..len).filter_map(|i| {
            let (a, b, c, found) = (xs[i], xs[len + i], xs[2 * len + i], found[i]);
            let expected = reference(a, b, c);
            (found != expected).then(|| format!("({a}, {b}, {c}) gives {found}, not {expected}"))
        });
        report.note(&format!("{} `{name}`", T::NAME), wrong);
    }
    Ok(())
}

fn integer<T: Integer + Tested>(device: &Device) -> Result<(), Error> {
    agree(device, |out, x| integer_ops::<T>(out, x), T::ROWS)
}

fn signed<T: Signed + Tested>(device: &Device) -> Result<(), Error> {
    agree(device, |out, x| signed_ops::<T>(out, x), T::SIGNED_ROWS)
}

checks! {
    fn of_i8(device) { integer::<i8>(device)?; signed::<i8>(device)? }
    fn of_i16(device) { integer::<i16>(device)?; signed::<i16>(device)? }
    fn of_i32(device) { integer::<i32>(device)?; signed::<i32>(device)? }
    fn of_i64(device) { integer::<i64>(device)?; signed::<i64>(device)? }
    fn of_u8(device) { integer::<u8>(device)? }
    fn of_u16(device) { integer::<u16>(device)? }
    fn of_u32(device) { integer::<u32>(device)? }
    fn of_u64(device) { integer::<u64>(device)? }

    fn of_bool(device) {
        let xs: Vec<bool> = (0..3 * 136).map(|i| i >> (i / 136) & 1 == 1).collect();
        let (x, mut out) = (device.tensor([3, 136], &xs)?, device.zeros([12, 136])?);
        run!(device, bool_ops(&mut out, &x, true));
        let expected = (0..12 * 136).map(|at| {
            let [a, b, c] = [0, 1, 2].map(|row| xs[row * 136 + at % 136]);
            let order = a.cmp(&b);
            [a & b, a | b, a ^ b, !a, a == b, a != b, order.is_lt(), order.is_le(), order.is_gt(), order.is_ge(), if a { b } else { c }, !a][at / 136]
        });
        Report::default().same("bool", &out.to_vec()?, &expected.collect::<Vec<_>>());
    }
}
