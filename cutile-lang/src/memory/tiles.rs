//! A tensor as a grid of tiles.

use super::{access_hints, handle_type};
use crate::{
    Element, LowerErrorKind, Scalar, Shape, Tile, Value,
    trace::{Handle, Place, Tracer, Ty, Val, trace},
    value::{apply, vals},
};
use cutile_ir::numeric;

handle_type! {
    /// A tensor seen as a grid of tiles of shape `S`, as [`In::tiles`](crate::In::tiles) gives it.
    ///
    /// An index counts tiles, not elements: tile `[2, 1]` of shape `S![64, 32]` starts at the element
    /// `[128, 32]`. Tiles at the edges may reach past the tensor: see [`pad`](Self::pad).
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
        let is_representable =
            T::ELEM.is_float() && numeric::exact_float_bits(T::ELEM, value).is_some();
        if !is_representable && padding != cutile_ir::Padding::Zero {
            t.fail(LowerErrorKind::OutOfRange {
                what: "the padding",
                value: format!("{value:?}"),
                expected: format!("a value of `{}`", T::NAME),
            });
        }
        t.change_window(handle, |_, window| window.choose_padding(Some(padding)))
    })
}

impl<T: Element, S: Shape> Tiles<T, S> {
    /// Chooses what lanes outside the tensor read as.
    ///
    /// Without `pad` they read as zero, and reductions and scans leave them out. With it they count
    /// as any other lanes do.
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
        Self::new(trace(|t| {
            // Showing a variable stores all of its lanes, so they must have some value.
            let padding = t.is_watching().then_some(cutile_ir::Padding::Zero);
            t.change_window(self.handle, |_, window| window.choose_padding(padding))
        }))
    }

    /// Starts neighbouring tiles `step` elements apart, a constant for each axis, so that they
    /// overlap or leave gaps.
    #[track_caller]
    pub fn step_by(self, step: S::Array<Scalar<usize>>) -> Self {
        Self::new(trace(|t| {
            let constant = |step| t.constant_in(step, "a step", 1..1 << 24).unwrap_or(1);
            let step = vals(step).into_iter().map(constant).collect();
            // Tiles that lie side by side need no strided view.
            t.change_window(self.handle, |_, window| {
                window.step = (step != S::DIMS).then_some(step)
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

    /// Loads tile number `index`. As with a slice, the kernel stops if there is none.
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

    /// Runs `emit` on tile number `index`, which has not been checked.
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
