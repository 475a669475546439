//! Loads tiles that may hang over the edge of their tensor.
//!
//! `tileiras` puts each load of such a tile behind a branch of its own, and for 16-bit elements it waits
//! there for the result. A thread with four loads then waits for memory four times. A masked gather of the
//! same elements uses the same wide loads, and asks for all of them before it waits for any.

use cutile_runtime::prelude::*;

/// Given to a kernel whose tensors may not end with a tile. Without it, the kernel has no masks at all.
#[derive(Clone, Copy, KernelArg)]
pub(crate) struct Ragged {}

impl Ragged {
    /// For rows of `columns`. How many there are does not count, so that one kernel serves any number.
    pub(crate) fn of(columns: usize, tile: [usize; 2]) -> Option<Self> {
        let is_whole = tile[0] == 1 && columns > 0 && columns.is_multiple_of(tile[1]);
        (!is_whole).then_some(Self {})
    }
}

/// The positions of the lanes of tile `index` along one axis.
#[tile_fn]
pub(crate) fn positions<S: Shape>(index: usize, extent: usize) -> Tile<usize, S> {
    Tile::iota() + index * extent
}

/// Tile `[i, j]` of `x`, with `otherwise` in the lanes outside it.
#[tile_fn]
pub(crate) fn gather_tile<T: Element, const R: usize, const N: usize>(
    x: &Tensor<T, 2>,
    [i, j]: [usize; 2],
    otherwise: f32,
) -> Tile<T, S![R, N]> {
    let rows = positions::<S![R, 1]>(i, R);
    x.gather_or((rows, positions::<S![1, N]>(j, N)), true, otherwise as T)
}

/// The first element of each row of tile `i` of `x`, as `f32`.
#[tile_fn]
pub(crate) fn first_column<T: Element, const R: usize>(
    x: &Tensor<T, 2>,
    i: usize,
) -> Tile<f32, S![R, 1]> {
    x.gather_or((positions::<S![R, 1]>(i, R), 0usize), true, 0.0f32 as T).cast()
}

/// Tile `k` of `x`, as `f32`, with zeros outside it.
#[tile_fn]
pub(crate) fn gather_line<T: Element, const N: usize>(
    x: &Tensor<T, 1>,
    k: usize,
) -> Tile<f32, S![N]> {
    x.gather_or([positions::<S![N]>(k, N)], true, 0.0f32 as T).cast()
}

/// Tile `index` of `x`, with zeros outside it.
#[tile_fn]
pub(crate) fn load_tile<T: Element, const R: usize, const N: usize>(
    x: &Tensor<T, 2>,
    index: [usize; 2],
    ragged: Option<Ragged>,
) -> Tile<T, S![R, N]> {
    if ragged.is_some() { gather_tile::<T, R, N>(x, index, 0.0) } else { x.tiles().load(index) }
}
