//! Interval arithmetic on integers, with Tile IR's wrapping.
//!
//! Each op first reads its operands' bounds as unbounded integers, with its own signedness. It works
//! out the bounds of the true results, and then wraps those to the result's type. If only some of the
//! results wrap, nothing is known. In `i8`:
//!
//! ```text
//! [0, 6] + [2, 9]            = [2, 15]
//! [120, 127] + [10, 10]      = [-126, -119]      every sum wraps
//! [120, 127] + [2, 9]        = [-128, 127]       some do
//! ```
//!
//! Sound bounds can prove that a check holds. To prove that one fails takes *tight* bounds: those
//! that the value is sure to take in some block or iteration.

use crate::{Elem, Opcode, Predicate, fold, numeric};

/// Bounds on every lane of an integer value, read as signed. An `i1` is 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Interval {
    pub(crate) min: i64,
    pub(crate) max: i64,
    /// Whether some block or iteration is sure to see each bound.
    pub(crate) is_tight: bool,
}

/// Bounds on integers of unlimited width, in which nothing wraps.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WideInterval {
    pub(crate) min: i128,
    pub(crate) max: i128,
    /// As [`Interval::is_tight`].
    pub(crate) is_tight: bool,
}

impl Interval {
    /// One value.
    pub(crate) const fn point(value: i64) -> Self {
        Self { min: value, max: value, is_tight: true }
    }

    /// Bounds that the value may never reach.
    pub(crate) const fn between(min: i64, max: i64) -> Self {
        Self { min, max, is_tight: min == max }
    }

    /// Every value of a type.
    pub(crate) const fn any(elem: Elem) -> Self {
        match elem {
            Elem::I1 => Self::between(0, 1),
            _ => Self::between(i64::MIN >> (64 - elem.bits()), i64::MAX >> (64 - elem.bits())),
        }
    }

    /// The one value with these bits.
    pub(crate) fn of_bits(elem: Elem, bits: u64) -> Self {
        match elem {
            Elem::I1 => Self::point(bits as i64 & 1),
            _ => Self::point(numeric::sign_extend(elem, bits)),
        }
    }

    /// The value, if only one is possible.
    pub(crate) fn as_point(self) -> Option<i64> {
        (self.min == self.max).then_some(self.min)
    }

    pub(crate) fn fits_i32(self) -> bool {
        i32::try_from(self.min).is_ok() && i32::try_from(self.max).is_ok()
    }

    /// The least interval that holds both.
    pub(crate) fn hull(self, other: Self) -> Self {
        Self::between(self.min.min(other.min), self.max.max(other.max))
    }

    /// The bounds as an op with this signedness reads them.
    pub(crate) fn read(self, elem: Elem, signed: bool) -> WideInterval {
        let min = i128::from(self.min);
        let max = i128::from(self.max);
        let is_tight = self.is_tight;
        let modulus = 1 << elem.bits();
        if elem == Elem::I1 && signed {
            // The one bit is the sign, so true is -1.
            WideInterval { min: -max, max: -min, is_tight }
        } else if signed || min >= 0 {
            WideInterval { min, max, is_tight }
        } else if max < 0 {
            WideInterval { min: min + modulus, max: max + modulus, is_tight }
        } else {
            // It holds both -1 and 0, which are the two ends of the unsigned type.
            WideInterval { min: 0, max: modulus - 1, is_tight: false }
        }
    }

    /// The result of a binary integer op. Where it would be undefined, it does not matter.
    pub(crate) fn binary(op: Opcode, elem: Elem, signed: bool, left: Self, right: Self) -> Self {
        // An op without a signedness may have either, and is read the way that its rule needs.
        let signed = match op {
            Opcode::AddI | Opcode::SubI | Opcode::MulI => elem != Elem::I1,
            Opcode::AndI | Opcode::OrI | Opcode::XorI | Opcode::ShlI => false,
            _ => signed,
        };
        let left = left.read(elem, signed);
        let right = right.read(elem, signed);

        // The rules for these ops are too coarse to give the one result of two constants.
        let is_coarse = matches!(op, Opcode::RemI | Opcode::AndI | Opcode::OrI | Opcode::XorI);
        if is_coarse
            && left.is_point()
            && right.is_point()
            && let Some(result) = fold::integers(op, elem, left.min, right.min)
        {
            return Self::of_bits(elem, result as u64);
        }
        WideInterval::binary(op, elem, left, right).map_or(Self::any(elem), |wide| wide.wrap(elem))
    }

    /// The `i1` result of a comparison: its least value says whether it always holds, and its
    /// greatest whether it ever may.
    pub(crate) fn compare(
        predicate: Predicate,
        elem: Elem,
        signed: bool,
        left: Self,
        right: Self,
    ) -> Self {
        let left = left.read(elem, signed);
        let right = right.read(elem, signed);
        let never_equal = left.max < right.min || right.max < left.min;
        let always_equal = left.min == right.max && left.max == right.min;
        let (always, ever) = match predicate {
            Predicate::Lt => (left.max < right.min, left.min < right.max),
            Predicate::Le => (left.max <= right.min, left.min <= right.max),
            Predicate::Gt => (left.min > right.max, left.max > right.min),
            Predicate::Ge => (left.min >= right.max, left.max >= right.min),
            Predicate::Eq => (always_equal, !never_equal),
            Predicate::Ne => (never_equal, !always_equal),
        };
        // The ends of a range decide an ordering. Equality may need a value between them.
        let is_ordering = !matches!(predicate, Predicate::Eq | Predicate::Ne);
        let is_tight = always == ever || (is_ordering && left.ends_meet(right));
        Self { min: always.into(), max: ever.into(), is_tight }
    }
}

impl WideInterval {
    pub(crate) fn is_point(self) -> bool {
        self.min == self.max
    }

    /// Whether each bound of one is sure to occur together with each bound of the other. Two
    /// operands that both vary may never be at their ends together.
    fn ends_meet(self, other: Self) -> bool {
        self.is_tight && other.is_tight && (self.is_point() || other.is_point())
    }

    /// What these numbers become in `elem`.
    pub(crate) fn wrap(self, elem: Elem) -> Interval {
        let min = Interval::of_bits(elem, self.min as u64).min;
        let max = Interval::of_bits(elem, self.max as u64).min;
        // The width stays only if both ends have wrapped equally often.
        if self.max.checked_sub(self.min) == Some(i128::from(max) - i128::from(min)) {
            Interval { min, max, is_tight: self.is_tight || min == max }
        } else {
            Interval::any(elem)
        }
    }

    /// The true results of an op on values of `elem`, if there is a rule for it.
    #[inline]
    fn binary(op: Opcode, elem: Elem, left: Self, right: Self) -> Option<Self> {
        let is_tight = left.ends_meet(right);
        let bounds = |min, max| Self { min, max, is_tight };
        let loose = |min, max| Self { min, max, is_tight: false };
        let shifts_below = |limit: u32| right.is_point() && (0..limit.into()).contains(&right.min);
        Some(match op {
            Opcode::AddI => bounds(left.min + right.min, left.max + right.max),
            Opcode::SubI => bounds(left.min - right.max, left.max - right.min),
            Opcode::MulI => left.multiply(right),
            Opcode::MinI => bounds(left.min.min(right.min), left.max.min(right.max)),
            Opcode::MaxI => bounds(left.min.max(right.min), left.max.max(right.max)),
            Opcode::DivI if right.min >= 0 => left.divide(right),
            // A remainder has the dividend's sign, and is nearer to zero than either operand.
            Opcode::RemI if right.min >= 0 && right.max > 0 => {
                loose(left.min.clamp(1 - right.max, 0), left.max.clamp(0, right.max - 1))
            }
            Opcode::ShrI if shifts_below(elem.bits()) => {
                bounds(left.min >> right.min, left.max >> right.min)
            }
            Opcode::ShlI if shifts_below(elem.bits().min(63)) => {
                bounds(left.min << right.min, left.max << right.min)
            }
            Opcode::AndI if elem == Elem::I1 => bounds(left.min & right.min, left.max & right.max),
            Opcode::OrI if elem == Elem::I1 => bounds(left.min | right.min, left.max | right.max),
            Opcode::XorI if elem == Elem::I1 => bounds(0, 1),
            Opcode::AndI => loose(0, left.max.min(right.max)),
            _ => return None,
        })
    }

    /// Whatever the signs, the least and the greatest product are among those of the ends.
    fn multiply(self, other: Self) -> Self {
        let products = [
            self.min * other.min,
            self.min * other.max,
            self.max * other.min,
            self.max * other.max,
        ];
        Self {
            min: products.into_iter().fold(i128::MAX, i128::min),
            max: products.into_iter().fold(i128::MIN, i128::max),
            is_tight: self.ends_meet(other),
        }
    }

    /// `divisor` is not negative. Division by zero is undefined, so a zero counts as one.
    fn divide(self, divisor: Self) -> Self {
        // The magnitudes fit 64 bits, whose division is much the faster.
        let quotient = |dividend: i128, divisor: i128| {
            dividend.signum() * i128::from(dividend.unsigned_abs() as u64 / divisor.max(1) as u64)
        };
        Self {
            min: quotient(self.min, if self.min < 0 { divisor.min } else { divisor.max }),
            max: quotient(self.max, if self.max < 0 { divisor.max } else { divisor.min }),
            is_tight: self.ends_meet(divisor) && divisor.min > 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What plain Rust gives, or `None` where the op is undefined.
    fn plain(op: Opcode, signed: bool, a: i8, b: i8) -> Option<i8> {
        let x = a as u8;
        let y = b as u8;
        Some(match (op, signed) {
            (Opcode::AddI, _) => a.wrapping_add(b),
            (Opcode::SubI, _) => a.wrapping_sub(b),
            (Opcode::MulI, _) => a.wrapping_mul(b),
            (Opcode::AndI, _) => a & b,
            (Opcode::OrI, _) => a | b,
            (Opcode::XorI, _) => a ^ b,
            (Opcode::ShlI, _) => a.checked_shl(y.into())?,
            (Opcode::MinI, true) => a.min(b),
            (Opcode::MaxI, true) => a.max(b),
            (Opcode::DivI, true) => a.checked_div(b)?,
            (Opcode::RemI, true) => a.checked_rem(b)?,
            (Opcode::ShrI, true) => a.checked_shr(y.into())?,
            (Opcode::MinI, false) => x.min(y) as i8,
            (Opcode::MaxI, false) => x.max(y) as i8,
            (Opcode::DivI, false) => x.checked_div(y)? as i8,
            (Opcode::RemI, false) => x.checked_rem(y)? as i8,
            (Opcode::ShrI, false) => x.checked_shr(y.into())? as i8,
            _ => return None,
        })
    }

    #[test]
    fn every_result_lies_within_its_interval_and_tight_bounds_occur() {
        let ranges = [
            -128..=-128,
            -128..=-120,
            -9..=-2,
            -3..=4,
            -1..=-1,
            0..=0,
            0..=6,
            1..=1,
            3..=3,
            2..=9,
            60..=70,
            120..=127,
        ];
        let interval = |range: &std::ops::RangeInclusive<i8>| Interval {
            min: (*range.start()).into(),
            max: (*range.end()).into(),
            is_tight: true,
        };
        for (&op, signed) in Opcode::ALL.iter().flat_map(|op| [(op, false), (op, true)]) {
            for (a, b) in ranges.iter().flat_map(|a| ranges.iter().map(move |b| (a, b))) {
                let all =
                    a.clone().flat_map(|x| b.clone().filter_map(move |y| plain(op, signed, x, y)));
                let (Some(min), Some(max)) = (all.clone().min(), all.max()) else { continue };
                let found = Interval::binary(op, Elem::I8, signed, interval(a), interval(b));
                let context = format!("{op:?} signed={signed} {a:?} {b:?}: {found:?}");
                assert!(found.min <= min.into() && found.max >= max.into(), "{context}");
                assert!(
                    !found.is_tight || (found.min, found.max) == (min.into(), max.into()),
                    "{context}"
                );
            }
        }
    }
}
