//! What the functions take, and how they refuse the rest.

use cutile_runtime::prelude::*;

/// A float whose values `f32` holds, so that computing in `f32` loses none: `f32`, `f16` or `bf16`.
///
/// ```compile_fail,E0277
/// # let device = cutile_runtime::Device::cpu();
/// let x = device.zeros::<f64, 2>([1, 1])?;
/// let mut y = device.zeros([1])?;
/// cutile_kernels::max(&device, &mut y, &x)?;
/// # Ok::<(), cutile_runtime::Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "this kernel computes in `f32`, and cannot take `{Self}`",
    note = "it takes `f32`, `f16` and `bf16`; in generic code, add the bound `cutile_kernels::Real`"
)]
pub trait Real: Float + sealed::Sealed {}

mod sealed {
    pub trait Sealed: cutile_runtime::AtomicNumber {}
}

macro_rules! reals {
    ($($ty:ty),*) => {$(
        impl sealed::Sealed for $ty {}
        impl Real for $ty {}
    )*};
}
reals!(f32, f16, bf16);

/// Returns from `$function` with an error at the first rule that does not hold. An `assert!` in a
/// kernel would not do: with an empty output, no block runs it.
macro_rules! require {
    ($function:expr, [$($tensor:ident),+], $($holds:expr => $rule:expr),+ $(,)?) => {
        if let Some((_, rule)) = [$(($holds, $rule)),+].into_iter().find(|(holds, _)| !holds) {
            let shapes = [$((stringify!($tensor), $tensor.shape().to_vec())),+];
            return Err($crate::arguments::refusal($function, rule, &shapes));
        }
    };
}
pub(crate) use require;

/// The error for a `rule` that is broken, with the shape of each tensor that it is about.
#[cold]
pub(crate) fn refusal(function: &'static str, rule: &str, shapes: &[(&str, Vec<usize>)]) -> Error {
    let shapes =
        Vec::from_iter(shapes.iter().map(|(name, shape)| format!("`{name}` is {shape:?}")));
    Error::invalid_argument(function, format!("{rule}\nnote: {}", shapes.join(", ")))
}
