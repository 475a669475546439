//! The operators and methods of scalars and tiles.
//!
//! Each method is `#[track_caller]`, so that its ops get the user's line, and passes its operands to
//! the tracer without their types. What takes several ops is a plain function beside it, which is
//! compiled once for all element types and shapes.

pub(crate) mod compare;
pub(crate) mod convert;
mod float;
mod integer;
mod mma;
mod mode;
mod number;
mod operators;
pub(crate) mod parts;
pub(crate) mod rearrange;
mod reduce;

pub use mma::{Mma, ScaledMma};
pub use mode::Mode;
