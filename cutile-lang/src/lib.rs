//! The typed vocabulary of tile kernels, whose methods emit Tile IR.
//!
//! Use it through `cutile-runtime`, which has the macros that make Rust's own syntax call into it.
//! The examples in `docs/` need those too, so the workspace's `tests` crate runs them.

mod argument;
mod control;
mod element;
mod error;
#[cfg(feature = "generate")]
#[doc(hidden)]
pub mod generate;
mod memory;
mod ops;
mod parameter;
pub mod shape;
mod signature;
mod signposts;
mod small_float;
mod trace;
mod value;

pub use argument::KernelArg;
pub use control::{Carry, Range, Steps};
pub use element::{AnyFloat, Bits, Element, Float, Integer, Number, Signed};
pub use error::{LowerError, LowerErrorKind};
pub use half::{bf16, f16};
pub use memory::{
    Atomic, AtomicBits, AtomicNumber, AtomicWord, Band, Dealt, In, InOut, Ordering, Out, Padding,
    Positions, Ptr, Scope, Tiles,
    order::{block_index, grid_shape},
};
pub use ops::{Mma, Mode, ScaledMma};
use shape::{Axis, Broadcast, MatMul, Rank, Shape, Single, Transpose};
pub use small_float::{f4e2m1, f8e4m3, f8e5m2, f8e8m0, tf32};
pub use value::{Fits, Like, Operand, Scalar, Tile, Value};

/// What the macros and the runtime use. None of it is stable.
#[doc(hidden)]
pub mod __private {
    pub use crate::{
        argument::{Lift, LiftNumber, LiftOther, Named, NotArg, Probe},
        control::{
            Admit, Built, Call, Flow, Jumped, Label, Restore, Sides, Takes0, Takes1, Takes2,
            Takes3, Witness, assigns_outside, boolean, branch, call, check_patterns, defaulted,
            enumerate, float, from_fn, function, function_in, has_method, int, iterate,
            kernel_body, known, labeled, method, method_of, negative_int,
            print::{Message, Spec, fails},
            range, range_from, refuse_nested_lowering, repeat, returned, same, settle, unhidden,
            update,
        },
        memory::order::MAX_DEALT_TILES,
        ops::{
            compare::{eq, ge, gt, le, lt, ne},
            convert::cast,
        },
        parameter::{ParamLayout, Role, TensorParam},
        signature::{Lowered, Signature, TensorKind, lower},
        signposts::OutsideKernel,
        trace::{Dims, MAX_RANK, Source, Val},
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
