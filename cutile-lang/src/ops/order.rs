//! The methods that reorder the lanes along one axis of a tile.

use super::{
    lines::{flip, take},
    sort::{Direction, sort, sort_values},
};
use crate::{
    Axis, Element, Fits, Integer, Number, Shape, Tile, Value,
    control::admit_method,
    trace::{Dims, Tracer, trace},
    value::apply,
};

impl<T: Number, S: Shape> Tile<T, S> {
    /// The elements along axis `A` in ascending order, with NaN last. Equal ones, such as the two
    /// zeros, keep their order. Padding goes to the end, and stays padding.
    #[track_caller]
    #[must_use = "a tile is immutable: this gives a new one"]
    pub fn sort<const A: usize>(&self) -> Self
    where
        S: Axis<A>,
    {
        admit_method("sort");
        apply(|t| sort_values(t, self.val(), A))
    }

    /// For each lane of [`sort`](Self::sort), the position along axis `A` that it comes from.
    #[track_caller]
    pub fn argsort<const A: usize>(&self) -> Tile<i32, S>
    where
        S: Axis<A>,
    {
        admit_method("argsort");
        apply(|t| sort(t, self.val(), A, Direction::Ascending, S::DIMS[A]).positions)
    }

    /// The greatest elements along axis `A`, in descending order, and their positions. `To` is this
    /// shape with that axis cut to the number that is wanted. Of equal elements the earlier comes
    /// first, and NaN loses to any number. If there are too few elements, the rest is padding.
    #[track_caller]
    pub fn top_k<const A: usize, To: Shape>(&self) -> (Tile<T, To>, Tile<i32, To>)
    where
        S: Axis<A>,
    {
        admit_method("top_k");
        let top = trace(|t| {
            let wanted = extent_along(t, "select from", S::DIMS, To::DIMS, A);
            let rule = "`top_k` gives no more elements than there are";
            t.require_shape(wanted <= S::DIMS[A], "select from", S::DIMS, To::DIMS, rule);
            sort(t, self.val(), A, Direction::Descending, wanted)
        });
        (Value::from_handle(top.values.handle), Value::from_handle(top.positions.handle))
    }
}

impl<T: Element, S: Shape> Tile<T, S> {
    /// The elements along axis `A` in reverse order. Padding stays at the end.
    #[track_caller]
    #[must_use = "a tile is immutable: this gives a new one"]
    pub fn flip<const A: usize>(&self) -> Self
    where
        S: Axis<A>,
    {
        admit_method("flip");
        apply(|t| flip(t, self.val(), A))
    }

    /// In each lane, the element whose position along axis `A` is that lane of `positions`. For
    /// `take::<1>`, lane `[i, j]` is `self[i, positions[i, j]]`.
    ///
    /// The kernel stops if a position is outside the tile, or names a lane of padding. Each position
    /// is compared with each of the axis, so for a long axis this is slow.
    #[track_caller]
    #[must_use = "a tile is immutable: this gives a new one"]
    pub fn take<const A: usize>(&self, positions: impl Fits<Self, Element: Integer>) -> Self
    where
        S: Axis<A>,
    {
        admit_method("take");
        Self::take_into::<A, S>(self, positions)
    }

    /// As [`take`](Self::take), for a result whose shape `To` has another extent along axis `A`.
    #[track_caller]
    #[must_use = "a tile is immutable: this gives a new one"]
    pub fn take_into<const A: usize, To: Shape>(
        &self,
        positions: impl Fits<Tile<T, To>, Element: Integer>,
    ) -> Tile<T, To>
    where
        S: Axis<A>,
    {
        admit_method("take_into");
        apply(|t| {
            extent_along(t, "take from", S::DIMS, To::DIMS, A);
            let positions = t.broadcast(positions.val(), To::DIMS);
            take(t, self.val(), A, positions)
        })
    }
}

/// The extent of `to` along `axis`, which must be the only one in which it differs from `from`.
fn extent_along(t: &mut Tracer, operation: &'static str, from: Dims, to: Dims, axis: usize) -> u32 {
    let extent = to.get(axis).copied().unwrap_or(1);
    let rule = "only the chosen axis may change its extent";
    t.require_shape(from.with(axis, extent) == to, operation, from, to, rule);
    extent
}
