//! Arithmetic on ranges of integers, with Tile IR's wrapping.

use crate::{Elem, Opcode, Predicate, fold};

/// Bounds on every lane of an integer value, read as signed. An `i1` is 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Interval {
    pub(crate) min: i64,
    pub(crate) max: i64,
    /// Whether some block or iteration is sure to see each bound.
    pub(crate) reached: bool,
}

impl Interval {
    pub(crate) const fn point(value: i64) -> Self {
        Self { min: value, max: value, reached: true }
    }

    pub(crate) const fn between(min: i64, max: i64) -> Self {
        Self { min, max, reached: min == max }
    }

    pub(crate) const fn any(elem: Elem) -> Self {
        match elem {
            Elem::I1 => Self::between(0, 1),
            _ => Self::between(i64::MIN >> (64 - elem.bits()), i64::MAX >> (64 - elem.bits())),
        }
    }

    /// The one value with these bits.
    pub(crate) fn of_bits(elem: Elem, bits: u64) -> Self {
        Self::point(if elem == Elem::I1 {
            bits as i64 & 1
        } else {
            crate::numeric::sign_extend(elem, bits)
        })
    }

    pub(crate) fn as_point(self) -> Option<i64> {
        (self.min == self.max).then_some(self.min)
    }

    pub(crate) fn fits_i32(self) -> bool {
        i32::try_from(self.min).is_ok() && i32::try_from(self.max).is_ok()
    }

    pub(crate) fn hull(self, other: Self) -> Self {
        Self::between(self.min.min(other.min), self.max.max(other.max))
    }

    /// The bounds as an op with this signedness reads them, and whether they are still reached.
    pub(crate) fn read(self, elem: Elem, signed: bool) -> (i128, i128, bool) {
        let [min, max] = [self.min, self.max].map(i128::from);
        let size = 1 << elem.bits();
        match (elem, signed) {
            (Elem::I1, true) => (-max, -min, self.reached),
            _ if signed || min >= 0 => (min, max, self.reached),
            _ if max < 0 => (min + size, max + size, self.reached),
            _ => (0, size - 1, false),
        }
    }

    /// What the true results from `min` to `max` become in `elem`.
    pub(crate) fn wrap(elem: Elem, min: i128, max: i128, reached: bool) -> Self {
        let [low, high] = [min, max].map(|bound| Self::of_bits(elem, bound as u64).min);
        match max.checked_sub(min) == Some(i128::from(high) - i128::from(low)) {
            true => Self { min: low, max: high, reached: reached || low == high },
            false => Self::any(elem),
        }
    }

    /// The result of a binary integer op. Where it would be undefined, it does not matter.
    pub(crate) fn binary(op: Opcode, elem: Elem, signed: bool, a: Self, b: Self) -> Self {
        // An op without a signedness may have either, and is read the way that its rule below needs.
        let signed = match op {
            Opcode::AddI | Opcode::SubI | Opcode::MulI => elem != Elem::I1,
            Opcode::AndI | Opcode::OrI | Opcode::XorI | Opcode::ShlI => false,
            _ => signed,
        };
        let (a0, a1, a_reached) = a.read(elem, signed);
        let (b0, b1, b_reached) = b.read(elem, signed);
        // The rules below for these ops are too coarse to give the one result of two constants.
        let is_coarse = matches!(op, Opcode::RemI | Opcode::AndI | Opcode::OrI | Opcode::XorI);
        if is_coarse
            && a0 == a1
            && b0 == b1
            && let Some(result) = fold::integers(op, elem, a0, b0)
        {
            return Self::of_bits(elem, result as u64);
        }
        // Two operands that both vary may never be at their ends together.
        let reached = a_reached && b_reached && (a0 == a1 || b0 == b1);
        // These fit 64 bits, whose division is much the faster.
        let divide =
            |a: i128, b: i128| a.signum() * i128::from(a.unsigned_abs() as u64 / b.max(1) as u64);
        let (min, max, reached) = match op {
            Opcode::AddI => (a0 + b0, a1 + b1, reached),
            Opcode::SubI => (a0 - b1, a1 - b0, reached),
            Opcode::MulI => {
                let ends = [a0 * b0, a0 * b1, a1 * b0, a1 * b1];
                (
                    ends.into_iter().fold(i128::MAX, i128::min),
                    ends.into_iter().fold(i128::MIN, i128::max),
                    reached,
                )
            }
            Opcode::MinI => (a0.min(b0), a1.min(b1), reached),
            Opcode::MaxI => (a0.max(b0), a1.max(b1), reached),
            Opcode::DivI if b0 >= 0 => (
                divide(a0, if a0 < 0 { b0 } else { b1 }),
                divide(a1, if a1 < 0 { b1 } else { b0 }),
                reached && b0 > 0,
            ),
            Opcode::RemI if b0 >= 0 && b1 > 0 => (a0.clamp(1 - b1, 0), a1.clamp(0, b1 - 1), false),
            Opcode::ShrI if b0 == b1 && (0..elem.bits().into()).contains(&b0) => {
                (a0 >> b0, a1 >> b0, reached)
            }
            Opcode::ShlI if b0 == b1 && b0 < elem.bits().min(63).into() => {
                (a0 << b0, a1 << b0, reached)
            }
            Opcode::AndI if elem == Elem::I1 => (a0 & b0, a1 & b1, reached),
            Opcode::OrI if elem == Elem::I1 => (a0 | b0, a1 | b1, reached),
            Opcode::XorI if elem == Elem::I1 => (0, 1, reached),
            Opcode::AndI => (0, a1.min(b1), false),
            _ => return Self::any(elem),
        };
        Self::wrap(elem, min, max, reached)
    }

    pub(crate) fn compare(
        predicate: Predicate,
        elem: Elem,
        signed: bool,
        a: Self,
        b: Self,
    ) -> Self {
        let (a0, a1, a_reached) = a.read(elem, signed);
        let (b0, b1, b_reached) = b.read(elem, signed);
        let apart = a1 < b0 || b1 < a0;
        let same = a0 == b1 && a1 == b0;
        let (always, ever) = match predicate {
            Predicate::Lt => (a1 < b0, a0 < b1),
            Predicate::Le => (a1 <= b0, a0 <= b1),
            Predicate::Gt => (a0 > b1, a1 > b0),
            Predicate::Ge => (a0 >= b1, a1 >= b0),
            Predicate::Eq => (same, !apart),
            Predicate::Ne => (apart, !same),
        };
        let ordering = !matches!(predicate, Predicate::Eq | Predicate::Ne);
        let reached =
            always == ever || (ordering && a_reached && b_reached && (a0 == a1 || b0 == b1));
        Self { min: always.into(), max: ever.into(), reached }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What plain Rust gives, or `None` where the op is undefined.
    fn plain(op: Opcode, signed: bool, a: i8, b: i8) -> Option<i8> {
        let (x, y) = (a as u8, b as u8);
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
    fn every_result_lies_within_its_interval_and_reached_bounds_occur() {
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
            reached: true,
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
                    !found.reached || (found.min, found.max) == (min.into(), max.into()),
                    "{context}"
                );
            }
        }
    }
}
