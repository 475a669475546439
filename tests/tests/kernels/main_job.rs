//! saxpy, softmax and GEMM against `f64` references.

use cutile_runtime::prelude::*;
use tests::{assert_close, disassemble, on_both_devices, random};

/// The line of `saxpy`'s `fn`.
pub const SAXPY_LINE: u32 = line!() + 3;

#[tile_kernel]
pub fn saxpy<const B: usize>(y: Out<f32, S![B]>, a: f32, x: &Tensor<f32, 1>) {
    y.store(a * x.load_like(&y) + y.load());
}

#[tile_fn]
fn softmax_rows<const R: usize, const N: usize>(t: Tile<f32, S![R, N]>) -> Tile<f32, S![R, N]> {
    let e = (t - t.max::<1>()).exp();
    e / e.sum::<1>()
}

#[tile_kernel]
pub fn softmax<const R: usize, const N: usize>(y: Out<f32, S![R, N]>, x: &Tensor<f32, 2>) {
    let rows = x.tiles::<S![R, N]>().pad(Padding::NegInf);
    y.store(softmax_rows(rows.load(y.index())));
}

#[tile_kernel(occupancy = 1)]
pub fn gemm<const M: usize, const N: usize, const K: usize>(
    c: Out<f32, S![M, N]>,
    a: &Tensor<bf16, 2>,
    b: &Tensor<bf16, 2>,
) {
    let (a, b) = (a.tiles::<S![M, K]>(), b.tiles::<S![K, N]>());
    let [i, j] = c.index();
    let mut acc = Tile::zeros();
    for k in 0..a.count(1) {
        acc = a.load([i, k]).mma(b.load([k, j]), acc);
    }
    c.store(acc);
}

#[tile_kernel]
pub fn persistent_gemm<const M: usize, const N: usize, const K: usize>(
    c: Dealt<f32, S![M, N]>,
    a: &Tensor<bf16, 2>,
    b: &Tensor<bf16, 2>,
) {
    let (a, b) = (a.tiles::<S![M, K]>(), b.tiles::<S![K, N]>());
    for out in c {
        let [i, j] = out.index();
        let mut acc = Tile::zeros();
        for k in 0..a.count(1) {
            acc = a.load([i, k]).mma(b.load([k, j]), acc);
        }
        out.store(acc);
    }
}

on_both_devices! {
    fn saxpy_matches_the_reference(device) {
        for len in [1, 1000, 4096, 100_003] {
            let (xs, ys) = (random(len, 1), random(len, 2));
            let (x, mut y) = (device.tensor([len], &xs)?, device.tensor([len], &ys)?);
            saxpy::<256>(&mut y, 1.5, &x).launch(device)?;
            let expected: Vec<f64> = xs.iter().zip(&ys).map(|(&x, &y)| 1.5 * f64::from(x) + f64::from(y)).collect();
            assert_close(&y.to_vec()?, &expected, 1e-6);
        }
    }

    fn softmax_matches_the_reference(device) {
        for [rows, columns] in [[1, 1], [3, 1000], [129, 257], [8, 1024]] {
            let xs: Vec<f32> = random(rows * columns, 3).iter().map(|x| x * 8.0).collect();
            let (x, mut y) = (device.tensor([rows, columns], &xs)?, device.full([rows, columns], f32::NAN)?);
            softmax::<2, 1024>(&mut y, &x).launch(device)?;
            let expected = xs.chunks(columns).flat_map(|row| {
                let total: f64 = row.iter().map(|&x| f64::from(x).exp()).sum();
                row.iter().map(move |&x| f64::from(x).exp() / total)
            });
            let ratios: Vec<f64> = y.to_vec()?.into_iter().zip(expected).map(|(y, expected)| f64::from(y) / expected).collect();
            assert_close(&ratios, &vec![1.0; rows * columns], 1e-5);
        }
    }

    fn gemm_matches_the_reference(device) {
        for [m, n, k] in [[1, 1, 1], [129, 257, 65], [128, 192, 256], [1000, 72, 40], [5, 3, 0]] {
            let matrix = |len, seed| random(len, seed).into_iter().map(bf16::from_f32).collect::<Vec<_>>();
            let (left, right) = (matrix(m * k, 4), matrix(k * n, 5));
            let entry = |at: usize| (0..k).map(|l| left[at / n * k + l].to_f64() * right[l * n + at % n].to_f64()).sum();
            let expected: Vec<f64> = (0..m * n).map(entry).collect();
            let (a, b) = (device.tensor([m, k], &left)?, device.tensor([k, n], &right)?);

            let mut c = device.full([m, n], f32::NAN)?;
            gemm::<64, 64, 32>(&mut c, &a, &b).launch(device)?;
            assert_close(&c.to_vec()?, &expected, 1e-4);
            let mut c = device.full([m, n], f32::NAN)?;
            persistent_gemm::<64, 64, 32>(&mut c, &a, &b).grid([3, 1, 1]).launch(device)?;
            assert_close(&c.to_vec()?, &expected, 1e-4);
        }
    }
}

#[test]
fn they_compile_for_each_architecture() -> Result<(), Error> {
    let device = Device::cpu();
    let (x, mut y) = (device.zeros([1000])?, device.zeros([1000])?);
    let (a, mut c, rows) =
        (device.zeros([256, 256])?, device.zeros([256, 256])?, device.zeros([256, 256])?);
    for arch in ["sm_80", "sm_90", "sm_100", "sm_120"] {
        let compiled = [
            saxpy::<256>(&mut y, 2.0, &x).compile_for(arch)?,
            softmax::<2, 256>(&mut c, &rows).compile_for(arch)?,
            gemm::<64, 64, 32>(&mut c, &a, &a).compile_for(arch)?,
        ];
        for compiled in compiled {
            assert_eq!(compiled.arch().to_string(), arch);
            assert!(compiled.cubin().starts_with(b"\x7fELF"));
            assert!(compiled.symbol().starts_with("_ZN7kernels8main_job"), "{}", compiled.symbol());
        }
    }
    Ok(())
}

#[test]
fn each_op_of_saxpy_is_at_its_own_line_and_column() -> Result<(), Error> {
    let device = Device::cpu();
    let (x, mut y) = (device.zeros([1000])?, device.zeros([1000])?);
    // This GPU has no dependent launch, whose ops are at the line of the `fn`.
    let text = disassemble(&saxpy::<256>(&mut y, 2.0, &x).bytecode_for("sm_89")?);
    let defined = |name: &str| {
        text.lines().find_map(|line| line.strip_prefix(&format!("#{name} = "))).unwrap()
    };
    let place = |line: &str| {
        let scoped = defined(line.rsplit_once("loc(#").unwrap().1.trim_end_matches(')'));
        defined(scoped.split('#').nth(2).unwrap().split(' ').next().unwrap()).to_owned()
    };
    let places =
        |op: &str| text.lines().filter(|line| line.contains(op)).map(place).collect::<Vec<_>>();
    let at = |line: u32, column: usize| format!("loc({:?}:{line}:{column})", file!());
    let body = include_str!("main_job.rs").lines().nth(SAXPY_LINE as usize).unwrap();
    let token = |token: &str| at(SAXPY_LINE + 1, body.find(token).unwrap() + 1);

    assert_eq!(places("= load_view_tko"), [token("load_like"), token("load()")]);
    assert_eq!(places("= broadcast"), [token("*")]);
    assert_eq!(places("= fma"), [token("+")]);
    assert_eq!(places("= store_view_tko"), [token("store")]);
    assert_eq!(places("} loc("), [at(SAXPY_LINE, "pub f".len())]);
    Ok(())
}
