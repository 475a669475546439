//! The layers of `cutile-kernels` as operations, each with its backward pass.

mod attend;
mod loss;
mod rows;
mod turn;

pub use attend::attention;
pub use loss::{cross_entropy, linear_cross_entropy};
pub use rows::{layer_norm, rms_norm, silu_mul, softmax};
pub use turn::rotary;
