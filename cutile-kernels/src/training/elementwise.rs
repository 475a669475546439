//! The backward passes that need no sum. Each is the `vjp` of its forward function.

use crate::{
    Line, Real,
    arguments::require,
    lookup::turn,
    rows::{exp, with_row_tile},
};
use cutile_runtime::{AsTensor, AsTensorMut, prelude::*};

#[tile_kernel]
fn map_backward_kernel<T: Float, U: Float, F: Fn(Tile<T, Line>) -> Tile<U, Line> + Copy>(
    dx: Out<T, Line>,
    x: &Tensor<T, 1>,
    dy: &Tensor<U, 1>,
    f: F,
) {
    let (_, pullback) = vjp(f, x.load_like(&dx));
    dx.store(pullback(dy.load_like(&dx)));
}

/// The backward pass of [`map`](crate::map) with the same function `f`.
///
/// ```
/// # use cutile_runtime::prelude::*;
/// # let device = Device::auto()?;
/// let x = device.tensor([2], &[-1.0f32, 3.0])?;
/// let dy = device.full([2], 10.0f32)?;
/// let mut dx = device.zeros([2])?;
/// cutile_kernels::map_backward(&device, &mut dx, &x, &dy, tile_closure!(|x| x * x))?;
/// assert_eq!(dx.to_vec()?, [-20.0, 60.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn map_backward<T: Float, U: Float>(
    device: &Device,
    dx: &mut impl AsTensorMut<T, 1>,
    x: &impl AsTensor<T, 1>,
    dy: &impl AsTensor<U, 1>,
    f: impl Fn(Tile<T, Line>) -> Tile<U, Line> + Copy + 'static,
) -> Result<(), Error> {
    let dx = dx.as_tensor_mut();
    let x = x.as_tensor();
    let dy = dy.as_tensor();
    require!(
        "map_backward",
        [dx, x, dy],
        [dx.shape(), dy.shape()] == [x.shape(); 2] => "`dx`, `x` and `dy` must have the same shape",
    );
    map_backward_kernel(dx, x, dy, f).launch(device)
}

#[tile_kernel]
fn zip_backward_kernel<
    A: Float,
    B: Float,
    U: Float,
    F: Fn(Tile<A, Line>, Tile<B, Line>) -> Tile<U, Line> + Copy,
>(
    da: Out<A, Line>,
    db: Out<B, Line>,
    a: &Tensor<A, 1>,
    b: &Tensor<B, 1>,
    dy: &Tensor<U, 1>,
    f: F,
) {
    let (_, pullback) = vjp(f, (a.load_like(&da), b.load_like(&da)));
    let (for_a, for_b) = pullback(dy.load_like(&da));
    da.store(for_a);
    db.store(for_b);
}

/// The backward pass of [`zip_map`](crate::zip_map) with the same function `f`.
pub fn zip_map_backward<A: Float, B: Float, U: Float>(
    device: &Device,
    (da, db): (&mut impl AsTensorMut<A, 1>, &mut impl AsTensorMut<B, 1>),
    a: &impl AsTensor<A, 1>,
    b: &impl AsTensor<B, 1>,
    dy: &impl AsTensor<U, 1>,
    f: impl Fn(Tile<A, Line>, Tile<B, Line>) -> Tile<U, Line> + Copy + 'static,
) -> Result<(), Error> {
    let da = da.as_tensor_mut();
    let db = db.as_tensor_mut();
    let a = a.as_tensor();
    let b = b.as_tensor();
    let dy = dy.as_tensor();
    require!(
        "zip_map_backward",
        [da, db, a, b, dy],
        [da.shape(), db.shape(), a.shape(), b.shape()] == [dy.shape(); 4] => "all five tensors must have the same shape",
    );
    zip_backward_kernel(da, db, a, b, dy, f).launch(device)
}

/// The logistic function, by the hardware's approximations. Its own ops would give the derivative as
/// an infinity times zero, far below zero.
#[tile_fn]
fn fast_sigmoid<D: Shape>(x: Tile<f32, D>) -> Tile<f32, D> {
    let forward =
        |x: Tile<f32, D>| Tile::<f32, D>::splat(1.0).div_with(1.0 + exp(-x), Mode::APPROX);
    with_pullback(forward, x, |y, dy| dy * y * (1.0 - y))
}

#[tile_kernel]
fn silu_mul_backward_kernel<T: Float, const R: usize, const N: usize>(
    d_gate: Out<T, S![R, N]>,
    d_up: Out<T, S![R, N]>,
    inputs: [&Tensor<T, 2>; 3],
) {
    let [gate, up, dy] = inputs.map(|input| input.load_like(&d_gate).cast::<f32>());
    let (_, pullback) = vjp(|gate, up| gate * fast_sigmoid(gate) * up, (gate, up));
    let (for_gate, for_up) = pullback(dy);
    d_gate.store(for_gate.cast());
    d_up.store(for_up.cast());
}

/// The backward pass of [`silu_mul`](crate::silu_mul).
pub fn silu_mul_backward<T: Real>(
    device: &Device,
    (d_gate, d_up): (&mut impl AsTensorMut<T, 2>, &mut impl AsTensorMut<T, 2>),
    gate: &impl AsTensor<T, 2>,
    up: &impl AsTensor<T, 2>,
    dy: &impl AsTensor<T, 2>,
) -> Result<(), Error> {
    let d_gate = d_gate.as_tensor_mut();
    let d_up = d_up.as_tensor_mut();
    let gate = gate.as_tensor();
    let up = up.as_tensor();
    let dy = dy.as_tensor();
    require!(
        "silu_mul_backward",
        [d_gate, d_up, gate, up, dy],
        [d_gate.shape(), d_up.shape(), gate.shape(), up.shape()] == [dy.shape(); 4] => "all five tensors must have the same shape",
    );
    // With three inputs, half the rows keep as many bytes in flight.
    let kernel = with_row_tile!(dy.shape()[1].min(1024), |R, N| {
        silu_mul_backward_kernel::<T, { R.div_ceil(2) }, N>(d_gate, d_up, [gate, up, dy])
    });
    kernel.launch(device)
}

/// The backward pass of [`rotary`](crate::rotary), in place: `gradient` comes in as that of the turned
/// heads, and goes out as that of the heads before.
pub fn rotary_backward<T: Real>(
    device: &Device,
    gradient: &mut impl AsTensorMut<T, 3>,
    cos: &impl AsTensor<f32, 2>,
    sin: &impl AsTensor<f32, 2>,
    positions: &impl AsTensor<i32, 1>,
) -> Result<(), Error> {
    let tables = [cos.as_tensor(), sin.as_tensor()];
    let positions = positions.as_tensor();
    turn::<T, true>("rotary_backward", device, gradient.as_tensor_mut(), tables, positions)
}
