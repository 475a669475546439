//! Where a block is in its launch's grid.

use crate::{
    Scalar, Value,
    trace::{grid, trace},
};

/// This block's position along the x, y and z axes of the grid. A launch runs the kernel once for
/// each position.
///
/// Use it in a kernel whose launch is given a grid. A grid that follows from an output has all of its
/// blocks along x, so use the output's [`index`](crate::Out::index) there.
#[track_caller]
pub fn block_index() -> [Scalar<usize>; 3] {
    trace(grid::block_id).map(|val| Scalar::from_handle(val.handle))
}

/// The number of blocks along the x, y and z axes of the grid.
#[track_caller]
pub fn grid_shape() -> [Scalar<usize>; 3] {
    trace(grid::block_count).map(|val| Scalar::from_handle(val.handle))
}
