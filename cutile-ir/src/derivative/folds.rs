//! The rules of the ops that combine lanes: reductions, scans and products of matrices.
//!
//! ```text
//! y = reduce + x            d_x = broadcast d_y
//! y = reduce max x          d_x = broadcast d_y, shared equally among the lanes where x == y
//! y = scan + x              d_x = scan + d_y, from the other end
//! y = mma a, b, c           d_a = mma d_y, bᵀ;  d_b = mma aᵀ, d_y;  d_c = d_y
//! ```
//!
//! The derivative of a product by one factor is the product of the others. That is `y / x`, unless a
//! factor is zero. So zeros are counted, and the rest are multiplied without them.

use super::{
    Obstacle,
    adjoint::{Adjoint, all_lanes, wide},
    lanewise::{against, or_number},
    padding::without_padding,
    sweep::Sweep,
};
use crate::{
    Attrs, Builder, Elem, Inst, Opcode, Predicate, Rounding, Shape, Signedness::Signed, Type,
    Value, numeric,
};

impl Sweep<'_> {
    /// A reduction or a scan of one tile.
    pub(super) fn fold(&mut self, inst: &Inst, dy: Adjoint) {
        let tile = inst.operands[0];
        let axis = inst.attrs.axis as usize;
        let kept = match inst.attrs.notes.moves_lanes {
            true => all_lanes(&mut self.b, tile),
            false => self.data(tile, 1 << axis),
        };
        let is_combined = self.combined(inst, 0);
        let x = self.read(tile);
        let y = self.read(inst.result());

        let b = &mut self.b;
        let dy = dy.within(b, is_combined);
        let line = Line { shape: b.shape(tile), axis, reverse: inst.attrs.reverse };
        let dx = match (inst.op, operator(inst)) {
            (Opcode::Reduce, Some(Opcode::AddF)) => dy.moved(|tile| line.spread(b, tile)),
            (Opcode::Reduce, Some(Opcode::MaxF | Opcode::MinF)) => line.extreme(b, x, kept, y, dy),
            (Opcode::Reduce, Some(Opcode::MulF)) => line.product(b, x, kept, dy),
            (Opcode::Scan, Some(Opcode::AddF)) => line.sum_of_later(b, dy),
            (Opcode::Scan, Some(Opcode::MulF)) => line.running_product(b, x, kept, dy),
            _ => return self.refuse(inst, Obstacle::Combiner),
        };
        let dx = dx.within(b, kept);
        self.add(tile, dx);
    }

    /// An `mmaf`. The adjoint is rounded to the factors' type, so that tensor cores multiply it.
    pub(super) fn product(&mut self, inst: &Inst, dy: Adjoint) {
        let &[left, right, accumulator] = &inst.operands[..] else { return };
        let taken = [0, 1].map(|side| self.combined(inst, side));
        let [dy, d_accumulator] = taken.map(|taken| dy.within(&mut self.b, taken));
        self.add(accumulator, d_accumulator);

        // Eight bits would turn most adjoints into zero, and `bf16` holds each such float.
        let elem = Some(self.b.elem(left)).filter(|elem| elem.bits() > 8).unwrap_or(Elem::BF16);
        let zeroed = dy.or_zeros(&mut self.b);
        let rounded = self.b.convert(zeroed, elem, Signed);

        let columns = self.b.shape(left).len() - 1;
        let rows = columns - 1;
        let left_is_used = self.used_in_product(left, columns, dy.live);
        let right_is_used = self.used_in_product(right, rows, dy.live);
        if self.is_active(left) {
            let factor = self.transposed_factor(right, right_is_used, elem);
            let zeros = Adjoint::none(&mut self.b, left).value;
            let d_left = self.b.mma(rounded, factor, zeros);
            self.add(left, Adjoint::new(d_left, left_is_used));
        }
        if self.is_active(right) {
            let factor = self.transposed_factor(left, left_is_used, elem);
            let zeros = Adjoint::none(&mut self.b, right).value;
            let d_right = self.b.mma(factor, rounded, zeros);
            self.add(right, Adjoint::new(d_right, right_is_used));
        }
    }

    /// The lanes of `factor` that reach a `live` lane of the product. Its `inner` axis is summed over.
    fn used_in_product(&mut self, factor: Value, inner: usize, live: Value) -> Value {
        let kept = self.data(factor, 1 << inner);
        let b = &mut self.b;
        let line = Line { shape: b.shape(factor), axis: inner, reverse: false };
        let is_any_live = reduce(b, Opcode::OrI, live, inner);
        let reaches = line.spread(b, is_any_live);
        b.and(kept, reaches)
    }

    /// `factor` as `elem`s, with zeros in the lanes that are not `used`, which may hold NaN.
    fn transposed_factor(&mut self, factor: Value, used: Value, elem: Elem) -> Value {
        let factor = self.current(factor);
        let b = &mut self.b;
        let mut converted = factor;
        if b.elem(factor) != elem {
            converted = b.convert(converted, wide(elem), Signed);
            converted = b.convert(converted, elem, Signed);
        }
        let plain = without_padding(b, converted);
        let zeroed = or_number(b, used, plain, 0);
        let rank = b.shape(factor).len();
        let mut order: Shape = (0..rank as u32).collect();
        order.swap(rank - 2, rank - 1);
        b.permute(zeroed, &order)
    }
}

/// The one op by which `fold` combines two lanes, if it has no other.
fn operator(fold: &Inst) -> Option<Opcode> {
    let combiner = &fold.regions[0];
    let [step, end] = &combiner.insts[..] else { return None };
    (step.operands == combiner.args && end.operands == step.results).then_some(step.op)
}

/// The bits of the number that changes nothing under `op`.
fn identity(op: Opcode, elem: Elem) -> u64 {
    if op == Opcode::MulF { numeric::float_bits(elem, 1.0, Rounding::NearestEven) } else { 0 }
}

/// A reduction by `addf`, `mulf` or `ori`.
pub(super) fn reduce(b: &mut Builder<'_>, op: Opcode, tile: Value, axis: usize) -> Value {
    let identity = identity(op, b.elem(tile));
    b.reduce(tile, axis, identity, |b, left, right| b.binary(op, left, right, Attrs::default()))
}

/// The sum of the live lanes along `axis`, which the result lacks.
pub(super) fn sum(b: &mut Builder<'_>, terms: Adjoint, axis: usize) -> Adjoint {
    let zeroed = terms.or_zeros(b);
    Adjoint::zeroed(reduce(b, Opcode::AddF, zeroed, axis), reduce(b, Opcode::OrI, terms.live, axis))
}

/// The axis along which a tile of `shape` is folded, and the direction if that is a scan.
struct Line {
    shape: Shape,
    axis: usize,
    reverse: bool,
}

/// The factors of a product.
struct Factors {
    /// Where one is zero.
    is_zero: Value,
    /// 1.0 there, and 0.0 elsewhere.
    zeros: Value,
    /// The factors, with 1.0 in place of the zeros and of those that are left out.
    others: Value,
}

impl Factors {
    fn of(b: &mut Builder<'_>, x: Value, kept: Value) -> Self {
        let factors = or_number(b, kept, x, 1);
        let is_zero = against(b, Predicate::Eq, factors, 0);
        let one = b.number_like(1, x);
        Self {
            is_zero,
            zeros: or_number(b, is_zero, one, 0),
            others: b.select(is_zero, one, factors),
        }
    }
}

impl Line {
    /// Repeats the result of a reduction along the axis.
    fn spread(&self, b: &mut Builder<'_>, reduced: Value) -> Value {
        let mut single = self.shape.clone();
        single[self.axis] = 1;
        let reshaped = b.reshape(reduced, &single);
        b.spread(reshaped, &self.shape)
    }

    /// In each lane, the combination of its whole line.
    fn total(&self, b: &mut Builder<'_>, op: Opcode, tile: Value) -> Value {
        let reduced = reduce(b, op, tile, self.axis);
        self.spread(b, reduced)
    }

    fn scan(&self, b: &mut Builder<'_>, op: Opcode, tile: Value, reverse: bool) -> Value {
        let identity = identity(op, b.elem(tile));
        let combine =
            |b: &mut Builder<'_>, left, right| b.binary(op, left, right, Attrs::default());
        let mut result = tile;
        for mut inst in b.collect(|b| result = b.scan(tile, self.axis, identity, combine)) {
            inst.attrs.reverse = reverse;
            b.push(inst);
        }
        result
    }

    /// In each lane, the sum of the live lanes that the scan visits from there on.
    fn sum_of_later(&self, b: &mut Builder<'_>, terms: Adjoint) -> Adjoint {
        let zeroed = terms.or_zeros(b);
        let sums = self.scan(b, Opcode::AddF, zeroed, !self.reverse);
        Adjoint::zeroed(sums, self.scan(b, Opcode::OrI, terms.live, !self.reverse))
    }

    /// A minimum or a maximum. It is NaN only if all lanes are, which then share its adjoint.
    fn extreme(
        &self,
        b: &mut Builder<'_>,
        x: Value,
        kept: Value,
        y: Value,
        dy: Adjoint,
    ) -> Adjoint {
        let y = self.spread(b, y);
        let is_equal = b.compare(Predicate::Eq, x, y, Signed);
        let is_nan = b.compare(Predicate::Ne, y, y, Signed);
        let is_extreme = b.or(is_equal, is_nan);
        let wins = b.and(is_extreme, kept);
        let one = b.number(1, Type::tile(b.elem(x), &self.shape));
        let ones = or_number(b, wins, one, 0);
        let winners = reduce(b, Opcode::AddF, ones, self.axis);
        dy.over(b, winners).moved(|tile| self.spread(b, tile)).within(b, wins)
    }

    fn product(&self, b: &mut Builder<'_>, x: Value, kept: Value, dy: Adjoint) -> Adjoint {
        let Factors { zeros, others, .. } = Factors::of(b, x, kept);
        let product = self.total(b, Opcode::MulF, others);
        let quotient = b.div(product, others, Signed);
        let count = self.total(b, Opcode::AddF, zeros);
        let has_no_other_zero = b.compare(Predicate::Eq, count, zeros, Signed);
        let slope = or_number(b, has_no_other_zero, quotient, 0);
        dy.moved(|tile| self.spread(b, tile)).times(b, slope)
    }

    /// A factor that is not zero counts in the products that have no zero, and a zero in those where
    /// it is the only one.
    fn running_product(&self, b: &mut Builder<'_>, x: Value, kept: Value, dy: Adjoint) -> Adjoint {
        let Factors { is_zero, zeros, others } = Factors::of(b, x, kept);
        let products = self.scan(b, Opcode::MulF, others, self.reverse);
        let counts = self.scan(b, Opcode::AddF, zeros, self.reverse);
        let [without_zeros, with_one_zero] = [0, 1].map(|count| {
            let has_that_many = against(b, Predicate::Eq, counts, count);
            let slope = or_number(b, has_that_many, products, 0);
            let terms = dy.times(b, slope);
            self.sum_of_later(b, terms)
        });
        let for_others = without_zeros.over(b, others);
        for_others.with_value(b.select(is_zero, with_one_zero.value, for_others.value))
    }
}
