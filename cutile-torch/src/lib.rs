//! GPU kernels that are written in Rust, as operations of PyTorch, with their gradients.
//!
//! [`module!`] makes a `cdylib` a Python module, which `maturin` builds into a wheel. `cargo cutile new --torch` starts
//! such a project. It links nothing of PyTorch's, so one wheel serves each version from 2.11 on.
//!
//! The module can hold three kinds of operation:
//!
//! - [`map`], [`zip_map`] and [`map_rows`] apply a `#[tile_fn]`, and work out its gradient.
//! - [`#[operation]`](operation) goes on a function that launches any kernels.
//! - Those in [`library`] are ready-made.

// The macros name this crate as its users do.
extern crate self as cutile_torch;

mod bundle;
mod exchange;
mod failure;
mod fake;
mod registered;
mod run;
mod torch;

/// Lets [`module!`] offer a function over our tensors to PyTorch. `docs/operations.md` describes the shapes, the element
/// types and the backward pass.
pub use cutile_operations::operation;
pub use cutile_operations::{
    Operation, kernels, library,
    maps::{Binary, Line, Unary},
    runtime,
};
pub use pyo3;

use cutile_operations::maps;
use pyo3::prelude::*;
use registered::Registered;
use runtime::S;
use std::ffi::CString;

/// What kernels and operations need.
pub mod prelude {
    pub use crate::operation;
    pub use cutile_operations::prelude::*;
}

/// Defines the Python module, at the root of a `cdylib` of the same name.
///
/// `module!(layers { scale, swish = map(swish) })` gives `layers.scale` and `layers.swish`, which PyTorch also knows as
/// `torch.ops.layers.scale` and `torch.ops.layers.swish`. A bare name is a function with the attribute [`operation`].
#[macro_export]
macro_rules! module {
    ($module:ident { $($name:ident $(= $operation:expr)?),* $(,)? }) => {
        #[doc(hidden)]
        use $crate::pyo3 as __cutile_pyo3;

        #[__cutile_pyo3::pymodule]
        #[pyo3(crate = "crate::__cutile_pyo3")]
        fn $module(
            module: &$crate::pyo3::Bound<'_, $crate::pyo3::types::PyModule>,
        ) -> $crate::pyo3::PyResult<()> {
            let operations: ::std::vec::Vec<(&str, ::std::boxed::Box<dyn $crate::Operation>)> = ::std::vec![$(
                (::core::stringify!($name), ::std::boxed::Box::new($crate::module!(@value $name $($operation)?)))
            ),*];
            $crate::register(module, ::core::stringify!($module), operations)
        }
    };
    (@value $name:ident) => { $name {} };
    (@value $name:ident $operation:expr) => { $operation };
}

/// What [`module!`] does, for a module of your own: adds a function for each operation, and `synchronize` and
/// `compile_bundle`. `namespace` is their place in `torch.ops`.
pub fn register(
    module: &Bound<'_, PyModule>,
    namespace: &str,
    operations: Vec<(&'static str, Box<dyn Operation>)>,
) -> PyResult<()> {
    let py = module.py();
    torch::Torch::get(py)?;
    failure::note_panics();
    bundle::install_beside(module)?;

    let operations =
        operations.into_iter().map(|(name, operation)| Registered::new(py, name, operation));
    let operations = operations.collect::<PyResult<Vec<_>>>()?;
    // Each wheel has its own copy of the glue, so wheels of different releases can share a process.
    let source = CString::new(include_str!("glue.py"))?;
    let name = CString::new(format!("_cutile_torch_{namespace}"))?;
    let glue = PyModule::from_code(py, &source, c"cutile_torch/glue.py", &name)?;
    let wait = wrap_pyfunction!(run::wait, module)?;
    let write_bundle = wrap_pyfunction!(bundle::write, module)?;
    let functions = glue.call_method1("register", (namespace, operations, wait, write_bundle))?;
    for function in functions.try_iter()? {
        let function = function?;
        module.add(function.getattr("__name__")?.extract::<String>()?, function)?;
    }
    Ok(())
}

/// Applies `f` to each element of a tensor of `float32`, `float16` or `bfloat16`. The function sees `f32`.
///
/// It must work lane by lane: which elements share a tile is not defined.
pub fn map(f: impl Unary<Line>) -> impl Operation {
    maps::map { f }
}

/// As [`map`], for each pair of elements of two tensors of one shape and type.
pub fn zip_map(f: impl Binary) -> impl Operation {
    maps::zip_map { f }
}

/// Applies `f` to each row of a tensor, which is its last axis. The function gets `R` rows at a time, which it must keep
/// apart.
///
/// A row may have at most `N` elements. The lanes past its end are padding, which no reduction counts.
pub fn map_rows<const R: usize, const N: usize>(f: impl Unary<S![R, N]>) -> impl Operation {
    maps::map_rows::<_, R, N> { f }
}

/// What the attribute's code names.
#[doc(hidden)]
pub use cutile_operations::__private;
