//! Steps that sort, flip or take along an axis.

use super::{
    Generator,
    values::{ANY, Bounded},
};
use crate::{
    ops::{
        lines,
        sort::{self, Direction},
    },
    trace::{Binary, Ty},
};

/// `sort`, `argsort`, or either half of a `top_k`.
pub(super) fn sort(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    let tile = g.at_most(tile, 1024);
    let tile = g.as_number(tile, |_| true);
    let axis = g.axis_of(tile);
    let extent = tile.dims()[axis];
    let sorted = match g.random.u32(..3) {
        0 => return tile.moved(sort::sort_values(g.t, tile.val, axis)),
        1 => sort::sort(g.t, tile.val, axis, Direction::Ascending, extent),
        _ => {
            let wanted = 1 << g.random.u32(..=extent.ilog2());
            sort::sort(g.t, tile.val, axis, Direction::Descending, wanted)
        }
    };
    if g.one_in(2) {
        return tile.moved(sorted.values);
    }
    Bounded { val: sorted.positions, bound: extent.into() }
}

pub(super) fn flip(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    let tile = g.at_most(tile, 2048);
    let axis = g.axis_of(tile);
    tile.moved(lines::flip(g.t, tile.val, axis))
}

/// A `take` of any positions in the tile.
pub(super) fn take(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    let tile = g.at_most(tile, 512);
    let axis = g.axis_of(tile);
    let extent = tile.dims()[axis];
    let count = 1 << g.random.u32(..=extent.ilog2() + 1);
    let numbers = g.operand(Ty::I32.shaped(tile.dims().with(axis, count)), ANY).val;
    let positions = g.t.by(Binary::And, numbers, (extent - 1).into());
    tile.moved(lines::take(g.t, tile.val, axis, positions))
}
