//! What the kernels that work row by row share.

use cutile_runtime::{prelude::*, shape::Dim};

/// Evaluates `$launch` with the constants `$R` and `$N` set to a tile that suits rows of `$columns`.
macro_rules! with_row_tile {
    ($columns:expr, |$R:ident, $N:ident| $launch:expr) => {
        $crate::rows::with_row_tile!(@ $columns, $R, $N, $launch;
            // columns => rows of the tile, columns of the tile
            0..=64 => 32, 64;
            65..=128 => 16, 128;
            129..=256 => 8, 256;
            257..=512 => 4, 512;
            513..=1024 => 2, 1024;
            1025..=2048 => 1, 2048;
            2049..=4096 => 1, 4096;
            _ => 1, 8192)
    };
    (@ $columns:expr, $R:ident, $N:ident, $launch:expr; $($widths:pat => $rows:literal, $width:literal);*) => {
        match $columns {
            $($widths => {
                const $R: usize = $rows;
                const $N: usize = $width;
                $launch
            })*
        }
    };
}
pub(crate) use with_row_tile;

/// The width to tile rows of `columns` by, for a kernel that can loop over tiles. Several whole tiles are
/// faster than a partial one, if they have at least `least` columns.
pub(crate) fn whole_tile_width(columns: usize, least: usize) -> usize {
    // The greatest power of two that divides `columns`, up to 1,024.
    let width = 1 << columns.trailing_zeros().min(10);
    if columns.is_power_of_two() || width < least { columns } else { width }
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

/// Hints for a kernel that holds several such tiles. Left alone, the compiler spends so many
/// registers on them that too few blocks run at once to keep memory busy.
pub(crate) fn heavy_hints(width: usize) -> Hints {
    if width > 4096 { Hints::new().worker_warps(8).occupancy(4) } else { Hints::new().occupancy(8) }
}
