//! Reductions and scans. A reduced axis stays, as `1`, so that the result broadcasts back.

use super::float::widened;
use crate::{
    Axis, Element, Float, Number, Scalar, Shape, Tile, Value,
    control::admit_method,
    trace::{Binary, Reduction, Tracer, Val, trace},
    value::apply,
};

/// Methods that combine the elements along an axis with one operator.
macro_rules! folds {
    ($fold:ident -> $output:ty: $($name:ident $kind:ident $doc:literal;)*) => {$(
        #[doc = $doc]
        #[track_caller]
        pub fn $name<const A: usize>(self) -> $output
        where
            S: Axis<A>,
        {
            apply(|t| t.reduce_with(Reduction::$fold, Binary::$kind, self.val(), A))
        }
    )*};
}

impl<T: Number, S: Shape> Tile<T, S> {
    folds! { Reduce -> Tile<T, S::Reduced>:
        sum Add "The sum along axis `A`, in no fixed order.";
        product Mul "The product along axis `A`, in no fixed order.";
        min Min "The least element along axis `A`. NaN counts only where there is nothing else.";
        max Max "The greatest element along axis `A`. NaN counts only where there is nothing else.";
    }
    folds! { Scan -> Self:
        cumsum Add "The running sum along axis `A`.";
        cumprod Mul "The running product along axis `A`.";
    }
    folds! { ReverseScan -> Self:
        cumsum_rev Add "The running sum along axis `A`, from its end.";
    }

    /// The position of the first least element along axis `A`. NaN loses to any number.
    #[track_caller]
    pub fn argmin<const A: usize>(self) -> Tile<i32, S::Reduced>
    where
        S: Axis<A>,
    {
        apply(|t| t.arg_extreme(Binary::Min, self.val(), A))
    }

    /// The position of the first greatest element along axis `A`. NaN loses to any number.
    #[track_caller]
    pub fn argmax<const A: usize>(self) -> Tile<i32, S::Reduced>
    where
        S: Axis<A>,
    {
        apply(|t| t.arg_extreme(Binary::Max, self.val(), A))
    }
}

impl<T: Float, S: Shape> Tile<T, S> {
    /// The average along axis `A`, summed in at least `f32`. Padding is neither added nor counted.
    #[track_caller]
    pub fn mean<const A: usize>(&self) -> Tile<T, S::Reduced>
    where
        S: Axis<A>,
    {
        admit_method("mean");
        apply(|t| mean(t, self.val(), A))
    }
}

pub(crate) fn mean(t: &mut Tracer, tile: Val, axis: usize) -> Val {
    let count = t.presence(tile, axis).count;
    widened(t, tile, |t, wide| {
        let sum = t.reduce_with(Reduction::Reduce, Binary::Add, wide, axis);
        let count = t.cast(count, sum.ty);
        t.binary(Binary::Div, sum, count)
    })
}

impl<S: Shape> Tile<bool, S> {
    folds! { Reduce -> Tile<bool, S::Reduced>:
        any Or "Whether any lane along axis `A` holds.";
        all And "Whether every lane along axis `A` holds.";
    }
}

impl<T: Element, S: Shape> Tile<T, S> {
    /// Combines the elements along axis `A` into one, in no fixed order. That axis stays, with an
    /// extent of 1, so the result broadcasts against the tile.
    ///
    /// `bits.reduce::<1>(0, |a, b| a ^ b)` turns a tile of shape `S![M, N]` into one of `S![M, 1]`.
    ///
    /// `combine` must be associative and commutative, and the constant `identity` must change nothing.
    /// It can compute and branch, but not loop, `return`, use memory, print or fail. An integer division
    /// or a `clamp` can fail, unless its divisor or its bounds are constants.
    #[track_caller]
    pub fn reduce<const A: usize>(
        self,
        identity: Scalar<T>,
        combine: impl Fn(Scalar<T>, Scalar<T>) -> Scalar<T>,
    ) -> Tile<T, S::Reduced>
    where
        S: Axis<A>,
    {
        self.combine_along(Reduction::Reduce, A, identity, &combine)
    }

    /// The running result along axis `A`: each element, combined with all before it. The result has
    /// the tile's shape.
    ///
    /// The axis is the const parameter. The arguments are a constant that changes nothing when it is
    /// combined with an element, and a closure `combine(earlier, later)` on two numbers. So for a `t`
    /// that holds `[3, 1, 4, 2]`, `t.scan::<0>(i32::MIN, |a, b| a.max(b))` gives `[3, 3, 4, 4]`.
    ///
    /// `combine` must be associative, but need not be commutative. It can do what that of
    /// [`reduce`](Self::reduce) can.
    #[track_caller]
    pub fn scan<const A: usize>(
        self,
        identity: Scalar<T>,
        combine: impl Fn(Scalar<T>, Scalar<T>) -> Scalar<T>,
    ) -> Self
    where
        S: Axis<A>,
    {
        self.combine_along(Reduction::Scan, A, identity, &combine)
    }

    /// As [`scan`](Self::scan), from the end of the axis: `combine` gets what was visited first on its left.
    #[track_caller]
    pub fn scan_rev<const A: usize>(
        self,
        identity: Scalar<T>,
        combine: impl Fn(Scalar<T>, Scalar<T>) -> Scalar<T>,
    ) -> Self
    where
        S: Axis<A>,
    {
        self.combine_along(Reduction::ReverseScan, A, identity, &combine)
    }

    /// A reduction or scan whose combiner is the user's closure.
    #[track_caller]
    fn combine_along<V: Value>(
        self,
        reduction: Reduction,
        axis: usize,
        identity: Scalar<T>,
        combine: &dyn Fn(Scalar<T>, Scalar<T>) -> Scalar<T>,
    ) -> V {
        let open = trace(|t| t.open_combiner(&[self.val()]));
        let (so_far, next) = open.args[0];
        let combined = combine(Value::from_handle(so_far.handle), Value::from_handle(next.handle));
        apply(|t| {
            let inputs = [(self.val(), identity.val())];
            let result = t.close_combiner(open, &[combined.val()], reduction, axis, &inputs)[0];
            t.combined_by_user(result)
        })
    }
}
