//! What the kernels that work row by row share.
//!
//! A block holds the first tile of its rows in registers and loops over any others. Where one tile
//! covers a row, which a launch knows, the loops vanish and each element is read once.

use cutile_runtime::prelude::*;

/// Evaluates `$launch` with the constants `$R` and `$N` set to a tile that suits rows of `$columns`.
macro_rules! with_row_tile {
    ($columns:expr, |$R:ident, $N:ident| $launch:expr) => {
        $crate::rows::with_row_tile!(@ $columns, $R, $N, $launch;
            0..=128 => 8, 128; 129..=512 => 2, 512; 513..=1024 => 1, 1024; 1025..=2048 => 1, 2048; 2049..=4096 => 1, 4096; _ => 1, 8192)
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

/// Tile number `[i, k]`, as `f32`.
#[tile_fn]
pub(crate) fn load_f32<T: Float, const R: usize, const N: usize>(
    rows: Tiles<T, S![R, N]>,
    i: usize,
    k: usize,
) -> Tile<f32, S![R, N]> {
    rows.load([i, k]).cast()
}

/// `e` to the power `x - shift`, by the hardware's base-2 approximation.
#[tile_fn]
pub(crate) fn exp_shifted<const R: usize, const N: usize>(
    x: Tile<f32, S![R, N]>,
    shift: Tile<f32, S![R, 1]>,
) -> Tile<f32, S![R, N]> {
    ((x - shift) * std::f32::consts::LOG2_E).exp2_with(Mode::FLUSH)
}
