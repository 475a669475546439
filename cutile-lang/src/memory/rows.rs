//! Rows of a matrix, picked by number through a gather-scatter view.

use super::{Place, Tiles, Window};
use crate::{
    Element, Fits, Integer, LowerErrorKind, Scalar, Shape, Tile, Value,
    shape::Dim,
    trace::{Binary, Dims, Tracer, Ty, Val},
    value::apply,
};
use cutile_ir::{Opcode, ViewKind};

impl<T: Element, M: Dim, N: Dim> Tiles<T, (M, N)> {
    /// Tile number `column` of each of the `rows`. The kernel stops if the tensor lacks one of them,
    /// unless that lane of `rows` is padding.
    ///
    /// Where the GPU can gather whole rows, this is faster than `gather`, which names each element.
    #[track_caller]
    pub fn load_rows<I: Integer>(
        self,
        rows: Tile<I, (M,)>,
        column: Scalar<usize>,
    ) -> Tile<T, (M, N)> {
        let (tile, index) = (<(M, N)>::DIMS, vec![rows.val(), column.val()]);
        apply(|t| t.through(self.handle, |t, window| load_rows(t, Place { window, tile, index })))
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

pub(crate) fn load_rows(t: &mut Tracer, Place { window, tile, index }: Place) -> Val {
    let rows = t.cast(index[0], Ty::USIZE);
    let inside = t.is_inside(&window, 0, rows);
    let name = t.memory.tensors[window.tensor].name;
    let remedy = "`load_rows_or` gives a value for such rows";
    t.check_data(inside, &format!("row out of bounds along axis 0 of `{name}`: {remedy}"));
    let rows = t.checked_by(inside, rows, rows.ty.int(0));
    read_rows(t, window, tile, rows, index[1])
}

/// Each of `rows` is in the tensor, or is zero.
fn read_rows(t: &mut Tracer, window: Window, tile: Dims, rows: Val, column: Val) -> Val {
    if window.axes[0] != 0 {
        let (what, remedy) =
            ("`load_rows` of a transposed view", "transpose the tensor on the host");
        t.fail(LowerErrorKind::Unsupported { what, remedy });
    }
    let columns = t.tile_count(&window, tile, 1);
    t.check_index(&window, "tile index", 1, column, columns);

    let step = window.step.unwrap_or(tile)[1];
    // Along its dense axis this view counts elements, not tiles.
    let place = Place { window, tile, index: vec![rows, t.by(Binary::Mul, column, step.into())] };
    let view = (Opcode::MakeGatherScatter, ViewKind::GatherScatter(0));
    let operands = t.operands_through(view, &place, place.window.padding).unwrap_or_default();
    let inst = t.inst(Opcode::LoadView, &operands, place.window.load_attrs());
    t.read(inst, t.element_ty(&place.window).shaped(tile))
}
