//! Weight matrices that can be read in whole tiles, whatever their width.
//!
//! A tile that crosses its tensor's edge is loaded through masks, and `tileiras` then waits for each
//! 16 bytes before it asks for the next. A decode step is little else than such waits. So its kernels
//! see rows that run on into the next row until they fill their last tile, and vectors that are padded
//! with zeros, which cancel the excess. That is exact because all weights are finite, and it takes no
//! more memory or memory traffic.

use cutile_runtime::{View, prelude::*};

/// The most columns that a tile may have.
const SLACK: usize = 4096;

/// A row-major matrix, with zeros after its last row.
pub struct Matrix<T> {
    elements: Tensor<T, 1>,
    rows: usize,
    columns: usize,
}

impl<T: Number> Matrix<T> {
    pub fn new(device: &Device, mut values: Vec<T>, columns: usize) -> Result<Self, Error> {
        let rows = values.len() / columns;
        values.resize(values.len() + SLACK, T::ZERO);
        Ok(Self { elements: device.tensor([values.len()], &values)?, rows, columns })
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
