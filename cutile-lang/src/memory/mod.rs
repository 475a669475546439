//! Tensors as a kernel sees them: inputs, the four safe kinds of output, and pointers.
//!
//! Each type but [`Ptr`] is a handle to a [`Window`](crate::trace::Window) of the tracer's. Its Rust
//! type says what may be done through it, and the tracer emits the ops.

pub(crate) mod atomic;
mod declare;
mod grid;
mod input;
mod output;
pub(crate) mod part;
mod pointer;
mod positions;
pub(crate) mod rows;
pub(crate) mod segments;
mod tiles;

pub use atomic::{Atomic, AtomicBits, AtomicNumber, AtomicWord, Ordering, Scope};
pub use declare::TensorKind;
pub use grid::{block_index, grid_shape};
pub use input::{In, InOut};
pub use output::{Band, Dealt, Out};
pub use pointer::Ptr;
pub use positions::Positions;
pub use segments::Segments;
pub use tiles::{Padding, Tiles};

use crate::{Scalar, trace::Handle, value::apply};

/// The extent along `axis` of the window that `handle` names.
#[track_caller]
fn extent(handle: Handle, axis: usize) -> Scalar<usize> {
    apply(|t| t.through(handle, |t, window| t.extent(&window, axis)))
}

/// Defines a `Copy` handle to a window. The name is followed by its generic parameters as they are
/// declared, the same as they are used, and the types among them.
macro_rules! handle_type {
    ($(#[$doc:meta])* $name:ident[$($generics:tt)*][$($args:tt)*] $marker:ty) => {
        $(#[$doc])*
        #[must_use]
        pub struct $name<$($generics)*> {
            pub(crate) handle: $crate::trace::Handle,
            marker: std::marker::PhantomData<fn() -> $marker>,
        }

        impl<$($generics)*> $name<$($args)*> {
            pub(crate) fn new(handle: $crate::trace::Handle) -> Self {
                Self { handle, marker: std::marker::PhantomData }
            }
        }

        impl<$($generics)*> Copy for $name<$($args)*> {}
        impl<$($generics)*> Clone for $name<$($args)*> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<$($generics)*> $crate::Carry for $name<$($args)*> {
            fn save(&self, state: &mut Vec<$crate::trace::Val>) {
                state.push($crate::trace::Val::opaque(self.handle));
            }
            fn describe(&self) -> $crate::trace::Part {
                $crate::trace::Part::new(self, $crate::trace::Content::Window(self.handle))
            }
            fn restore(&mut self, state: &mut $crate::control::Restore<'_>) {
                self.handle = state.next_handle();
            }
            fn unset() -> Self {
                Self::new($crate::trace::Handle::Unset)
            }
        }
    };
}
use handle_type;

/// The methods that give advice on the accesses through a handle.
macro_rules! access_hints {
    () => {
        /// Tells the compiler how heavy the memory traffic of these accesses is, as a constant from
        /// 1 to 10. More makes it fetch further ahead. This changes only the speed.
        #[track_caller]
        pub fn latency(self, latency: Scalar<usize>) -> Self {
            Self::new(trace(|t| {
                t.change_window(self.handle, |t, window| {
                    window.hints.latency = t.constant_in(latency.val(), "the latency", 1..11);
                })
            }))
        }

        /// Allows or forbids the tensor memory accelerator (TMA) for these accesses. That is the unit
        /// with which newer GPUs copy whole tiles, and by default the compiler decides. `allow` is a
        /// constant. This changes only the speed.
        #[track_caller]
        pub fn tma(self, allow: Scalar<bool>) -> Self {
            Self::new(trace(|t| {
                let allow =
                    t.constant_in(allow.val(), "the choice of TMA", 0..2).map(|allow| allow != 0);
                t.change_window(self.handle, |_, window| window.hints.allow_tma = allow)
            }))
        }
    };
}
use access_hints;
