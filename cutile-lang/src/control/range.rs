//! Ranges, and the run-time loops over them.
//!
//! Tile IR's `for` counts upwards, and stops before its end. `a..b` maps to that directly. Any other
//! range becomes [`Steps`]: the loop counts from 0, and each item is computed from the count. So an
//! inclusive range can end at its type's greatest value without overflow.
//!
//! ```text
//! for i in (2..=8).rev().step_by(3)    =>    for k in 0..3 { i = 8 + k * -3; .. }
//! ```

use super::{Carry, Flow, Iterate, Label, Vars, flow::unroll_step, run_loop};
use crate::{
    Integer, LowerErrorKind, Number, Scalar, Value,
    trace::{Binary, Counter, Part, Tracer, Ty, Val, trace},
    value::apply,
};
use cutile_ir::Predicate;
use std::marker::PhantomData;

/// What `a..b` and `a..=b` are in a kernel.
#[derive(Clone, Copy)]
pub struct Range<T> {
    start: Scalar<T>,
    end: Scalar<T>,
    inclusive: bool,
}

/// A range after `rev` or `step_by`.
#[derive(Clone, Copy)]
pub struct Steps<T> {
    /// The items are `first + k * step` for `k` in `0..=last`, wrapping at 64 bits.
    first: Val,
    step: Val,
    /// The last `k`, and not the count, which could be 2^64.
    last: Val,
    /// Whether there are any items. If not, `last` is 0.
    any: Val,
    marker: PhantomData<fn() -> T>,
}

/// `start..end` or `start..=end`
pub fn range<T: Number>(start: Scalar<T>, end: Scalar<T>, inclusive: bool) -> Range<T> {
    Range { start, end, inclusive }
}

/// `start..`, which wraps as in a release build.
#[track_caller]
pub fn range_from<T: Integer>(start: Scalar<T>) -> Steps<T> {
    let first = trace(|t| t.cast(start.val(), Ty::USIZE));
    let step = Ty::USIZE.int(1);
    let last = Ty::USIZE.int(-1);
    let any = Ty::BOOL.int(1);
    Steps { first, step, last, any, marker: PhantomData }
}

impl<T: Number> Range<T> {
    /// Whether `item` lies in the range.
    #[track_caller]
    pub fn contains(self, item: &Scalar<T>) -> Scalar<bool> {
        apply(|t| {
            let above = t.compare(Predicate::Le, self.start.val(), item.val());
            let below = t.compare(self.before_end(), item.val(), self.end.val());
            t.binary(Binary::And, above, below)
        })
    }

    fn before_end(self) -> Predicate {
        if self.inclusive { Predicate::Le } else { Predicate::Lt }
    }
}

impl<T: Integer> Range<T> {
    /// Its start, and the number after its last item, as `usize`s. A negative one becomes huge.
    pub(crate) fn half_open(self, t: &mut Tracer) -> [Val; 2] {
        let [start, end] = [self.start, self.end].map(|bound| t.cast(bound.val(), Ty::USIZE));
        if !self.inclusive {
            return [start, end];
        }
        // No tensor is nearly this long, and the sum then cannot wrap.
        let last = t.by(Binary::Min, end, i64::MAX.into());
        [start, t.by(Binary::Add, last, 1)]
    }

    #[track_caller]
    fn steps(self) -> Steps<T> {
        trace(|t| {
            let any = t.compare(self.before_end(), self.start.val(), self.end.val());
            let end = t.binary(Binary::Max, self.start.val(), self.end.val());
            let [first, end] = [self.start.val(), end].map(|val| t.cast(val, Ty::USIZE));
            let mut last = t.binary(Binary::Sub, end, first);
            if !self.inclusive {
                last = t.by(Binary::Max, last, 1);
                last = t.by(Binary::Sub, last, 1);
            }
            Steps { first, step: Ty::USIZE.int(1), last, any, marker: PhantomData }
        })
    }

    /// The same items, last first.
    #[track_caller]
    pub fn rev(self) -> Steps<T> {
        self.steps().rev()
    }

    /// The first item, and every `step`th after it.
    #[track_caller]
    pub fn step_by(self, step: Scalar<usize>) -> Steps<T> {
        self.steps().step_by(step)
    }

    /// The items as compile-time constants, so that a `for` over them is unrolled. The bounds must
    /// be constants.
    #[track_caller]
    pub fn unroll(self) -> impl Iterator<Item = Scalar<T>> {
        self.steps().unroll()
    }
}

impl<T: Integer> Steps<T> {
    /// The same items, last first.
    #[track_caller]
    pub fn rev(self) -> Self {
        trace(|t| Self { first: self.item(t, self.last), step: t.negate(self.step), ..self })
    }

    /// The first item, and every `step`th after it.
    #[track_caller]
    pub fn step_by(self, step: Scalar<usize>) -> Self {
        trace(|t| {
            let nonzero = t.compare_to(Predicate::Ne, step.val(), 0);
            t.check(nonzero, "the step of `step_by` must not be zero");
            let step = t.by(Binary::Max, step.val(), 1);
            Self {
                last: t.binary(Binary::Div, self.last, step),
                step: t.binary(Binary::Mul, self.step, step),
                ..self
            }
        })
    }

    /// The items as compile-time constants, so that a `for` over them is unrolled. The bounds and
    /// the step must be constants.
    #[track_caller]
    pub fn unroll(self) -> impl Iterator<Item = Scalar<T>> {
        let (count, first, step) = trace(|t| {
            let count = self.count(t);
            let known = (count.as_int(), self.first.as_int(), self.step.as_int());
            let (Some(count), Some(first), Some(step)) = known else {
                t.fail(LowerErrorKind::NotConstant { what: "the range of an unrolled loop" });
                return (0, 0, 0);
            };
            (count, first, step)
        });
        (0..count).take_while(|&k| unroll_step(k as usize)).map(move |k| {
            Scalar::from_handle(Ty::of::<T>().int(k.wrapping_mul(step).wrapping_add(first)).handle)
        })
    }

    /// Item number `k`.
    fn item(self, t: &mut Tracer, k: Val) -> Val {
        let distance = t.binary(Binary::Mul, k, self.step);
        t.binary(Binary::Add, self.first, distance)
    }

    /// The number of items. Of all 2^64, the last is left out: no loop lives to see it.
    fn count(self, t: &mut Tracer) -> Val {
        let last = t.by(Binary::Min, self.last, i128::from(u64::MAX) - 1);
        let any = t.cast(self.any, Ty::USIZE);
        t.binary(Binary::Add, last, any)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Integer> Iterate for Range<T> {
    type Item = Scalar<T>;

    #[track_caller]
    fn iterate<V: Vars>(
        self,
        vars: &mut V,
        body: &dyn Fn(&mut V, Label<()>, Scalar<T>) -> Flow<()>,
    ) -> Flow<()> {
        if self.inclusive {
            return self.steps().iterate(vars, body);
        }
        let ty = if T::ELEM.bits() < 32 { Ty::I32 } else { Ty::of::<T>() };
        let [start, end] = trace(|t| [self.start, self.end].map(|bound| t.cast(bound.val(), ty)));
        run_loop(
            vars,
            Some(Counter { start, end, step: ty.int(1) }),
            None,
            &|vars, label, count| body(vars, label, apply(|t| t.cast(count, Ty::of::<T>()))),
        )
    }
}

#[diagnostic::do_not_recommend]
impl<T: Integer> Iterate for Steps<T> {
    type Item = Scalar<T>;

    #[track_caller]
    fn iterate<V: Vars>(
        self,
        vars: &mut V,
        body: &dyn Fn(&mut V, Label<()>, Scalar<T>) -> Flow<()>,
    ) -> Flow<()> {
        let counter = Counter {
            start: Ty::USIZE.int(0),
            end: trace(|t| self.count(t)),
            step: Ty::USIZE.int(1),
        };
        run_loop(vars, Some(counter), None, &|vars, label, k| {
            let item = apply(|t| {
                let item = self.item(t, k);
                t.cast(item, Ty::of::<T>())
            });
            body(vars, label, item)
        })
    }
}

impl<T: Number> Carry for Range<T> {
    fn save(&self, state: &mut Vec<Val>) {
        (self.start, self.end, self.inclusive.then_some(())).save(state);
    }
    fn describe(&self) -> Part {
        Part::with_fields(
            self,
            vec![("start", self.start.describe()), ("end", self.end.describe())],
        )
    }
    fn restore(&mut self, state: &mut super::Restore<'_>) {
        let mut parts = (self.start, self.end, None::<()>);
        parts.restore(state);
        *self = range(parts.0, parts.1, parts.2.is_some());
    }
    fn unset() -> Self {
        range(Scalar::unset(), Scalar::unset(), false)
    }
}
