//! Comparisons and selection. Rust's own comparison traits must return a host `bool`, so the macros
//! turn `a < b` into a call of [`lt`], and so on.

use crate::{
    Element, Like, Operand, Scalar, Shape, Tile, Value,
    trace::{Binary, Tracer, Ty, Val},
    value::apply,
};
use cutile_ir::Predicate;

/// What `==` and `<` work on.
#[diagnostic::on_unimplemented(
    message = "cannot compare `{Self}` with `{R}` in a kernel",
    note = "numbers, tiles, and tuples and arrays of numbers can be compared; use `match` or `matches!` for an enum"
)]
pub trait Compare<R> {
    /// A `bool`, or a tile of them.
    type Output: Value<Element = bool>;
    /// The numbers to compare, most significant first.
    fn pairs(&self, rhs: &R, pairs: &mut Vec<(Val, Val)>);
}

impl<T: Element, R: Operand<Self>> Compare<R> for Scalar<T> {
    type Output = Like<R::Output, bool>;
    fn pairs(&self, rhs: &R, pairs: &mut Vec<(Val, Val)>) {
        pairs.push((self.val(), rhs.operand()));
    }
}

impl<T: Element, S: Shape, R: Operand<Self>> Compare<R> for Tile<T, S> {
    type Output = Like<R::Output, bool>;
    fn pairs(&self, rhs: &R, pairs: &mut Vec<(Val, Val)>) {
        pairs.push((self.val(), rhs.operand()));
    }
}

#[diagnostic::do_not_recommend]
impl<L: Compare<R>, R> Compare<R> for &L {
    type Output = L::Output;
    fn pairs(&self, rhs: &R, pairs: &mut Vec<(Val, Val)>) {
        (*self).pairs(rhs, pairs);
    }
}

#[diagnostic::do_not_recommend]
impl<T: Compare<T, Output = Scalar<bool>>, const N: usize> Compare<Self> for [T; N] {
    type Output = Scalar<bool>;
    fn pairs(&self, rhs: &Self, pairs: &mut Vec<(Val, Val)>) {
        self.iter().zip(rhs).for_each(|(a, b)| a.pairs(b, pairs));
    }
}

macro_rules! tuples {
    ($($ty:ident $index:tt)*) => {
        #[diagnostic::do_not_recommend]
        impl<$($ty: Compare<$ty, Output = Scalar<bool>>),*> Compare<Self> for ($($ty,)*) {
            type Output = Scalar<bool>;
            fn pairs(&self, rhs: &Self, pairs: &mut Vec<(Val, Val)>) {
                $(self.$index.pairs(&rhs.$index, pairs);)*
            }
        }
    };
}
crate::for_tuples!(tuples);

/// Compares as Rust compares tuples: the first pair that differs decides.
pub(super) fn lexicographic(t: &mut Tracer, predicate: Predicate, pairs: &[(Val, Val)]) -> Val {
    // From the last pair back, `result` is what the pairs so far decide if all before them are equal.
    let mut rest = pairs.iter().rev();
    let mut result = match rest.next() {
        Some(&(a, b)) => t.compare(predicate, a, b),
        // Two empty arrays are equal, as two zeros are.
        None => t.compare_to(predicate, Ty::I32.int(0), 0),
    };
    for &(a, b) in rest {
        let equal = t.compare(Predicate::Eq, a, b);
        let decided = t.compare(predicate, a, b);
        result = match predicate {
            Predicate::Eq => t.binary(Binary::And, equal, result),
            _ => t.select(equal, result, decided),
        };
    }
    result
}

macro_rules! comparisons {
    ($($name:ident $predicate:ident $operator:literal),*) => {$(
        #[doc = concat!("`a ", $operator, " b`")]
        #[track_caller]
        pub fn $name<L: Compare<R>, R>(a: L, b: R) -> L::Output {
            let mut pairs = Vec::new();
            a.pairs(&b, &mut pairs);
            apply(|t| lexicographic(t, Predicate::$predicate, &pairs))
        }
    )*};
}
comparisons!(eq Eq "==", ne Ne "!=", lt Lt "<", le Le "<=", gt Gt ">", ge Ge ">=");

macro_rules! select {
    ([$($shape:tt)*] $ty:ty, $like:ty) => {
        impl<$($shape)*> $ty {
            /// In each lane, `yes` where this holds and `no` where it does not. Both are evaluated.
            #[track_caller]
            pub fn select<T: Element, Y, N>(self, yes: Y, no: N) -> N::Output
            where
                Y: Value<Element = T> + Operand<$like>,
                N: Operand<Y::Output>,
            {
                apply(|t| t.select(self.val(), yes.val(), no.operand()))
            }
        }
    };
}
select!([] Scalar<bool>, Scalar<T>);
select!([S: Shape] Tile<bool, S>, Tile<T, S>);
