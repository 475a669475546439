//! Kernels that look rows up in a table: token embeddings and rotary position embeddings.

use crate::{Real, arguments::require, rows::with_row_tile};
use cutile_runtime::{AsTensor, AsTensorMut, prelude::*};

#[tile_kernel]
fn embedding_kernel<T: Element, const N: usize>(
    y: Out<T, S![1, N]>,
    table: &Tensor<T, 2>,
    ids: &Tensor<i32, 1>,
) {
    let [i, j] = y.index();
    y.store(table.tiles::<S![1, N]>().load([ids.at([i]) as usize, j]));
}

/// `y[i] = table[ids[i]]`. An id that names no row stops the kernel.
pub fn embedding<T: Element>(
    device: &Device,
    y: &mut impl AsTensorMut<T, 2>,
    table: &impl AsTensor<T, 2>,
    ids: &impl AsTensor<i32, 1>,
) -> Result<(), Error> {
    let y = y.as_tensor_mut();
    let table = table.as_tensor();
    let ids = ids.as_tensor();
    require!(
        "embedding",
        [y, table, ids],
        y.shape() == [ids.len(), table.shape()[1]] => "`y` must have one row of `table` for each id",
    );
    with_row_tile!(table.shape()[1].min(1024), |_R, N| embedding_kernel::<T, N>(y, table, ids))
        .launch(device)
}

/// Heads that one block turns.
const HEADS: usize = 8;

/// `low` and `high` are the two halves of each head. An element of one and its partner in the other
/// are turned as a point in the plane.
#[tile_kernel]
fn rotary_kernel<T: Float, const N: usize>(
    low: Out<T, S![1, HEADS, N]>,
    high: Out<T, S![1, HEADS, N]>,
    cos: &Tensor<f32, 2>,
    sin: &Tensor<f32, 2>,
    positions: &Tensor<i32, 1>,
) {
    let [token, _, j] = low.index();
    let position = positions.at([token]) as usize;
    let [cos, sin] = [cos, sin].map(|table| table.tiles::<S![1, N]>().load([position, j]));
    let a = low.load().cast::<f32>();
    let b = high.load().cast::<f32>();
    low.store((a * cos - b * sin).cast());
    high.store((b * cos + a * sin).cast());
}

/// Turns each head of `x`, of shape `[tokens, heads, size]`, in place: element `j` pairs with
/// `j + size / 2`, as in Llama. `cos` and `sin` have a row of `size / 2` for each position. A position
/// that names no row stops the kernel.
pub fn rotary<T: Real>(
    device: &Device,
    x: &mut impl AsTensorMut<T, 3>,
    cos: &impl AsTensor<f32, 2>,
    sin: &impl AsTensor<f32, 2>,
    positions: &impl AsTensor<i32, 1>,
) -> Result<(), Error> {
    let x = x.as_tensor_mut();
    let cos = cos.as_tensor();
    let sin = sin.as_tensor();
    let positions = positions.as_tensor();
    let half = x.shape()[2] / 2;
    require!(
        "rotary",
        [x, cos, sin, positions],
        x.shape()[2] == 2 * half => "the size of a head must be even",
        cos.shape() == sin.shape() => "`cos` and `sin` must have the same shape",
        cos.shape()[1] == half => "`cos` and `sin` must have half as many columns as a head has",
        positions.len() == x.shape()[0] => "`positions` must have one element for each token",
    );
    let (mut low, mut high) = x.split_mut(2, half)?;
    match half {
        ..=32 => rotary_kernel::<T, 32>(&mut low, &mut high, cos, sin, positions),
        _ => rotary_kernel::<T, 64>(&mut low, &mut high, cos, sin, positions),
    }
    .launch(device)
}
