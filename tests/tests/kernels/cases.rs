//! Faults that users have met in the languages of similar tools, each with its right result.

use cutile_runtime::prelude::*;
use tests::on_both_devices;

type Results<T> = Tensor<T, 1>;

/// Stores `values` to the first elements of `out`.
#[tile_fn]
fn put<T: Element, const N: usize>(out: Band<T, S![1], 0>, values: [T; N]) {
    for (at, value) in values.into_iter().enumerate() {
        out.tile(at).store(Tile::splat(value));
    }
}

#[tile_kernel]
fn division(
    ints: Band<i32, S![1], 0>,
    floats: Band<f32, S![1], 0>,
    x: &Tensor<i32, 1>,
    y: &Tensor<f32, 1>,
) {
    let (a, b) = (x.at([0]), x.at([1]));
    put(ints, [-7 / 2, -7 % 2, a / b, a % b]);
    put(floats, [-5.0 % 3.0, y.at([0]) % y.at([1])]);
}

#[tile_kernel]
fn unsigned(out: Band<u32, S![1], 0>, greatest: Atomic<u32, 1>, byte: u8, big: u32) {
    put(out, [(200u8 / 3) as u32, (byte / 3) as u32, (big > 1) as u32, big >> 31, big.max(1)]);
    greatest.fetch_max([0], big);
}

#[tile_kernel]
fn saturation(out: Out<i32, S![4]>, x: &Tensor<f32, 1>) {
    out.store(x.load_like(&out) as i32);
}

#[tile_kernel]
fn nan_differs(out: Band<bool, S![1], 0>, wide: f32, narrow: bf16) {
    put(out, [wide != wide, narrow != narrow, f32::NAN != f32::NAN, bf16::NAN != bf16::NAN]);
}

#[tile_kernel]
fn short_circuit(out: Band<i32, S![1], 0>, n: i32, d: i32) {
    put(out, [(d != 0 && n / d > 1) as i32]);
    let _ = d != 0 && {
        out.tile(1).store(Tile::splat(1));
        true
    };
}

#[tile_kernel]
fn shadowing(out: Band<i32, S![1], 0>, a: i32, n: i32) {
    let mut r = a;
    for _ in 0..n {
        r = r + a;
        let r = r * r;
        let _ = r;
    }
    let in_for = r;
    let (mut r, mut left) = (a, n);
    while left > 0 {
        r = r + a;
        let r = r * r;
        left -= r.signum();
    }
    let in_while = r;
    let mut r = a;
    if n > 0 {
        r = r + a * n;
        let r = r * r;
        let _ = r;
    }
    put(out, [in_for, in_while, r]);
}

#[tile_kernel]
fn early_return(out: Out<i32, S![1]>) {
    if block_index()[0] >= 1 {
        return;
    }
    out.store(Tile::splat(1));
}

#[tile_kernel]
fn loops_that_store(nested: Band<i32, S![1], 0>, halved: Band<i32, S![1], 0>) {
    let mut i = 0;
    while i < 2 {
        let mut j = 0;
        while j < 3 {
            nested.tile(i * 3 + j).store(Tile::splat((10 * i + j) as i32));
            j += 1;
        }
        i += 1;
    }
    for i in 0..4 {
        halved.tile(i / 2).store(Tile::splat(i as i32));
    }
}

#[tile_kernel]
fn extremes(out: Band<f32, S![1], 0>, scanned: Out<f32, S![4]>, x: &Tensor<f32, 1>) {
    let tiles = x.tiles::<S![4]>().pad(Padding::NegInf);
    let greatest = |tile: usize| tiles.load([tile]).max::<0>().item();
    put(out, [greatest(0), tiles.load([0]).argmax::<0>().item() as f32, greatest(1), greatest(3)]);
    scanned.store(tiles.load([2]).scan::<0>(0.0, |left, _| left));
}

#[tile_kernel]
fn padded_with_infinity(out: Out<f8e4m3, S![4]>, x: &Tensor<f8e4m3, 1>) {
    out.store(x.tiles::<S![4]>().pad(Padding::NegInf).load([0]));
}
const PADDING_LINE: u32 = line!() - 2;

#[tile_kernel]
fn small_constant(out: Out<f8e4m3, S![1]>) {
    out.store(Tile::splat(1.07));
}

const OFFSET: f32 = 0.5;

mod h {
    use super::*;

    #[tile_fn]
    pub fn helper(a: Tile<f32, S![4]>) -> Tile<f32, S![4]> {
        a - 1.0
    }
}

#[tile_struct]
struct Running {
    m: Tile<f32, S![4]>,
}

#[tile_kernel]
fn everyday_forms(out: Out<f32, S![4]>, y: &Tensor<f32, 1>, n: i32) {
    let y = y.load_like(&out);
    let mut x = y * 2.0 + 2.0 * y;
    x += y;
    let mut p = Running { m: x };
    let shift = |tile: Tile<f32, S![4]>| tile + OFFSET;
    for i in (0..n).rev() {
        p.m = match i {
            0 => crate::cases::h::helper(p.m),
            1 => p.m * 2.0,
            _ => shift(p.m),
        };
    }
    out.store(p.m);
}

on_both_devices! {
    fn division_rounds_toward_zero(device) {
        let (mut ints, mut floats) = (device.zeros([4])?, device.zeros([2])?);
        let (x, y) = (device.tensor([2], &[-7, 2])?, device.tensor([2], &[-5.0, 3.0])?);
        division(&mut ints, &mut floats, &x, &y).launch(device)?;
        assert_eq!((ints.to_vec()?, floats.to_vec()?), (vec![-3, -1, -3, -1], vec![-2.0; 2]));
    }

    fn unsigned_numbers_are_unsigned_throughout(device) {
        let (mut out, mut greatest) = (device.zeros([5])?, device.full([1], 1)?);
        unsigned(&mut out, &mut greatest, 200, 1 << 31).launch(device)?;
        assert_eq!(out.to_vec()?, [66, 66, 1, 1, 1 << 31]);
        assert_eq!(greatest.to_vec()?, [2_147_483_648]);
    }

    fn a_cast_to_an_integer_saturates(device) {
        let mut out = device.full([3], 9)?;
        saturation(&mut out, &device.tensor([3], &[f32::NAN, 3e9, -3e9])?).launch(device)?;
        assert_eq!(out.to_vec()?, [0, i32::MAX, i32::MIN]);
    }

    fn nan_differs_from_itself(device) {
        let mut out = device.zeros([4])?;
        nan_differs(&mut out, f32::NAN, bf16::NAN).launch(device)?;
        assert_eq!(out.to_vec()?, [true; 4]);
    }

    fn the_right_of_a_false_and_does_not_run(device) {
        for (d, expected) in [(0, [0, 9]), (2, [1, 1])] {
            let mut out = device.full([2], 9)?;
            short_circuit(&mut out, 7, d).launch(device)?;
            assert_eq!(out.to_vec()?, expected);
        }
    }

    fn an_inner_let_is_another_variable(device) {
        let mut out = device.zeros([3])?;
        shadowing(&mut out, 3, 4).launch(device)?;
        assert_eq!(out.to_vec()?, [15; 3]);
    }

    fn return_ends_only_its_own_block(device) {
        let mut out = device.zeros([2])?;
        early_return(&mut out).launch(device)?;
        assert_eq!(out.to_vec()?, [1, 0]);
    }

    fn stores_in_loops_keep_their_order(device) {
        let shuffled = (0..20).map(|seed| Device::cpu_with(cutile_runtime::CpuOptions::new().shuffle(seed)));
        for device in shuffled.chain(std::iter::repeat_n(device.clone(), 20)) {
            let (mut nested, mut halved): (Results<i32>, Results<i32>) = (device.zeros([6])?, device.zeros([2])?);
            loops_that_store(&mut nested, &mut halved).launch(&device)?;
            assert_eq!((nested.to_vec()?, halved.to_vec()?), (vec![0, 1, 2, 10, 11, 12], vec![1, 3]));
        }
    }

    fn reductions_and_scans_add_nothing_of_their_own(device) {
        let x = [&[f32::NAN, 6.0, 8.0, 1.0][..], &[f32::NEG_INFINITY; 4], &[1.0, 2.0, 3.0, 4.0], &[-3.0, -2.0, -1.0]].concat();
        let (mut out, mut scanned) = (device.zeros([4])?, device.zeros([4])?);
        extremes(&mut out, &mut scanned, &device.tensor([15], &x)?).launch(device)?;
        assert_eq!(out.to_vec()?, [8.0, 2.0, f32::NEG_INFINITY, -1.0]);
        assert_eq!(scanned.to_vec()?, [1.0; 4]);
    }

    fn padding_that_the_type_lacks_is_an_error_on_its_line(device) {
        let launched = padded_with_infinity(&mut device.zeros([3])?, &device.zeros([3])?).launch(device);
        let message = launched.unwrap_err().to_string();
        assert!(message.contains("the padding is -inf, but must be a value of `f8e4m3`"), "{message}");
        assert!(message.contains(&format!("cases.rs:{PADDING_LINE}:")), "{message}");
    }

    fn a_small_float_constant_rounds_to_nearest(device) {
        let mut out = device.zeros([1])?;
        small_constant(&mut out).launch(device)?;
        assert_eq!(out.to_vec()?[0].to_f32(), 1.125);
    }

    fn everyday_forms_work(device) {
        let (mut out, y) = (device.zeros([4])?, [1.0, 2.0, 3.0, 4.0]);
        everyday_forms(&mut out, &device.tensor([4], &y)?, 3).launch(device)?;
        assert_eq!(out.to_vec()?, y.map(|y| (5.0 * y + 0.5) * 2.0 - 1.0));
    }
}
