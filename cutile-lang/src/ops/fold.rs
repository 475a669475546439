//! Reductions and scans of several tiles at once.
//!
//! Tile IR's `reduce` and `scan` take any number of tiles. [`Carry`] already lists the values in a
//! tuple or a struct and fills one from a list, so that is how the tiles get in, and how the closure
//! gets its arguments.

use crate::{
    Axis, Carry, Element, Scalar, Shape, Tile,
    control::{filled, listed},
    trace::{Reduction, Val, trace},
};

/// Tiles of one shape that go through a reduction or a scan together, lane by lane.
///
/// A tuple of tiles is one, and its closure takes tuples of numbers:
/// `(a, b).scan::<1>((1.0, 0.0), |(a1, b1), (a2, b2)| (a1 * a2, b1 * a2 + b2))`.
///
/// So is a `#[tile_struct]` that has a parameter `D: Shape`, if each field is a tile of that shape
/// or another such struct. Its closure takes the same struct with the shape `S![]`, of one lane.
///
/// A lane that is padding in the tiles is left out. The closure can do what that of
/// [`Tile::reduce`] can.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be reduced or scanned",
    note = "use a tuple of tiles that have one shape, or a `#[tile_struct]` with a parameter `D: Shape` whose fields are each a `Tile<_, D>`"
)]
pub trait Fold: Carry + Sized {
    /// The shape of each tile.
    type Shape: Shape;
    /// One lane of each tile.
    type Lane: Carry;
    /// The same tiles in the shape `To`.
    type Shaped<To: Shape>;
    /// Whether this is the user's type, whose methods a kernel takes for host code unless told.
    #[doc(hidden)]
    const IS_STRUCT: bool;

    /// Combines the lanes along axis `A` into one, in no fixed order, as [`Tile::reduce`] does.
    #[track_caller]
    fn reduce<const A: usize>(
        &self,
        identity: Self::Lane,
        combine: impl Fn(Self::Lane, Self::Lane) -> Self::Lane,
    ) -> Self::Shaped<<Self::Shape as Axis<A>>::Reduced>
    where
        Self::Shape: Axis<A>,
        Self::Shaped<<Self::Shape as Axis<A>>::Reduced>: Carry,
    {
        filled(&fold(self, "reduce", Reduction::Reduce, A, &identity, &combine))
    }

    /// The running result along axis `A`, as [`Tile::scan`] gives it.
    #[track_caller]
    fn scan<const A: usize>(
        &self,
        identity: Self::Lane,
        combine: impl Fn(Self::Lane, Self::Lane) -> Self::Lane,
    ) -> Self
    where
        Self::Shape: Axis<A>,
    {
        filled(&fold(self, "scan", Reduction::Scan, A, &identity, &combine))
    }

    /// As [`scan`](Self::scan), from the end of the axis.
    #[track_caller]
    fn scan_rev<const A: usize>(
        &self,
        identity: Self::Lane,
        combine: impl Fn(Self::Lane, Self::Lane) -> Self::Lane,
    ) -> Self
    where
        Self::Shape: Axis<A>,
    {
        filled(&fold(self, "scan_rev", Reduction::ReverseScan, A, &identity, &combine))
    }
}

#[diagnostic::do_not_recommend]
impl<T: Element, S: Shape> Fold for Tile<T, S> {
    type Shape = S;
    type Lane = Scalar<T>;
    type Shaped<To: Shape> = Tile<T, To>;
    const IS_STRUCT: bool = false;
}

macro_rules! tuples {
    ($first:ident $zero:tt $($ty:ident $index:tt)*) => {
        #[diagnostic::do_not_recommend]
        impl<$first: Fold, $($ty: Fold<Shape = $first::Shape>),*> Fold for ($first, $($ty),*) {
            type Shape = $first::Shape;
            type Lane = ($first::Lane, $($ty::Lane),*);
            type Shaped<To: Shape> = ($first::Shaped<To>, $($ty::Shaped<To>),*);
            const IS_STRUCT: bool = false;
        }
    };
}
crate::for_tuples!(tuples);

/// The results of the method `name`, one for each of `tiles`.
#[track_caller]
fn fold<F: Fold>(
    tiles: &F,
    name: &str,
    reduction: Reduction,
    axis: usize,
    identity: &F::Lane,
    combine: &dyn Fn(F::Lane, F::Lane) -> F::Lane,
) -> Vec<Val> {
    if F::IS_STRUCT {
        trace(|t| t.admit_call(Some(name)));
    }
    let tiles = listed(tiles);
    let open = trace(|t| t.open_combiner(&tiles));
    let (so_far, next): (Vec<Val>, Vec<Val>) = open.args.iter().copied().unzip();
    let combined = listed(&combine(filled(&so_far), filled(&next)));
    let inputs: Vec<(Val, Val)> = tiles.into_iter().zip(listed(identity)).collect();
    trace(|t| {
        let results = t.close_combiner(open, &combined, reduction, axis, &inputs);
        results.into_iter().map(|result| t.combined_by_user(result)).collect()
    })
}
