//! A run-time `match` becomes a chain of `if`s. This lets rustc still check its patterns.

use crate::{Scalar, Tile};

/// What a run-time `match` can test.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot match `{Self}` against these patterns",
    note = "literals and ranges match numbers, and tuples and arrays of them"
)]
pub trait Matchable {
    /// The same type in plain Rust.
    type Plain;
}

impl<T> Matchable for Scalar<T> {
    type Plain = T;
}

/// No pattern but a binding or `_` matches a tile.
impl<T, S> Matchable for Tile<T, S> {
    type Plain = Self;
}

#[diagnostic::do_not_recommend]
impl<'a, T: Matchable> Matchable for &'a T {
    type Plain = &'a T::Plain;
}

impl<T: Matchable, const N: usize> Matchable for [T; N] {
    type Plain = [T::Plain; N];
}

macro_rules! tuples {
    ($($ty:ident $index:tt)*) => {
        #[diagnostic::do_not_recommend]
        impl<$($ty: Matchable),*> Matchable for ($($ty,)*) {
            type Plain = ($($ty::Plain,)*);
        }
    };
}
crate::for_tuples!(tuples);

/// Does nothing. The closure holds the same `match` in plain Rust, for rustc to check that its
/// patterns have the right types and leave no value out.
pub fn check_patterns<T: Matchable>(_scrutinee: &T, _plain: impl Fn(T::Plain)) {}
