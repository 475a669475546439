//! The product of a matrix and a vector. Reading the matrix is all of its work, so it does without tensor cores.
//!
//! As a rule it is a [reduction](crate::reduction) of each row. But where many rows lie side by side in memory, a
//! block takes so many of them that each thread has one, and only a piece of the inner axis.

use crate::{
    gpu::{Gpu, launch_ranges},
    ragged::{gather_line, gather_tile},
    realign::Operand,
    reduction::{Reducer, Sum},
    rows::lies_by_columns,
    tiling::{Kind, pieces_and_steps},
};
use cutile_runtime::{AsTensorMut, TensorMut, View, prelude::*};

/// The extents of a tile of rows that lie side by side.
const ROWS: usize = 128;
const DEPTH: usize = 32;
/// The blocks of such tiles that keep a multiprocessor's share of memory busy, in two waves.
const BLOCKS_EACH: usize = 8;
/// With fewer terms, adding up the pieces takes longer than these tiles save.
const LEAST_TERMS: usize = 1024;

/// The axes of `sums` are the batch, the piece and the row. Each piece has `steps` tiles of the inner axis.
#[tile_kernel]
fn side_by_side_kernel<T: Element>(
    sums: Out<f32, S![1, 1, ROWS]>,
    matrix: &Tensor<T, 3>,
    vector: &Tensor<T, 2>,
    steps: usize,
) {
    let [batch, piece, i] = sums.index();
    let end = ((piece + 1) * steps).min(matrix.shape()[2].div_ceil(DEPTH));
    let mut terms = Tile::<f32, S![ROWS, DEPTH]>::zeros();
    for k in piece * steps..end {
        let rows = gather_tile::<T, ROWS, DEPTH>(matrix.select(0, batch), [i, k], 0.0);
        terms += rows.cast::<f32>() * gather_line::<T, DEPTH>(vector.select(0, batch), k);
    }
    sums.store(terms.sum::<1>().reshape());
}

/// A product with one row or one column, seen as the latter.
pub(crate) struct VectorProduct<'a, T> {
    /// `[batches, rows, terms]`
    matrix: View<'a, T, 3>,
    /// `[batches, terms]`
    vector: View<'a, T, 2>,
    /// The order of the result's axes that makes it one column.
    axes: [usize; 3],
}

impl<'a, T: Mma> VectorProduct<'a, T> {
    /// `a × b`, if it has one row or one column, and is quicker without tensor cores.
    pub(crate) fn of([a, b]: [&'a Tensor<T, 3>; 2]) -> Result<Option<Self>, Error> {
        let mut ways = [None, None];
        if b.shape()[2] == 1 {
            let axes = [0, 1, 2];
            ways[0] = Some(Self { matrix: a.permute(axes)?, vector: b.select(2, 0)?, axes });
        }
        if a.shape()[1] == 1 {
            let axes = [0, 2, 1];
            ways[1] = Some(Self { matrix: b.permute(axes)?, vector: a.select(1, 0)?, axes });
        }
        Ok(ways.into_iter().flatten().find(Self::is_quicker))
    }

    fn is_quicker(&self) -> bool {
        let [_, rows, terms] = self.matrix.shape();
        let [_, down, across] = self.matrix.strides();
        let suits_tensor_cores = lies_by_columns([rows, terms], [down, across])
            && Kind::of::<T>() != Kind::F32
            && Operand::new(&self.matrix).is_aligned();
        terms > 0 && (!suits_tensor_cores || self.fills_side_by_side_tiles())
    }

    fn fills_side_by_side_tiles(&self) -> bool {
        let [_, rows, terms] = self.matrix.shape();
        let [_, down, across] = self.matrix.strides();
        lies_by_columns([rows, terms], [down, across]) && rows > ROWS / 2 && terms >= LEAST_TERMS
    }

    /// Stores it in `c`, which is not empty.
    pub(crate) fn store<U: AnyFloat>(
        &self,
        device: &Device,
        c: &mut TensorMut<U, 3>,
    ) -> Result<(), Error> {
        let mut c = c.permute_mut(self.axes)?;
        if !self.fills_side_by_side_tiles() {
            let reducer = Reducer::<T, Sum, 1>::new(device, &self.matrix).times(&self.vector);
            return reducer.results(c.as_tensor_mut());
        }
        let pieces = self.sums_of_pieces(device)?;
        Reducer::<f32, Sum, 1>::new(device, &*pieces.permute([0, 2, 1])?).results(c.as_tensor_mut())
    }

    /// `[batches, pieces, rows]`
    fn sums_of_pieces(&self, device: &Device) -> Result<Tensor<f32, 3>, Error> {
        let [batches, rows, terms] = self.matrix.shape();
        let tiles = batches.saturating_mul(rows.div_ceil(ROWS));
        let most_pieces = Gpu::of(device).multiprocessors * BLOCKS_EACH / tiles;
        let [pieces, steps] = pieces_and_steps(terms, DEPTH, most_pieces);

        let mut sums = device.empty([batches, pieces, rows])?;
        for rows in launch_ranges(rows, ROWS, pieces) {
            for batches in launch_ranges(batches, 1, pieces * rows.len().div_ceil(ROWS)) {
                let matrix = self.matrix.slice((batches.clone(), rows.clone(), ..))?;
                let vector = self.vector.narrow(0, batches.clone())?;
                let mut sums = sums.slice_mut((batches, .., rows.clone()))?;
                side_by_side_kernel(&mut sums, &matrix, &vector, steps).launch(device)?;
            }
        }
        Ok(sums)
    }
}
