//! Works out the number that padded lanes hold, so that zeros which are still zeros need no mask.
//!
//! ```text
//!                     the padded lanes hold      a sum of it
//! x = load view[i]    0                          needs no mask
//! y = x * x           0                          needs no mask
//! z = exp y           1                          needs one
//! ```

use crate::{Elem, Function, Inst, Opcode, Rounding, fold::Operation, numeric};

/// An operand, where the operands' edges may lie in different places.
#[derive(Clone, Copy)]
pub(super) enum Term {
    /// It has this number in its padding.
    Padded(u64),
    /// It has no padding, and this number wherever it has no data.
    Clean(u64),
    /// It has data in every lane.
    Data,
    /// It has no padding, and nothing else is known.
    Other,
}

/// Whether a lane is zero, of either sign.
pub(super) fn is_zero(elem: Elem, bits: u64) -> bool {
    if elem.is_int() { bits == 0 } else { numeric::float_value(elem, bits) == 0.0 }
}

/// Whether `fill` is known to do in a fold what `identity` does.
pub(super) fn is_identity(elem: Elem, fill: Option<u64>, identity: u64) -> bool {
    fill.is_some_and(|fill| fill == identity || is_zero(elem, fill) && is_zero(elem, identity))
}

impl<'a> Operation<'a> {
    /// That of an instruction which has a result.
    pub(super) fn of(function: &Function, inst: &'a Inst) -> Self {
        let elem = |value| function.ty(value).elem().unwrap_or(Elem::I1);
        let to = elem(inst.result());
        let from = inst.operands.first().map_or(to, |&operand| elem(operand));
        Self { op: inst.op, attrs: &inst.attrs, from, to }
    }

    /// The number that, as an operand, leaves the other one as it is.
    pub(super) fn identity(&self) -> Option<u64> {
        let float = |value| numeric::float_bits(self.to, value, Rounding::NearestEven);
        let ones = numeric::truncate(self.to, u64::MAX);
        Some(match self.op {
            Opcode::AddF | Opcode::SubF | Opcode::AddI | Opcode::SubI => 0,
            Opcode::OrI | Opcode::XorI => 0,
            Opcode::AndI => ones,
            Opcode::MulI => 1,
            Opcode::MulF => float(1.0),
            Opcode::MaxF | Opcode::MinF if !self.attrs.propagate_nan => float(f64::NAN),
            Opcode::MaxF => float(f64::NEG_INFINITY),
            Opcode::MinF => float(f64::INFINITY),
            Opcode::MaxI if self.attrs.signed => (ones >> 1) + 1,
            Opcode::MinI if self.attrs.signed => ones >> 1,
            Opcode::MaxI => 0,
            Opcode::MinI => ones,
            _ => return None,
        })
    }

    /// The result for the operands that are known, if they decide it, as a zero does in a product.
    pub(super) fn evaluate(&self, operands: &[Option<u64>]) -> Option<u64> {
        let has = |bits| operands.contains(&Some(bits));
        match (self.op, operands) {
            (Opcode::Select, &[Some(holds), then, otherwise]) => {
                return if holds != 0 { then } else { otherwise };
            }
            (Opcode::Select, &[None, then, otherwise]) => {
                return then.filter(|_| then == otherwise);
            }
            (Opcode::Assume | Opcode::Bitcast, &[bits]) => return bits,
            (Opcode::AndI | Opcode::MulI, _) if has(0) => return Some(0),
            (Opcode::DivI | Opcode::RemI | Opcode::ShlI | Opcode::ShrI, [Some(0), _]) => {
                return Some(0);
            }
            (Opcode::OrI, _) if self.to == Elem::I1 && has(1) => return Some(1),
            _ => {}
        }
        let known: Vec<u64> = operands.iter().copied().collect::<Option<_>>()?;
        if self.is_followed(&known) { self.fold_exact(&known) } else { None }
    }

    /// Whether the number is followed through this op. To lose it is always safe, and costs a mask.
    fn is_followed(&self, operands: &[u64]) -> bool {
        let int = |lane| numeric::int_value(self.from, lane, self.attrs.signed);
        match (self.op, operands) {
            (Opcode::AbsI | Opcode::NegI, &[operand]) => operand == 0,
            (Opcode::DivI, &[_, divisor]) => int(divisor) > 0,
            (Opcode::ShlI, &[_, amount]) => amount < 63,
            // A division of floats may be approximate, but not that of a zero.
            (Opcode::DivF, &[dividend, divisor]) => {
                is_zero(self.from, dividend) && !is_zero(self.from, divisor)
            }
            _ => true,
        }
    }

    /// Whether zeros stay zeros, wherever each operand's edge lies. In a sum, the shorter operand
    /// then counts as extended by zeros, as it does in a product of matrices.
    pub(super) fn keeps_zeros(&self, terms: &[Term]) -> bool {
        let zero = |bits| is_zero(self.from, bits);
        let is_finite =
            |bits| self.from.is_int() || numeric::float_value(self.from, bits).is_finite();
        match self.op {
            Opcode::AddF
            | Opcode::SubF
            | Opcode::AddI
            | Opcode::SubI
            | Opcode::OrI
            | Opcode::XorI => terms.iter().all(|&term| match term {
                Term::Padded(bits) | Term::Clean(bits) => zero(bits),
                Term::Data => true,
                Term::Other => false,
            }),
            Opcode::MulF | Opcode::MulI | Opcode::AndI => terms.iter().all(|&term| match term {
                Term::Padded(bits) => zero(bits),
                Term::Clean(bits) => is_finite(bits),
                Term::Data => true,
                // An infinite factor would make NaN of a zero.
                Term::Other => self.from.is_int(),
            }),
            _ => false,
        }
    }
}
