//! Parts of an input, and tiles that start anywhere.

use super::{In, Tiles};
use crate::{
    Element, Fits, Integer, Range, Scalar, Shape, Tile, Value,
    trace::{Binary, Dims, Handle, Tracer, Ty, Val, Window, trace},
    value::{apply, vals},
};
use cutile_ir::Predicate;

impl<T: Element, const R: usize> In<T, R> {
    /// The elements in `range` along `axis`, which is a constant. As with a slice, the kernel stops
    /// unless the tensor has them all.
    ///
    /// The part is a tensor with edges of its own. Its tiles start at its first element, and those that
    /// reach past its end are padded there, so nothing outside it is read.
    #[track_caller]
    pub fn narrow<I: Integer>(self, axis: Scalar<usize>, range: Range<I>) -> Self {
        Self::new(change_along(self.handle, axis, |t, window, axis| {
            let name = t.tensor(window).name;
            let message =
                format!("range out of order or out of bounds along axis {axis} of `{name}`");
            let bounds = range.half_open(t);
            t.narrow(window, axis, bounds, &message);
        }))
    }
}

macro_rules! select {
    ($($rank:literal $lower:literal;)*) => {$(
        impl<T: Element> In<T, $rank> {
            /// The elements at `index` along `axis`, which is a constant, as a tensor without that axis.
            /// The kernel stops if there are none.
            #[track_caller]
            pub fn select<I: Integer>(self, axis: Scalar<usize>, index: Scalar<I>) -> In<T, $lower> {
                In::new(change_along(self.handle, axis, |t, window, axis| t.select_along(window, axis, index.val())))
            }
        }
    )*};
}
select!(1 0; 2 1; 3 2; 4 3; 5 4; 6 5;);

/// The handle of a window that `change` has changed along `axis`, which must be one of its axes.
#[track_caller]
fn change_along(
    handle: Handle,
    axis: Scalar<usize>,
    change: impl FnOnce(&mut Tracer, &mut Window, usize),
) -> Handle {
    trace(|t| {
        t.with_window(handle, Handle::Unset, |t, mut window| {
            match t.constant_in(axis.val(), "the axis", 0..window.axes.len() as i128) {
                Some(axis) if !t.halted() => change(t, &mut window, axis as usize),
                _ => return Handle::Unset,
            }
            t.window_handle(window)
        })
    })
}

impl<T: Element, S: Shape> Tiles<T, S> {
    /// Loads the tile whose first lane is the element `start`, which may lie before the tensor or past
    /// it. Lanes outside the tensor give `otherwise`, and count in a reduction as any others do.
    ///
    /// A stencil reads its neighbours this way: `tiles.load_at([first - 1], 0.0)`.
    #[track_caller]
    pub fn load_at(
        self,
        start: S::Array<Scalar<isize>>,
        otherwise: impl Fits<Tile<T, S>, Element = T>,
    ) -> Tile<T, S> {
        apply(|t| {
            t.through(self.handle, |t, window| {
                load_at(t, &window, S::DIMS, &vals(start), otherwise.val())
            })
        })
    }
}

pub(crate) fn load_at(
    t: &mut Tracer,
    window: &Window,
    tile: Dims,
    start: &[Val],
    otherwise: Val,
) -> Val {
    t.check_shape(tile);
    let mut inside = Ty::BOOL.shaped(tile).int(1);
    let mut distance = Ty::I64.shaped(tile).int(0);
    // The positions stay signed, so that those of a small tensor are known to fit 32 bits.
    for (axis, &start) in start.iter().enumerate() {
        let lanes =
            t.positions(Ty::I64.shaped(Dims::ones(tile.len()).with(axis, tile[axis])), axis);
        let positions = t.binary(Binary::Add, start, lanes);
        let extent = t.extent(window, axis).with_sign(true);
        let from_start = t.compare_to(Predicate::Ge, positions, 0);
        let before_end = t.compare(Predicate::Lt, positions, extent);
        let along_axis = t.binary(Binary::And, from_start, before_end);
        inside = t.binary(Binary::And, inside, along_axis);

        let stride = t.stride(window, axis).with_sign(true);
        let along_axis = t.binary(Binary::Mul, positions, stride);
        distance = t.binary(Binary::Add, distance, along_axis);
    }
    let pointers = t.offset(t.slice(window).base, distance);
    t.load_lanes(pointers, inside, otherwise, window.attrs())
}
