use super::{Real, dot, expect, input, softmax};
use cutile_kernels as kernels;
use cutile_runtime::{Bundle, CpuOptions, prelude::*};
use tests::{assert_close, on_both_devices};

fn normalized(row: &[f64], weight: &[f64]) -> Vec<f64> {
    let root = (dot(row, row) / row.len() as f64 + 1e-5).sqrt();
    row.iter().zip(weight).map(|(x, weight)| x / root * weight).collect()
}

fn centred(row: &[f64]) -> Vec<f64> {
    let mean = row.iter().sum::<f64>() / row.len() as f64;
    row.iter().map(|x| x - mean).collect()
}

/// The same matrix, with its columns lying one after another.
fn by_columns<T: Real>(x: &Tensor<T, 2>) -> Result<Tensor<T, 2>, Error> {
    x.transpose().contiguous()?.into_permuted([1, 0])
}

fn norms<T: Real>(device: &Device, shape: [usize; 2]) -> Result<(), Error> {
    let (x, xs) = input::<T, 2>(device, shape, 1)?;
    norms_of(device, &x, &xs)?;
    norms_of(device, &by_columns(&x)?, &xs)
}

fn norms_of<T: Real>(device: &Device, x: &Tensor<T, 2>, xs: &[f64]) -> Result<(), Error> {
    let shape = x.shape();
    let ((weight, weights), (bias, biases)) =
        (input(device, [shape[1]], 2)?, input(device, [shape[1]], 3)?);
    let (mut y, rows) = (device.full(shape, T::NAN)?, || xs.chunks(shape[1]));

    kernels::rms_norm(device, &mut y, x, &weight, 1e-5)?;
    expect(&y, rows().flat_map(|row| normalized(row, &weights)))?;

    kernels::layer_norm(device, &mut y, x, &weight, &bias, 1e-5)?;
    expect(
        &y,
        rows().flat_map(|row| {
            normalized(&centred(row), &weights).into_iter().zip(&biases).map(|(x, bias)| x + bias)
        }),
    )?;

    let (mut residual, before) = input::<T, 2>(device, shape, 4)?;
    kernels::add_rms_norm(device, &mut y, &mut residual, x, &weight, 1e-5)?;
    let sums: Vec<f64> = xs.iter().zip(&before).map(|(x, before)| x + before).collect();
    expect(&y, sums.chunks(shape[1]).flat_map(|row| normalized(row, &weights)))?;
    expect(&residual, sums)
}

fn softmaxes<T: Real>(device: &Device, shape: [usize; 2]) -> Result<(), Error> {
    let (x, xs) = input::<T, 2>(device, shape, 5)?;
    softmaxes_of(device, &x, &xs)?;
    softmaxes_of(device, &by_columns(&x)?, &xs)
}

fn softmaxes_of<T: Real>(device: &Device, x: &Tensor<T, 2>, xs: &[f64]) -> Result<(), Error> {
    let shape @ [count, columns] = x.shape();
    let (mut y, shares) =
        (device.full(shape, T::NAN)?, xs.chunks(columns).flat_map(softmax).collect::<Vec<_>>());
    kernels::softmax(device, &mut y, x)?;
    let ratios: Vec<f64> =
        y.to_vec()?.into_iter().zip(&shares).map(|(found, share)| found.into() / share).collect();
    assert_close(&ratios, &vec![1.0; shares.len()], T::TOLERANCE);

    let targets: Vec<i32> =
        (0..count).map(|i| if i == 1 { -100 } else { ((i + 1) * 7919 % columns) as i32 }).collect();
    let mut loss = device.full([count], f32::NAN)?;
    kernels::cross_entropy(device, &mut loss, x, &device.tensor([count], &targets)?)?;
    expect(
        &loss,
        targets
            .iter()
            .zip(shares.chunks(columns))
            .map(|(&target, row)| if target < 0 { 0.0 } else { -row[target as usize].ln() }),
    )
}

fn reductions<T: Real>(device: &Device, shape @ [count, columns]: [usize; 2]) -> Result<(), Error> {
    // Multiples of 1/128, which every type holds and `f32` sums exactly in any order.
    let values: Vec<T> = tests::random(count * columns, 6)
        .into_iter()
        .map(|x| T::of((x * 128.0).round() / 128.0))
        .collect();
    let (x, xs): (_, Vec<f64>) =
        (device.tensor(shape, &values)?, values.into_iter().map(Into::into).collect());
    reductions_of(device, &x, &xs)?;
    reductions_of(device, &by_columns(&x)?, &xs)
}

fn reductions_of<T: Real>(device: &Device, x: &Tensor<T, 2>, xs: &[f64]) -> Result<(), Error> {
    let shape @ [count, columns] = x.shape();
    let (mut y, rows) = (device.full([count], T::NAN)?, || xs.chunks(columns));
    let greatest = |row: &[f64]| row.iter().copied().fold(f64::MIN, f64::max);
    kernels::sum(device, &mut y, x)?;
    expect(&y, rows().map(|row| row.iter().sum()))?;
    kernels::max(device, &mut y, x)?;
    expect(&y, rows().map(greatest))?;
    kernels::min(device, &mut y, x)?;
    expect(&y, rows().map(|row| row.iter().copied().fold(f64::MAX, f64::min)))?;

    let mut at = device.full([count], -1)?;
    kernels::argmax(device, &mut at, x)?;
    let first = |row: &[f64]| {
        let best = greatest(row);
        row.iter().position(|&x| x == best).unwrap() as i32
    };
    assert_eq!(at.to_vec()?, rows().map(first).collect::<Vec<_>>());

    let mut running = device.full(shape, T::NAN)?;
    kernels::cumsum(device, &mut running, x)?;
    let totals = |row: &[f64]| {
        row.iter()
            .scan(0.0, |total, x| Some(std::mem::replace(total, *total + x) + x))
            .collect::<Vec<_>>()
    };
    expect(&running, rows().flat_map(totals))
}

fn movers<T: Real>(device: &Device, shape @ [count, columns]: [usize; 2]) -> Result<(), Error> {
    let ((a, left), (b, right)) =
        (input::<T, 2>(device, shape, 7)?, input::<T, 2>(device, shape, 8)?);
    let (mut y, pairs, line) =
        (device.full(shape, T::NAN)?, || left.iter().zip(&right), [count * columns]);
    kernels::add(device, &mut y.reshape_mut(line)?, &*a.reshape(line)?, &*b.reshape(line)?)?;
    expect(&y, pairs().map(|(a, b)| a + b))?;
    kernels::map(
        device,
        &mut y.reshape_mut(line)?,
        &*a.reshape(line)?,
        tile_closure!(|x| x * x + 1.0),
    )?;
    expect(&y, left.iter().map(|x| x * x + 1.0))?;
    kernels::silu_mul(device, &mut y, &a, &b)?;
    expect(&y, pairs().map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up))?;

    let mut turned = device.full([columns, count], T::NAN)?;
    kernels::transpose(device, &mut turned, &a)?;
    expect(&turned, (0..count * columns).map(|at| left[at % count * columns + at / count]))?;

    let (ids, mut picked) = ([count - 1, 0, count / 2, 0], device.full([4, columns], T::NAN)?);
    kernels::embedding(device, &mut picked, &a, &device.tensor([4], &ids.map(|id| id as i32))?)?;
    expect(&picked, ids.iter().flat_map(|id| &left[id * columns..][..columns]).copied())
}

fn rotary<T: Real>(
    device: &Device,
    shape @ [tokens, heads, size]: [usize; 3],
) -> Result<(), Error> {
    let ((mut x, xs), half) = (input::<T, 3>(device, shape, 9)?, size / 2);
    let angle = |position: usize, j: usize| position as f64 / 100f64.powf(j as f64 / half as f64);
    let table = |wave: fn(f64) -> f64| {
        (0..20 * half).map(|at| wave(angle(at / half, at % half)) as f32).collect::<Vec<_>>()
    };
    let (cos, sin) = (
        device.tensor([20, half], &table(f64::cos))?,
        device.tensor([20, half], &table(f64::sin))?,
    );
    let positions: Vec<i32> = (0..tokens as i32).map(|token| 19 - 3 * token).collect();
    kernels::rotary(device, &mut x, &cos, &sin, &device.tensor([tokens], &positions)?)?;
    let turned = |at: usize| {
        let (sin, cos) = angle(positions[at / (heads * size)] as usize, at % size % half).sin_cos();
        xs[at] * cos + if at % size < half { -xs[at + half] * sin } else { xs[at - half] * sin }
    };
    expect(&x, (0..xs.len()).map(turned))
}

/// Each type meets a ragged row that one tile covers, and the widest meet rows of several tiles.
macro_rules! at_ragged_shapes {
    ($test:ident, $device:ident) => {
        $test::<f32>($device, [1, 1])?;
        $test::<f32>($device, [3, 9001])?;
        $test::<f16>($device, [11, 100])?;
        $test::<bf16>($device, [5, 1000])?;
        $test::<bf16>($device, [2, 20_000])?;
    };
}

on_both_devices! {
    fn norms_match(device) {
        at_ragged_shapes!(norms, device);
    }

    fn each_width_of_tile_matches(device) {
        for shape in [[35, 64], [9, 200], [5, 512], [9, 768], [3, 1536], [3, 2100], [3, 3072]] {
            norms::<bf16>(device, shape)?;
            softmaxes::<bf16>(device, shape)?;
        }
    }

    fn long_rows_that_are_split_among_blocks_match(device) {
        for shape in [[1, 70_001], [3, 40_000], [70, 900], [33, 2100]] {
            norms::<bf16>(device, shape)?;
            softmaxes::<bf16>(device, shape)?;
            reductions::<f32>(device, shape)?;
        }
        // More pieces than the smaller tiles of the second level hold.
        reductions::<bf16>(device, [1, 1_100_003])?;
        reductions::<f32>(device, [40, 13_000])?;
    }

    fn many_short_rows_match(device) {
        reductions::<f32>(device, [131_075, 5])?;
        reductions::<bf16>(device, [17_001, 35])?;
        for shape in [[1100, 2], [700, 3], [300, 8], [130, 13], [70, 32]] {
            norms::<f32>(device, shape)?;
            softmaxes::<f32>(device, shape)?;
            reductions::<f32>(device, shape)?;
            movers::<bf16>(device, shape)?;
            movers::<bf16>(device, [shape[1], shape[0]])?;
        }
    }

    fn a_target_past_the_last_class_stops_each_kind_of_cross_entropy(device) {
        for classes in [0, 5, 9000, 70_000] {
            let logits = device.zeros::<f32, 2>([2, classes])?;
            let mut loss = device.full([2], 1.0)?;
            kernels::cross_entropy(device, &mut loss, &logits, &device.full([2], -1)?)?;
            assert_eq!(loss.to_vec()?, [0.0; 2]);
            let targets = device.tensor([2], &[-1, classes as i32])?;
            let outcome = kernels::cross_entropy(device, &mut loss, &logits, &targets);
            assert!(outcome.and_then(|()| device.synchronize()).unwrap_err().fault().is_some());
        }
    }

    fn a_layer_norm_does_not_see_how_far_a_row_is_from_zero(device) {
        for columns in [100, 1000, 8000, 9001, 50_000] {
            let (weight, bias) = (device.full([columns], 1.0)?, device.zeros([columns])?);
            let mut y = device.zeros([1, columns])?;
            for level in [30_000.3f32, -1.234_567e9, 3.3e30] {
                kernels::layer_norm(device, &mut y, &device.full([1, columns], level)?, &weight, &bias, 1e-5)?;
                assert_eq!(y.to_vec()?, vec![0.0; columns], "{level}");
            }
            let mut lopsided = tests::random(columns, 1);
            let far = Vec::from_iter(lopsided.iter().map(|x| 30_000.3 + x / 64.0));
            lopsided[0] = 12_345.6;
            for row in [far, lopsided] {
                kernels::layer_norm(device, &mut y, &device.tensor([1, columns], &row)?, &weight, &bias, 1e-5)?;
                let row = Vec::from_iter(row.into_iter().map(f64::from));
                expect(&y, normalized(&centred(&row), &vec![1.0; columns]))?;
            }
        }
    }

    fn softmax_and_cross_entropy_match(device) {
        at_ragged_shapes!(softmaxes, device);
    }

    fn wide_rows_with_gaps_between_them_match(device) {
        let (whole, values) = input::<f32, 2>(device, [3, 9100], 5)?;
        let (x, mut y, mut loss) = (whole.narrow(1, ..9001)?, device.zeros([3, 9001])?, device.zeros([3])?);
        let shares: Vec<_> = values.chunks(9100).map(|row| softmax(&row[..9001])).collect();
        kernels::softmax(device, &mut y, &x)?;
        let ratios: Vec<f64> = y.to_vec()?.into_iter().zip(shares.concat()).map(|(found, share)| f64::from(found) / share).collect();
        assert_close(&ratios, &vec![1.0; ratios.len()], f32::TOLERANCE);
        kernels::cross_entropy(device, &mut loss, &x, &device.full([3], 9000)?)?;
        expect(&loss, shares.iter().map(|row| -row[9000].ln()))?;
    }

    fn reductions_match(device) {
        at_ragged_shapes!(reductions, device);
    }

    fn maps_and_lookups_match(device) {
        at_ragged_shapes!(movers, device);
        rotary::<f32>(device, [3, 9, 10])?;
        rotary::<bf16>(device, [5, 2, 160])?;
        rotary::<bf16>(device, [6, 1, 64])?;
        rotary::<f16>(device, [2, 5, 96])?;
    }

    fn infinities_and_nan_are_passed_over(device) {
        for columns in [20_000, 40_000] {
            let mut row = vec![f32::NEG_INFINITY; columns];
            (row[15_000], row[19_999]) = (500.0, 500.0);
            let (x, mut y) = (device.tensor([1, columns], &row)?, device.zeros([1, columns])?);
            kernels::softmax(device, &mut y, &x)?;
            expect(&y, row.iter().map(|&x| if x > 0.0 { 0.5 } else { 0.0 }))?;
        }

        // Whole pieces of these rows have no number.
        let mut x = device.full([2, 40_000], f32::NAN)?;
        x.slice_mut((1.., 30_000..))?.fill(f32::NEG_INFINITY)?;
        let mut at = device.full([2], -1)?;
        kernels::argmax(device, &mut at, &x)?;
        assert_eq!(at.to_vec()?, [0, 30_000]);

        let (nan, low) = (f32::NAN, f32::NEG_INFINITY);
        let (x, mut at) = (device.tensor([3, 3], &[nan, 6.0, 6.0, nan, nan, nan, nan, low, low])?, device.zeros([3])?);
        kernels::argmax(device, &mut at, &x)?;
        assert_eq!(at.to_vec()?, [1, 0, 1]);
    }

    fn the_extremes_of_a_row_are_nan_only_if_all_of_it_is(device) {
        for columns in [2, 64, 9001, 30_001] {
            let mut x = device.full([3, columns], f32::NAN)?;
            x.slice_mut((1..2, 1..2))?.fill(-3.0)?;
            x.slice_mut((2..3, ..1))?.fill(f32::NEG_INFINITY)?;
            let by_columns = x.permute([1, 0])?.contiguous()?;
            for x in [x.view(), by_columns.permute([1, 0])?] {
                let (mut least, mut greatest) = (device.zeros([3])?, device.zeros([3])?);
                kernels::min(device, &mut least, &x)?;
                kernels::max(device, &mut greatest, &x)?;
                for found in [least.to_vec()?, greatest.to_vec()?] {
                    assert!(found[0].is_nan() && found[1..] == [-3.0, f32::NEG_INFINITY], "{found:?}");
                }
            }
        }
    }

    fn softmax_takes_the_greatest_and_least_numbers(device) {
        for columns in [4, 10_000, 40_000] {
            let mut x = device.full([2, columns], f32::MIN)?;
            x.slice_mut((..1, ..2))?.fill(f32::MAX)?;
            let (mut y, mut loss) = (device.zeros([2, columns])?, device.zeros([2])?);
            kernels::softmax(device, &mut y, &x)?;
            let first = (0..columns).map(|at| if at < 2 { 0.5 } else { 0.0 });
            expect(&y, first.chain(vec![1.0 / columns as f64; columns]))?;
            kernels::cross_entropy(device, &mut loss, &x, &device.zeros([2])?)?;
            expect(&loss, [2f64.ln(), (columns as f64).ln()])?;
        }
    }

    fn rows_of_nothing_are_fine(device) {
        let (empty, mut y, mut sums) = (device.zeros::<f32, 2>([2, 0])?, device.zeros([2, 0])?, device.full([2], 1.0)?);
        kernels::softmax(device, &mut y, &empty)?;
        kernels::sum(device, &mut sums, &empty)?;
        assert_eq!(sums.to_vec()?, [0.0; 2]);
        kernels::max(device, &mut sums, &empty)?;
        assert_eq!(sums.to_vec()?, [f32::NEG_INFINITY; 2]);
        kernels::min(device, &mut sums, &empty)?;
        assert_eq!(sums.to_vec()?, [f32::INFINITY; 2]);
    }

    // These take four lines to a block, of which the last has only a part of one. Its padding may not divide.
    fn long_maps_match(device) {
        for len in [(1 << 22) + 5, (1 << 22) + 8] {
            let numbers = Vec::from_iter((0..len).map(|at| (at % 30_011) as i16));
            let divisors = Vec::from_iter((0..len).map(|at| (at % 7 + 1) as i16));
            let [a, b] = [device.tensor([len], &numbers)?, device.tensor([len], &divisors)?];
            let mut y = device.full([len], -1i16)?;
            kernels::map(device, &mut y, &a, tile_closure!(|a| a + 1))?;
            assert!(y.to_vec()?.into_iter().eq(numbers.iter().map(|a| a + 1)));
            kernels::zip_map(device, &mut y, &a, &b, tile_closure!(|a, b| a / b))?;
            assert!(y.to_vec()?.into_iter().eq(numbers.iter().zip(&divisors).map(|(a, b)| a / b)));
        }
    }

    fn a_zip_takes_views_of_two_types(device) {
        let (keep, x, mut y) = (device.tensor([3], &[true, false, true])?, device.tensor([4], &[1, 2, 3, 4])?, device.full([4], 9)?);
        kernels::zip_map(device, &mut y.slice_mut(..3)?, &keep, &x.slice(1..)?, tile_closure!(|keep, x| keep.select(x, 0)))?;
        assert_eq!(y.to_vec()?, [2, 0, 4, 9]);
    }
}

#[test]
fn nothing_overflows_or_makes_a_nan_on_the_way() -> Result<(), Error> {
    let device = Device::cpu_with(CpuOptions::new().check_overflow(true).check_nan(true));
    for shape in [[3, 5], [3, 200], [3, 9001], [2, 40_001]] {
        norms::<f32>(&device, shape)?;
        softmaxes::<f32>(&device, shape)?;
        reductions::<f32>(&device, shape)?;
        movers::<f32>(&device, shape)?;
    }
    Ok(())
}

#[test]
fn a_view_and_a_tensor_share_a_kernel() -> Result<(), Error> {
    let bundle = Bundle::compile(&["sm_90"], |device| {
        let (x, mut y) = (device.zeros::<f32, 1>([8])?, device.zeros([8])?);
        kernels::add(device, &mut y, &x, &x)?;
        kernels::add(device, &mut y.view_mut(), &x.view(), &x)
    })?;
    assert_eq!(bundle.kernels().len(), 1, "{:?}", bundle.kernels());
    Ok(())
}
