//! The operators and methods of scalars and tiles.
//!
//! Each method is `#[track_caller]`, so that its ops get the user's line, and passes its operands to
//! the tracer without their types. What takes several ops is a plain function beside it, which is
//! compiled once for all element types and shapes.
//!
//! A method of tiles whose name users are likely to have in traits of their own, such as `sigmoid`,
//! takes `&self`. rustc then prefers a trait's method that takes `self`, and so calls theirs.
//! So ours begins with `admit_method`, which tells the two apart: see `control/methods.rs`.

pub(crate) mod compare;
pub(crate) mod convert;
mod float;
mod fold;
mod integer;
pub(crate) mod lines;
pub(crate) mod math;
mod mma;
mod mode;
mod number;
mod operators;
mod order;
pub(crate) mod parts;
pub(crate) mod random;
pub(crate) mod rearrange;
pub(crate) mod reduce;
pub(crate) mod sort;

pub use fold::Fold;
pub use mma::{Factor, Mma, ScaledMma};
pub use mode::Mode;
pub use random::Random;
