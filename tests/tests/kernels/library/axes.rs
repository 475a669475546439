//! Reductions along any axis of any rank.

use super::expect;
use cutile_kernels as kernels;
use cutile_runtime::{Above, prelude::*};
use tests::on_both_devices;

/// Multiples of 1/8, of which many are equal, and which `f32` sums exactly in any order.
fn eighths<const R: usize>(device: &Device, shape: [usize; R]) -> Result<Tensor<f32, R>, Error> {
    let values =
        tests::random(shape.iter().product(), 1).into_iter().map(|x| (x * 8.0).round() / 8.0);
    device.tensor(shape, &Vec::from_iter(values))
}

/// Checks each reduction of each axis of `x`.
fn check<const R: usize, const Q: usize>(device: &Device, x: &Tensor<f32, R>) -> Result<(), Error>
where
    [usize; R]: Above<Q>,
{
    let shape = x.shape();
    let values = x.to_vec()?;
    for axis in 0..R {
        let inner: usize = shape[axis + 1..].iter().product();
        let line = |at: usize| {
            let first = at / inner * inner * shape[axis] + at % inner;
            Vec::from_iter((0..shape[axis]).map(|step| f64::from(values[first + step * inner])))
        };
        let lines = Vec::from_iter((0..x.len() / shape[axis]).map(line));
        let greatest = |line: &Vec<f64>| line.iter().copied().fold(f64::MIN, f64::max);

        let kept: [usize; Q] = std::array::from_fn(|at| shape[at + usize::from(at >= axis)]);
        let mut y = device.full(kept, f32::NAN)?;
        kernels::sum_along(device, &mut y, x, axis)?;
        expect(&y, lines.iter().map(|line| line.iter().sum()))?;
        kernels::max_along(device, &mut y, x, axis)?;
        expect(&y, lines.iter().map(greatest))?;
        kernels::min_along(device, &mut y, x, axis)?;
        expect(&y, lines.iter().map(|line| line.iter().copied().fold(f64::MAX, f64::min)))?;

        let mut positions = device.full(kept, -1)?;
        kernels::argmax_along(device, &mut positions, x, axis)?;
        let first = |line: &Vec<f64>| {
            let best = greatest(line);
            line.iter().position(|&x| x == best).unwrap() as i32
        };
        assert_eq!(positions.to_vec()?, Vec::from_iter(lines.iter().map(first)), "axis {axis}");
    }
    Ok(())
}

on_both_devices! {
    fn each_axis_of_each_rank_is_reduced(device) {
        check(device, &eighths(device, [30_000])?)?;
        check(device, &eighths(device, [3, 500, 40])?)?;
        check(device, &eighths(device, [50, 3, 2])?)?;
        check(device, &eighths(device, [2, 1, 3, 2, 2, 3, 2])?)?;
    }

    fn axes_that_do_not_merge_are_reduced(device) {
        let x = eighths(device, [3, 4, 5, 6])?;
        check(device, &*x.slice((1.., ..3, 1..4, 2..))?)?;
        check(device, &*x.permute([2, 0, 3, 1])?)?;
        check(device, &*x.narrow(1, ..1)?.broadcast([3, 2, 5, 6])?)?;
    }

    fn an_empty_axis_gives_what_an_empty_row_does(device) {
        let x = device.zeros::<f32, 3>([2, 0, 3])?;
        let mut y = device.full([2, 3], 1.0)?;
        kernels::max_along(device, &mut y, &x, 1)?;
        assert_eq!(y.to_vec()?, [f32::NEG_INFINITY; 6]);
        kernels::sum_along(device, &mut device.zeros([0, 3])?, &x, 0)?;
    }
}
