//! The operators and methods of scalars and tiles.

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
