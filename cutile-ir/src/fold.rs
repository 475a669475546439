//! Constant folding: the result of a lane-wise op whose operands are all known.
//!
//! The tracer, the range analysis and the padding passes all ask this module. The CPU executor has
//! arithmetic of its own, so that it can serve as their oracle. Operands and results are lanes, as
//! in [`numeric`].
//!
//! ```text
//!                           fold          fold_exact
//! addi 127, 1 : i8          -128          -128
//! addf 2048, 1 : f16        2048          unknown, since it is rounded
//! divi 7, 0 : i32           unknown       unknown
//! ```

use crate::{Attrs, Elem, Opcode, Rounding, numeric};

/// An op that works lane by lane, with all that decides its meaning.
#[derive(Clone, Copy, Debug)]
pub struct Operation<'a> {
    /// The op.
    pub op: Opcode,
    /// Its attributes.
    pub attrs: &'a Attrs,
    /// The element type of the first operand.
    pub from: Elem,
    /// The element type of the result.
    pub to: Elem,
}

/// What an op gives, before it is rounded to the result's type.
enum Unrounded {
    /// A lane that needs no rounding.
    Lane(u64),
    /// A float. An `f64` has over twice the bits of any narrower float, so to round a sum, product
    /// or quotient to nearest a second time gives what one rounding would.
    Float(f64),
}

impl Operation<'_> {
    /// The result, rounded as the op says. It is `None` where the op is undefined, and where this
    /// module does not know it, as for most arguments of `exp`.
    pub fn fold(&self, operands: &[u64]) -> Option<u64> {
        let rounding = self.attrs.rounding.unwrap_or(Rounding::NearestEven);
        Some(match self.unrounded(operands)? {
            Unrounded::Lane(lane) => lane,
            Unrounded::Float(value) => numeric::float_bits(self.to, value, rounding),
        })
    }

    /// The result, if every device gives just these bits: no rounding or approximation touches
    /// it, and it is not made from a NaN, whose bits a device may change.
    pub fn fold_exact(&self, operands: &[u64]) -> Option<u64> {
        if self.op != Opcode::CmpF && self.has_nan(operands) {
            return None;
        }
        match self.unrounded(operands)? {
            Unrounded::Lane(lane) => Some(lane),
            Unrounded::Float(value) => numeric::exact_float_bits(self.to, value),
        }
    }

    fn has_nan(&self, operands: &[u64]) -> bool {
        self.from.is_float() && operands.iter().any(|&lane| self.float(lane).is_nan())
    }

    fn int(&self, lane: u64) -> i128 {
        numeric::int_value(self.from, lane, self.attrs.signed)
    }

    fn float(&self, lane: u64) -> f64 {
        numeric::float_value(self.from, lane)
    }

    /// `value` in the result's integer type.
    fn wrapped(&self, value: i128) -> Unrounded {
        Unrounded::Lane(numeric::truncate(self.to, value as u64))
    }

    fn unrounded(&self, operands: &[u64]) -> Option<Unrounded> {
        match (self.from.is_int(), operands) {
            (true, &[lane]) => self.of_int(lane),
            (true, &[left, right]) => self.of_ints(self.int(left), self.int(right)),
            (false, &[lane]) => self.of_float(lane),
            (false, &[left, right]) => self.of_floats(self.float(left), self.float(right)),
            _ => None,
        }
    }

    fn of_int(&self, lane: u64) -> Option<Unrounded> {
        let value = self.int(lane);
        Some(match self.op {
            Opcode::ExtI | Opcode::TruncI => self.wrapped(value),
            Opcode::NegI => self.wrapped(-value),
            Opcode::AbsI => self.wrapped(numeric::int_value(self.from, lane, true).abs()),
            // An integer that no `f64` holds would be rounded twice.
            Opcode::IToF if value as f64 as i128 == value => Unrounded::Float(value as f64),
            _ => return None,
        })
    }

    fn of_ints(&self, left: i128, right: i128) -> Option<Unrounded> {
        let result = match self.op {
            Opcode::CmpI => self.attrs.predicate?.holds(left, right).into(),
            op if self.attrs.rounding.is_none() => integers(op, self.from, left, right)?,
            _ => return None,
        };
        Some(self.wrapped(result))
    }

    fn of_float(&self, lane: u64) -> Option<Unrounded> {
        use Opcode::*;
        let value = self.float(lane);
        Some(match (self.op, value) {
            (NegF, _) => Unrounded::Lane(lane ^ (1 << (self.from.bits() - 1))),
            (FToI, _) if self.attrs.saturate => {
                // Rust's `as` makes zero of a NaN, as the op does.
                let (least, greatest) = numeric::int_range(self.to, self.attrs.signed);
                self.wrapped((value as i128).clamp(least, greatest))
            }
            (FToI, 0.0) => self.wrapped(0),
            (FToF, _) | (Sqrt | Sin | Sinh | Tan | Tanh, 0.0) => Unrounded::Float(value),
            (AbsF, _) => Unrounded::Float(value.abs()),
            (Floor, _) => Unrounded::Float(value.floor()),
            (Ceil, _) => Unrounded::Float(value.ceil()),
            (Exp | Exp2, 0.0) => Unrounded::Float(1.0),
            (Exp | Exp2, f64::NEG_INFINITY) => Unrounded::Float(0.0),
            _ => return None,
        })
    }

    fn of_floats(&self, left: f64, right: f64) -> Option<Unrounded> {
        let has_nan = left.is_nan() || right.is_nan();
        if self.op == Opcode::CmpF {
            let predicate = self.attrs.predicate?;
            let holds = if has_nan { !self.attrs.ordered } else { predicate.holds(left, right) };
            return Some(Unrounded::Lane(holds.into()));
        }
        // The arithmetic below rounds to nearest. It stands for another mode only where an operand
        // of zero leaves nothing to round.
        let is_nearest = matches!(self.attrs.rounding, None | Some(Rounding::NearestEven));
        if !is_nearest && left != 0.0 && right != 0.0 {
            return None;
        }
        Some(Unrounded::Float(match self.op {
            Opcode::AddF => left + right,
            Opcode::SubF => left - right,
            Opcode::MulF => left * right,
            Opcode::DivF => left / right,
            Opcode::MaxF if !has_nan => left.max(right),
            Opcode::MinF if !has_nan => left.min(right),
            _ => return None,
        }))
    }
}

/// A binary op on two integers of type `elem`, each read with the op's signedness. The caller wraps
/// the result to `elem`.
#[inline]
pub(crate) fn integers(op: Opcode, elem: Elem, left: i128, right: i128) -> Option<i128> {
    let is_valid_shift = (0..elem.bits().into()).contains(&right);
    Some(match op {
        Opcode::AddI => left + right,
        Opcode::SubI => left - right,
        Opcode::MulI => left.wrapping_mul(right),
        Opcode::DivI => left.checked_div(right)?,
        Opcode::RemI => left.checked_rem(right)?,
        Opcode::AndI => left & right,
        Opcode::OrI => left | right,
        Opcode::XorI => left ^ right,
        Opcode::ShlI if is_valid_shift => left << right,
        Opcode::ShrI if is_valid_shift => left >> right,
        Opcode::MinI => left.min(right),
        Opcode::MaxI => left.max(right),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_one_type(op: Opcode, attrs: &Attrs, elem: Elem) -> Operation<'_> {
        Operation { op, attrs, from: elem, to: elem }
    }

    #[test]
    fn integers_wrap_and_undefined_results_stay_unknown() {
        let signed = Attrs::signed(true);
        let fold = |op, left: i8, right: i8| {
            let lanes = [left, right].map(|value| u64::from(value as u8));
            on_one_type(op, &signed, Elem::I8).fold(&lanes).map(|lane| lane as i8)
        };
        assert_eq!(fold(Opcode::AddI, 127, 1), Some(-128));
        assert_eq!(fold(Opcode::DivI, -7, 2), Some(-3));
        assert_eq!(fold(Opcode::ShrI, -8, 1), Some(-4));
        assert_eq!(fold(Opcode::DivI, 7, 0), None);
        assert_eq!(fold(Opcode::ShlI, 1, 8), None);
    }

    #[test]
    fn a_rounded_result_is_not_exact() {
        let attrs = Attrs::default();
        let add = on_one_type(Opcode::AddF, &attrs, Elem::F16);
        // The halves 2048 and 1.
        assert_eq!(add.fold(&[0x6800, 0x3c00]), Some(0x6800));
        assert_eq!(add.fold_exact(&[0x6800, 0x3c00]), None);
    }

    #[test]
    fn a_sum_that_is_rounded_up_is_not_taken_for_the_nearest() {
        let attrs = Attrs { rounding: Some(Rounding::PosInf), ..Attrs::default() };
        let add = on_one_type(Opcode::AddF, &attrs, Elem::F32);
        let [zero, tiny, one] = [0f32, 1e-30, 1.0].map(|value| u64::from(value.to_bits()));
        assert_eq!(add.fold_exact(&[one, tiny]), None);
        assert_eq!(add.fold_exact(&[one, zero]), Some(one));
    }
}
