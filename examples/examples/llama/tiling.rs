//! The tile in which each kind of matrix is read during a decode step.
//!
//! A tile spans whole rows where it can. A block then asks for all of its weights at once, before the
//! kernel in front of it has ended, and holds them in registers. The more of those tiles fit in the GPU's
//! registers, the longer its memory stays busy while the kernels wait for each other.

use crate::config::Config;
use std::{fmt, str::FromStr};

/// The most columns that a tile may have.
pub const MOST_COLUMNS: usize = 16384;

/// The part of a matrix that a block reads at once, and the hints of its kernel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TileShape {
    pub rows: usize,
    pub columns: usize,
    pub warps: usize,
    pub occupancy: usize,
}

/// Calls the macro `$then` with `$arguments`, and the rows and columns that the kernels are compiled for.
macro_rules! with_shapes {
    ($then:ident!($($arguments:tt)*)) => {
        $then!(
            $($arguments)* (4, 1024) (8, 1024) (16, 1024) (4, 2048) (8, 2048) (2, 4096) (4, 4096) (8, 4096)
            (2, 8192) (4, 8192) (2, 16384)
        )
    };
}

/// Gives the launch `$launch`, in which the constants `$rows` and `$columns` are those of `$tile`.
macro_rules! with_tile {
    ($tile:expr, |$rows:ident, $columns:ident| $launch:expr) => {
        $crate::tiling::with_shapes!(with_tile!($tile, $rows, $columns, $launch,))
    };
    ($tile:expr, $rows:ident, $columns:ident, $launch:expr, $(($r:literal, $c:literal))*) => {
        match ($tile.rows, $tile.columns) {
            $(($r, $c) => {
                const $rows: usize = $r;
                const $columns: usize = $c;
                $launch
            })*
            _ => unreachable!("a tile has one of the listed shapes"),
        }
        .hints(Hints::new().worker_warps($tile.warps).occupancy($tile.occupancy))
    };
}
pub(crate) use {with_shapes, with_tile};

macro_rules! list {
    ($($shape:tt)*) => { &[$($shape),*] };
}
const SHAPES: &[(usize, usize)] = with_shapes!(list!());

impl TileShape {
    /// The largest tile that leaves each multiprocessor a block or two of a matrix of this size.
    fn for_matrix(
        multiprocessors: usize,
        element_bytes: usize,
        [all_rows, width]: [usize; 2],
    ) -> Self {
        let columns = width.next_power_of_two().clamp(1024, MOST_COLUMNS);
        let mut rows = (16384 / columns).max(2);
        while SHAPES.contains(&(rows / 2, columns)) && 2 * all_rows / rows < 3 * multiprocessors {
            rows /= 2;
        }
        Self::with_warps(rows, columns, element_bytes, if rows * columns > 16384 { 8 } else { 4 })
    }

    fn with_warps(rows: usize, columns: usize, element_bytes: usize, warps: usize) -> Self {
        // Left alone, the compiler converts a whole tile to `f32` at once, in twice the registers.
        let threads = 32 * warps;
        let registers = rows * columns * element_bytes / 4 / threads + 48;
        Self { rows, columns, warps, occupancy: (65536 / (threads * registers)).max(1) }
    }
}

/// The tiles of a model.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tiling {
    pub qkv: TileShape,
    pub output: TileShape,
    pub gate_up: TileShape,
    pub down: TileShape,
    pub head: TileShape,
}

impl Tiling {
    /// The tiles for weights of type `T`.
    pub fn choose<T>(multiprocessors: usize, config: &Config) -> Self {
        let Config { vocabulary, hidden, intermediate, heads, kv_heads, head_size, .. } = *config;
        let tile = |shape| TileShape::for_matrix(multiprocessors, size_of::<T>(), shape);
        // Its rows are few and long, and the whole next layer waits for their sums.
        let TileShape { rows, columns, .. } = tile([hidden, intermediate]);
        let down = TileShape::with_warps(
            rows,
            columns,
            size_of::<T>(),
            if columns > 1024 { 8 } else { 4 },
        );
        Self {
            qkv: tile([(heads + 2 * kv_heads) * head_size, hidden]),
            output: tile([hidden, heads * head_size]),
            gate_up: tile([2 * intermediate, hidden]),
            down,
            head: tile([vocabulary, hidden]),
        }
    }
}

impl fmt::Display for TileShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rows, columns, warps, occupancy } = self;
        write!(f, "{rows}x{columns}/{warps}/{occupancy}")
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { qkv, output, gate_up, down, head } = self;
        write!(f, "{qkv},{output},{gate_up},{down},{head}")
    }
}

impl TileShape {
    /// Reads what `Display` writes.
    fn parse(text: &str) -> Option<Self> {
        let numbers: Option<Vec<usize>> =
            text.split(['x', '/']).map(|it| it.parse().ok()).collect();
        let [rows, columns, warps, occupancy] = numbers?.try_into().ok()?;
        SHAPES.contains(&(rows, columns)).then_some(Self { rows, columns, warps, occupancy })
    }
}

impl FromStr for Tiling {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split(',').map(TileShape::parse).collect::<Option<Vec<_>>>().as_deref() {
            Some(&[qkv, output, gate_up, down, head]) => {
                Ok(Self { qkv, output, gate_up, down, head })
            }
            _ => Err(format!(
                "give five of ROWSxCOLUMNS/WARPS/OCCUPANCY, separated by commas; \
                 the rows and columns are among {SHAPES:?}"
            )),
        }
    }
}
