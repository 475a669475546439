//! Rows of a matrix, picked by number through a gather-scatter view.

use super::Tiles;
use crate::{
    Element, Fits, Integer, LowerErrorKind, Scalar, Shape, Tile, Value,
    shape::Dim,
    trace::{Binary, Dims, Place, Tracer, Ty, Val, Window},
    value::apply,
};
use cutile_ir::{Opcode, ViewKind};

impl<T: Element, M: Dim, N: Dim> Tiles<T, (M, N)> {
    /// Loads `N` elements of each of `M` rows, which `rows` names by their numbers in the tensor.
    /// `column` counts tiles, as an index of [`load`](Self::load) does. The kernel stops if the tensor
    /// lacks one of the rows, unless that lane of `rows` is padding.
    ///
    /// Where the GPU can gather whole rows, this is faster than `gather`, which names each element.
    #[track_caller]
    pub fn load_rows<I: Integer>(
        self,
        rows: Tile<I, (M,)>,
        column: Scalar<usize>,
    ) -> Tile<T, (M, N)> {
        let tile = <(M, N)>::DIMS;
        apply(|t| {
            t.through(self.handle, |t, window| load_rows(t, window, tile, rows.val(), column.val()))
        })
    }

    /// As [`load_rows`](Self::load_rows), but a row that the tensor lacks, or for which `mask` does
    /// not hold, gives `otherwise`.
    #[track_caller]
    pub fn load_rows_or<I: Integer>(
        self,
        rows: Tile<I, (M,)>,
        column: Scalar<usize>,
        mask: impl Fits<Tile<T, (M,)>, Element = bool>,
        otherwise: impl Fits<Tile<T, (M, N)>, Element = T>,
    ) -> Tile<T, (M, N)> {
        let tile = <(M, N)>::DIMS;
        apply(|t| {
            t.through(self.handle, |t, window| {
                let rows = t.cast(rows.val(), Ty::USIZE);
                let inside = t.is_inside(&window, 0, rows);
                let chosen = t.binary(Binary::And, mask.val(), inside);
                let rows = t.select(chosen, rows, rows.ty.int(0));
                let found = read_rows(t, window, tile, rows, column.val());
                let chosen = t.reshape(chosen, tile.with(1, 1));
                t.select(chosen, found, otherwise.val())
            })
        })
    }
}

/// Loads tile number `column` of each of `rows`, after checking that the tensor has them.
pub(crate) fn load_rows(t: &mut Tracer, window: Window, tile: Dims, rows: Val, column: Val) -> Val {
    let rows = t.cast(rows, Ty::USIZE);
    let inside = t.is_inside(&window, 0, rows);
    let name = t.tensor(&window).name;
    let remedy = "`load_rows_or` gives a value for such rows";
    t.check_masked_load(inside, &format!("row out of bounds along axis 0 of `{name}`: {remedy}"));
    let rows = t.select(inside, rows, rows.ty.int(0));
    let rows = t.checked_by(inside, rows, rows);
    read_rows(t, window, tile, rows, column)
}

/// The load itself. Each of `rows` must be in the tensor, or be zero.
fn read_rows(t: &mut Tracer, window: Window, tile: Dims, rows: Val, column: Val) -> Val {
    if !window.axes.is_sorted() {
        t.fail(LowerErrorKind::Unsupported {
            what: "`load_rows` of a transposed view",
            remedy: "transpose the tensor on the host",
        });
    }
    t.check_tile_index(&window, tile, 1, column);

    // Along its dense axis this view counts elements, not tiles.
    let first_column = t.by(Binary::Mul, column, window.step_along(tile, 1).into());
    let place = Place { window, tile, index: vec![rows, first_column] };
    let operands = t
        .operands_through(ViewKind::GatherScatter(0), &place, place.window.padding)
        .unwrap_or_default();
    let inst = t.inst(Opcode::LoadView, &operands, place.window.load_attrs());
    t.read(inst, t.element_ty(&place.window).shaped(tile))
}
