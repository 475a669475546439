//! Which block gets which tile.

use crate::{
    Scalar, Value,
    trace::{Binary, Tracer, Ty, Val, trace},
};
use cutile_ir::{Attrs, Notes, Opcode};

/// The most tiles that a [`Dealt`](crate::Dealt) output may have.
pub const MAX_DEALT_TILES: u32 = 1 << 30;
/// Rows of tiles that are walked together, so that a matrix product's operands stay in the cache.
const GROUP_ROWS: i128 = 8;

fn grid_query(t: &mut Tracer, op: Opcode) -> [Val; 3] {
    let values = t.push(t.inst(op, &[], Attrs::default()), [Ty::I32; 3].map(Ty::ir));
    [0, 1, 2].map(|axis| t.cast(t.wrap(values[axis], Ty::I32), Ty::USIZE))
}

pub(crate) fn block_id(t: &mut Tracer) -> [Val; 3] {
    grid_query(t, Opcode::BlockId)
}

pub(crate) fn block_count(t: &mut Tracer) -> [Val; 3] {
    grid_query(t, Opcode::BlockCount)
}

/// This block's position in the grid.
///
/// A grid that follows from an output is a line, so use the output's `index()` there.
#[track_caller]
pub fn block_index() -> [Scalar<usize>; 3] {
    trace(block_id).map(|val| Scalar::from_handle(val.handle))
}

/// The number of blocks along each axis of the grid.
#[track_caller]
pub fn grid_shape() -> [Scalar<usize>; 3] {
    trace(block_count).map(|val| Scalar::from_handle(val.handle))
}

/// The index of tile `number` among `counts` tiles, none of which is zero. The order is row-major,
/// or `grouped`: down a few rows of the last two axes before it moves to the next column.
pub(crate) fn tile_index(
    t: &mut Tracer,
    mut number: Val,
    counts: &[Val],
    grouped: bool,
) -> Vec<Val> {
    let mut index = vec![number; counts.len()];
    let mut axes = counts.len();
    if let (true, &[.., rows, columns]) = (grouped, counts) {
        axes -= 2;
        let mut within = number;
        if axes > 0 {
            let plane = product(t, rows, columns);
            (number, within) = div_rem(t, number, plane);
        }
        let group_size = product(t, columns, Ty::USIZE.int(GROUP_ROWS));
        let (group, within) = div_rem(t, within, group_size);
        let first_row = product(t, group, Ty::USIZE.int(GROUP_ROWS));
        let rows_left = t.binary(Binary::Sub, rows.with_sign(true), first_row.with_sign(true));
        let height = t.by(Binary::Min, rows_left, GROUP_ROWS);
        let height = t.by(Binary::Max, height, 1).with_sign(false);
        let (column, row) = div_rem(t, within, height);
        (index[axes], index[axes + 1]) = (t.binary(Binary::Add, first_row, row), column);
    }
    for axis in (0..axes).rev() {
        (number, index[axis]) =
            if axis == 0 { (number, number) } else { div_rem(t, number, counts[axis]) };
    }
    // This changes no index. It tells the checks the range of each, which the divisions hide.
    let covering = |(index, &count)| {
        let last = t.by(Binary::Sub, count, 1).with_sign(true);
        let notes = Notes { covers: true, ..Notes::default() };
        let attrs = Attrs { notes, ..Attrs::signed(true) };
        t.op(Opcode::MinI, &[index, last], attrs, Ty::USIZE)
    };
    index.into_iter().zip(counts).map(covering).collect()
}

/// A product that is known to fit 32 bits: none that matters is above the number of tiles.
fn product(t: &mut Tracer, a: Val, b: Val) -> Val {
    let product = t.binary(Binary::Mul, a, b);
    t.by(Binary::Min, product, MAX_DEALT_TILES.into())
}

fn div_rem(t: &mut Tracer, a: Val, b: Val) -> (Val, Val) {
    (t.binary(Binary::Div, a, b), t.binary(Binary::Rem, a, b))
}
