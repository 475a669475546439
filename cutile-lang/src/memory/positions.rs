//! The positions of a gather or an atomic: a number or a tile of them for each axis.

use crate::{Integer, Like, Operand, Value, trace::Val, value::vals};

mod sealed {
    pub trait Sealed {}
}
use sealed::Sealed;

/// Names elements of a tensor with `R` axes, by an integer or a tile of them for each axis.
///
/// In an array they have one type and shape, as in `[rows, columns]`. In a tuple each has its own,
/// and they broadcast against each other: `(rows, columns)` of shapes `[M, 1]` and `[1, N]` name
/// `M` by `N` elements.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not name elements of a tensor of rank {R}",
    note = "give an integer or a tile of integers for each axis: in an array if they have one type, \
            or else in a tuple, whose shapes must broadcast together"
)]
pub trait Positions<const R: usize>: Sealed + Copy {
    /// A number or a tile with one lane for each element that is named.
    type Lanes: Value;
    #[doc(hidden)]
    fn along_axes(self) -> Vec<Val>;
}

impl<I, const R: usize> Sealed for [I; R] {}
impl<I: Value<Element: Integer>, const R: usize> Positions<R> for [I; R] {
    type Lanes = I;
    fn along_axes(self) -> Vec<Val> {
        vals(self)
    }
}

impl<A> Sealed for (A,) {}
#[diagnostic::do_not_recommend]
impl<A: Value<Element: Integer>> Positions<1> for (A,) {
    type Lanes = A;
    fn along_axes(self) -> Vec<Val> {
        vec![self.0.val()]
    }
}

/// The lanes of a tuple are those of its first member, broadcast against those of the rest. Both are
/// taken as `bool`s, since only operands of one element type broadcast. Each entry is a rank, the rank
/// of the rest, and the members of the rest.
macro_rules! tuples {
    ($($rank:literal $fewer:literal: $($rest:ident $index:tt)*;)*) => {$(
        impl<A, $($rest),*> Sealed for (A, $($rest),*) {}
        #[diagnostic::do_not_recommend]
        impl<A: Value<Element: Integer>, $($rest: Value),*> Positions<$rank> for (A, $($rest),*)
        where
            ($($rest,)*): Positions<$fewer>,
            Like<<($($rest,)*) as Positions<$fewer>>::Lanes, bool>: Operand<Like<A, bool>>,
        {
            type Lanes =
                <Like<<($($rest,)*) as Positions<$fewer>>::Lanes, bool> as Operand<Like<A, bool>>>::Output;
            fn along_axes(self) -> Vec<Val> {
                vec![self.0.val(), $(self.$index.val()),*]
            }
        }
    )*};
}

tuples! {
    2 1: B 1;
    3 2: B 1 C 2;
    4 3: B 1 C 2 D 3;
    5 4: B 1 C 2 D 3 E 4;
    6 5: B 1 C 2 D 3 E 4 F 5;
}
