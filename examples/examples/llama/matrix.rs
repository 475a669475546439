//! Weight matrices that can be read in whole tiles, whatever their width.
//!
//! A tile that crosses its tensor's edge is loaded through masks, and `tileiras` then waits for each
//! 16 bytes before it asks for the next. A decode step is little else than such waits. So its kernels
//! see rows that run on into the next row until they fill their last tile, and vectors that are padded
//! with zeros, which cancel the excess. That is exact because all weights are finite, and it takes no
//! more memory or memory traffic.

use crate::tiling::MOST_COLUMNS;
use cutile_runtime::{View, ViewMut, prelude::*};

/// A tensor of a checkpoint: a matrix, or the one row of a norm.
pub struct Part {
    pub name: String,
    pub shape: Vec<usize>,
}

/// A row-major matrix, with zeros after its last row.
pub struct Matrix<T> {
    elements: Tensor<T, 1>,
    rows: usize,
    columns: usize,
}

impl<T: Number> Matrix<T> {
    /// Zeros, with room for the rows of all `parts`. Those are equally wide, and there is at least one.
    pub fn for_parts(device: &Device, parts: &[Part]) -> Result<Self, Error> {
        let len: usize = parts.iter().map(|part| part.shape.iter().product::<usize>()).sum();
        let columns = *parts[0].shape.last().expect("a part has an axis");
        Ok(Self { elements: device.zeros([len + MOST_COLUMNS])?, rows: len / columns, columns })
    }

    /// Its rows, one after another.
    pub fn elements_mut(&mut self) -> Result<ViewMut<'_, T, 1>, Error> {
        self.elements.slice_mut(..self.rows * self.columns)
    }

    /// The matrix as it is.
    pub fn exact(&self) -> Result<View<'_, T, 2>, Error> {
        self.elements.strided([self.rows, self.columns], [self.columns, 1])
    }

    /// Its rows in `groups` equal groups, each row run on to a multiple of `tile`.
    pub fn in_tiles(&self, groups: usize, tile: usize) -> Result<View<'_, T, 3>, Error> {
        let rows = self.rows / groups;
        let columns = self.columns;
        self.elements
            .strided([groups, rows, columns.next_multiple_of(tile)], [rows * columns, columns, 1])
    }
}
