//! Operations with each kind of signature. The tests of `cutile-torch` use this file too.

#![expect(clippy::too_many_arguments, reason = "an operation names each of its tensors")]

use crate::framework::*;

#[tile_fn]
pub fn swish<D: Shape>(x: Tile<f32, D>) -> Tile<f32, D> {
    x * x.sigmoid()
}

#[tile_fn]
pub fn gated<D: Shape>(a: Tile<f32, D>, b: Tile<f32, D>) -> Tile<f32, D> {
    a.tanh() * b
}

/// It divides by a sum and takes a maximum, either of which padding would change.
#[tile_fn]
pub fn normalized(rows: Tile<f32, S![2, 16]>) -> Tile<f32, S![2, 16]> {
    (rows - rows.max::<1>()) / rows.exp().mean::<1>()
}

type Row = S![1, 64];

#[tile_kernel]
fn affine_kernel<T: Float>(
    y: Out<T, Row>,
    x: &Tensor<T, 2>,
    bias: Option<&Tensor<T, 2>>,
    factor: f64,
) {
    let mut value = x.load_like(&y).cast::<f64>() * factor;
    if let Some(bias) = bias {
        value += bias.load_like(&y).cast::<f64>();
    }
    y.store(value.cast());
}

/// `x * factor + bias`, or minus the factor.
#[operation(T in [f32, f64], backward = affine_backward)]
pub fn affine<T: Float>(
    device: &Device,
    #[like(x)] y: &mut TensorMut<T, 2>,
    #[shape(.., n)] x: &Tensor<T, 2>,
    factor: f64,
    negates: bool,
    #[shape(.., n)] bias: Option<&Tensor<T, 2>>,
) -> Result<(), Error> {
    affine_kernel(y, x, bias, if negates { -factor } else { factor }).launch(device)
}

#[operation(T in [f32, f64])]
fn affine_backward<T: Float>(
    device: &Device,
    #[like(d_y)] d_x: &mut TensorMut<T, 2>,
    #[like(bias)] d_bias: Option<&mut TensorMut<T, 2>>,
    #[shape(.., n)] d_y: &Tensor<T, 2>,
    #[shape(.., n)] bias: Option<&Tensor<T, 2>>,
    factor: f64,
    negates: bool,
) -> Result<(), Error> {
    if let Some((d_bias, _)) = d_bias.zip(bias) {
        d_bias.copy_from(d_y)?;
    }
    affine_kernel(d_x, d_y, None, if negates { -factor } else { factor }).launch(device)
}

type Lanes = Tile<f32, S![64]>;

#[tile_fn]
fn blended([a, b, c, d, e, f]: [Lanes; 6]) -> [Lanes; 2] {
    [a * b + c * f, d * e - a]
}

#[tile_kernel]
fn blend_kernel(outputs: [Out<f32, S![64]>; 2], inputs: [&Tensor<f32, 1>; 6]) {
    let results = blended(inputs.map(|input| input.load_like(&outputs[0])));
    for (output, result) in outputs.into_iter().zip(results) {
        output.store(result);
    }
}

#[tile_kernel]
fn blend_backward_kernel(
    outputs: [Out<f32, S![64]>; 6],
    inputs: [&Tensor<f32, 1>; 6],
    of_results: [&Tensor<f32, 1>; 2],
) {
    let (_, pullback) = vjp(blended, inputs.map(|input| input.load_like(&outputs[0])));
    let gradients = pullback(of_results.map(|it| it.load_like(&outputs[0])));
    for (output, gradient) in outputs.into_iter().zip(gradients) {
        output.store(gradient);
    }
}

/// `y = a * b + c * f` and `z = d * e - a`: more inputs and outputs than one of candle's nodes has.
#[operation(backward = blend_backward)]
pub fn blend(
    device: &Device,
    #[like(a)] y: &mut TensorMut<f32, 1>,
    #[like(a)] z: &mut TensorMut<f32, 1>,
    a: &Tensor<f32, 1>,
    #[like(a)] b: &Tensor<f32, 1>,
    #[like(a)] c: &Tensor<f32, 1>,
    #[like(a)] d: &Tensor<f32, 1>,
    #[like(a)] e: &Tensor<f32, 1>,
    #[like(a)] f: &Tensor<f32, 1>,
) -> Result<(), Error> {
    blend_kernel([y, z], [a, b, c, d, e, f]).launch(device)
}

#[operation]
fn blend_backward(
    device: &Device,
    #[like(a)] d_f: &mut TensorMut<f32, 1>,
    #[like(a)] d_a: &mut TensorMut<f32, 1>,
    #[like(a)] d_b: &mut TensorMut<f32, 1>,
    #[like(a)] d_c: &mut TensorMut<f32, 1>,
    #[like(a)] d_d: &mut TensorMut<f32, 1>,
    #[like(a)] d_e: &mut TensorMut<f32, 1>,
    d_z: &Tensor<f32, 1>,
    d_y: &Tensor<f32, 1>,
    a: &Tensor<f32, 1>,
    b: &Tensor<f32, 1>,
    c: &Tensor<f32, 1>,
    d: &Tensor<f32, 1>,
    e: &Tensor<f32, 1>,
    f: &Tensor<f32, 1>,
) -> Result<(), Error> {
    blend_backward_kernel([d_a, d_b, d_c, d_d, d_e, d_f], [a, b, c, d, e, f], [d_y, d_z])
        .launch(device)
}

/// The first columns of `x`, then a column that nothing writes. It has no gradient.
#[operation]
pub fn first_columns(
    _device: &Device,
    #[shape(rows, (n - dropped) / 2 + 1)] y: &mut TensorMut<f32, 2>,
    #[shape(rows, n)] x: &Tensor<f32, 2>,
    dropped: usize,
) -> Result<(), Error> {
    let kept = (x.shape()[1] - dropped) / 2;
    y.narrow_mut(1, ..kept)?.copy_from(&x.narrow(1, ..kept)?)
}

#[tile_kernel]
fn pick_kernel(y: Out<f32, S![1]>, table: &Tensor<f32, 1>, ids: &Tensor<i64, 1>) {
    y.store(Tile::splat(table.at([ids.at(y.index()) as usize])));
}

/// `table[ids]`, with a check that can fail.
#[operation]
pub fn pick(
    device: &Device,
    #[like(ids)] y: &mut TensorMut<f32, 1>,
    table: &Tensor<f32, 1>,
    #[shape(..)] ids: &Tensor<i64, 1>,
) -> Result<(), Error> {
    pick_kernel(y, table, ids).launch(device)
}

/// A copy, or a panic on the host.
#[operation]
pub fn refuses_odd_rows(
    _device: &Device,
    #[like(x)] y: &mut TensorMut<f32, 2>,
    x: &Tensor<f32, 2>,
) -> Result<(), Error> {
    assert!(x.shape()[0].is_multiple_of(2), "the rows must pair up");
    y.copy_from(x)
}

/// A copy of `x`, and the sum of each row. Only the copy has a gradient.
#[operation(backward = with_total_backward)]
pub fn with_total(
    device: &Device,
    #[like(x)] y: &mut TensorMut<f32, 2>,
    #[shape(rows)] total: &mut TensorMut<f32, 1>,
    #[shape(rows, _)] x: &Tensor<f32, 2>,
) -> Result<(), Error> {
    y.copy_from(x)?;
    kernels::sum(device, total, x)
}

#[operation]
fn with_total_backward(
    _device: &Device,
    #[like(d_y)] d_x: &mut TensorMut<f32, 2>,
    d_y: &Tensor<f32, 2>,
) -> Result<(), Error> {
    d_x.copy_from(d_y)
}

/// `4 * x`, by way of scratch memory.
#[operation]
pub fn twice_doubled(
    device: &Device,
    #[like(x)] y: &mut TensorMut<f32, 1>,
    x: &Tensor<f32, 1>,
) -> Result<(), Error> {
    let mut doubled = device.empty(x.shape())?;
    kernels::add(device, &mut doubled, x, x)?;
    kernels::add(device, y, &doubled, &doubled)
}
