//! What `cutile-candle` and `cutile-torch` share. Depend on one of those, and not on this crate.
//!
//! An *operation* is a function over tensors whose shapes are declared, so that a framework can check its
//! arguments and allocate its outputs. A framework calls one in four steps:
//!
//! 1. It describes its arguments as [`Value`]s, and has the [`Signature`] [check](Signature::check) them.
//! 2. It copies any input that the signature cannot [take as it lies](Signature::needs_copy).
//! 3. It allocates the [outputs](Signature::output).
//! 4. It [runs](run) the operation, which borrows all of that memory.
//!
//! For a gradient, [`Backward`] says what to pass to the operation's backward pass, which is an operation too.

// The macros name this crate as its users do.
extern crate self as cutile_operations;

mod backward;
mod call;
mod check;
pub mod library;
pub mod maps;
mod signature;
mod value;

pub use backward::{Backward, Source};
pub use call::{Call, run};
pub use cutile_kernels as kernels;
pub use cutile_macros::operation;
pub use cutile_runtime as runtime;
pub use signature::{
    Elements, Extent, Form, Kind, Leading, Operator, Output, Parameter, Pattern, Signature,
};
pub use value::{Axes, Plain, Strided, Value};

/// A function that has the attribute [`operation`], which implements this for a type of the same name.
pub trait Operation: Send + Sync + 'static {
    #[doc(hidden)]
    fn signature(&self) -> &'static Signature;

    #[doc(hidden)]
    fn run(&self, call: &Call<'_>) -> Result<(), runtime::Error>;

    #[doc(hidden)]
    fn backward(&self) -> Option<Box<dyn Operation>>;
}

/// What an operation's code needs, beside the attribute.
pub mod prelude {
    pub use cutile_kernels::Real;
    pub use cutile_runtime::{TensorMut, prelude::*};
}

/// What the attribute's code names.
#[doc(hidden)]
pub mod __private {
    pub use crate::{
        Call, Elements, Extent, Form, Kind, Leading, Operation, Operator, Output, Parameter,
        Pattern, Plain, Signature,
    };
    pub use cutile_runtime::{__private::Lent, DType, Error, bf16, dispatch, f16};
}
