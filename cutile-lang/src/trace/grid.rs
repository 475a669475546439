//! Which block gets which tile of an output.
//!
//! The tiles are numbered, and a block finds its tile's index from its own number. Plain numbering is
//! row-major. *Grouped* numbering goes down a few rows before it moves to the next column, so that
//! blocks which run at the same time share the operands of a matrix product in the cache. For 4x3
//! tiles, if a group had 2 rows:
//!
//! ```text
//! row-major    0  1  2        grouped    0  2  4
//!              3  4  5                   1  3  5
//!              6  7  8                   6  8 10
//!              9 10 11                   7  9 11
//! ```
//!
//! With the *longest first*, the axis along which the work grows stands for the columns, and runs backwards.
//! The axis before it, such as attention's heads, stands for the rows.

use super::{Binary, Counter, Dims, Tracer, Ty, Val, Window};
use cutile_ir::{Attrs, Notes, Opcode};

/// The most tiles that a [`Dealt`](crate::Dealt) output may have.
pub const MAX_DEALT_TILES: u32 = 1 << 30;
/// The rows of tiles in one group.
const GROUP_ROWS: i128 = 8;

/// This block's position along x, y and z.
pub(crate) fn block_id(t: &mut Tracer) -> [Val; 3] {
    query(t, Opcode::BlockId)
}

/// The number of blocks along x, y and z.
pub(crate) fn block_count(t: &mut Tracer) -> [Val; 3] {
    query(t, Opcode::BlockCount)
}

fn query(t: &mut Tracer, op: Opcode) -> [Val; 3] {
    let values = t.push(t.inst(op, &[], Attrs::default()), [Ty::I32; 3].map(Ty::ir));
    [0, 1, 2].map(|axis| t.cast(t.wrap(values[axis], Ty::I32), Ty::USIZE))
}

/// This block's share of the tiles of a `Dealt` output.
pub(crate) struct Deal {
    /// The numbers of its tiles: its own number, and on from there in steps of the grid's size.
    pub(crate) numbers: Counter,
    /// How many tiles the output has along each axis.
    pub(crate) counts: Vec<Val>,
}

/// Deals the tiles of `window` to the blocks in turn, as cards are dealt.
pub(crate) fn deal(t: &mut Tracer, window: &Window, tile: Dims) -> Deal {
    let counts: Vec<Val> = (0..tile.len()).map(|axis| t.tile_count(window, tile, axis)).collect();
    let total =
        counts.iter().fold(Ty::USIZE.int(1), |total, &count| t.binary(Binary::Mul, total, count));
    // The launch refuses more, and the bound lets the loop count in 32 bits.
    let end = t.by(Binary::Min, total, MAX_DEALT_TILES.into());
    let numbers = Counter { start: block_id(t)[0], end, step: block_count(t)[0] };
    Deal { numbers, counts }
}

/// The index of tile `number`, where there are `counts` tiles along each axis and no count is zero.
/// `grouped` applies to the last two axes, if there are two.
pub(crate) fn tile_index(
    t: &mut Tracer,
    mut number: Val,
    counts: &[Val],
    grouped: bool,
) -> Vec<Val> {
    let mut index = vec![number; counts.len()];
    let mut row_major_axes = counts.len();

    if grouped && let &[.., rows, columns] = counts {
        row_major_axes -= 2;
        let mut in_matrix = number;
        if row_major_axes > 0 {
            let matrix_size = bounded_product(t, rows, columns);
            (number, in_matrix) = div_rem(t, number, matrix_size);
        }
        index[row_major_axes..].copy_from_slice(&grouped_index(t, in_matrix, rows, columns));
    }

    // Each axis takes its remainder, from the last on. Axis 0 takes all that is left.
    for axis in (1..row_major_axes).rev() {
        (number, index[axis]) = div_rem(t, number, counts[axis]);
    }
    if row_major_axes > 0 {
        index[0] = number;
    }
    index.into_iter().zip(counts).map(|(index, &count)| with_range(t, index, count)).collect()
}

/// As [`tile_index`], with the tiles at the end of `axis` first.
pub(crate) fn longest_first(t: &mut Tracer, number: Val, counts: &[Val], axis: usize) -> Vec<Val> {
    let moved = axis.saturating_sub(1)..axis + 1;
    let mut counts = counts.to_vec();
    counts[moved.start..].rotate_left(moved.len());
    let mut index = tile_index(t, number, &counts, true);

    let last = counts.len() - 1;
    let last_tile = t.by(Binary::Sub, counts[last], 1);
    let from_the_end = t.binary(Binary::Sub, last_tile, index[last]);
    let from_the_end = t.by(Binary::Max, from_the_end.with_sign(true), 0).with_sign(false);
    index[last] = with_range(t, from_the_end, counts[last]);
    index[moved.start..].rotate_right(moved.len());
    index
}

/// The row and the column of tile `number` in grouped order.
fn grouped_index(t: &mut Tracer, number: Val, rows: Val, columns: Val) -> [Val; 2] {
    let group_size = bounded_product(t, columns, Ty::USIZE.int(GROUP_ROWS));
    let (group, in_group) = div_rem(t, number, group_size);
    let first_row = bounded_product(t, group, Ty::USIZE.int(GROUP_ROWS));

    // The last group may be short.
    let rows_left = t.binary(Binary::Sub, rows.with_sign(true), first_row.with_sign(true));
    let height = t.by(Binary::Min, rows_left, GROUP_ROWS);
    let height = t.by(Binary::Max, height, 1).with_sign(false);

    let (column, row_in_group) = div_rem(t, in_group, height);
    [t.binary(Binary::Add, first_row, row_in_group), column]
}

/// `min(index, count - 1)`. This changes no index, but tells the analysis of checks its range, which
/// the divisions hide.
fn with_range(t: &mut Tracer, index: Val, count: Val) -> Val {
    let last = t.by(Binary::Sub, count, 1).with_sign(true);
    let notes = Notes { covers: true, ..Notes::default() };
    let attrs = Attrs { notes, ..Attrs::signed(true) };
    t.op(Opcode::MinI, &[index, last], attrs, Ty::USIZE)
}

/// A product that is known to fit 32 bits: none that matters is above the number of tiles.
fn bounded_product(t: &mut Tracer, a: Val, b: Val) -> Val {
    let product = t.binary(Binary::Mul, a, b);
    t.by(Binary::Min, product, MAX_DEALT_TILES.into())
}

fn div_rem(t: &mut Tracer, a: Val, b: Val) -> (Val, Val) {
    (t.binary(Binary::Div, a, b), t.binary(Binary::Rem, a, b))
}
