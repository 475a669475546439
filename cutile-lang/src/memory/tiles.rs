//! A tensor as a grid of tiles.

use super::{Place, Window, access_hints, handle_type};
use crate::{
    Element, LowerErrorKind, Scalar, Shape, Tile, Value,
    ops::rearrange::vals,
    trace::{Handle, Tracer, Ty, Val, trace},
    value::apply,
};
use cutile_ir::numeric;

handle_type! {
    /// A tensor seen as a grid of tiles of shape `S`.
    ///
    #[doc = include_str!("../../docs/tiles.md")]
    Tiles[T, S][T, S] (T, S)
}

/// What the lanes of a tile that lie outside its tensor read as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Padding {
    /// Zero, which is the only choice for integers.
    Zero,
    /// Negative zero.
    NegZero,
    /// Not a number.
    Nan,
    /// Positive infinity, which a minimum ignores.
    PosInf,
    /// Negative infinity, which a maximum ignores.
    NegInf,
}

impl Window {
    fn choose_padding(&mut self, padding: Option<cutile_ir::Padding>) {
        self.padding = padding;
        self.is_padding_meant = true;
    }
}

/// The window that `handle` names, with this padding.
#[track_caller]
pub(super) fn pad<T: Element>(handle: Handle, padding: Padding) -> Handle {
    let padding = match padding {
        Padding::Zero => cutile_ir::Padding::Zero,
        Padding::NegZero => cutile_ir::Padding::NegZero,
        Padding::Nan => cutile_ir::Padding::Nan,
        Padding::PosInf => cutile_ir::Padding::PosInf,
        Padding::NegInf => cutile_ir::Padding::NegInf,
    };
    let value = padding.value();
    trace(|t| {
        let exists = T::ELEM.is_float() && numeric::exact_float_bits(T::ELEM, value).is_some();
        if !exists && padding != cutile_ir::Padding::Zero {
            let (value, expected) = (format!("{value:?}"), format!("a value of `{}`", T::NAME));
            t.fail(LowerErrorKind::OutOfRange { what: "the padding", value, expected });
        }
        t.change_window(handle, |_, window| window.choose_padding(Some(padding)))
    })
}

impl<T: Element, S: Shape> Tiles<T, S> {
    /// Chooses what lanes outside the tensor read as. They then count in a reduction or a scan as
    /// any other lanes do, which those of a tile without `pad` do not.
    #[track_caller]
    pub fn pad(self, padding: Padding) -> Self {
        Self::new(pad::<T>(self.handle, padding))
    }

    /// Leaves lanes outside the tensor undefined, which spares the work of padding them.
    ///
    /// # Safety
    /// No stored lane, address, branch or assertion may depend on them. The CPU device checks this.
    #[track_caller]
    pub unsafe fn unpadded(self) -> Self {
        Self::new(trace(|t| t.change_window(self.handle, |_, window| window.choose_padding(None))))
    }

    /// Starts neighbouring tiles `step` elements apart, a constant for each axis, so that they
    /// overlap or leave gaps.
    #[track_caller]
    pub fn step_by(self, step: S::Array<Scalar<usize>>) -> Self {
        Self::new(trace(|t| {
            let step = vals(step)
                .into_iter()
                .map(|step| t.constant_in(step, "a step", 1..1 << 24).unwrap_or(1))
                .collect();
            t.change_window(self.handle, |_, window| {
                window.step = Some(step).filter(|step| *step != S::DIMS)
            })
        }))
    }

    access_hints!();

    /// The number of tiles along `axis`, a constant. A partial tile counts.
    #[track_caller]
    pub fn count(self, axis: Scalar<usize>) -> Scalar<usize> {
        apply(|t| {
            t.through(self.handle, |t, window| {
                match t.constant_in(axis.val(), "the axis", 0..S::DIMS.len() as i128) {
                    Some(axis) => t.tile_count(&window, S::DIMS, axis as usize),
                    None => Ty::USIZE.unset(),
                }
            })
        })
    }

    /// Tile number `index`. As with a slice, the kernel stops if there is none.
    #[track_caller]
    pub fn load(self, index: S::Array<Scalar<usize>>) -> Tile<T, S> {
        self.place(index, |t, place| {
            t.check_place(&place);
            t.load(place)
        })
    }

    /// As [`load`](Self::load), without the check.
    ///
    /// # Safety
    /// Each index must be below its [`count`](Self::count).
    #[track_caller]
    pub unsafe fn load_unchecked(self, index: S::Array<Scalar<usize>>) -> Tile<T, S> {
        self.place(index, Tracer::load)
    }

    /// Which lanes of tile number `index` lie inside the tensor.
    #[track_caller]
    pub fn mask(self, index: S::Array<Scalar<usize>>) -> Tile<bool, S> {
        self.place(index, |t, place| {
            t.check_place(&place);
            t.lanes_inside(&place)
        })
    }

    #[track_caller]
    fn place<V: Value>(
        self,
        index: S::Array<Scalar<usize>>,
        emit: fn(&mut Tracer, Place) -> Val,
    ) -> V {
        apply(|t| {
            t.through(self.handle, |t, window| {
                emit(t, Place { window, tile: S::DIMS, index: vals(index) })
            })
        })
    }
}
