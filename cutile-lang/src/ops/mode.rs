//! Choices of rounding and accuracy for float operations.

use cutile_ir::{Attrs, Rounding};

/// How one float operation rounds, for the methods whose names end in `_with`. For example,
/// `a.div_with(b, Mode::APPROX)` is a faster and less exact `a / b`.
///
/// Flushing and the approximations are for `f32`. A mode that an operation lacks is an error when
/// the kernel is lowered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode {
    pub(crate) rounding: Option<Rounding>,
    flush: bool,
    propagate_nan: bool,
}

impl Mode {
    /// What the plain operation does.
    pub const DEFAULT: Self = Self { rounding: None, flush: false, propagate_nan: false };
    /// Round toward zero.
    pub const TOWARD_ZERO: Self = Self::rounding(Rounding::Zero);
    /// Round toward negative infinity.
    pub const DOWN: Self = Self::rounding(Rounding::NegInf);
    /// Round toward positive infinity.
    pub const UP: Self = Self::rounding(Rounding::PosInf);
    /// Round ties away from zero. For conversions.
    pub const NEAREST_AWAY: Self = Self::rounding(Rounding::NearestAway);
    /// The hardware's fast approximation. For division, `sqrt`, `exp` and `tanh`.
    pub const APPROX: Self = Self::rounding(Rounding::Approx);
    /// For division: within 2 units in the last place, over the whole range.
    pub const FULL_RANGE: Self = Self::rounding(Rounding::Full);
    /// Subnormal operands and results become zero.
    pub const FLUSH: Self = Self::DEFAULT.flush();
    /// For a minimum or maximum: NaN where either operand is NaN.
    pub const PROPAGATE_NAN: Self = Self { propagate_nan: true, ..Self::DEFAULT };

    const fn rounding(rounding: Rounding) -> Self {
        Self { rounding: Some(rounding), ..Self::DEFAULT }
    }

    /// This mode, with subnormal operands and results made zero.
    pub const fn flush(self) -> Self {
        Self { flush: true, ..self }
    }

    /// Whether it asks for nothing but a direction of rounding, if that.
    pub(crate) fn is_only_a_direction(self) -> bool {
        let approximates = matches!(self.rounding, Some(Rounding::Approx | Rounding::Full));
        !approximates && !self.flush && !self.propagate_nan
    }

    pub(crate) fn attrs(self) -> Attrs {
        Attrs {
            rounding: self.rounding,
            flush: self.flush,
            propagate_nan: self.propagate_nan,
            ..Attrs::default()
        }
    }
}
