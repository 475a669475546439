//! Products whose operands are *gathered*: read into registers, from any address and with any strides.
//!
//! [Streamed](crate::tiling) products are the fastest for large, aligned matrices. These serve the rest:
//!
//! - operands whose rows are not aligned, which then need no copy;
//! - thin or shallow products, in which a block does so little that many must run at once;
//! - `f32`, which goes to the tensor cores [in three parts](three_parts).

mod multipliers;
pub(crate) mod plan;
#[cfg(test)]
mod tests;
mod three_parts;
mod tiles;

use crate::{
    Epilogue,
    gemm::fuse,
    gpu::{Gpu, launch_ranges},
    ragged::Ragged,
};
use cutile_runtime::{AsTensorMut, TensorMut, prelude::*};
use multipliers::{Multiplier, Share, sums_by};

/// The axes of `c` are the piece, the batch, the rows and the columns. Each piece has `steps` tiles of the
/// inner axis.
#[tile_kernel]
fn gathered_gemm_kernel<
    T: Mma,
    U: AnyFloat,
    B: Element,
    E: Epilogue,
    W: Multiplier,
    const M: usize,
    const N: usize,
    const K: usize,
>(
    c: Out<U, S![1, 1, M, N]>,
    [a, b]: [&Tensor<T, 3>; 2],
    gathered: [Option<Ragged>; 2],
    steps: usize,
    scale: f32,
    bias: Option<&Tensor<B, 1>>,
) {
    let [piece, batch, i, j] = c.index();
    let steps = [piece * steps, ((piece + 1) * steps).min(a.shape()[2].div_ceil(K))];
    let share =
        Share { a: a.select(0, batch), b: b.select(0, batch), gathered, index: [i, j], steps };
    let sums = sums_by::<W, T, M, N, K>(share);
    c.tma(false).store(fuse::<B, E, M, N>(sums, j, scale, bias).reshape().cast());
}

/// `epilogue(scale · a × b + bias)`, for each piece of `steps` tiles.
pub(crate) struct Call<'a, T, B> {
    pub(crate) device: &'a Device,
    pub(crate) operands: [&'a Tensor<T, 3>; 2],
    /// The position of an operand that is aligned, and is to be loaded in whole tiles.
    pub(crate) loaded: Option<usize>,
    pub(crate) steps: usize,
    pub(crate) scale: f32,
    pub(crate) bias: Option<&'a Tensor<B, 1>>,
}

impl<T: Mma, B: Element> Call<'_, T, B> {
    /// Stores the results in `c`, by the tiles that have this `number` in a [plan](plan::Plan). `c` may have a
    /// few more columns than `b`.
    pub(crate) fn run<U: AnyFloat, E: Epilogue>(
        &self,
        c: &mut TensorMut<U, 4>,
        number: usize,
    ) -> Result<(), Error> {
        let (tile, launch) = tiles::for_type::<T, U, B, E>()[number];
        let hints = tile.on(Gpu::of(self.device)).hints();
        let [pieces, batches, m, n] = c.shape();
        let [a, b] = self.operands;
        for columns in launch_ranges(n, tile.columns, pieces) {
            let across = pieces * columns.len().div_ceil(tile.columns);
            let of_b = columns.start..columns.end.min(b.shape()[2]);
            let bias = self.bias.map(|all| all.slice(of_b.clone())).transpose()?;
            for rows in launch_ranges(m, tile.rows, across) {
                for batches in launch_ranges(batches, 1, across * rows.len().div_ceil(tile.rows)) {
                    let a = a.slice((batches.clone(), rows.clone(), ..))?;
                    let b = b.slice((batches.clone(), .., of_b.clone()))?;
                    let mut c = c.slice_mut((.., batches, rows.clone(), columns.clone()))?;
                    let part = Call { operands: [&a, &b], bias: bias.as_deref(), ..*self };
                    launch(&part, c.as_tensor_mut(), hints)?;
                }
            }
        }
        Ok(())
    }
}

/// One launch, with tiles of `M` × `N` × `K`.
fn launch<
    T: Mma,
    U: AnyFloat,
    B: Element,
    E: Epilogue,
    W: Multiplier,
    const M: usize,
    const N: usize,
    const K: usize,
>(
    call: &Call<'_, T, B>,
    c: &mut TensorMut<U, 4>,
    hints: Hints,
) -> Result<(), Error> {
    let Call { device, operands, loaded, steps, scale, bias } = *call;
    let gathered = [0, 1].map(|position| (loaded != Some(position)).then_some(Ragged {}));
    gathered_gemm_kernel::<T, U, B, E, W, M, N, K>(c, operands, gathered, steps, scale, bias)
        .hints(hints)
        .launch(device)
}
