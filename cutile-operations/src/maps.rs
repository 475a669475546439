//! Operations that apply a user's `#[tile_fn]`, and get their gradients from [`vjp`].
//!
//! The function sees `f32`, whatever the tensors hold.

use crate::{operation, prelude::*};
pub use cutile_kernels::Line;

/// A `#[tile_fn]` or a `tile_closure!` from a tile of `f32` to one of the same shape `D`.
pub trait Unary<D: Shape>: Fn(Tile<f32, D>) -> Tile<f32, D> + Copy + Send + Sync + 'static {}

impl<D: Shape, F: Fn(Tile<f32, D>) -> Tile<f32, D> + Copy + Send + Sync + 'static> Unary<D> for F {}

/// As [`Unary`], from two tiles.
pub trait Binary:
    Fn(Tile<f32, Line>, Tile<f32, Line>) -> Tile<f32, Line> + Copy + Send + Sync + 'static
{
}

impl<F> Binary for F where
    F: Fn(Tile<f32, Line>, Tile<f32, Line>) -> Tile<f32, Line> + Copy + Send + Sync + 'static
{
}

#[tile_kernel]
fn map_kernel<T: Float, F: Fn(Tile<f32, Line>) -> Tile<f32, Line> + Copy>(
    y: Out<T, Line>,
    x: &Tensor<T, 1>,
    f: F,
) {
    y.store(f(x.load_like(&y).cast()).cast());
}

#[tile_kernel]
fn map_backward_kernel<T: Float, F: Fn(Tile<f32, Line>) -> Tile<f32, Line> + Copy>(
    d_x: Out<T, Line>,
    x: &Tensor<T, 1>,
    d_y: &Tensor<T, 1>,
    f: F,
) {
    let (_, pullback) = vjp(f, x.load_like(&d_x).cast::<f32>());
    d_x.store(pullback(d_y.load_like(&d_x).cast()).cast());
}

/// Applies a function to each element of `x`.
#[operation(backward = map_backward)]
pub fn map<T: Real, F: Unary<Line>>(
    device: &Device,
    #[like(x)] y: &mut TensorMut<T, 1>,
    #[shape(..)] x: &Tensor<T, 1>,
    f: F,
) -> Result<(), Error> {
    map_kernel(y, x, f).launch(device)
}

#[operation]
fn map_backward<T: Real, F: Unary<Line>>(
    device: &Device,
    #[like(x)] d_x: &mut TensorMut<T, 1>,
    #[shape(..)] x: &Tensor<T, 1>,
    #[like(x)] d_y: &Tensor<T, 1>,
    f: F,
) -> Result<(), Error> {
    map_backward_kernel(d_x, x, d_y, f).launch(device)
}

#[tile_kernel]
fn zip_kernel<T: Float, F: Fn(Tile<f32, Line>, Tile<f32, Line>) -> Tile<f32, Line> + Copy>(
    y: Out<T, Line>,
    inputs: [&Tensor<T, 1>; 2],
    f: F,
) {
    let [a, b] = inputs.map(|input| input.load_like(&y).cast::<f32>());
    y.store(f(a, b).cast());
}

#[tile_kernel]
fn zip_backward_kernel<
    T: Float,
    F: Fn(Tile<f32, Line>, Tile<f32, Line>) -> Tile<f32, Line> + Copy,
>(
    d_a: Out<T, Line>,
    d_b: Out<T, Line>,
    inputs: [&Tensor<T, 1>; 3],
    f: F,
) {
    let [a, b, d_y] = inputs.map(|input| input.load_like(&d_a).cast::<f32>());
    let (_, pullback) = vjp(f, (a, b));
    let (for_a, for_b) = pullback(d_y);
    d_a.store(for_a.cast());
    d_b.store(for_b.cast());
}

/// Applies a function to each pair of elements of `a` and `b`.
#[operation(backward = zip_map_backward)]
pub fn zip_map<T: Real, F: Binary>(
    device: &Device,
    #[like(a)] y: &mut TensorMut<T, 1>,
    #[shape(..)] a: &Tensor<T, 1>,
    #[like(a)] b: &Tensor<T, 1>,
    f: F,
) -> Result<(), Error> {
    zip_kernel(y, [a, b], f).launch(device)
}

#[operation]
fn zip_map_backward<T: Real, F: Binary>(
    device: &Device,
    #[like(a)] d_a: &mut TensorMut<T, 1>,
    #[like(a)] d_b: &mut TensorMut<T, 1>,
    #[shape(..)] a: &Tensor<T, 1>,
    #[like(a)] b: &Tensor<T, 1>,
    #[like(a)] d_y: &Tensor<T, 1>,
    f: F,
) -> Result<(), Error> {
    zip_backward_kernel(d_a, d_b, [a, b, d_y], f).launch(device)
}

#[tile_kernel]
fn rows_kernel<
    T: Float,
    F: Fn(Tile<f32, S![R, N]>) -> Tile<f32, S![R, N]> + Copy,
    const R: usize,
    const N: usize,
>(
    y: Out<T, S![R, N]>,
    x: &Tensor<T, 2>,
    f: F,
) {
    y.store(f(x.load_like(&y).cast()).cast());
}

#[tile_kernel]
fn rows_backward_kernel<
    T: Float,
    F: Fn(Tile<f32, S![R, N]>) -> Tile<f32, S![R, N]> + Copy,
    const R: usize,
    const N: usize,
>(
    d_x: Out<T, S![R, N]>,
    x: &Tensor<T, 2>,
    d_y: &Tensor<T, 2>,
    f: F,
) {
    let (_, pullback) = vjp(f, x.load_like(&d_x).cast::<f32>());
    d_x.store(pullback(d_y.load_like(&d_x).cast()).cast());
}

/// Applies a function to each row of `x`, which is its last axis.
#[operation(backward = map_rows_backward)]
pub fn map_rows<T: Real, F: Unary<S![R, N]>, const R: usize, const N: usize>(
    device: &Device,
    #[like(x)] y: &mut TensorMut<T, 2>,
    #[shape(.., _)] x: &Tensor<T, 2>,
    f: F,
) -> Result<(), Error> {
    let columns = x.shape()[1];
    if columns > N {
        let problem = format!(
            "`x` has rows of {columns} elements, but the function's tile has {N} columns\n\
             help: give it a tile of {} columns",
            columns.next_power_of_two()
        );
        return Err(Error::invalid_argument("map_rows", problem));
    }
    rows_kernel::<T, F, R, N>(y, x, f).launch(device)
}

#[operation]
fn map_rows_backward<T: Real, F: Unary<S![R, N]>, const R: usize, const N: usize>(
    device: &Device,
    #[like(x)] d_x: &mut TensorMut<T, 2>,
    #[shape(.., _)] x: &Tensor<T, 2>,
    #[like(x)] d_y: &Tensor<T, 2>,
    f: F,
) -> Result<(), Error> {
    rows_backward_kernel::<T, F, R, N>(d_x, x, d_y, f).launch(device)
}
