//! Cuts a loop of integer products into runs of iterations, each too short for a sum to saturate.
//!
//! ```text
//! for k in 0..n {                      for run in 0..=n / 512 {
//!     sum = mmai a(k), b(k), sum           part = 1
//! }                              =>        for k in run * 512..min(run * 512 + 512, n) {
//!                                              part = mmai a(k), b(k), part
//!                                          }
//!                                          sum = sum - 1 + part
//!                                      }
//! ```
//!
//! A run has tens of thousands of terms, so most launches make only one.

use super::{GREATEST_SUM, add_part, growth};
use crate::{
    Bounds, Builder, ForLoop, Function, Inst, Opcode,
    Signedness::Unsigned,
    Value, Values,
    analysis::{Interval, Ranges, may_jump},
};
use rustc_hash::FxHashMap;

/// Runs of fewer iterations would not repay the filling of a pipeline.
const SHORTEST_RUN: u64 = 4;

/// How to keep the sums of one `for` from saturating.
pub(super) struct Plan {
    sums: Vec<Sum>,
    /// How far the counter moves in one run, or `None` if the loop is safe as it is.
    run_span: Option<i64>,
}

/// A carried value that the body reads only to add products to it.
struct Sum {
    /// Its position among the carried values.
    position: usize,
    /// The results of those products.
    products: Vec<Value>,
    /// The most by which one iteration can change a lane.
    growth: u64,
}

impl Plan {
    /// The results of the products that it makes safe.
    pub(super) fn products(&self) -> impl Iterator<Item = Value> {
        self.sums.iter().flat_map(|sum| sum.products.iter().copied())
    }
}

/// The plan of each loop that can have one, by the loop's counter.
pub(super) fn plan(
    function: &Function,
    ranges: &Ranges,
    is_zero: impl Fn(Value) -> bool,
) -> FxHashMap<Value, Plan> {
    let mut readers: FxHashMap<Value, Vec<&Inst>> = FxHashMap::default();
    function.body.walk(&mut |inst| {
        inst.uses().for_each(|value| readers.entry(value).or_default().push(inst));
    });
    let mut plans = FxHashMap::default();
    function.body.walk(&mut |inst| {
        let Some(counted) = inst.as_for() else { return };
        let Some(parts) = inst.as_loop() else { return };
        let sums: Vec<Sum> = (0..parts.carried.len())
            .filter_map(|position| find_sum(function, &readers, inst, position))
            .collect();
        let starts_from_zero = sums.iter().all(|sum| is_zero(parts.initial[sum.position]));
        if let Some(plan) = plan_loop(function, ranges, counted, sums, starts_from_zero) {
            plans.insert(counted.counter, plan);
        }
    });
    plans
}

/// Follows a carried value through the products that take it as their accumulator. It is a [`Sum`]
/// if nothing else reads it on the way, and it ends in its own position of the body's `continue`.
fn find_sum(
    function: &Function,
    readers: &FxHashMap<Value, Vec<&Inst>>,
    the_loop: &Inst,
    position: usize,
) -> Option<Sum> {
    let parts = the_loop.as_loop()?;
    let next = *parts.body.insts.last()?.operands.get(position)?;
    let mut sum = Sum { position, products: Vec::new(), growth: 0 };
    let mut value = parts.carried[position];
    // The body can see `next`, so a chain that reaches it has entered no inner region.
    loop {
        let &[reader] = &readers.get(&value)?[..] else { return None };
        if value == next {
            return (!sum.products.is_empty()).then_some(sum);
        }
        if reader.op != Opcode::MmaI || reader.as_mma()?.accumulator != value {
            return None;
        }
        value = reader.result();
        sum.products.push(value);
        sum.growth += growth(function, reader);
    }
}

fn plan_loop(
    function: &Function,
    ranges: &Ranges,
    counted: ForLoop<'_>,
    sums: Vec<Sum>,
    starts_from_zero: bool,
) -> Option<Plan> {
    let safe_iterations = GREATEST_SUM / sums.iter().map(|sum| sum.growth).max()?;
    if safe_iterations < SHORTEST_RUN || counted.body.insts.iter().any(may_jump) {
        return None;
    }
    let elem = function.ty(counted.counter).elem()?;
    let range = |bound| ranges.get(bound).unwrap_or(Interval::any(elem));
    let [start, end, step] = counted.bounds.to_array().map(range);
    let step = step.as_point().filter(|&step| step > 0)?;
    // A power of two, which is cheap to divide by.
    let run_span = i128::from(step) << safe_iterations.ilog2();

    let same_when_signed = counted.sign.is_signed() || start.min.min(end.min) >= 0;
    let longest_span = i128::from(end.max) - i128::from(start.min);
    if same_when_signed && longest_span <= step.into() {
        // `tileiras` may take the body out of a loop of one iteration, and then fold its products.
        return None;
    }
    if same_when_signed && longest_span <= run_span && starts_from_zero {
        return Some(Plan { sums, run_span: None });
    }
    let run_span = i64::try_from(run_span).ok().filter(|&span| span <= Interval::any(elem).max)?;
    Some(Plan { sums, run_span: Some(run_span) })
}

/// Puts `the_loop` inside a loop over its runs.
pub(super) fn split(b: &mut Builder<'_>, mut the_loop: Inst, plan: &Plan) {
    let Some(run_span) = plan.run_span else { return b.push(the_loop) };
    let counted = the_loop.as_for().expect("only a `for` has a plan");
    let parts = the_loop.as_loop().expect("a `for` is a loop");
    let ForLoop { bounds: Bounds { start, end, step }, sign, counter, .. } = counted;
    let initial = Values::from_slice(parts.initial);
    let results = the_loop.results.clone();

    // The last run takes what the whole ones leave, which may be nothing.
    let zero = b.number_like(0, start);
    let one = b.number_like(1, start);
    let run_span = b.number_like(run_span, start);
    let end = b.max(start, end, sign);
    let span = b.sub(end, start);
    let whole_runs = b.div(span, run_span, Unsigned);
    let runs = b.add(whole_runs, one);

    let over_runs = Bounds { start: zero, end: runs, step: one };
    let totals = b.for_loop(over_runs, &initial, |b, run, before| {
        // The loop counts through this run only.
        let done = b.mul(run, run_span);
        let left = b.sub(span, done);
        let length = b.min(left, run_span, Unsigned);
        let run_start = b.add(start, done);
        let run_end = b.add(run_start, length);
        the_loop.set_counting(Bounds { start: run_start, end: run_end, step }, sign, counter);

        // Its sums start afresh, and are then added to those of the earlier runs.
        let first_initial = the_loop.operands.len() - before.len();
        let run_initial = &mut the_loop.operands[first_initial..];
        run_initial.copy_from_slice(before);
        for sum in &plan.sums {
            run_initial[sum.position] = b.number_like(1, before[sum.position]);
        }
        let types: Vec<_> = before.iter().map(|&value| b.ty(value).clone()).collect();
        let mut after = b.emit(the_loop, types);
        for sum in &plan.sums {
            after[sum.position] = add_part(b, before[sum.position], after[sum.position]);
        }
        after
    });
    b.define_all(&results, &totals);
}
