//! Padding adds nothing to a gradient, and a gradient has the padding of its input.

use cutile_runtime::{GradientCheck, prelude::*};

/// Folds of all of `x`, which begin in a loop over its tiles.
#[tile_fn]
fn over_tiles<const CASE: u32>(x: &Tensor<f64, 1>, scale: f64) -> f64 {
    let tiles = x.tiles::<S![4]>();
    let mut so_far = Tile::<f64, S![4]>::splat(if CASE == 0 { f64::NEG_INFINITY } else { 1.0 });
    for k in 0..tiles.count(0) {
        let tile = tiles.load([k]);
        so_far = match CASE {
            0 => so_far.maximum(tile * scale),
            1 => so_far * (tile * scale + 0.5),
            2 => so_far + (tile + scale).exp(),
            _ => so_far * scale + (-tile * scale).sqrt(),
        };
    }
    match CASE {
        0 => so_far.max::<0>().item(),
        1 => so_far.product::<0>().item(),
        _ => so_far.sum::<0>().item(),
    }
}

#[tile_fn]
fn slope_over_tiles<const CASE: u32>(x: &Tensor<f64, 1>, scale: f64, dy: f64) -> f64 {
    vjp(|scale| over_tiles::<CASE>(x, scale), scale).1(dy)
}

fn check_over_tiles<const CASE: u32>(device: &Device) -> Result<(), Error> {
    // All are negative, so that a padded zero would be the maximum.
    let x = [-3.0, -1.5, -2.0, -4.0, -5.0, -2.5, -0.7, -6.0, -1.1, -3.3];
    GradientCheck::new().run(
        [&[0.8]],
        |[scale]| Ok(vec![device.eval(over_tiles::<CASE>, (device.tensor([10], &x)?, scale[0]))?]),
        |[scale], dy| {
            let arguments = (device.tensor([10], &x)?, scale[0], dy[0]);
            Ok([vec![device.eval(slope_over_tiles::<CASE>, arguments)?]])
        },
    )
}

/// The derivative by a number that is added to each lane, for a cotangent that has no padding.
#[tile_fn]
fn slope_of_shift(x: &Tensor<f32, 1>) -> f32 {
    let tile = x.tiles::<S![8]>().load([0]);
    vjp(|shift| tile.ln() * shift + shift, 2.0).1(Tile::splat(1.0))
}

/// The greatest lane of a gradient, and the lane that is padding.
#[tile_fn]
fn padding_of_gradient(x: &Tensor<f32, 1>) -> [f32; 2] {
    let (_, pullback) = vjp(|x| -x.ln().sum::<0>(), x.tiles::<S![4]>().load([0]));
    let gradient = pullback(Tile::splat(1.0));
    [gradient.max::<0>().item(), gradient.at([3])]
}

/// `short` counts as extended by zeros.
#[tile_fn]
fn slope_of_unlike_lengths(long: &Tensor<f32, 1>, short: &Tensor<f32, 1>) -> f32 {
    let [long, short] = [long, short].map(|x| x.tiles::<S![4]>().load([0]));
    vjp(|scale| (long * scale + short).sum::<0>().item(), 2.0).1(1.0)
}

tests::on_both_devices! {
    fn a_fold_that_begins_in_a_loop_leaves_padding_out(device) {
        check_over_tiles::<0>(device)?;
        check_over_tiles::<1>(device)?;
        check_over_tiles::<2>(device)?;
        check_over_tiles::<3>(device)?;
    }

    fn padding_adds_nothing_though_its_derivative_is_infinite(device) {
        assert_eq!(device.eval(slope_of_shift, device.full([5], 1.0)?)?, 5.0);
    }

    fn a_gradient_is_padded_with_zeros_as_its_input_is(device) {
        let x = device.tensor([3], &[1.0, 2.0, 4.0])?;
        assert_eq!(device.eval(padding_of_gradient, x)?, [-0.25, 0.0]);
    }

    fn data_that_meets_padding_in_a_sum_counts(device) {
        let long = device.tensor([3], &[1.0, 2.0, 4.0])?;
        assert_eq!(device.eval(slope_of_unlike_lengths, (long, device.full([1], 1.0)?))?, 7.0);
    }
}
