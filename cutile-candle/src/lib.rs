//! GPU kernels that are written in Rust, as operations of [candle](candle_core), with their gradients.
//!
//! An operation reads candle's tensors where they lie, and runs on candle's own stream. On candle's CPU device it runs
//! on ours. There are three kinds:
//!
//! - [`map`], [`zip_map`] and [`map_rows`] apply a `#[tile_fn]`, and work out its gradient.
//! - [`#[operation]`](operation) goes on a function that launches any kernels.
//! - [`rms_norm`], [`attention`] and the like are ready-made.
//!
//! ```
//! use candle_core::{Device, Var};
//! use cutile_candle::prelude::{Shape, Tile, tile_fn};
//!
//! #[tile_fn]
//! fn cube<D: Shape>(x: Tile<f32, D>) -> Tile<f32, D> {
//!     x * x * x
//! }
//!
//! let x = Var::new(&[1f32, 2.0], &Device::cuda_if_available(0)?)?;
//! let y = cutile_candle::map(&x, cube)?;
//! assert_eq!(y.to_vec1::<f32>()?, [1.0, 8.0]);
//! assert_eq!(y.backward()?.get(&x).unwrap().to_vec1::<f32>()?, [3.0, 12.0]);
//! # Ok::<(), candle_core::Error>(())
//! ```

// The macros name this crate as its users do.
extern crate self as cutile_candle;

#[cfg(doctest)]
#[doc = include_str!("../../docs/operations.md")]
mod manual {}

mod apply;
mod graph;
mod library;
mod maps;
mod run;
mod storage;
mod without_cuda;

pub use candle_core;
/// Makes a function over our tensors a function over candle's.
///
/// ```
/// use cutile_candle::prelude::*;
///
/// #[tile_kernel]
/// fn times(y: Out<f32, S![256]>, x: &Tensor<f32, 1>, factor: f32) {
///     y.store(x.load_like(&y) * factor);
/// }
///
/// #[operation]
/// fn scale(
///     device: &Device,
///     #[like(x)] y: &mut TensorMut<f32, 1>,
///     #[shape(..)] x: &Tensor<f32, 1>,
///     factor: f32,
/// ) -> Result<(), Error> {
///     times(y, x, factor).launch(device)
/// }
///
/// let x = candle_core::Tensor::new(&[[1f32], [2.0]], &candle_core::Device::Cpu)?;
/// assert_eq!(scale(&x, 3.0)?.to_vec2::<f32>()?, [[3.0], [6.0]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
///
/// `docs/operations.md` describes the shapes, the element types and the backward pass.
pub use cutile_macros::candle_operation as operation;
pub use cutile_operations::{
    kernels,
    maps::{Binary, Line, Unary},
    runtime,
};
pub use library::{
    attention, cross_entropy, layer_norm, linear_cross_entropy, rms_norm, rotary, silu_mul, softmax,
};
pub use maps::{map, map_rows, zip_map};
pub use storage::device;

/// What kernels and operations need. Its `Tensor`, `Device`, `Shape` and `Error` are ours, not candle's.
pub mod prelude {
    pub use crate::operation;
    pub use cutile_operations::prelude::*;
}

/// What the attribute's code names.
#[doc(hidden)]
pub mod __private {
    pub use crate::{
        apply::{Returned, apply},
        run::Argument,
    };
    pub use cutile_operations::__private::*;
}
