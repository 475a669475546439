//! Sums, extremes and their positions, along any axis.

use crate::{
    Real,
    arguments::require,
    reduction::{Elements, Reducer, Reduction, Sum},
    rows::TILE_AREA,
};
use cutile_runtime::{Above, AsTensor, AsTensorMut, TensorMut, prelude::*};
use std::{array, cmp::Reverse};

/// Defines the least or the greatest element. NaN changes neither.
macro_rules! extremes {
    ($($name:ident: $lanewise:ident, $across:ident;)*) => {$(
        struct $name;

        #[tile_fn]
        impl Reduction<1> for $name {
            const NOTHING: f32 = f32::NAN;

            fn start<S: Shape>() -> [Tile<f32, S>; 1] {
                [Tile::splat(f32::NAN)]
            }

            fn add<const R: usize, const N: usize>(
                [extreme]: [Tile<f32, S![R, N]>; 1],
                elements: Elements<R, N>,
            ) -> [Tile<f32, S![R, N]>; 1] {
                [extreme.$lanewise(elements.values)]
            }

            fn across<const R: usize, const N: usize>(
                [extremes]: [Tile<f32, S![R, N]>; 1],
            ) -> [Tile<f32, S![R, 1]>; 1] {
                [extremes.$across::<1>()]
            }
        }
    )*};
}
extremes! {
    Least: minimum, min;
    Greatest: maximum, max;
}

/// The greatest element, and the bits of its first position.
struct FirstGreatest;

#[tile_fn]
impl Reduction<2> for FirstGreatest {
    const NOTHING: f32 = f32::NAN;

    fn start<S: Shape>() -> [Tile<f32, S>; 2] {
        [Tile::splat(f32::NAN), Tile::zeros()]
    }

    fn add<const R: usize, const N: usize>(
        [best, position]: [Tile<f32, S![R, N]>; 2],
        elements: Elements<R, N>,
    ) -> [Tile<f32, S![R, N]>; 2] {
        let x = elements.values;
        // A comparison with NaN is false, so any number is better than the NaN that `best` starts as.
        let better = !(x.is_nan() | (x <= best));
        [better.select(x, best), better.select(elements.columns.bitcast::<f32>(), position)]
    }

    fn across<const R: usize, const N: usize>(
        [best, position]: [Tile<f32, S![R, N]>; 2],
    ) -> [Tile<f32, S![R, 1]>; 2] {
        let greatest = best.max::<1>();
        // The least position among the lanes that have the row's best. A row of NaN has no such lane.
        let first = (best == greatest).select(position.bitcast::<i32>(), i32::MAX).min::<1>();
        [greatest, (first == i32::MAX).select(0, first).bitcast()]
    }

    fn result<U: Element, S: Shape>([_, position]: [Tile<f32, S>; 2]) -> Tile<U, S> {
        position.bitcast::<i32>().cast()
    }
}

/// Reduces the last axis of `x`, which has a column. `y` has the shape of `x`, but for an extent of 1 there.
///
/// The kernels take two other axes. So the rest are merged into two, or else taken an index at a time.
fn reduce_last_axis<T: Real, U: Element, F: Reduction<K>, const K: usize, const R: usize>(
    device: &Device,
    y: &mut TensorMut<U, R>,
    x: &Tensor<T, R>,
) -> Result<(), Error> {
    let shape = x.shape();
    let columns = shape[R - 1];
    for cut in 0..R {
        let batches = shape[..cut].iter().product();
        let rows = shape[cut..R - 1].iter().product();
        // Where the strides do not allow this, the error is no more than a no.
        if let Ok(x) = x.reshape([batches, rows, columns])
            && let Ok(mut y) = y.reshape_mut([batches, rows, 1])
        {
            return reduce_batches::<T, U, F, K>(device, y.as_tensor_mut(), &x);
        }
    }
    let longer = (0..R - 1).filter(|&axis| shape[axis] > 1);
    let shortest = longer.min_by_key(|&axis| shape[axis]).expect("two axes would have merged");
    (0..shape[shortest]).try_for_each(|index| {
        let mut y = y.narrow_mut(shortest, index..=index)?;
        let x = x.narrow(shortest, index..=index)?;
        reduce_last_axis::<T, U, F, K, R>(device, y.as_tensor_mut(), &x)
    })
}

/// Reduces `[batches, rows, columns]` to `[batches, rows, 1]`.
fn reduce_batches<T: Real, U: Element, F: Reduction<K>, const K: usize>(
    device: &Device,
    y: &mut TensorMut<U, 3>,
    x: &Tensor<T, 3>,
) -> Result<(), Error> {
    let [batches, rows, columns] = x.shape();
    // A block takes rows of one matrix. If those would not begin to fill its tile, it takes one of each.
    let axes = if rows * columns < TILE_AREA / 8 && batches > rows { [1, 0, 2] } else { [0, 1, 2] };
    let mut y = y.permute_mut(axes)?;
    let x = x.permute(axes)?;
    Reducer::<T, F, K, true>::new(device, &x).results(y.as_tensor_mut())
}

/// Reduces `axis` of `x` into `y`, once their shapes are known to agree. Rows of nothing give `of_nothing`.
fn reduce<T: Real, U: Element, F: Reduction<K>, const K: usize, const R: usize, const Q: usize>(
    device: &Device,
    y: &mut TensorMut<U, Q>,
    x: &Tensor<T, R>,
    axis: usize,
    of_nothing: U,
) -> Result<(), Error> {
    if x.is_empty() {
        return device.fill(y, of_nothing);
    }
    let mut kept_shape = x.shape();
    kept_shape[axis] = 1;
    // The other axes in the order in which they lie, so that neighbours can merge.
    let mut axes: [usize; R] = array::from_fn(|axis| axis);
    axes.sort_unstable_by_key(|&other| (other == axis, Reverse(x.strides()[other]), other));
    let mut y = y.reshape_mut(kept_shape)?.permute_mut(axes)?;
    reduce_last_axis::<T, U, F, K, R>(device, y.as_tensor_mut(), &*x.permute(axes)?)
}

/// Whether `y` has the shape of `x` without `axis`.
fn lacks_axis(y: &[usize], x: &[usize], axis: usize) -> bool {
    axis < x.len() && y.iter().eq(x[..axis].iter().chain(&x[axis + 1..]))
}

/// Defines a reduction of the rows of a matrix, and the same along any axis.
macro_rules! reductions {
    ($(
        $(#[$doc:meta])*
        $name:ident, $along:ident -> $U:ty = $F:ty, $K:literal, of nothing $of_nothing:expr, at most $longest:expr;
    )*) => {$(
        $(#[$doc])*
        pub fn $name<T: Real>(
            device: &Device,
            y: &mut impl AsTensorMut<$U, 1>,
            x: &impl AsTensor<T, 2>,
        ) -> Result<(), Error> {
            let y = y.as_tensor_mut();
            let x = x.as_tensor();
            require!(
                stringify!($name),
                [y, x],
                y.len() == x.shape()[0] => "`y` must have one element for each row of `x`",
                x.shape()[1] <= $longest as usize => "a row is too long for an `i32` index",
            );
            reduce::<T, $U, $F, $K, 2, 1>(device, y, x, 1, $of_nothing)
        }

        #[doc = concat!("As [`", stringify!($name), "`], along one `axis` of a tensor of any rank. `y` lacks that axis.")]
        pub fn $along<T: Real, const R: usize, const Q: usize>(
            device: &Device,
            y: &mut impl AsTensorMut<$U, Q>,
            x: &impl AsTensor<T, R>,
            axis: usize,
        ) -> Result<(), Error>
        where
            [usize; R]: Above<Q>,
        {
            let y = y.as_tensor_mut();
            let x = x.as_tensor();
            require!(
                stringify!($along),
                [y, x],
                axis < R => "`axis` must be below the rank of `x`",
                lacks_axis(&y.shape(), &x.shape(), axis) => "`y` must have the shape of `x` without `axis`",
                x.shape()[axis.min(Q)] <= $longest as usize => "the axis is too long for an `i32` index",
            );
            reduce::<T, $U, $F, $K, R, Q>(device, y, x, axis, $of_nothing)
        }
    )*};
}

reductions! {
    /// The sum of each row.
    sum, sum_along -> T = Sum, 1, of nothing T::ZERO, at most isize::MAX;
    /// The least element of each row. As in [`f32::min`], NaN counts only where there is nothing else.
    /// An empty row gives infinity.
    min, min_along -> T = Least, 1, of nothing T::INFINITY, at most isize::MAX;
    /// The greatest element of each row. As in [`f32::max`], NaN counts only where there is nothing else.
    /// An empty row gives minus infinity.
    max, max_along -> T = Greatest, 1, of nothing T::NEG_INFINITY, at most isize::MAX;
    /// The position of the first greatest element of each row. NaN is passed over, and a row with no
    /// number gives 0.
    argmax, argmax_along -> i32 = FirstGreatest, 2, of nothing 0, at most i32::MAX;
}
