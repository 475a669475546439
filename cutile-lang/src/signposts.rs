//! What newcomers try that cannot work. Each is given an impl whose bound nothing meets, so that the
//! error says what to write instead, where it would otherwise only name our types.

use crate::{In, InOut, Out, Tile};
use std::ops::{Add, Div, Index, IndexMut, Mul, Sub};

macro_rules! refusals {
    ($($name:ident $message:literal $note:literal;)*) => {$(
        #[doc = $message]
        #[diagnostic::on_unimplemented(message = $message, label = "not possible", note = $note)]
        pub trait $name {
            /// The type of the result. It is never known, so rustc reports nothing that follows from it.
            type Output;
            /// The result.
            fn result<R>() -> R;
        }
    )*};
}

refusals! {
    StoreToInput "cannot store to an input" "a `&Tensor` is read-only: make the parameter an output, such as `Out<f32, S![128]>`";
    TensorArithmetic "a whole tensor has no arithmetic" "load a tile first, with `x.load_like(&out)`, `x.tiles::<S![..]>().load(index)` or `out.load()`";
    TensorIndex "a tensor cannot be indexed with `[]`" "read one element with `x.at([i])`, or a tile with `x.load_like(&out)`; write a whole tile with `out.store(tile)`";
    TileIndex "a tile cannot be indexed with `[]`" "read one lane with `tile.at([i])`, or change some with `mask.select(new, tile)`";
    OutsideKernel "only kernel code can load tiles" "put `#[tile_kernel]` or `#[tile_fn]` on this function";
}

impl<T, const R: usize> In<T, R> {
    #[doc(hidden)]
    pub fn store<V: StoreToInput>(self, _: V) {}
}

/// The bound is on the right operand: with one on the left, rustc would not consider the impl at all.
macro_rules! arithmetic {
    ($generics:tt $ty:ty) => {
        arithmetic!($generics $ty, Add add);
        arithmetic!($generics $ty, Sub sub);
        arithmetic!($generics $ty, Mul mul);
        arithmetic!($generics $ty, Div div);
    };
    ([$($generics:tt)*] $ty:ty, $operator:ident $method:ident) => {
        #[doc(hidden)]
        impl<T, $($generics)*, Rhs: TensorArithmetic> $operator<Rhs> for $ty {
            type Output = Rhs::Output;
            fn $method(self, _: Rhs) -> Rhs::Output {
                Rhs::result()
            }
        }
    };
}
arithmetic!([const R: usize] In<T, R>);
arithmetic!([S] Out<T, S>);

macro_rules! indexing {
    ($([$($generics:tt)*] $ty:ty: $refusal:ident;)*) => {$(
        #[doc(hidden)]
        impl<T: $refusal, $($generics)*, I> Index<I> for $ty {
            type Output = T::Output;
            fn index(&self, _: I) -> &T::Output {
                T::result()
            }
        }
        #[doc(hidden)]
        impl<T: $refusal, $($generics)*, I> IndexMut<I> for $ty {
            fn index_mut(&mut self, _: I) -> &mut T::Output {
                T::result()
            }
        }
    )*};
}
indexing! {
    [const R: usize] In<T, R>: TensorIndex;
    [const R: usize] InOut<T, R>: TensorIndex;
    [S] Out<T, S>: TensorIndex;
    [S] Tile<T, S>: TileIndex;
}
