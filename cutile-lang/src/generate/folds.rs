//! Steps that reduce or scan.

use super::{
    Generator, lanewise,
    values::{ANY, Bounded, exact_range, has_arithmetic},
};
use crate::{
    ops,
    trace::{Binary, Reduction, Ty, Val},
};
use cutile_ir::{Elem, Predicate};

impl Generator<'_> {
    /// The sum or the running sum of numbers, which is exact.
    pub(super) fn sum(&mut self, fold: Reduction, mut tile: Bounded, axis: usize) -> Bounded {
        let terms = u64::from(tile.dims()[axis]);
        if !tile.is_float() {
            return Bounded::any(self.t.reduce_with(fold, Binary::Add, tile.val, axis));
        }
        if exact_range(tile.ty()) < terms {
            tile = self.convert(tile, Ty::F32);
        }
        let tile = self.limit(tile, exact_range(tile.ty()) / terms);
        Bounded {
            val: self.t.reduce_with(fold, Binary::Add, tile.val, axis),
            bound: tile.bound * terms,
        }
    }

    /// A product of factors that are never zero, so that each one shows in it.
    fn product(&mut self, fold: Reduction, tile: Bounded, axis: usize) -> Bounded {
        let ty = tile.ty();
        if !tile.is_float() {
            let odd = self.t.by(Binary::Or, tile.val, 1);
            return Bounded::any(self.t.reduce_with(fold, Binary::Mul, odd, axis));
        }
        let positive = self.t.compare_to(Predicate::Gt, tile.val, 0);
        let signs = self.t.select(positive, ty.int(1), ty.int(-1));
        Bounded { val: self.t.reduce_with(fold, Binary::Mul, signs, axis), bound: 1 }
    }

    /// A fold by a user's closure, which chooses one of its arguments by a `select` or an `if`.
    fn choose(&mut self, fold: Reduction, tile: Bounded, axis: usize) -> Bounded {
        let ty = tile.ty();
        let open = self.t.open_combiner(&[tile.val]);
        let (so_far, next) = open.args[0];
        // A scan may keep the latest lane that is not zero, which tells the order of its arguments.
        let (takes_next, identity) = if fold != Reduction::Reduce {
            (self.t.compare_to(Predicate::Ne, next, 0), 0)
        } else if tile.is_float() {
            (self.t.compare(Predicate::Gt, next, so_far), -i128::from(exact_range(ty)))
        } else {
            (self.t.compare(Predicate::Gt, next, so_far), ty.int_range().0)
        };
        let chosen = if self.one_in(3) {
            let arms = [next, so_far].map(|val: Val| {
                self.t.open();
                self.t.close_arm(Some(vec![val]))
            });
            self.t.branch(takes_next, arms.into()).map_or(so_far, |state| state[0])
        } else {
            self.t.select(takes_next, next, so_far)
        };
        let inputs = [(tile.val, so_far.ty.int(identity))];
        tile.moved(self.t.close_combiner(open, &[chosen], fold, axis, &inputs)[0])
    }

    fn any_fold(&mut self, fold: Reduction, tile: Bounded) -> Bounded {
        let axis = self.axis_of(tile);
        if tile.ty().elem() == Elem::I1 {
            let kind = self.pick(&[Binary::Or, Binary::And, Binary::Xor]);
            return tile.moved(self.t.reduce_with(fold, kind, tile.val, axis));
        }
        match self.random.u32(..10) {
            _ if !has_arithmetic(tile.ty()) => self.choose(fold, tile, axis),
            0 => self.choose(fold, tile, axis),
            1 => self.product(fold, tile, axis),
            2 => tile.moved(self.t.reduce_with(fold, Binary::Min, tile.val, axis)),
            3 => tile.moved(self.t.reduce_with(fold, Binary::Max, tile.val, axis)),
            _ => self.sum(fold, tile, axis),
        }
    }

    /// What was reduced from `tile` goes on alone, or back into it as in a softmax.
    fn after_reduction(&mut self, tile: Bounded, reduced: Bounded) -> Bounded {
        if self.one_in(2) { reduced } else { lanewise::combine(self, tile, reduced) }
    }
}

pub(super) fn reduce(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    let reduced = g.any_fold(Reduction::Reduce, tile);
    g.after_reduction(tile, reduced)
}

pub(super) fn scan(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    let fold = g.pick(&[Reduction::Scan, Reduction::Scan, Reduction::ReverseScan]);
    g.any_fold(fold, tile)
}

/// `argmin` or `argmax`.
pub(super) fn position(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    let tile = g.as_number(tile, |_| true);
    let axis = g.axis_of(tile);
    let kind = g.pick(&[Binary::Min, Binary::Max]);
    let val = g.t.arg_extreme(kind, tile.val, axis);
    g.after_reduction(tile, Bounded { val, bound: tile.dims()[axis].into() })
}

/// A fold of two tiles of integers at once. A scan composes the maps `x -> a * x + b`, in which the
/// order shows. A reduction takes the `xor` of one tile and the sum of the other.
pub(super) fn joint(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    let tile = g.as_number(tile, Elem::is_int);
    let axis = g.axis_of(tile);
    let fold = g.pick(&[Reduction::Reduce, Reduction::Scan, Reduction::ReverseScan]);
    let other_ty = g.number_type(Elem::is_int).shaped(tile.dims());
    let other = g.operand(if fold == Reduction::Reduce { other_ty } else { tile.ty() }, ANY).val;
    let odd = g.t.by(Binary::Or, other, 1);

    let open = g.t.open_combiner(&[odd, tile.val]);
    let (a1, a2) = open.args[0];
    let (b1, b2) = open.args[1];
    let (a, identity, earlier_b) = match fold {
        Reduction::Reduce => (g.t.binary(Binary::Xor, a1, a2), 0, b1),
        _ => (g.t.binary(Binary::Mul, a1, a2), 1, g.t.binary(Binary::Mul, b1, a2)),
    };
    let b = g.t.binary(Binary::Add, earlier_b, b2);
    let inputs = [(odd, a.ty.int(identity)), (tile.val, b.ty.int(0))];
    let results = g.t.close_combiner(open, &[a, b], fold, axis, &inputs);
    lanewise::combine(g, Bounded::any(results[1]), Bounded::any(results[0]))
}

/// A `mean`, times the number of its terms so that it is whole again.
pub(super) fn mean(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    let axis = g.axis_of(tile);
    let terms = u64::from(tile.dims()[axis]);
    let tile = g.fit(tile, Ty::F32.shaped(tile.dims()), exact_range(Ty::F32) / terms);
    let mean = ops::reduce::mean(g.t, tile.val, axis);
    let sum = g.t.by(Binary::Mul, mean, terms.into());
    g.after_reduction(tile, Bounded { val: sum, bound: tile.bound * terms })
}
