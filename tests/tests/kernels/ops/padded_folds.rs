//! A reduction, a scan, a product of matrices or an atomic counts only the tensor's own elements.

use super::{harness::failure, source::line_of};
use cutile_runtime::prelude::*;
use tests::assert_close;

#[tile_kernel]
fn statistics(y: Band<f32, S![1], 0>, x: &Tensor<f32, 1>) {
    let t = x.tiles::<S![4]>().load([0]);
    let count = x.len() as f32;
    let centred = t - t.sum::<0>() / count;
    y.tile(0).store(t.max::<0>());
    y.tile(1).store(t.product::<0>());
    y.tile(2).store(t.argmax::<0>().cast());
    y.tile(3).store((centred * centred).sum::<0>() / count);
    y.tile(4).store((t < 0.0).all::<0>().cast());
    y.tile(5).store((t * (-t).ln()).sum::<0>());
    y.tile(6).store((t * (count / 0.0)).sum::<0>());
    y.tile(7).store(t.cumprod::<0>().extract([x.len()]));
}

#[tile_kernel]
fn softmax(y: Out<f32, S![2, 4]>, x: &Tensor<f32, 2>) {
    let t = x.load_like(&y);
    let e = (t - t.max::<1>()).exp();
    y.store(e / e.sum::<1>());
}

#[tile_kernel]
fn meant(y: Band<f32, S![1], 0>, own: Out<f32, S![4]>, x: &Tensor<f32, 1>) {
    let tiles = x.tiles::<S![4]>();
    y.tile(0).store(tiles.pad(Padding::Zero).load([0]).max::<0>());
    y.tile(1).store(tiles.mask([0]).select(tiles.load([0]), 10.0).sum::<0>());
    y.tile(2).store((Tile::<usize, S![4]>::iota() < 2).select(tiles.load([0]), 10.0).sum::<0>());
    y.tile(3).store(own.pad(Padding::PosInf).load().max::<0>());
    y.tile(4).store(own.load().max::<0>());
}

#[tile_kernel]
fn product_of_exponentials(c: Out<f32, S![16, 16]>, a: &Tensor<f16, 2>, b: &Tensor<f16, 2>) {
    let a = a.tiles::<S![16, 16]>();
    let b = b.tiles::<S![16, 16]>();
    let mut sum = Tile::zeros();
    for k in 0..a.count(1) {
        sum = a.load([0, k]).exp2().mma(b.load([k, 0]).exp2(), sum);
    }
    c.store(sum);
}

#[tile_kernel]
fn updates(
    counts: Atomic<i32, 1>,
    least: Atomic<i32, 1>,
    sums: Atomic<i32, 1>,
    x: &Tensor<i32, 1>,
) {
    let t = x.tiles::<S![4]>().load([0]);
    counts.fetch_add([t], 1);
    least.fetch_min([Tile::<i32, S![4]>::zeros()], t);
    // The last position names no element, but its value is padding.
    counts.fetch_add([Tile::<i32, S![4]>::iota() * 2], t * 100);
    sums.add_tile([0], t + 1);
}

#[tile_kernel]
fn greatest_sum(y: Out<f32, S![1]>, a: &Tensor<f32, 1>, b: &Tensor<f32, 1>) {
    let sums = a.tiles::<S![4]>().load([0]) + b.tiles::<S![4]>().load([0]);
    y.store(sums.max::<0>()); // the greatest
}

/// Folds that need no mask. With `MEANT` the padding is explicit, so that none can be added.
#[tile_kernel]
fn right_as_written<const MEANT: bool>(
    y: Out<f32, S![16, 1]>,
    x: &Tensor<f32, 2>,
    w: &Tensor<f32, 2>,
) {
    let [x_tiles, w_tiles] = [x, w].map(|tensor| {
        let tiles = tensor.tiles::<S![16, 16]>();
        if MEANT { tiles.pad(Padding::Zero) } else { tiles }
    });
    let [i, _] = y.index();
    let mut squares = Tile::<f32, S![16, 16]>::zeros();
    let mut products = Tile::<f32, S![16, 16]>::zeros();
    let mut total = Tile::<f32, S![16, 1]>::zeros();
    for k in 0..x_tiles.count(1) {
        let t = x_tiles.load([i, k]);
        let u = w_tiles.load([i, k]);
        let columns = Tile::<usize, S![1, 16]>::iota() + k * 16;
        squares += (t - u) * (t - u) * 0.5;
        products = t.mma(u.transpose(), products);
        total += (t * u).abs().sum::<1>();
        total += (t > 0.0).cast::<f32>().cumsum::<1>().extract::<S![16, 1]>([0, 15]);
        total += x_tiles.mask([i, k]).select(t.exp(), 1.0).product::<1>();
        total += (columns < x.shape()[1]).select(t - total, f32::NEG_INFINITY).max::<1>();
        total += (columns as i32 >= w.shape()[1] as i32).select(f32::INFINITY, u).min::<1>();
    }
    y.store(total + squares.sum::<1>() + products.sum::<1>());
}

/// The IR of a launch, without the line that names the kernel.
fn code(launch: Launch<'_>) -> Result<String, Error> {
    Ok(launch.ir()?.lines().skip(1).collect::<Vec<_>>().join("\n"))
}

#[test]
fn zeros_in_sums_and_masks_by_hand_get_no_other_mask() -> Result<(), Error> {
    let device = Device::cpu();
    for shape in [[30, 45], [3, 5]] {
        let x = device.zeros(shape)?;
        let mut y = device.zeros([shape[0], 1])?;
        let unasked = code(right_as_written::<false>(&mut y, &x, &x))?;
        assert_eq!(unasked, code(right_as_written::<true>(&mut y, &x, &x))?);
    }
    Ok(())
}

#[test]
fn only_a_ragged_axis_that_is_folded_gets_a_mask() -> Result<(), Error> {
    let device = Device::cpu();
    for (shape, is_masked) in [([4, 4], false), ([3, 4], false), ([4, 3], true)] {
        let ir = code(softmax(&mut device.zeros(shape)?, &device.zeros(shape)?))?;
        assert_eq!(ir.contains("select"), is_masked, "{shape:?}: {ir}");
        assert!(!ir.contains("assert"), "{shape:?}: {ir}");
    }
    Ok(())
}

/// The sum of the powers of `x` below `times`, and then that of the next power alone.
#[tile_kernel]
fn powers(y: Band<f32, S![1], 0>, x: &Tensor<f32, 1>, times: usize) {
    let t = x.tiles::<S![4]>().load([0]);
    let mut power = Tile::<f32, S![4]>::splat(1.0);
    let mut sum = Tile::<f32, S![1]>::zeros();
    for _ in 0..times {
        sum += power.sum::<0>();
        power *= t + 1.0;
    }
    y.tile(0).store(sum);
    y.tile(1).store(power.sum::<0>());
}

tests::on_both_devices! {
    fn a_constant_has_no_padding_until_it_meets_some(device) {
        let x = device.tensor([3], &[1.0, 2.0, 3.0])?;
        let mut y = device.zeros([2])?;
        for (times, expected) in [(0, [0.0, 4.0]), (1, [4.0, 9.0]), (2, [13.0, 29.0])] {
            powers(&mut y, &x, times).launch(device)?;
            assert_eq!(y.to_vec()?, expected);
        }
    }

    fn statistics_are_those_of_the_elements(device) {
        let mut y = device.zeros([8])?;
        statistics(&mut y, &device.tensor([3], &[-3.0, -1.0, -2.0])?).launch(device)?;
        let weighted_logs = -3.0 * 3f64.ln() - 2.0 * 2f64.ln();
        let expected = [-1.0, -6.0, 1.0, 2.0 / 3.0, 1.0, weighted_logs, f64::NEG_INFINITY, -6.0];
        assert_close(&y.to_vec()?, &expected, 1e-5);
    }

    fn a_softmax_without_pad_sums_to_one(device) {
        let row = [-200.0, -200.0, -200.0 + 2f32.ln()];
        let mut y = device.zeros([3, 3])?;
        softmax(&mut y, &device.tensor([3, 3], &[row; 3].concat())?).launch(device)?;
        assert_close(&y.to_vec()?, &[[0.25, 0.25, 0.5]; 3].concat(), 1e-4);
    }

    fn padding_that_is_asked_for_counts(device) {
        let x = device.tensor([3], &[-3.0, -1.0, -2.0])?;
        let mut y = device.zeros([5])?;
        meant(&mut y, &mut x.contiguous()?, &x).launch(device)?;
        assert_eq!(y.to_vec()?, [0.0, 4.0, 16.0, f32::INFINITY, -1.0]);
    }

    fn a_product_of_matrices_ends_with_its_inner_axis(device) {
        let a = device.full([3, 21], f16::ONE)?;
        let b = device.full([21, 5], f16::ONE)?;
        let mut c = device.zeros([3, 5])?;
        product_of_exponentials(&mut c, &a, &b).launch(device)?;
        assert_close(&c.to_vec()?, &[21.0 * 4.0; 15], 1e-2);
    }

    fn padded_lanes_update_nothing(device) {
        let mut counts = device.zeros([5])?;
        let mut least = device.full([1], 99)?;
        let mut sums = device.zeros([4])?;
        let x = device.tensor([3], &[2, 1, 2])?;
        updates(&mut counts, &mut least, &mut sums, &x).grid([1, 1, 1]).launch(device)?;
        assert_eq!(counts.to_vec()?, [200, 1, 102, 0, 200]);
        assert_eq!(least.to_vec()?, [1]);
        assert_eq!(sums.to_vec()?, [3, 2, 3, 0]);
    }

    fn lanes_of_both_data_and_padding_are_refused(device) {
        let a = device.full([3], -1.0)?;
        let mut y = device.zeros([1])?;
        greatest_sum(&mut y, &a, &a).launch(device)?;
        assert_eq!(y.to_vec()?, [-2.0]);
        let line = line_of(include_str!("padded_folds.rs"), "the greatest");
        for length in [2, 4] {
            let error = failure(device, greatest_sum(&mut y, &a, &device.full([length], -1.0)?));
            assert!(error.contains("both data and padding") && error.contains("`pad(..)`"), "{error}");
            assert!(error.contains(&format!("padded_folds.rs:{line}:")), "{error}");
        }
    }
}
