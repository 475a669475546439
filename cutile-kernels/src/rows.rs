//! What the kernels that work row by row share.

use crate::{gpu::launch_ranges, ragged::Ragged};
use cutile_runtime::{prelude::*, shape::Dim};
use std::ops::Range;

/// The lanes of a tile of rows, unless one row needs more.
pub(crate) const TILE_AREA: usize = 2048;
/// The widest tile.
pub(crate) const WIDEST: usize = 8192;

/// Evaluates `$launch` with the constants `$R` and `$N` set to a tile that suits rows of `$columns`.
macro_rules! with_row_tile {
    ($columns:expr, |$R:ident, $N:ident| $launch:expr) => {
        $crate::rows::with_row_tile!(@ $columns, $R, $N, $launch; 2 4 8 16 32 64 128 256 512 1024 2048 4096; 8192)
    };
    (@ $columns:expr, $R:ident, $N:ident, $launch:expr; $($width:literal)*; $widest:literal) => {
        match usize::next_power_of_two(usize::clamp($columns, 2, $widest)) {
            $($width => $crate::rows::with_row_tile!(@one $R, $N, $launch, $width),)*
            _ => $crate::rows::with_row_tile!(@one $R, $N, $launch, $widest),
        }
    };
    (@one $R:ident, $N:ident, $launch:expr, $width:literal) => {{
        const $R: usize = $crate::rows::TILE_AREA.div_ceil($width);
        const $N: usize = $width;
        $launch
    }};
}
pub(crate) use with_row_tile;

/// As [`with_row_tile`], with no tile of more than [`TILE_AREA`] lanes.
macro_rules! with_small_row_tile {
    ($columns:expr, |$R:ident, $N:ident| $launch:expr) => {
        $crate::rows::with_row_tile!(@ $columns, $R, $N, $launch; 2 4 8 16 32 64 128 256 512 1024; 2048)
    };
}
pub(crate) use with_small_row_tile;

/// As [`with_small_row_tile`], for a [`coarse_width`]. Each tile that a function may choose adds to its
/// callers' build time, so those for long rows choose among fewer.
macro_rules! with_coarse_row_tile {
    ($columns:expr, |$R:ident, $N:ident| $launch:expr) => {
        $crate::rows::with_row_tile!(@ $columns, $R, $N, $launch; 32 128 512; 2048)
    };
}
pub(crate) use with_coarse_row_tile;

/// As [`looping_width`], but twice a power of four, and at least 32.
pub(crate) fn coarse_width(shape: [usize; 2], strides: [usize; 2]) -> usize {
    2 << ((looping_width(shape, strides) / 2).max(16).ilog2() & !1)
}

/// Whether the rows lie side by side in memory, as the columns of a matrix do. A tile must then hold
/// many of them, or most of what it fetches goes unused.
pub(crate) fn lies_by_columns([rows, _]: [usize; 2], [down, across]: [usize; 2]) -> bool {
    down < across && rows > 1
}

/// The width of the tile of [`TILE_AREA`] lanes that suits a matrix, if a row may take several tiles.
pub(crate) fn looping_width(shape: [usize; 2], strides: [usize; 2]) -> usize {
    // So many elements side by side fill a line of the cache.
    const RUN: usize = 64;
    let [rows, columns] = shape;
    let widest = columns.clamp(2, TILE_AREA).next_power_of_two();
    if lies_by_columns(shape, strides) {
        return widest.min(TILE_AREA / rows.min(RUN).next_power_of_two());
    }
    // The widest tile that leaves at most a third of its lanes idle, or else the one that leaves fewest.
    let lanes = |width: &usize| columns.next_multiple_of(*width).max(columns + columns / 2);
    let widths = (widest.min(2 * RUN).ilog2()..=widest.ilog2()).rev().map(|log| 1 << log);
    widths.min_by_key(lanes).unwrap_or(widest)
}

/// Whether a tile can hold whole rows of `x`, and still use all that it fetches.
pub(crate) fn one_tile_holds_a_row<T>(x: &Tensor<T, 2>) -> bool {
    // A GPU fetches no less than this.
    const SECTOR_BYTES: usize = 32;
    let [rows, columns] = x.shape();
    if lies_by_columns(x.shape(), x.strides()) {
        columns <= TILE_AREA / rows.min(SECTOR_BYTES / size_of::<T>()).next_power_of_two()
    } else {
        columns <= WIDEST
    }
}

/// Cuts the rows of a matrix into ranges that one launch each can cover, with any tile of these.
pub(crate) fn row_ranges([rows, columns]: [usize; 2]) -> impl Iterator<Item = Range<usize>> {
    let least_area = TILE_AREA / 2;
    let together = least_area / columns.clamp(1, least_area).next_power_of_two();
    launch_ranges(rows, together, 2 * columns.div_ceil(least_area))
}

/// Tile number `[i, k]`, as `f32`.
#[tile_fn]
pub(crate) fn load_f32<T: Float, R: Dim, N: Dim>(
    rows: Tiles<T, (R, N)>,
    i: usize,
    k: usize,
) -> Tile<f32, (R, N)> {
    rows.load([i, k]).cast()
}

/// `e` to the power `x`, by the hardware's base-2 approximation.
#[tile_fn]
pub(crate) fn exp<S: Shape>(x: Tile<f32, S>) -> Tile<f32, S> {
    (x * std::f32::consts::LOG2_E).exp2_with(Mode::FLUSH)
}

/// Hints for a kernel that does little with each of a tile's `width` columns: more warps, once each
/// thread would have more than one wide load.
pub(crate) fn light_hints(width: usize) -> Hints {
    Hints::new().worker_warps(if width >= 2048 { 8 } else { 4 })
}

/// As [`light_hints`], for a tile that may be `ragged`. Part of it then loads nothing, so more blocks must
/// run at once.
pub(crate) fn masked_hints(width: usize, ragged: Option<Ragged>) -> Hints {
    if ragged.is_some() { heavy_hints(width) } else { light_hints(width) }
}

/// Hints for a kernel that holds several such tiles. Left alone, the compiler spends so many
/// registers on them that too few blocks run at once to keep memory busy.
pub(crate) fn heavy_hints(width: usize) -> Hints {
    if width > 4096 { Hints::new().worker_warps(8).occupancy(4) } else { Hints::new().occupancy(8) }
}
