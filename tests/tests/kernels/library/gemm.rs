use super::{Real, dot, expect, input};
use cutile_kernels::{self as kernels, Epilogue, Fusion, Gelu, GeluTanh, Identity, Relu, Silu};
use cutile_runtime::prelude::*;
use tests::{assert_close, on_both_devices};

/// `a × bᵀ`, where both have rows of `k`.
fn product(a: &[f64], b: &[f64], k: usize) -> Vec<f64> {
    a.chunks(k).flat_map(|row| b.chunks(k).map(move |column| dot(row, column))).collect()
}

/// Operands `a` of `[m, k]` and `b` of `[n, k]`, and `a × bᵀ`. Their rows repeat, so that a large product is
/// quick to check. The periods are primes, so no wrong index that a tile makes finds the right row.
fn repeating<T: Element>(
    device: &Device,
    [m, n, k]: [usize; 3],
    from: fn(f32) -> T,
    to: impl Fn(T) -> f64 + Copy,
) -> Result<([Tensor<T, 2>; 2], Vec<f64>), Error> {
    const PERIODS: [usize; 2] = [61, 67];
    let operand = |rows: usize, period: usize| {
        let once = Vec::from_iter(tests::random(period * k, period as u64).into_iter().map(from));
        let all = Vec::from_iter(once.iter().copied().cycle().take(rows * k));
        Ok::<_, Error>((device.tensor([rows, k], &all)?, Vec::from_iter(once.into_iter().map(to))))
    };
    let (a, left) = operand(m, PERIODS[0])?;
    let (b, right) = operand(n, PERIODS[1])?;
    let sums = product(&left, &right, k);
    let sum = |at: usize| sums[at / n % PERIODS[0] * PERIODS[1] + at % n % PERIODS[1]];
    Ok(([a, b], (0..m * n).map(sum).collect()))
}

/// Each operand is given as it lies, or as a transposed view of its transpose.
fn matmul<T: Real>(
    device: &Device,
    [m, n, k]: [usize; 3],
    [turn_a, turn_b]: [bool; 2],
) -> Result<(), Error> {
    let ((a, left), (b, right)) =
        (input::<T, 2>(device, [m, k], 1)?, input::<T, 2>(device, [n, k], 2)?);
    let (a_turned, b_turned) = (a.transpose().contiguous()?, b.transpose().contiguous()?);
    let (a, b) = (
        if turn_a { a_turned.transpose() } else { a.view() },
        if turn_b { b.transpose() } else { b_turned.view() },
    );
    let mut c = device.full([m, n], T::NAN)?;
    kernels::matmul(device, &mut c, &a, &b)?;
    expect(&c, product(&left, &right, k))
}

/// A product of a type that only `mma` computes with.
fn storage_only<T: Mma>(
    device: &Device,
    [m, n, k]: [usize; 3],
    from: fn(f32) -> T,
    to: fn(T) -> f32,
) -> Result<(), Error> {
    let ([a, b], sums) = repeating(device, [m, n, k], from, |value| to(value).into())?;
    let mut c = device.full([m, n], bf16::NAN)?;
    kernels::matmul_fused(device, &mut c, &a, &b.transpose(), Fusion::new().scale(0.25))?;
    expect(&c, sums.iter().map(|sum| sum * 0.25))?;
    kernels::matmul(device, &mut c, &a, &b.transpose().contiguous()?)?;
    expect(&c, sums)
}

fn fused(
    device: &Device,
    epilogue: impl Epilogue,
    reference: impl Fn(f64) -> f64,
    tolerance: f64,
) -> Result<(), Error> {
    let ((a, left), (b, right)) =
        (input::<bf16, 2>(device, [70, 24], 3)?, input::<bf16, 2>(device, [40, 24], 4)?);
    let ((bias, biases), mut c) =
        (input::<f32, 1>(device, [40], 5)?, device.full([70, 40], f32::NAN)?);
    let fusion = Fusion::new().scale(0.5).bias(&bias).epilogue(epilogue);
    kernels::matmul_fused(device, &mut c, &a, &b.transpose(), fusion)?;
    let expected = product(&left, &right, 24)
        .into_iter()
        .zip(biases.iter().cycle())
        .map(|(sum, bias)| reference(0.5 * sum + bias));
    assert_close(&c.to_vec()?, &expected.collect::<Vec<_>>(), tolerance);
    Ok(())
}

fn of_nan(device: &Device, epilogue: impl Epilogue) -> Result<f32, Error> {
    let (a, mut c) = (device.full([1, 1], bf16::NAN)?, device.zeros([1, 1])?);
    kernels::matmul_fused(device, &mut c, &a, &a, Fusion::new().epilogue(epilogue))?;
    Ok(c.to_vec()?[0])
}

/// The root mean square of how far `found` is from `expected`.
fn error(found: &[f32], expected: &[f64]) -> f64 {
    let squares =
        found.iter().zip(expected).map(|(&found, expected)| (f64::from(found) - expected).powi(2));
    (squares.sum::<f64>() / found.len() as f64).sqrt()
}

/// `a × bᵀ` by the library, and by one `f32` multiply-add for each term.
fn f32_products(device: &Device, a: &[f32], b: &[f32], k: usize) -> Result<[Vec<f32>; 2], Error> {
    let [m, n] = [a.len() / k, b.len() / k];
    let mut c = device.zeros([m, n])?;
    kernels::matmul(
        device,
        &mut c,
        &device.tensor([m, k], a)?,
        &device.tensor([n, k], b)?.transpose(),
    )?;
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).fold(0.0, |sum, (a, b)| a.mul_add(*b, sum));
    let plain = a.chunks(k).flat_map(|row| b.chunks(k).map(move |column| dot(row, column)));
    Ok([c.to_vec()?, plain.collect()])
}

/// `x · Φ(x)`, by the midpoint rule.
fn gelu(x: f64) -> f64 {
    let area: f64 = (0..2000)
        .map(|step| (-0.5 * (x * (f64::from(step) + 0.5) / 2000.0).powi(2)).exp() * x / 2000.0)
        .sum();
    x * (0.5 + area / std::f64::consts::TAU.sqrt())
}

on_both_devices! {
    fn products_match(device) {
        matmul::<f32>(device, [1, 1, 1], [false, false])?;
        matmul::<f32>(device, [129, 257, 65], [true, false])?;
        matmul::<f32>(device, [2500, 3001, 2], [false, true])?;
        matmul::<f16>(device, [129, 257, 65], [false, true])?;
        matmul::<bf16>(device, [3, 200, 520], [false, true])?;
        matmul::<bf16>(device, [104, 136, 72], [true, true])?;
        matmul::<bf16>(device, [1000, 1528, 8], [false, false])?;
    }

    // Large enough for each of the wide tilings on a GPU.
    fn large_products_match(device) {
        for shape @ [m, n, _] in [[1000, 1528, 512], [120, 33_000, 256], [2040, 2040, 256]] {
            let ([a, b], sums) = repeating(device, shape, bf16::from_f32, f64::from)?;
            let mut c = device.full([m, n], bf16::NAN)?;
            kernels::matmul(device, &mut c, &a, &b.transpose())?;
            expect(&c, sums)?;
        }
    }

    fn few_tiles_with_a_long_inner_axis_match(device) {
        for turned in [[false, true], [true, false]] {
            matmul::<bf16>(device, [72, 40, 6000], turned)?;
            matmul::<f16>(device, [8, 136, 4104], turned)?;
            matmul::<f16>(device, [200, 8, 4104], turned)?;
            matmul::<bf16>(device, [5, 7, 20_001], turned)?;
        }
        let ((a, left), (b, right)) = (input::<bf16, 3>(device, [2, 24, 8000], 6)?, input::<bf16, 3>(device, [2, 10, 8000], 7)?);
        let mut c = device.full([2, 24, 10], bf16::NAN)?;
        kernels::batched_matmul(device, &mut c, &a, &b.permute([0, 2, 1])?)?;
        expect(&c, left.chunks(24 * 8000).zip(right.chunks(10 * 8000)).flat_map(|(a, b)| product(a, b, 8000)))?;
    }

    fn products_with_a_vector_match(device) {
        for turned in [[false, true], [true, false]] {
            matmul::<bf16>(device, [1, 304, 576], turned)?;
            matmul::<f32>(device, [70, 1, 33], turned)?;
            matmul::<f16>(device, [1, 3, 30_001], turned)?;
            matmul::<f32>(device, [131, 1, 1101], turned)?;
            matmul::<bf16>(device, [1, 136, 1024], turned)?;
            matmul::<bf16>(device, [1, 40, 576], turned)?;
        }
        storage_only(device, [1, 70, 144], f8e4m3::from_f32, f8e4m3::to_f32)?;
        storage_only(device, [70, 1, 144], tf32::from_f32, tf32::to_f32)?;
    }

    // The small ones are gathered, and the operands of the last are copied.
    fn unaligned_operands_match(device) {
        for turned in [[false, false], [true, true]] {
            matmul::<bf16>(device, [5, 301, 99], turned)?;
            matmul::<bf16>(device, [301, 5, 99], turned)?;
            matmul::<f16>(device, [67, 75, 3], turned)?;
        }
        matmul::<bf16>(device, [259, 603, 101], [true, true])?;
        storage_only(device, [67, 75, 45], f8e4m3::from_f32, f8e4m3::to_f32)?;
        storage_only(device, [67, 75, 45], tf32::from_f32, tf32::to_f32)?;
    }

    // Large enough for both operands to be copied, and checked by the sums of its rows.
    fn a_large_f32_product_matches(device) {
        let [m, n, k] = [1800, 1801, 257];
        let ((a, left), (b, right)) = (input::<f32, 2>(device, [k, m], 1)?, input::<f32, 2>(device, [k, n], 2)?);
        let mut c = device.full([m, n], f32::NAN)?;
        kernels::matmul(device, &mut c, &a.transpose(), &b)?;
        let totals = Vec::from_iter(right.chunks(n).map(|row| row.iter().sum::<f64>()));
        let expected = Vec::from_iter((0..m).map(|i| dot(left.iter().skip(i).step_by(m), &totals)));
        let found = Vec::from_iter(c.to_vec()?.chunks(n).map(|row| row.iter().copied().map(f64::from).sum::<f64>()));
        assert_close(&found, &expected, 1e-3);
    }

    fn a_fusion_is_applied_once_whatever_form_the_product_takes(device) {
        for [m, n, k] in [[1, 50, 64], [50, 1, 64], [24, 40, 6000], [9, 35, 77]] {
            let ((a, left), (b, right)) = (input::<bf16, 2>(device, [m, k], 1)?, input::<bf16, 2>(device, [n, k], 2)?);
            let ((bias, biases), mut c) = (input::<f32, 1>(device, [n], 3)?, device.full([m, n], bf16::NAN)?);
            kernels::matmul_fused(device, &mut c, &a, &b.transpose(), Fusion::new().scale(0.5).bias(&bias).epilogue(Relu))?;
            let sums = product(&left, &right, k);
            expect(&c, sums.iter().zip(biases.iter().cycle()).map(|(sum, bias)| (0.5 * sum + bias).max(0.0)))?;
        }
    }

    // Terms of one sign show a rounding that leans one way.
    fn f32_products_are_as_accurate_as_a_plain_sum(device) {
        for [m, n, k] in [[200, 150, 64], [200, 150, 128], [130, 140, 1001], [9, 200, 256], [200, 9, 256], [20, 30, 20_000]] {
            for offset in [0.0, 1.0] {
                let values = |len, seed| Vec::from_iter(tests::random(len, seed).into_iter().map(|x| (x + offset) / 3.0));
                let (a, b) = (values(m * k, 1), values(n * k, 2));
                let wide = |values: &[f32]| Vec::from_iter(values.iter().map(|&value| f64::from(value)));
                let exact = product(&wide(&a), &wide(&b), k);
                let [ours, plain] = f32_products(device, &a, &b, k)?.map(|found| error(&found, &exact));
                assert!(ours <= plain, "{m} × {n} × {k}, offset {offset}: {ours:e} against {plain:e}");
            }
        }
    }

    fn f32_products_keep_infinities_and_the_ends_of_the_range(device) {
        let k = 256;
        let odd = 1.0 + f32::EPSILON;
        let specials = [f32::INFINITY, f32::NEG_INFINITY, f32::NAN, f32::MAX, 1e-40, 1e-45, f32::MIN_POSITIVE * odd, 2f32.powi(-112) * odd, 2f32.powi(-103) * odd];
        // Each row has one term, so every sum is exact.
        let with_one_term = |terms: &[f32], rows: usize| Vec::from_iter((0..rows * k).map(|at| if at % k == 77 { terms[at / k % terms.len()] } else { 0.0 }));
        let plain_numbers = with_one_term(&[1.0, -0.5, 0.0, 2f32.powi(100)], 100);
        for special in specials {
            let with_special = with_one_term(&[special, 3.0], 70);
            for (a, b) in [(&with_special, &plain_numbers), (&plain_numbers, &with_special)] {
                let [ours, plain] = f32_products(device, a, b, k)?;
                let is_same = |(ours, plain): (&f32, &f32)| ours == plain || (ours.is_nan() && plain.is_nan());
                assert!(ours.iter().zip(&plain).all(is_same), "{special:e}");
            }
        }
    }

    // These take tiles of 128 × 192 on Hopper.
    fn uneven_tiles_match(device) {
        for [m, n] in [[1000, 3000], [8400, 375]] {
            let ([a, b], sums) = repeating(device, [m, n, 256], bf16::from_f32, f64::from)?;
            let ((bias, biases), mut c) = (input::<bf16, 1>(device, [n], 3)?, device.full([m, n], bf16::NAN)?);
            kernels::matmul_fused(device, &mut c, &a, &b.transpose(), Fusion::new().scale(2.0).bias(&bias).epilogue(Relu))?;
            expect(&c, sums.iter().zip(biases.iter().cycle()).map(|(sum, bias)| (2.0 * sum + bias).max(0.0)))?;
            let (bias, biases) = input::<f32, 1>(device, [n], 3)?;
            kernels::matmul_fused(device, &mut c, &a, &b.transpose(), Fusion::new().scale(2.0).bias(&bias).epilogue(Relu))?;
            expect(&c, sums.iter().zip(biases.iter().cycle()).map(|(sum, bias)| (2.0 * sum + bias).max(0.0)))?;
            kernels::matmul(device, &mut c, &a, &b.transpose())?;
            expect(&c, sums)?;
        }
    }

    fn epilogues_match(device) {
        fused(device, Identity, |x| x, 1e-5)?;
        fused(device, Relu, |x| x.max(0.0), 1e-5)?;
        fused(device, Silu, |x| x / (1.0 + (-x).exp()), 1e-5)?;
        fused(device, Gelu, gelu, 1e-5)?;
        fused(device, GeluTanh, gelu, 2e-3)?;
    }

    fn every_epilogue_keeps_a_nan(device) {
        assert!(of_nan(device, Identity)?.is_nan() && of_nan(device, Relu)?.is_nan() && of_nan(device, Silu)?.is_nan());
        assert!(of_nan(device, Gelu)?.is_nan() && of_nan(device, GeluTanh)?.is_nan());
    }

    fn batches_match(device) {
        let ((a, left), (b, right)) = (input::<bf16, 3>(device, [3, 70, 40], 6)?, input::<bf16, 3>(device, [3, 50, 40], 7)?);
        let mut c = device.full([3, 70, 50], f32::NAN)?;
        kernels::batched_matmul(device, &mut c, &a, &b.permute([0, 2, 1])?)?;
        expect(&c, left.chunks(70 * 40).zip(right.chunks(50 * 40)).flat_map(|(a, b)| product(a, b, 40)))?;
    }

    // With so many, each block of the last takes several tiles of the inner axis.
    fn batches_of_products_with_a_vector_match(device) {
        for [batches, n, k] in [[3, 70, 40], [3, 131, 1057], [40, 72, 1100]] {
            let (a, left) = input::<bf16, 3>(device, [batches, 1, k], 6)?;
            let (b, right) = input::<bf16, 3>(device, [batches, n, k], 7)?;
            let mut c = device.full([batches, 1, n], f32::NAN)?;
            kernels::batched_matmul(device, &mut c, &a, &b.permute([0, 2, 1])?.contiguous()?)?;
            expect(&c, left.chunks(k).zip(right.chunks(n * k)).flat_map(|(a, b)| product(a, b, k)))?;
        }
    }

    // Each shape takes another tiling on a GPU.
    fn eight_bit_and_tf32_products_match(device) {
        for shape in [[3, 70, 144], [130, 70, 144], [1000, 1528, 144], [2040, 2040, 144]] {
            storage_only(device, shape, f8e4m3::from_f32, f8e4m3::to_f32)?;
            storage_only(device, shape, tf32::from_f32, tf32::to_f32)?;
        }
    }

    fn an_empty_sum_is_zero(device) {
        let (a, b, mut c) = (device.zeros::<bf16, 2>([3, 0])?, device.zeros([0, 2])?, device.full([3, 2], 1.0f32)?);
        kernels::matmul(device, &mut c, &a, &b)?;
        assert_eq!(c.to_vec()?, [0.0; 6]);
    }
}
