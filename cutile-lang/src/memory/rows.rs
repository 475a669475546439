//! Rows of a matrix, picked by number through a gather-scatter view.

use super::{Place, Tiles};
use crate::{
    Element, Integer, LowerErrorKind, Scalar, Shape, Tile, Value,
    shape::Dim,
    trace::{Binary, Tracer, Ty, Val},
    value::apply,
};
use cutile_ir::{Opcode, ViewKind};

impl<T: Element, M: Dim, N: Dim> Tiles<T, (M, N)> {
    /// Tile number `column` of each of the `rows`. The kernel stops if the tensor lacks one of them.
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
}

pub(crate) fn load_rows(t: &mut Tracer, Place { window, tile, index }: Place) -> Val {
    if window.axes[0] != 0 {
        let (what, remedy) =
            ("`load_rows` of a transposed view", "transpose the tensor on the host");
        t.fail(LowerErrorKind::Unsupported { what, remedy });
    }
    let (rows, column) = (t.cast(index[0], Ty::USIZE), index[1]);
    let (height, columns) = (t.extent(&window, 0), t.tile_count(&window, tile, 1));
    t.check_index(&window, "row", 0, rows, height);
    t.check_index(&window, "tile index", 1, column, columns);

    let step = window.step.unwrap_or(tile)[1];
    // Every row is padded as the first is.
    let first = Place {
        window: window.clone(),
        tile: tile.with(0, 1),
        index: vec![Ty::USIZE.int(0), column],
    };
    // Along its dense axis this view counts elements, not tiles.
    let place = Place { window, tile, index: vec![rows, t.by(Binary::Mul, column, step.into())] };
    let view = (Opcode::MakeGatherScatter, ViewKind::GatherScatter(0));
    let operands = t.operands_through(view, &place, place.window.padding).unwrap_or_default();
    let inst = t.inst(Opcode::LoadView, &operands, place.window.attrs());
    let loaded = t.read(inst, t.element_ty(&place.window).shaped(tile));
    t.padded(loaded, first)
}
