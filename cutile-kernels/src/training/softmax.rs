//! The backward pass of a softmax, from its output: `dx = y * (dy - Σ y dy)`.

use crate::{
    Real,
    arguments::require,
    rows::{light_hints, load_f32, with_row_tile},
};
use cutile_runtime::{AsTensor, AsTensorMut, prelude::*};

/// The first tile stays in registers, so a row that it covers is read once.
#[tile_kernel]
fn softmax_backward_kernel<T: Float, const R: usize, const N: usize>(
    dx: Band<T, S![R, N], 1>,
    y: &Tensor<T, 2>,
    dy: &Tensor<T, 2>,
) {
    let [i, _] = dx.index();
    let read = |k| [y, dy].map(|rows| load_f32(rows.tiles::<S![R, N]>().pad(Padding::Zero), i, k));
    if dx.shape()[1] > 0 {
        let first = read(0);
        let mut products = first[0] * first[1];
        for k in 1..dx.count() {
            let [y, dy] = read(k);
            products += y * dy;
        }
        let expectation = products.sum::<1>();
        let store = |k, [y, dy]: [Tile<f32, S![R, N]>; 2]| {
            dx.tile(k).store((y * (dy - expectation)).cast());
        };
        store(0, first);
        for k in 1..dx.count() {
            store(k, read(k));
        }
    }
}

/// The backward pass of [`softmax`](crate::softmax), whose output was `y`.
pub fn softmax_backward<T: Real>(
    device: &Device,
    dx: &mut impl AsTensorMut<T, 2>,
    y: &impl AsTensor<T, 2>,
    dy: &impl AsTensor<T, 2>,
) -> Result<(), Error> {
    let dx = dx.as_tensor_mut();
    let y = y.as_tensor();
    let dy = dy.as_tensor();
    require!(
        "softmax_backward",
        [dx, y, dy],
        [dx.shape(), dy.shape()] == [y.shape(); 2] => "`dx`, `y` and `dy` must have the same shape",
    );
    let kernel = with_row_tile!(y.shape()[1], |R, N| {
        softmax_backward_kernel::<T, R, N>(dx, y, dy).hints(light_hints(N))
    });
    kernel.launch(device)
}
