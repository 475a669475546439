//! Tensors as a kernel sees them: inputs, the four safe kinds of output, and pointers.

mod access;
mod atomic;
mod gather;
mod input;
pub(crate) mod order;
pub(crate) mod output;
mod pointer;
mod positions;
pub(crate) mod rows;
mod tiles;

pub use atomic::{Atomic, AtomicBits, AtomicNumber, AtomicWord, Ordering, Scope};
pub use input::{In, InOut};
pub use output::{Band, Dealt, Out};
pub use pointer::Ptr;
pub use positions::Positions;
pub use tiles::{Padding, Tiles};

use crate::{
    LowerErrorKind,
    trace::{Dims, Handle, Tracer, Ty, Val},
};
use cutile_ir::{AccessHints, MemoryOrder, MemoryScope, Value};
use rustc_hash::FxHashMap;

/// The space that keeps prints in order. Those of tensors are below it.
pub(crate) const PRINT_SPACE: u32 = 1 << 30;

/// A tensor argument.
pub(crate) struct TensorInfo {
    pub(crate) name: &'static str,
    pub(crate) base: Val,
    pub(crate) extents: Vec<Val>,
    pub(crate) strides: Vec<Val>,
    /// Its `tensor_view`. One of rank 0 has none.
    pub(crate) view: Option<Value>,
    /// Along each axis, the greatest extent of a tile that it is accessed by.
    pub(crate) tile: Dims,
}

/// A way into a tensor. Each of this module's public types is a handle to one.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Window {
    pub(crate) tensor: usize,
    /// Accesses in one space are kept in order: see [`cutile_ir::Notes::space`].
    pub(crate) space: u32,
    /// Axis `i` of the window is axis `axes[i]` of the tensor.
    pub(crate) axes: Dims,
    pub(crate) padding: Option<cutile_ir::Padding>,
    /// Whether the user chose the padding, which then counts in a reduction.
    pub(crate) is_padding_meant: bool,
    /// How far apart tiles start, where that is not their extent.
    pub(crate) step: Option<Dims>,
    pub(crate) hints: AccessHints,
    atomic: (MemoryOrder, MemoryScope),
    /// The lanes that take part in an atomic access, if not all do.
    mask: Option<Val>,
    /// The tile, or the first tile of the band, that an output's block owns.
    pub(crate) index: Vec<Val>,
    grant: output::Grant,
}

impl Window {
    pub(crate) fn new(tensor: usize, rank: usize) -> Self {
        Self {
            tensor,
            space: tensor as u32,
            axes: (0..rank as u32).collect(),
            padding: Some(cutile_ir::Padding::Zero),
            is_padding_meant: false,
            step: None,
            hints: AccessHints::default(),
            atomic: (MemoryOrder::Relaxed, MemoryScope::Device),
            mask: None,
            index: Vec::new(),
            grant: output::Grant::Grid,
        }
    }
}

/// A tile of a window.
#[derive(Clone)]
pub(crate) struct Place {
    pub(crate) window: Window,
    pub(crate) tile: Dims,
    pub(crate) index: Vec<Val>,
}

/// What one lowering knows of memory.
#[derive(Default)]
pub(crate) struct Memory {
    pub(crate) tensors: Vec<TensorInfo>,
    windows: Vec<Window>,
    numbers: FxHashMap<Window, u32>,
    /// How many spaces have been made beyond those of the tensors and of printing.
    extra_spaces: u32,
}

impl Memory {
    fn fresh_space(&mut self) -> u32 {
        self.extra_spaces += 1;
        PRINT_SPACE + self.extra_spaces
    }
}

impl Tracer {
    /// The handle of `window`. Equal windows get equal handles, so that branches can agree on one.
    pub(crate) fn window_handle(&mut self, window: Window) -> Handle {
        let Memory { windows, numbers, .. } = &mut self.memory;
        let index = *numbers.entry(window).or_insert_with_key(|window| {
            windows.push(window.clone());
            windows.len() as u32 - 1
        });
        Handle::Object { trace: self.id(), index }
    }

    /// Runs `emit` on the window that `handle` names. Without one the tracer halts, and gives `otherwise`.
    pub(crate) fn with_window<R>(
        &mut self,
        handle: Handle,
        otherwise: R,
        emit: impl FnOnce(&mut Self, Window) -> R,
    ) -> R {
        match handle {
            Handle::Object { trace, index } if trace == self.id() => {
                return emit(self, self.memory.windows[index as usize].clone());
            }
            Handle::Unset => self.fail(LowerErrorKind::Unassigned),
            _ => self.fail(LowerErrorKind::Escaped),
        }
        otherwise
    }

    /// As [`with_window`](Self::with_window), for a value.
    fn through(&mut self, handle: Handle, emit: impl FnOnce(&mut Self, Window) -> Val) -> Val {
        self.with_window(handle, Ty::BOOL.unset(), emit)
    }

    /// The handle of a changed copy of a window.
    fn change_window(
        &mut self,
        handle: Handle,
        change: impl FnOnce(&mut Self, &mut Window),
    ) -> Handle {
        self.with_window(handle, Handle::Unset, |t, mut window| {
            change(t, &mut window);
            t.window_handle(window)
        })
    }
}

/// Defines a `Copy` handle to a [`Window`].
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
        /// Says how heavy the traffic of these accesses is, from 1 to 10. More makes the compiler
        /// fetch further ahead.
        #[track_caller]
        pub fn latency(self, latency: Scalar<usize>) -> Self {
            Self::new(trace(|t| {
                t.change_window(self.handle, |t, w| {
                    w.hints.latency = t.constant_in(latency.val(), "the latency", 1..11)
                })
            }))
        }

        /// Allows or forbids the tensor memory accelerator for these accesses, in place of our choice.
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
