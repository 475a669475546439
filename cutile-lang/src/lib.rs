//! The typed vocabulary of tile kernels, whose methods emit Tile IR.
//!
//! Use it through `cutile-runtime`, which has the macros that make Rust's own syntax call into it.
//! The examples in `docs/` need those too, so the workspace's `tests` crate runs them.
//!
//! # Layers
//!
//! Each layer imports only from those before it.
//!
//! 1. `error` and `small_float` need nothing else of this crate.
//! 2. `trace` is the tracer, which turns operations on untyped values into IR. Start there.
//! 3. `parameter` describes a kernel's tensors to whoever launches it, and `given` a launch's options
//!    to the kernel.
//! 4. `element`, `shape`, `value`, `argument`, `signature` and `control` give the values Rust types,
//!    and get them into a kernel and through its branches and loops. They are one layer because
//!    their traits name one another: an [`Element`] is a [`KernelArg`], which a kernel sees as a
//!    [`Scalar`], which is [`Carry`].
//! 5. `ops` has the methods of numbers and tiles, and `memory` those of tensors. `derivative` has `vjp`.
//! 6. `lower` runs a kernel's body, and `signposts` explains common mistakes.
//! 7. `generate` makes up kernels for the fuzzer.

mod argument;
mod control;
mod derivative;
mod element;
mod error;
#[cfg(feature = "generate")]
#[doc(hidden)]
pub mod generate;
mod given;
mod lower;
mod memory;
mod ops;
mod parameter;
mod parameter_types;
pub mod shape;
mod signature;
mod signposts;
mod small_float;
mod trace;
mod value;

pub use argument::KernelArg;
pub use control::{Carry, Range, Steps};
pub use derivative::{ArgumentsOf, stop_gradient, vjp, with_pullback};
pub use element::{AnyFloat, Bits, Element, Float, Integer, Number, Signed};
pub use error::{LowerError, LowerErrorKind};
pub use half::{bf16, f16};
pub use memory::{
    Atomic, AtomicBits, AtomicNumber, AtomicWord, Band, Dealt, In, InOut, Ordering, Out, Padding,
    Positions, Ptr, Scope, Segments, Tiles, block_index, grid_shape,
};
pub use ops::{Factor, Fold, Mma, Mode, Random, ScaledMma};
use shape::{Axis, Broadcast, MatMul, Rank, Shape, Single, Transpose};
pub use small_float::{f4e2m1, f8e4m3, f8e5m2, f8e8m0, tf32};
pub use value::{Fits, Like, Meets, Operand, Scalar, Tile, Value};

/// What the macros and the runtime use. None of it is stable.
#[doc(hidden)]
pub mod __private {
    pub use crate::{
        argument::{Lift, LiftNumber, LiftOther},
        control::{
            Admit, AdmitMade, AnyType, Built, Call, CopiedType, Flow, Jumped, Label, Locals, Order,
            OtherSides, Restore, Seen, Sides, Takes0, Takes1, Takes2, Takes3, TakesType, Type,
            Unnoted, Unseen, Witness, any_number, assigned, assigned_in, assigns_outside, boolean,
            branch, call, check_patterns, converted, converting, defaulted, derives, enumerate,
            float, floats_like, from_fn, function, function_in, given, given_in, has_method,
            indexed, indexed_in, indexing, int, ints_like, iterate, iterated, iterated_in,
            kernel_body, known, labeled, leaked, method, method_of, negative_int, number, operator,
            print::{Message, Spec, fails},
            produced, range, range_from, refuse_nested_lowering, repeat, returned, right_operand,
            right_operand_in, same, settle, subscript, unhidden, unhidden_path, update,
        },
        derivative::OneArgument,
        given::Given,
        lower::{Lowered, lower, lower_given},
        memory::TensorKind,
        ops::{
            compare::{eq, ge, gt, le, lt, ne},
            convert::cast,
        },
        parameter::{ParamLayout, Role, TensorParam},
        parameter_types::{
            ByValue, Each, Parameter, Probe, ProbeFallback, Read, Staged, Written, declare,
        },
        signature::Signature,
        signposts::OutsideKernel,
        trace::{Binding, Dims, MAX_RANK, Part, Source, Val, grid::MAX_DEALT_TILES},
    };
}

/// Calls `$implement!(A 0 B 1 ..)` for each size of tuple that kernels support.
macro_rules! for_tuples {
    ($implement:ident) => {
        $crate::for_tuples!($implement [A 0] B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11);
    };
    ($implement:ident [$($done:tt)*]) => {
        $implement!($($done)*);
    };
    ($implement:ident [$($done:tt)*] $ty:ident $index:tt $($rest:tt)*) => {
        $implement!($($done)*);
        $crate::for_tuples!($implement [$($done)* $ty $index] $($rest)*);
    };
}
use for_tuples;
