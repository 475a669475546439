//! Rust's arithmetic and bitwise operators.

use crate::{
    Bits, Fits, Integer, Like, Meets, Number, Operand, Scalar, Shape, Signed, Tile, Value,
    trace::Binary, value::apply,
};
use std::ops::*;

/// Implements an operator for scalars and tiles: by value, by reference, and as an assignment. Each
/// entry ends in the bound on the element type, the tracer's method that emits it, and its [`Binary`].
macro_rules! binary {
    ($($trait:ident $method:ident, $assign:ident $assign_method:ident: $bound:ident $emit:ident $kind:ident;)*) => {$(
        binary!(@for [] Scalar<T>, $trait $method, $assign $assign_method: $bound $emit $kind);
        binary!(@for [S: Shape] Tile<T, S>, $trait $method, $assign $assign_method: $bound $emit $kind);
    )*};
    (@for [$($shape:tt)*] $ty:ty, $trait:ident $method:ident, $assign:ident $assign_method:ident: $bound:ident $emit:ident $kind:ident) => {
        impl<T: $bound, R: Operand<$ty>, $($shape)*> $trait<R> for $ty {
            type Output = R::Output;
            #[track_caller]
            fn $method(self, rhs: R) -> R::Output {
                apply(|t| t.$emit(Binary::$kind, self.val(), rhs.operand()))
            }
        }

        #[diagnostic::do_not_recommend]
        impl<T: $bound, R: Operand<$ty>, $($shape)*> $trait<R> for &$ty {
            type Output = R::Output;
            #[track_caller]
            fn $method(self, rhs: R) -> R::Output {
                (*self).$method(rhs)
            }
        }

        impl<T: $bound, R: Operand<$ty, Output = $ty>, $($shape)*> $assign<R> for $ty {
            #[track_caller]
            fn $assign_method(&mut self, rhs: R) {
                *self = (*self).$method(rhs);
            }
        }
    };
}

binary! {
    Add add, AddAssign add_assign: Number operator Add;
    Sub sub, SubAssign sub_assign: Number operator Sub;
    Mul mul, MulAssign mul_assign: Number operator Mul;
    Div div, DivAssign div_assign: Number divide Div;
    Rem rem, RemAssign rem_assign: Number divide Rem;
    BitAnd bitand, BitAndAssign bitand_assign: Bits binary And;
    BitOr bitor, BitOrAssign bitor_assign: Bits binary Or;
    BitXor bitxor, BitXorAssign bitxor_assign: Bits binary Xor;
}

/// Implements the shifts, `-`, `!`, `Sum` and `Product` for `$ty`. A shift's amount has the bound
/// `$amount`, and its result the type `$shifted`.
macro_rules! others {
    ([$($shape:tt)*] $ty:ty, shifted by $amount:path => $shifted:ty) => {
        others!(@shift [$($shape)*] $ty, $amount => $shifted, Shl shl, ShlAssign shl_assign);
        others!(@shift [$($shape)*] $ty, $amount => $shifted, Shr shr, ShrAssign shr_assign);

        impl<T: Signed, $($shape)*> Neg for $ty {
            type Output = Self;
            #[track_caller]
            fn neg(self) -> Self {
                if T::ELEM.is_int() {
                    // The negation of the least integer is an overflow of the user's.
                    apply(|t| t.operator(Binary::Sub, Self::TY.int(0), self.val()))
                } else {
                    apply(|t| t.negate(self.val()))
                }
            }
        }

        impl<T: Bits, $($shape)*> Not for $ty {
            type Output = Self;
            #[track_caller]
            fn not(self) -> Self {
                apply(|t| t.not(self.val()))
            }
        }

        others!(@borrowed [$($shape)*] $ty, Signed Neg neg);
        others!(@borrowed [$($shape)*] $ty, Bits Not not);
        others!(@fold [$($shape)*] $ty, Sum sum Add 0);
        others!(@fold [$($shape)*] $ty, Product product Mul 1);
    };
    (@borrowed [$($shape:tt)*] $ty:ty, $bound:ident $trait:ident $method:ident) => {
        #[diagnostic::do_not_recommend]
        impl<T: $bound, $($shape)*> $trait for &$ty {
            type Output = $ty;
            #[track_caller]
            fn $method(self) -> $ty {
                (*self).$method()
            }
        }
    };
    (@fold [$($shape:tt)*] $ty:ty, $trait:ident $method:ident $kind:ident $empty:literal) => {
        impl<T: Number, $($shape)*> std::iter::$trait for $ty {
            fn $method<I: Iterator<Item = Self>>(items: I) -> Self {
                let combine = |a: Self, b: Self| apply(|t| t.operator(Binary::$kind, a.val(), b.val()));
                // As in Rust, an empty sum of floats is -0.0.
                let is_float_sum = T::ELEM.is_float() && $empty == 0;
                let empty = if is_float_sum { Self::TY.float(-0.0) } else { Self::TY.int($empty) };
                items.reduce(combine).unwrap_or(Self::from_handle(empty.handle))
            }
        }

        #[diagnostic::do_not_recommend]
        impl<'a, T: Number, $($shape)*> std::iter::$trait<&'a Self> for $ty {
            fn $method<I: Iterator<Item = &'a Self>>(items: I) -> Self {
                items.copied().$method()
            }
        }
    };
    (@shift [$($shape:tt)*] $ty:ty, $amount:path => $shifted:ty, $trait:ident $method:ident, $assign:ident $assign_method:ident) => {
        impl<T: Integer, R: $amount, $($shape)*> $trait<R> for $ty {
            type Output = $shifted;
            #[track_caller]
            fn $method(self, amount: R) -> $shifted {
                apply(|t| t.shift(Binary::$trait, self.val(), amount.val()))
            }
        }

        #[diagnostic::do_not_recommend]
        impl<T: Integer, R: $amount, $($shape)*> $trait<R> for &$ty {
            type Output = $shifted;
            #[track_caller]
            fn $method(self, amount: R) -> $shifted {
                (*self).$method(amount)
            }
        }

        impl<T: Integer, R: Fits<$ty, Element: Integer>, $($shape)*> $assign<R> for $ty {
            #[track_caller]
            fn $assign_method(&mut self, amount: R) {
                *self = apply(|t| t.shift(Binary::$trait, self.val(), amount.val()));
            }
        }
    };
}

others!([] Scalar<T>, shifted by Value<Element: Integer> => Like<R, T>);
others!([S: Shape] Tile<T, S>, shifted by Meets<Tile<T, S>, Element: Integer, Widened: Value> => R::Widened);
