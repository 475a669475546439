//! Kernels that look rows up in a table: token embeddings and rotary position embeddings.

use crate::{
    Real,
    arguments::require,
    gpu::launch_ranges,
    ragged::positions,
    rows::{looping_width, row_ranges, with_small_row_tile},
};
use cutile_runtime::{AsTensor, AsTensorMut, TensorMut, prelude::*};

/// Tile `j` of `R` rows of `table`: those that tile `i` of `ids` names. The kernel stops if one is missing.
#[tile_fn]
fn look_up<T: Element, const R: usize, const N: usize>(
    table: &Tensor<T, 2>,
    ids: &Tensor<i32, 1>,
    [i, j]: [usize; 2],
) -> Tile<T, S![R, N]> {
    // `load_rows` would need a newer `tileiras` than the other kernels do.
    let rows = ids.tiles::<S![R]>().pad(Padding::Zero).load([i]).reshape::<S![R, 1]>();
    assert!(
        rows.cast::<usize>() < table.shape()[0],
        "an id or a position names no row of its table"
    );
    table.gather_or((rows, positions::<S![1, N]>(j, N)), true, Tile::<T, S![R, N]>::zeros())
}

#[tile_kernel]
fn embedding_kernel<T: Element, const R: usize, const N: usize>(
    y: Out<T, S![R, N]>,
    table: &Tensor<T, 2>,
    ids: &Tensor<i32, 1>,
) {
    y.store(look_up::<T, R, N>(table, ids, y.index()));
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
    let width = looping_width(y.shape(), y.strides());
    row_ranges(y.shape()).try_for_each(|rows| {
        let mut y = y.narrow_mut(0, rows.clone())?;
        let ids = ids.slice(rows)?;
        with_small_row_tile!(width, |R, N| embedding_kernel::<T, R, N>(&mut y, table, &ids))
            .launch(device)
    })
}

/// `low` and `high` are the two halves of each head. An element of one and its partner in the other
/// are turned as a point in the plane. With `BACK`, they are gradients, and are pulled back.
#[tile_kernel]
fn rotary_kernel<
    T: Float,
    const BACK: bool,
    const TOKENS: usize,
    const HEADS: usize,
    const N: usize,
>(
    low: Out<T, S![TOKENS, HEADS, N]>,
    high: Out<T, S![TOKENS, HEADS, N]>,
    cos: &Tensor<f32, 2>,
    sin: &Tensor<f32, 2>,
    token_positions: &Tensor<i32, 1>,
) {
    let [i, _, j] = low.index();
    let [cos, sin] = [cos, sin].map(|table| {
        look_up::<f32, TOKENS, N>(table, token_positions, [i, j]).reshape::<S![TOKENS, 1, N]>()
    });
    let halves = (low.load().cast::<f32>(), high.load().cast::<f32>());
    // A rotation is linear, so its pullback is the same at any point.
    let (turned, pullback) = vjp(|a, b| (a * cos - b * sin, b * cos + a * sin), halves);
    let (new_low, new_high) = if BACK { pullback(halves) } else { turned };
    low.store(new_low.cast());
    high.store(new_high.cast());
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
    let tables = [cos.as_tensor(), sin.as_tensor()];
    turn::<T, false>("rotary", device, x.as_tensor_mut(), tables, positions.as_tensor())
}

/// [`rotary`], or with `BACK` its backward pass.
pub(crate) fn turn<T: Real, const BACK: bool>(
    function: &'static str,
    device: &Device,
    x: &mut TensorMut<T, 3>,
    [cos, sin]: [&Tensor<f32, 2>; 2],
    positions: &Tensor<i32, 1>,
) -> Result<(), Error> {
    let half = x.shape()[2] / 2;
    require!(
        function,
        [x, cos, sin, positions],
        x.shape()[2] == 2 * half => "the size of a head must be even",
        cos.shape() == sin.shape() => "`cos` and `sin` must have the same shape",
        cos.shape()[1] == half => "`cos` and `sin` must have half as many columns as a head has",
        positions.len() == x.shape()[0] => "`positions` must have one element for each token",
    );
    let [tokens, heads, _] = x.shape();
    // The launches for tiles of `$tokens`, `$heads` and `$n` pairs.
    macro_rules! tiled {
        ($tokens:literal, $heads:literal, $n:literal) => {{
            let blocks_each = heads.div_ceil($heads) * half.div_ceil($n);
            launch_ranges(tokens, $tokens, blocks_each).try_for_each(|tokens| {
                let (mut low, mut high) = x.narrow_mut(0, tokens.clone())?.split_mut(2, half)?;
                let positions = positions.slice(tokens)?;
                rotary_kernel::<T, BACK, $tokens, $heads, $n>(
                    &mut low, &mut high, cos, sin, &positions,
                )
                .launch(device)
            })
        }};
    }
    match [heads, half] {
        [..=4, ..=32] => tiled!(32, 1, 32),
        [..=4, _] => tiled!(16, 1, 64),
        [_, ..=32] => tiled!(4, 8, 32),
        _ => tiled!(4, 8, 64),
    }
}
