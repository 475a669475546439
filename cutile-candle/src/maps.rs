//! A user's `#[tile_fn]` as an operation, with the gradient that `vjp` finds.

use crate::{Binary, Line, Unary, apply::apply_for_one, prelude::S};
use candle_core::{Result, Tensor};
use cutile_operations::maps;

/// Applies `f` to each element of `x`, which holds `f32`, `f16` or `bf16`. The function sees `f32`.
///
/// It must work lane by lane: which elements share a tile is not defined.
pub fn map(x: &Tensor, f: impl Unary<Line>) -> Result<Tensor> {
    apply_for_one(maps::map { f }, &[x.into()])
}

/// As [`map`], for each pair of elements of two tensors of one shape and type.
pub fn zip_map(a: &Tensor, b: &Tensor, f: impl Binary) -> Result<Tensor> {
    apply_for_one(maps::zip_map { f }, &[a.into(), b.into()])
}

/// Applies `f` to each row of `x`, which is its last axis. The function gets `R` rows at a time, which it must keep apart.
///
/// A row may have at most `N` elements. The lanes past its end are padding, which no reduction counts.
///
/// ```
/// use cutile_candle::prelude::{S, Tile, tile_fn};
///
/// #[tile_fn]
/// fn centre(rows: Tile<f32, S![4, 256]>) -> Tile<f32, S![4, 256]> {
///     rows - rows.mean::<1>()
/// }
///
/// let x = candle_core::Tensor::new(&[[1f32, 2.0, 6.0]], &candle_core::Device::Cpu)?;
/// assert_eq!(cutile_candle::map_rows(&x, centre)?.to_vec2::<f32>()?, [[-2.0, -1.0, 3.0]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
pub fn map_rows<const R: usize, const N: usize>(
    x: &Tensor,
    f: impl Unary<S![R, N]>,
) -> Result<Tensor> {
    apply_for_one(maps::map_rows::<_, R, N> { f }, &[x.into()])
}
