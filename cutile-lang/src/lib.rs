//! The typed vocabulary of tile kernels, whose methods emit Tile IR.

mod element;
mod small_float;

pub use element::{AnyFloat, Bits, Element, Float, Integer, Number, Signed};
pub use half::{bf16, f16};
pub use small_float::{f4e2m1, f8e4m3, f8e5m2, f8e8m0, tf32};
