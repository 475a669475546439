//! Numbers as bits.
//!
//! A lane is a `u64` that holds the value's bits at the low end and zeros above. `i1` is 0 or 1, and
//! `tf32` is an `f32` whose low 13 bits are zero.

use crate::{Elem, Rounding};

/// How many of an `f32`'s low bits a `tf32` leaves zero.
pub(crate) const TF32_UNUSED_BITS: u32 = 13;

/// The low bits of `bits` that a value of `elem` has.
pub const fn truncate(elem: Elem, bits: u64) -> u64 {
    bits & (u64::MAX >> (64 - elem.bits()))
}

/// An integer lane read as signed.
pub const fn sign_extend(elem: Elem, bits: u64) -> i64 {
    let shift = 64 - elem.bits();
    ((bits << shift) as i64) >> shift
}

/// An integer lane read with the given signedness.
pub const fn int_value(elem: Elem, bits: u64, signed: bool) -> i128 {
    if signed { sign_extend(elem, bits) as i128 } else { bits as i128 }
}

/// The least and the greatest value of an integer type with the given signedness.
pub const fn int_range(elem: Elem, signed: bool) -> (i128, i128) {
    let count = 1 << elem.bits();
    if signed { (-count / 2, count / 2 - 1) } else { (0, count - 1) }
}

/// How a float format uses its highest exponent.
#[derive(Clone, Copy, PartialEq)]
enum Top {
    /// For infinities and NaNs, as in IEEE 754.
    Ieee,
    /// For numbers, except that all ones is NaN.
    Nan,
    /// For numbers alone.
    Finite,
}

/// The layout of a float type: a sign bit, then the exponent, then the mantissa.
struct Format {
    /// Whether it has the sign bit.
    signed: bool,
    /// The width of the exponent.
    exponent: u32,
    /// The width of the mantissa, without the hidden bit.
    mantissa: u32,
    top: Top,
    /// Unused bits below the mantissa.
    shift: u32,
}

impl Format {
    fn of(elem: Elem) -> Self {
        let (signed, exponent, mantissa, top) = match elem {
            Elem::F16 => (true, 5, 10, Top::Ieee),
            Elem::BF16 => (true, 8, 7, Top::Ieee),
            Elem::TF32 => (true, 8, 10, Top::Ieee),
            Elem::F32 => (true, 8, 23, Top::Ieee),
            Elem::F8E4M3 => (true, 4, 3, Top::Nan),
            Elem::F8E5M2 => (true, 5, 2, Top::Ieee),
            Elem::F8E5M3 => (false, 5, 3, Top::Nan),
            Elem::F8E8M0 => (false, 8, 0, Top::Nan),
            Elem::F4E2M1 => (true, 2, 1, Top::Finite),
            _ => (true, 11, 52, Top::Ieee),
        };
        let shift = if elem == Elem::TF32 { TF32_UNUSED_BITS } else { 0 };
        Self { signed, exponent, mantissa, top, shift }
    }

    fn bias(&self) -> i32 {
        (1 << (self.exponent - 1)) - 1
    }

    /// All the bits of the exponent and the mantissa, which together are the magnitude.
    fn ones(&self) -> u64 {
        (1 << (self.exponent + self.mantissa)) - 1
    }

    /// The magnitude bits of the greatest finite value.
    fn largest(&self) -> u64 {
        match self.top {
            Top::Ieee => self.ones() - (1 << self.mantissa),
            Top::Nan => self.ones() - 1,
            Top::Finite => self.ones(),
        }
    }

    /// The magnitude bits of `value`, which is not negative. If it overflows, they are greater than
    /// [`largest`](Self::largest).
    fn round_magnitude(&self, value: f64, direction: Direction) -> u64 {
        // Without a mantissa there are no subnormals, and exponent 0 is an ordinary one.
        let least_exponent = i32::from(self.mantissa > 0) - self.bias();
        // The upper limits here only keep a value that overflows anyway within the arithmetic.
        let exponent = ((value.to_bits() >> 52) as i32 - 1023).clamp(least_exponent, 512);
        // The value in units of the mantissa's last place.
        let units = (value * power_of_two(self.mantissa as i32 - exponent)).min(1e18);
        let units = match direction {
            Direction::Up => units.ceil(),
            Direction::Down => units.floor(),
            Direction::NearestAway => units.round(),
            Direction::NearestEven => units.round_ties_even(),
        };
        // A normal value's units include the hidden bit, which carries into the exponent.
        let below = i64::from(exponent + self.bias() - 1) << self.mantissa;
        (below + units as i64).max(0) as u64
    }
}

/// Two to the power `exponent`, which is in the normal range of `f64`.
fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// The exact value of a float lane.
pub fn float_value(elem: Elem, bits: u64) -> f64 {
    if elem == Elem::F64 {
        return f64::from_bits(bits);
    }
    let format = Format::of(elem);
    let bits = bits >> format.shift;
    let magnitude = bits & format.ones();
    let exponent = (magnitude >> format.mantissa) as i32;
    let fraction = magnitude & ((1 << format.mantissa) - 1);
    let value = if magnitude > format.largest() {
        if format.top == Top::Ieee && fraction == 0 { f64::INFINITY } else { f64::NAN }
    } else if exponent == 0 && format.mantissa > 0 {
        // A subnormal has no hidden bit, and the exponent of the least normal value.
        fraction as f64 * power_of_two(1 - format.bias() - format.mantissa as i32)
    } else {
        (fraction | 1 << format.mantissa) as f64
            * power_of_two(exponent - format.bias() - format.mantissa as i32)
    };
    let is_negative = format.signed && bits > format.ones();
    if is_negative { -value } else { value }
}

/// The float lane that `value` rounds to.
///
/// Formats of 8 bits and fewer saturate at their greatest finite value, as the GPU's conversions do.
/// Those without a sign take the magnitude.
pub fn float_bits(elem: Elem, value: f64, rounding: Rounding) -> u64 {
    if elem == Elem::F64 {
        return value.to_bits();
    }
    let format = Format::of(elem);
    if value.is_nan() {
        return format.ones() << format.shift;
    }
    let negative = format.signed && value.is_sign_negative();
    let direction = Direction::of(rounding, negative);
    let mut magnitude = format.round_magnitude(value.abs(), direction);
    if magnitude > format.largest() {
        let saturates = elem.bits() <= 8 || (direction == Direction::Down && value.is_finite());
        // In a format that does not saturate, infinity follows the greatest finite value.
        magnitude = if saturates { format.largest() } else { format.largest() + 1 };
    }
    let sign = if negative { format.ones() + 1 } else { 0 };
    (sign | magnitude) << format.shift
}

/// Which way a magnitude is rounded.
#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Up,
    Down,
    NearestAway,
    NearestEven,
}

impl Direction {
    fn of(rounding: Rounding, negative: bool) -> Self {
        match (rounding, negative) {
            (Rounding::PosInf, false) | (Rounding::NegInf, true) => Self::Up,
            (Rounding::PosInf | Rounding::NegInf | Rounding::Zero | Rounding::IntToZero, _) => {
                Self::Down
            }
            (Rounding::NearestAway, _) => Self::NearestAway,
            (Rounding::NearestEven | Rounding::Approx | Rounding::Full, _) => Self::NearestEven,
        }
    }
}

/// The lane that is exactly `value`, if `elem` has one. This reaches the infinities of `f8E5M2`,
/// which rounding never gives.
pub fn exact_float_bits(elem: Elem, value: f64) -> Option<u64> {
    let rounded = float_bits(elem, value, Rounding::NearestEven);
    [rounded, truncate(elem, rounded.wrapping_add(1))].into_iter().find(|&bits| {
        let found = float_value(elem, bits);
        found.to_bits() == value.to_bits() || (found.is_nan() && value.is_nan())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn round(elem: Elem, value: f64, rounding: Rounding) -> f64 {
        float_value(elem, float_bits(elem, value, rounding))
    }

    #[test]
    fn f32_rounds_as_rust_does() {
        let mut state = 1u64;
        for _ in 0..100_000 {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            let exponent = 1023 - 160 + (state >> 40) % 300;
            let value = f64::from_bits(state & !(0x7ff << 52) | exponent << 52);
            let bits = float_bits(Elem::F32, value, Rounding::NearestEven);
            assert_eq!(bits, u64::from((value as f32).to_bits()), "{value:e}");
            assert_eq!(float_value(Elem::F32, bits), f64::from(value as f32));
        }
    }

    #[test]
    fn every_small_float_has_exact_bits() {
        for &elem in Elem::ALL.iter().filter(|elem| elem.is_float() && elem.bits() <= 16) {
            for bits in (0..1 << elem.bits()).filter(|&bits| !float_value(elem, bits).is_nan()) {
                assert_eq!(exact_float_bits(elem, float_value(elem, bits)), Some(bits), "{elem:?}");
            }
        }
        assert_eq!(exact_float_bits(Elem::F8E4M3, f64::NEG_INFINITY), None);
    }

    #[test]
    fn small_formats_saturate_and_wide_ones_overflow() {
        assert_eq!(round(Elem::F8E4M3, 1.07, Rounding::NearestEven), 1.125);
        assert_eq!(round(Elem::F8E4M3, 1e9, Rounding::NearestEven), 448.0);
        assert_eq!(round(Elem::F8E5M2, -1e9, Rounding::NearestEven), -57344.0);
        assert_eq!(round(Elem::F4E2M1, 100.0, Rounding::NearestEven), 6.0);
        assert_eq!(round(Elem::F16, 65520.0, Rounding::NearestEven), f64::INFINITY);
        assert_eq!(round(Elem::F16, 1e9, Rounding::Zero), 65504.0);
        assert_eq!(round(Elem::F8E8M0, 3.0, Rounding::Zero), 2.0);
        assert_eq!(round(Elem::F8E8M0, 3.0, Rounding::PosInf), 4.0);
    }
}
