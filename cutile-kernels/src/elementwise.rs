//! Kernels that move each element once.

use crate::{
    Epilogue, Real, Silu,
    arguments::require,
    rows::{light_hints, with_row_tile},
};
use cutile_runtime::{AsTensor, AsTensorMut, TensorMut, prelude::*};

/// The shape of the tiles that [`map`] and [`zip_map`] give to their functions.
pub type Line = S![1024];

#[tile_kernel]
fn map_kernel<T: Element, U: Element, F: Fn(Tile<T, Line>) -> Tile<U, Line> + Copy>(
    y: Out<U, Line>,
    x: &Tensor<T, 1>,
    f: F,
) {
    y.store(f(x.load_like(&y)));
}

/// `y = f(x)`, where `f` is a `#[tile_fn]` or a `tile_closure!` that works lane by lane.
///
/// ```
/// # use cutile_runtime::prelude::*;
/// # let device = Device::auto()?;
/// let x = device.tensor([3], &[-1.0f32, 0.5, 2.0])?;
/// let mut y = device.zeros([3])?;
/// cutile_kernels::map(&device, &mut y, &x, tile_closure!(|x| x.maximum(0.0) * 2.0))?;
/// assert_eq!(y.to_vec()?, [0.0, 1.0, 4.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn map<T: Element, U: Element>(
    device: &Device,
    y: &mut impl AsTensorMut<U, 1>,
    x: &impl AsTensor<T, 1>,
    f: impl Fn(Tile<T, Line>) -> Tile<U, Line> + Copy + 'static,
) -> Result<(), Error> {
    let y = y.as_tensor_mut();
    let x = x.as_tensor();
    require!(
        "map",
        [y, x],
        x.shape() == y.shape() => "`x` and `y` must have the same shape",
    );
    map_kernel(y, x, f).launch(device)
}

#[tile_kernel]
fn zip_kernel<
    A: Element,
    B: Element,
    U: Element,
    F: Fn(Tile<A, Line>, Tile<B, Line>) -> Tile<U, Line> + Copy,
>(
    y: Out<U, Line>,
    a: &Tensor<A, 1>,
    b: &Tensor<B, 1>,
    f: F,
) {
    y.store(f(a.load_like(&y), b.load_like(&y)));
}

/// `y = f(a, b)`, as [`map`] with two inputs.
pub fn zip_map<A: Element, B: Element, U: Element>(
    device: &Device,
    y: &mut impl AsTensorMut<U, 1>,
    a: &impl AsTensor<A, 1>,
    b: &impl AsTensor<B, 1>,
    f: impl Fn(Tile<A, Line>, Tile<B, Line>) -> Tile<U, Line> + Copy + 'static,
) -> Result<(), Error> {
    zip("zip_map", device, y.as_tensor_mut(), a.as_tensor(), b.as_tensor(), f)
}

fn zip<A: Element, B: Element, U: Element>(
    function: &'static str,
    device: &Device,
    y: &mut TensorMut<U, 1>,
    a: &Tensor<A, 1>,
    b: &Tensor<B, 1>,
    f: impl Fn(Tile<A, Line>, Tile<B, Line>) -> Tile<U, Line> + Copy + 'static,
) -> Result<(), Error> {
    require!(
        function,
        [y, a, b],
        [a.shape(), b.shape()] == [y.shape(); 2] => "`a`, `b` and `y` must have the same shape",
    );
    zip_kernel(y, a, b, f).launch(device)
}

/// A closure in [`add`] would have a type, and so a kernel, for each kind of view that it is given.
#[tile_fn]
fn plus<T: Number>(a: Tile<T, Line>, b: Tile<T, Line>) -> Tile<T, Line> {
    a + b
}

/// `y = a + b`
pub fn add<T: Number>(
    device: &Device,
    y: &mut impl AsTensorMut<T, 1>,
    a: &impl AsTensor<T, 1>,
    b: &impl AsTensor<T, 1>,
) -> Result<(), Error> {
    zip("add", device, y.as_tensor_mut(), a.as_tensor(), b.as_tensor(), plus::<T>)
}

#[tile_kernel]
fn silu_mul_kernel<T: Float, const R: usize, const N: usize>(
    y: Out<T, S![R, N]>,
    gate: &Tensor<T, 2>,
    up: &Tensor<T, 2>,
) {
    let gate = Silu::apply(gate.load_like(&y).cast());
    let up = up.load_like(&y).cast::<f32>();
    y.store((gate * up).cast());
}

/// `y = silu(gate) * up`, the gate of a Llama feed-forward layer. The two may be halves of one tensor.
pub fn silu_mul<T: Real>(
    device: &Device,
    y: &mut impl AsTensorMut<T, 2>,
    gate: &impl AsTensor<T, 2>,
    up: &impl AsTensor<T, 2>,
) -> Result<(), Error> {
    let y = y.as_tensor_mut();
    let gate = gate.as_tensor();
    let up = up.as_tensor();
    require!(
        "silu_mul",
        [y, gate, up],
        [gate.shape(), up.shape()] == [y.shape(); 2] => "`gate`, `up` and `y` must have the same shape",
    );
    // With two inputs, half the rows keep as many bytes in flight.
    let kernel = with_row_tile!(y.shape()[1].min(1024), |R, N| {
        silu_mul_kernel::<T, { R.div_ceil(2) }, N>(y, gate, up).hints(light_hints(N))
    });
    kernel.launch(device)
}

#[tile_kernel]
fn transpose_kernel<T: Element, const M: usize, const N: usize>(
    y: Out<T, S![M, N]>,
    x: &Tensor<T, 2>,
) {
    let [i, j] = y.index();
    y.store(x.tiles::<S![N, M]>().load([j, i]).transpose());
}

/// `y = xᵀ`
pub fn transpose<T: Element>(
    device: &Device,
    y: &mut impl AsTensorMut<T, 2>,
    x: &impl AsTensor<T, 2>,
) -> Result<(), Error> {
    let y = y.as_tensor_mut();
    let x = x.as_tensor();
    require!(
        "transpose",
        [y, x],
        y.shape() == [x.shape()[1], x.shape()[0]] => "`y` must have the shape of `x`, reversed",
    );
    match size_of::<T>() {
        ..=2 => transpose_kernel::<T, 128, 128>(y, x),
        _ => transpose_kernel::<T, 64, 64>(y, x),
    }
    .launch(device)
}
