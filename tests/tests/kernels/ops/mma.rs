//! Matrix products. Operands are small whole numbers, so that every type and order gives one result.

use super::{
    harness::{Report, failure},
    reference::{make_all, values, whole_numbers},
};
use cutile_runtime::{ScaledMma, prelude::*};

#[tile_kernel]
fn product<T: Mma<A, U>, U: Element, A: Number>(
    c: Out<A, S![64, 32]>,
    a: &Tensor<T, 2>,
    b: &Tensor<U, 2>,
) {
    let (a, b) = (a.tiles::<S![64, 32]>().load([0, 0]), b.tiles::<S![32, 32]>().load([0, 0]));
    c.store(a.mma(b, c.load()));
}

#[tile_kernel]
fn fast_product(c: Out<f32, S![64, 32]>, a: &Tensor<f8e4m3, 2>, b: &Tensor<f8e4m3, 2>) {
    let (a, b) = (a.tiles::<S![64, 32]>().load([0, 0]), b.tiles::<S![32, 32]>().load([0, 0]));
    c.store(a.mma_fast(b, c.load()));
}

#[tile_kernel]
fn batched<T: Mma<A>, A: Number>(c: Out<A, S![2, 16, 8]>, a: &Tensor<T, 3>, b: &Tensor<T, 3>) {
    let [batch, _, _] = c.index();
    let a = a.tiles::<S![2, 16, 32]>().load([batch, 0, 0]);
    c.store(a.mma(b.tiles::<S![2, 32, 8]>().load([batch, 0, 0]), c.load()));
}

/// A matrix times a vector, and an outer product: smaller than any tensor core's shape.
#[tile_kernel]
fn thin(c: Out<f32, S![4, 2]>, a: &Tensor<f16, 2>) {
    let a = a.tiles::<S![4, 2]>().load([0, 0]);
    let (column, row) = (a.extract::<S![4, 1]>([0, 0]), a.extract::<S![1, 2]>([1, 0]));
    let summed: Tile<f32, S![4, 1]> = a.mma(row.transpose(), Tile::zeros());
    c.store(column.mma(row, summed.broadcast()));
}

#[tile_kernel]
fn scaled<T: ScaledMma<F>, F: Element, const G: usize>(
    c: Out<f32, S![128, 128]>,
    a: &Tensor<f32, 2>,
    b: &Tensor<f32, 2>,
    scales: &Tensor<F, 2>,
) {
    let (a, b) = (a.load_like(&c) as T, b.load_like(&c) as T);
    let left = scales.tiles::<S![128, G]>().load([0, 0]);
    let right = scales.transpose().tiles::<S![G, 128]>().load([0, 1]);
    c.store(a.mma_scaled(left, b, right, c.load()));
}

/// One expert's product in a mixture: the rows of `a` are picked by number.
#[tile_kernel]
fn picked(
    c: Out<f32, S![64, 64]>,
    a: &Tensor<bf16, 2>,
    b: &Tensor<bf16, 2>,
    rows: &Tensor<i32, 1>,
) {
    let ([i, j], a, b) = (c.index(), a.tiles::<S![64, 128]>(), b.tiles::<S![128, 64]>());
    let (rows, mut sum) = (rows.tiles::<S![64]>().load([i]), Tile::zeros());
    for k in 0..a.count(1) {
        sum = a.load_rows(rows, k).mma(b.load([k, j]), sum);
    }
    c.store(sum);
}

/// As [`picked`], in a loop over a block's tiles.
#[tile_kernel]
fn picked_and_dealt(c: Dealt<f32, S![64, 64]>, a: &Tensor<bf16, 2>, rows: &Tensor<i32, 1>) {
    for out in c {
        let rows = rows.tiles::<S![64]>().load([out.index()[0]]);
        let mut sum = Tile::zeros();
        for k in 0..a.tiles::<S![64, 32]>().count(1) {
            let picked = a.tiles::<S![64, 32]>().load_rows(rows, k);
            sum = picked.mma(a.tiles::<S![32, 64]>().load([k, 0]), sum);
        }
        out.store(sum);
    }
}

/// `c += a × b`, for a result that `tileiras` would not give to tensor cores.
#[tile_kernel]
fn small<T: Mma<A, T>, A: Number, const M: usize, const N: usize>(
    c: Out<A, S![M, N]>,
    a: &Tensor<T, 2>,
    b: &Tensor<T, 2>,
) {
    let [i, j] = c.index();
    let mut sum = c.load();
    for k in 0..a.tiles::<S![M, 128]>().count(1) {
        sum = a.tiles::<S![M, 128]>().load([i, k]).mma(b.tiles::<S![128, N]>().load([k, j]), sum);
    }
    c.store(sum);
}

/// The running sums down the columns of `a × a`, by a scan or `THROUGH_MEMORY` first.
#[tile_kernel]
fn scanned<const THROUGH_MEMORY: bool>(c: Out<f32, S![64, 64]>, a: &Tensor<bf16, 2>) {
    let a = a.load_like(&c);
    let mut square = a.mma(a, Tile::zeros());
    if THROUGH_MEMORY {
        c.store(square);
        square = c.load();
    }
    c.store(square.cumsum::<0>());
}

/// `times · (a × a)` by a `while`, or once with its lower half cleared, in a cluster.
#[tile_kernel(ctas = 2)]
fn clustered<const LOOPS: bool>(c: Out<f32, S![64, 64]>, a: &Tensor<f16, 2>, mut times: usize) {
    let (a, mut sum) = (a.load_like(&c), Tile::<f32, S![64, 64]>::zeros());
    if LOOPS {
        while times > 0 {
            (sum, times) = (a.mma(a, sum), times - 1);
        }
    } else {
        sum = a.mma(a, sum).insert([1, 0], Tile::<f32, S![32, 64]>::zeros());
    }
    c.store(sum);
}

/// `c = 2 · (a × b + c)`, which keeps its sums in `c`.
#[tile_kernel]
fn summed_in_memory(c: Band<f32, S![64, 32], 1>, a: &Tensor<f16, 2>, b: &Tensor<f16, 2>) {
    let (a, b) = (a.tiles::<S![64, 32]>(), b.tiles::<S![32, 32]>());
    for j in 0..c.count() {
        let (out, [i, _]) = (c.tile(j), c.index());
        for k in 0..a.count(1) {
            out.store(a.load([i, k]).mma(b.load([k, j]), out.load()));
        }
        out.store(out.load() * 2.0);
    }
}

/// `a × b + c`, for each matrix of a batch.
fn reference([m, k, n]: [usize; 3], a: &[f64], b: &[f64], c: &[f64]) -> Vec<f64> {
    let entry = |at: usize| {
        let (row, batch) = (at / n, at / n / m);
        (0..k).fold(c[at], |sum, l| sum + a[row * k + l] * b[(batch * k + l) * n + at % n])
    };
    (0..c.len()).map(entry).collect()
}

fn matrix<T: Element, const R: usize>(
    device: &Device,
    shape: [usize; R],
    seed: u64,
) -> Result<Tensor<T, R>, Error> {
    // An unsigned type reads the negative ones as large.
    device.tensor(shape, &make_all(&whole_numbers(shape.iter().product(), -4..5, seed)))
}

type Kernel<T, U, A, const R: usize> =
    for<'a> fn(&'a mut Tensor<A, R>, &'a Tensor<T, R>, &'a Tensor<U, R>) -> Launch<'a>;

fn multiplies<T: Element, U: Element, A: Element, const R: usize>(
    device: &Device,
    kernel: Kernel<T, U, A, R>,
    [left, right, sum]: [[usize; R]; 3],
) -> Result<(), Error> {
    let (a, b, mut c) =
        (matrix(device, left, 1)?, matrix(device, right, 2)?, matrix(device, sum, 3)?);
    let sizes = [left[R - 2], left[R - 1], right[R - 1]];
    let expected = reference(sizes, &values(&a), &values(&b), &values(&c));
    run!(device, kernel(&mut c, &a, &b));
    let name = format!("{} by {} into {}", T::NAME, U::NAME, A::NAME);
    Report::default().same(&name, &values(&c), &expected);
    Ok(())
}

const RAGGED: [[usize; 2]; 3] = [[61, 29], [29, 30], [61, 30]];
const BATCHES: [[usize; 3]; 3] = [[3, 16, 32], [3, 32, 8], [3, 16, 8]];

fn plain<T: Mma<A, U>, U: Element, A: Number>(device: &Device) -> Result<(), Error> {
    multiplies(device, |c, a, b| product::<T, U, A>(c, a, b), RAGGED)
}

fn block_scaled<T: ScaledMma<F>, F: Element, const G: usize>(device: &Device) -> Result<(), Error> {
    let (a, b) =
        (matrix::<f32, 2>(device, [128, 128], 1)?, matrix::<f32, 2>(device, [128, 128], 2)?);
    let factors: Vec<f64> = whole_numbers(256 * G, -2..3, 3).into_iter().map(f64::exp2).collect();
    let (scales, mut c) =
        (device.tensor([256, G], &make_all::<F>(&factors))?, device.full([128, 128], 1.0)?);
    run!(device, scaled::<T, F, G>(&mut c, &a, &b, &scales));
    let (mut a, mut b) = (values(&a), values(&b));
    for at in 0..128 * 128 {
        let (row, column) = (at / 128, at % 128);
        a[at] *= factors[row * G + column * G / 128];
        b[at] *= factors[(128 + column) * G + row * G / 128];
    }
    Report::default().same(T::NAME, &values(&c), &reference([128; 3], &a, &b, &[1.0; 128 * 128]));
    Ok(())
}

checks! {
    fn small_results(device) {
        let shapes = [[24, 256], [256, 80], [24, 80]];
        multiplies(device, small::<bf16, f32, 16, 16>, shapes)?;
        multiplies(device, small::<f16, f32, 1, 64>, shapes)?;
        multiplies(device, small::<tf32, f32, 4, 32>, shapes)?;
        multiplies(device, small::<i8, i32, 32, 2>, shapes)?;
    }

    fn a_bad_row_stops_its_tile_of_a_product(device) {
        let a = device.full([64, 64], bf16::ONE)?;
        let mut rows = vec![0; 192];
        let mut c = device.zeros([192, 64])?;
        run!(device, picked_and_dealt(&mut c, &a, &device.tensor([192], &rows)?).grid([1, 1, 1]));
        assert_eq!(c.to_vec()?, [64.0; 192 * 64]);

        rows[70] = 64;
        c.fill(-1.0)?;
        let rows = device.tensor([192], &rows)?;
        let error = failure(device, picked_and_dealt(&mut c, &a, &rows).grid([1, 1, 1]));
        assert!(error.contains("row out of bounds along axis 0 of `a`"), "{error}");
        assert_eq!(c.narrow(0, 0..64)?.to_vec()?, [64.0; 64 * 64]);
        assert_eq!(c.narrow(0, 64..128)?.to_vec()?, [-1.0; 64 * 64]);
    }

    fn of_16_bit_floats(device) {
        plain::<f16, f16, f32>(device)?;
        plain::<f16, f16, f16>(device)?;
        plain::<bf16, bf16, f32>(device)?;
    }

    fn of_wide_floats(device) {
        plain::<tf32, tf32, f32>(device)?;
        plain::<f32, f32, f32>(device)?;
        plain::<f64, f64, f64>(device)?;
    }

    fn of_8_bit_floats(device) {
        plain::<f8e4m3, f8e4m3, f32>(device)?;
        plain::<f8e4m3, f8e4m3, f16>(device)?;
        plain::<f8e5m2, f8e5m2, f32>(device)?;
        plain::<f8e5m2, f8e5m2, f16>(device)?;
        multiplies(device, fast_product, RAGGED)?;
    }

    fn of_integers(device) {
        plain::<i8, i8, i32>(device)?;
        plain::<u8, u8, i32>(device)?;
        plain::<i8, u8, i32>(device)?;
        plain::<u8, i8, i32>(device)?;
    }

    fn of_batches(device) {
        multiplies(device, batched::<bf16, f32>, BATCHES)?;
        multiplies(device, batched::<i8, i32>, BATCHES)?;
    }

    fn of_picked_rows(device) {
        let (a, b) = (matrix::<bf16, 2>(device, [256, 256], 1)?, matrix::<bf16, 2>(device, [256, 256], 2)?);
        let (rows, mut c) = (Vec::from_iter((0..256).map(|i| i * 37 % 101)), device.zeros([256, 256])?);
        run!(device, picked(&mut c, &a, &b, &device.tensor([256], &rows)?));
        let a = values(&a);
        let a = Vec::from_iter(rows.iter().flat_map(|&row| &a[row as usize * 256..][..256]).copied());
        assert_eq!(values(&c), reference([256; 3], &a, &values(&b), &vec![0.0; 256 * 256]));
    }

    fn scanned_at_once_or_after_a_trip_through_memory(device) {
        let (a, mut c) = (matrix::<bf16, 2>(device, [64, 64], 1)?, device.zeros([64, 64])?);
        run!(device, scanned::<true>(&mut c, &a));
        let mut expected = reference([64; 3], &values(&a), &values(&a), &[0.0; 64 * 64]);
        (64..64 * 64).for_each(|at| expected[at] += expected[at - 64]);
        assert_eq!(values(&c), expected);
        device.fill(&mut c, 0.0)?;
        run!(device, scanned::<false>(&mut c, &a));
        assert_eq!(values(&c), expected);
    }

    fn in_forms_that_a_cluster_cannot_take(device) {
        let (a, mut c) = (matrix::<f16, 2>(device, [64, 64], 1)?, device.zeros([64, 64])?);
        let mut square = reference([64; 3], &values(&a), &values(&a), &[0.0; 64 * 64]);
        run!(device, clustered::<true>(&mut c, &a, 3));
        assert_eq!(values(&c), Vec::from_iter(square.iter().map(|x| 3.0 * x)));
        run!(device, clustered::<false>(&mut c, &a, 3));
        square[32 * 64..].fill(0.0);
        assert_eq!(values(&c), square);
    }

    fn whose_sums_stay_in_memory(device) {
        let (a, b) = (matrix::<f16, 2>(device, [128, 128], 1)?, matrix::<f16, 2>(device, [128, 128], 2)?);
        let mut c = device.zeros([128, 128])?;
        run!(device, summed_in_memory(&mut c, &a, &b));
        let once = reference([128; 3], &values(&a), &values(&b), &[0.0; 128 * 128]);
        assert_eq!(values(&c), Vec::from_iter(once.iter().map(|x| 2.0 * x)));
    }

    fn of_vectors(device) {
        let (a, mut c) = (matrix::<f16, 2>(device, [4, 2], 4)?, device.zeros([4, 2])?);
        run!(device, thin(&mut c, &a));
        let a = values(&a);
        let entry = |at: usize| a[at & !1] * a[2] + a[at | 1] * a[3] + a[at & !1] * a[2 + at % 2];
        assert_eq!(values(&c), (0..8).map(entry).collect::<Vec<_>>());
    }

    blackwell:

    fn scaled_8_bit_floats(device) {
        block_scaled::<f8e4m3, f8e8m0, 4>(device)?;
        block_scaled::<f8e5m2, f8e8m0, 4>(device)?;
    }

    fn scaled_4_bit_floats(device) {
        block_scaled::<f4e2m1, f8e8m0, 4>(device)?;
        block_scaled::<f4e2m1, f8e4m3, 8>(device)?;
    }
}

#[tile_kernel]
fn looped<T: Mma<A>, A: Number>(c: Out<A, S![32, 32]>, a: &Tensor<T, 2>) {
    let (a, [i, j], mut sum) = (a.tiles::<S![32, 32]>(), c.index(), Tile::zeros());
    for k in 0..a.count(1) {
        sum = a.load([i, k]).mma(a.load([k, j]), sum);
    }
    c.store(sum);
}

#[test]
fn a_loop_of_products_compiles_for_gpus_with_no_tma() -> Result<(), Error> {
    fn compile<T: Mma<A>, A: Number>(arch: &str) -> Result<(), Error> {
        let (a, mut c) = (Device::cpu().zeros([64; 2])?, Device::cpu().zeros([64; 2])?);
        assert!(looped::<T, A>(&mut c, &a).compile_for(arch)?.cubin().starts_with(b"\x7fELF"));
        Ok(())
    }
    compile::<tf32, f32>("sm_80")?;
    compile::<tf32, f32>("sm_89")?;
    compile::<f8e4m3, f32>("sm_89")?;
    compile::<f16, f16>("sm_80")?;
    compile::<f64, f64>("sm_80")?;
    compile::<i8, i32>("sm_80")
}

#[tile_kernel]
fn squared<T: Mma, const N: usize, const FAST: bool>(c: Out<f32, S![128, N]>, a: &Tensor<T, 2>) {
    let (a, b) = (a.tiles::<S![128, 64]>().load([0, 0]), a.tiles::<S![64, N]>().load([0, 0]));
    c.store(if FAST { a.mma_fast(b, c.load()) } else { a.mma(b, c.load()) });
}

#[test]
fn sums_that_would_spill_from_four_warps_get_eight() -> Result<(), Error> {
    fn gets_eight<T: Mma, const N: usize, const FAST: bool>() -> Result<bool, Error> {
        let (a, mut c) = (Device::cpu().zeros([256; 2])?, Device::cpu().zeros([256; 2])?);
        Ok(squared::<T, N, FAST>(&mut c, &a).ir()?.to_string().contains("worker_warps = 8"))
    }
    assert!(gets_eight::<bf16, 256, false>()? && !gets_eight::<bf16, 128, false>()?);
    assert!(gets_eight::<f8e4m3, 128, false>()? && !gets_eight::<f8e4m3, 128, true>()?);
    Ok(())
}
