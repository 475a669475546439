//! The rules of the ops that work lane by lane. Where a function has a kink, they follow PyTorch.
//!
//! Throughout, the op takes `x` or `left` and `right`, gives `y`, and `dy` is the adjoint of `y`.

use super::{
    Obstacle,
    adjoint::{Adjoint, float_like},
    sweep::Sweep,
};
use crate::{
    Attrs, Builder, Inst, Opcode,
    Predicate::{self, Eq, Ge, Gt, Lt, Ne},
    Signedness::Signed,
    Value,
};
use std::f64::consts::LN_2;

impl Sweep<'_> {
    pub(super) fn lanewise(&mut self, inst: &Inst, dy: Adjoint) {
        let operands = Vec::from_iter(inst.operands.iter().map(|&operand| self.read(operand)));
        let y = self.read(inst.result());
        let adjoints = match operands[..] {
            [x] => unary(&mut self.b, inst.op, x, y, dy).map(|dx| vec![dx]),
            [left, right] => self.binary(inst, [left, right], y, dy),
            [left, right, _] => Some(self.multiply_add(inst, [left, right], dy).into()),
            _ => None,
        };
        let Some(adjoints) = adjoints else { return self.refuse(inst, Obstacle::Bits) };
        // The exponent of a `fpowi` gets none.
        for (&operand, adjoint) in inst.operands.iter().zip(adjoints) {
            self.add(operand, adjoint);
        }
    }

    fn binary(
        &mut self,
        inst: &Inst,
        [left, right]: [Value; 2],
        y: Value,
        dy: Adjoint,
    ) -> Option<Vec<Adjoint>> {
        use Opcode::*;
        if matches!(inst.op, AddF | SubF | MulF | MaxF | MinF) {
            let taken = [0, 1].map(|side| self.combined(inst, side));
            return Some(step(&mut self.b, inst.op, [left, right], taken, y, dy).into());
        }
        let b = &mut self.b;
        Some(match inst.op {
            DivF => {
                let d_left = dy.over(b, right);
                vec![d_left, d_left.times(b, y).negated(b)]
            }
            RemF => {
                // `y = left - n * right`, for a whole number `n`.
                let difference = b.sub(y, left);
                let minus_n = b.div(difference, right, Signed);
                vec![dy, dy.times(b, minus_n)]
            }
            PowF => power(b, [left, right], y, dy).into(),
            PowI => vec![whole_power(b, [left, right], dy)],
            Atan2 => {
                let [left_square, right_square] = [left, right].map(|side| b.mul(side, side));
                let square = b.add(left_square, right_square);
                let is_origin = against(b, Eq, square, 0);
                let scaled = dy.over(b, square).outside(b, is_origin);
                vec![scaled.times(b, right), scaled.times(b, left).negated(b)]
            }
            _ => return None,
        })
    }

    fn multiply_add(
        &mut self,
        inst: &Inst,
        [left, right]: [Value; 2],
        dy: Adjoint,
    ) -> [Adjoint; 3] {
        let taken = [0, 1].map(|side| self.combined(inst, side));
        let b = &mut self.b;
        let [d_product, d_addend] = taken.map(|taken| dy.within(b, taken));
        [d_product.times(b, right), d_product.times(b, left), d_addend]
    }
}

/// Whether `x` stands in this relation to `number`.
pub(super) fn against(b: &mut Builder<'_>, predicate: Predicate, x: Value, number: i64) -> Value {
    let number = b.number_like(number, x);
    b.compare(predicate, x, number, Signed)
}

/// `x` where `mask` holds, and `number` elsewhere.
pub(super) fn or_number(b: &mut Builder<'_>, mask: Value, x: Value, number: i64) -> Value {
    let number = b.number_like(number, x);
    b.select(mask, x, number)
}

fn scaled(b: &mut Builder<'_>, x: Value, factor: f64) -> Value {
    let factor = float_like(b, factor, x);
    b.mul(x, factor)
}

fn unary(b: &mut Builder<'_>, op: Opcode, x: Value, y: Value, dy: Adjoint) -> Option<Adjoint> {
    use Opcode::*;
    let slope = match op {
        NegF => return Some(dy.negated(b)),
        Log => return Some(dy.over(b, x)),
        Log2 | Sqrt => {
            let divisor = if op == Log2 { scaled(b, x, LN_2) } else { b.add(y, y) };
            return Some(dy.over(b, divisor));
        }
        AbsF => {
            let is_positive = against(b, Gt, x, 0);
            let is_negative = against(b, Lt, x, 0);
            let minus_one = b.number_like(-1, x);
            let unless_positive = or_number(b, is_negative, minus_one, 0);
            let one = b.number_like(1, x);
            b.select(is_positive, one, unless_positive)
        }
        Exp => y,
        Exp2 => scaled(b, y, LN_2),
        Rsqrt => {
            let square = b.mul(y, y);
            let minus_half = scaled(b, y, -0.5);
            b.mul(square, minus_half)
        }
        Sin => b.unary(Cos, x),
        Cos => {
            let sine = b.unary(Sin, x);
            b.neg(sine)
        }
        Sinh => b.unary(Cosh, x),
        Cosh => b.unary(Sinh, x),
        Tan | Tanh => {
            let one = b.number_like(1, y);
            let square = b.mul(y, y);
            if op == Tan { b.add(one, square) } else { b.sub(one, square) }
        }
        _ => return None,
    };
    Some(dy.times(b, slope))
}

/// An op that may be a step of a fold. Each side is `taken` in some lanes, and in the others it is
/// padding that counts as the op's identity.
fn step(
    b: &mut Builder<'_>,
    op: Opcode,
    sides: [Value; 2],
    taken: [Value; 2],
    y: Value,
    dy: Adjoint,
) -> [Adjoint; 2] {
    [[0, 1], [1, 0]].map(|[own, other]| {
        let dy = dy.within(b, taken[own]);
        match op {
            Opcode::SubF if own == 1 => dy.negated(b),
            Opcode::MulF => {
                let factor = or_number(b, taken[other], sides[other], 1);
                dy.times(b, factor)
            }
            Opcode::MaxF | Opcode::MinF => {
                let worse = if op == Opcode::MaxF { Lt } else { Gt };
                extreme(b, worse, [sides[own], sides[other]], taken[other], y, dy)
            }
            _ => dy,
        }
    })
}

/// The adjoint of `own`, which loses where it is `worse` than a rival. Equals get half each.
fn extreme(
    b: &mut Builder<'_>,
    worse: Predicate,
    [own, other]: [Value; 2],
    has_rival: Value,
    y: Value,
    dy: Adjoint,
) -> Adjoint {
    let is_worse = b.compare(worse, own, other, Signed);
    let is_beaten = b.and(has_rival, is_worse);
    // Of a NaN and a number, the result is one, and the other loses.
    let [own_is_nan, y_is_nan] = [own, y].map(|value| b.compare(Ne, value, value, Signed));
    let is_passed_over = b.xor(own_is_nan, y_is_nan);
    let loses = b.or(is_beaten, is_passed_over);

    let is_equal = b.compare(Eq, own, other, Signed);
    let is_tie = b.and(has_rival, is_equal);
    let half = float_like(b, 0.5, y);
    let share = or_number(b, is_tie, half, 1);
    dy.times(b, share).outside(b, loses)
}

/// `x⁰` is constant in `x`, and `0ⁿ` in `n`, though the formulas give NaN there.
fn power(b: &mut Builder<'_>, [base, exponent]: [Value; 2], y: Value, dy: Adjoint) -> [Adjoint; 2] {
    let one = b.number_like(1, exponent);
    let lowered = b.sub(exponent, one);
    let lower_power = b.binary(Opcode::PowF, base, lowered, Attrs::default());
    let is_constant_in_base = against(b, Eq, exponent, 0);
    let d_base = dy.times(b, exponent).times(b, lower_power).outside(b, is_constant_in_base);

    let logarithm = b.unary(Opcode::Log, base);
    let base_is_zero = against(b, Eq, base, 0);
    let is_not_negative = against(b, Ge, exponent, 0);
    let is_constant_in_exponent = b.and(base_is_zero, is_not_negative);
    [d_base, dy.times(b, y).times(b, logarithm).outside(b, is_constant_in_exponent)]
}

fn whole_power(b: &mut Builder<'_>, [base, exponent]: [Value; 2], dy: Adjoint) -> Adjoint {
    // The least exponent cannot be lowered. The next even one gives the same power.
    let next_even = b.number_like(i64::from(i32::MIN) + 2, exponent);
    let is_least = against(b, Eq, exponent, i32::MIN.into());
    let raised = b.select(is_least, next_even, exponent);
    let one = b.number_like(1, exponent);
    let lowered = b.sub(raised, one);
    let lower_power = b.binary(Opcode::PowI, base, lowered, Attrs::default());
    let factor = b.convert(exponent, b.elem(base), Signed);
    let is_constant = against(b, Eq, exponent, 0);
    dy.times(b, factor).times(b, lower_power).outside(b, is_constant)
}
