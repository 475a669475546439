//! What a user can say of how candidates are compared.

use crate::Error;

/// How [`autotune!`](crate::autotune) compares its candidates' outputs. It is the macro's optional
/// last argument.
///
/// By default integers must be equal, and floats may differ by what rounding in their type explains.
///
/// ```
/// # use cutile_runtime::{Comparison, prelude::*};
/// #[tile_kernel]
/// fn scale(x: Out<f32, S![4]>, by: f32) {
///     x.store(x.load() * by);
/// }
///
/// let device = Device::auto()?;
/// let mut x = device.full([4], 1.0)?;
/// assert!(autotune!(&device, [scale(&mut x, 3.14), scale(&mut x, 3.1416)], Comparison::new().relative(1e-6)).is_err());
/// autotune!(&device, [scale(&mut x, 3.14), scale(&mut x, 3.1416)], Comparison::new().relative(1e-2))?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[must_use]
pub struct Comparison {
    pub(super) relative: Option<f64>,
    pub(super) absolute: f64,
    pub(super) ignored: &'static [&'static str],
    pub(super) once_per_bucket: bool,
}

impl Comparison {
    /// Every output is compared, for each new set of shapes and scalar arguments.
    pub const fn new() -> Self {
        Self { relative: None, absolute: 0.0, ignored: &[], once_per_bucket: false }
    }

    /// Floats may differ by this share of their size, in place of the one that suits their type.
    /// An element that is smaller than its neighbours is held to their size.
    pub const fn relative(self, tolerance: f64) -> Self {
        Self { relative: Some(tolerance), ..self }
    }

    /// Floats and integers may also differ by this much.
    pub const fn absolute(self, tolerance: f64) -> Self {
        Self { absolute: tolerance, ..self }
    }

    /// Leaves out the outputs whose parameters have these names: a workspace, or a list that atomics
    /// fill in no fixed order.
    pub const fn ignore(self, outputs: &'static [&'static str]) -> Self {
        Self { ignored: outputs, ..self }
    }

    /// Compares only the first launch of each bucket of shapes. That spares a launch whose seed, step
    /// or length changes at every call. You vouch that candidates which agree once always do.
    pub const fn once_per_bucket(self) -> Self {
        Self { once_per_bucket: true, ..self }
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        let mut tolerances = self.relative.into_iter().chain([self.absolute]);
        match tolerances.find(|tolerance| !(tolerance.is_finite() && *tolerance >= 0.0)) {
            None => Ok(()),
            Some(tolerance) => Err(Error::invalid_argument(
                "autotune!",
                format!("a tolerance must be finite and not negative, but one is {tolerance}"),
            )),
        }
    }
}
