//! Makes products of integers wrap.
//!
//! `tileiras` asks tensor cores for `.satfinite`, so a sum that leaves the range of `i32` sticks at
//! its end. Here they are given only sums that start small and have too few terms to get there.
//! An ordinary addition, which wraps, does the rest:
//!
//! ```text
//! mmai a, b, c    =>    (c - 1) + (mmai a, b, 1)
//! ```
//!
//! The sum starts from one because `tileiras` folds `c + (mmai a, b, 0)` back into `mmai a, b, c`.
//! For the same reason, a product that the user starts from zero is rewritten too.
//!
//! In the loop of a GEMM, that addition would make each iteration wait for the tensor cores. Such a
//! loop is cut into [runs] instead, and adds once for each run.

mod runs;

use super::{EVERY_ARCH, Refusal, Release, Target, Workaround};
use crate::{
    Builder, Elem, Function, Inst, Mma, Opcode, Type, Value,
    analysis::{Definitions, Ranges},
};
use rustc_hash::FxHashSet;

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "wrapping-mma",
    fault: "saturates the sums of an integer `mma` on tensor cores",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

/// The most that can be added to one without saturating.
const GREATEST_SUM: u64 = i32::MAX as u64 - 1;

fn apply(function: &mut Function, _: &Target) -> Result<(), Refusal> {
    if !function.body.any(|inst| inst.op == Opcode::MmaI) {
        return Ok(());
    }
    let definitions = Definitions::of(function);
    let is_zero = |value| definitions.get(value).and_then(Inst::splat) == Some(0);
    let plans = runs::plan(function, &Ranges::of(function), is_zero);
    let planned: FxHashSet<Value> = plans.values().flat_map(runs::Plan::products).collect();

    function.rewrite(|b, inst| {
        if let Some(plan) = inst.as_for().and_then(|parts| plans.get(&parts.counter)) {
            return runs::split(b, inst, plan);
        }
        match inst.as_mma() {
            Some(mma) if inst.op == Opcode::MmaI && !planned.contains(&inst.result()) => {
                let sum = multiply_then_add(b, &inst, mma);
                b.define(inst.result(), sum);
            }
            _ => b.push(inst),
        }
    });
    Ok(())
}

/// The greatest magnitude of one term of an `mmai`.
fn greatest_term(product: &Inst) -> u64 {
    let greatest_factor = |signed| if signed { 128 } else { 255 };
    greatest_factor(product.attrs.signed) * greatest_factor(product.attrs.rhs_signed)
}

/// The most by which an `mmai` can change a lane of its accumulator.
fn growth(function: &Function, product: &Inst) -> u64 {
    let left = product.as_mma().and_then(|mma| function.ty(mma.left).as_tile());
    let depth = left.and_then(|tile| tile.shape.last().copied()).unwrap_or(1);
    u64::from(depth) * greatest_term(product)
}

/// Adds to the accumulator the product of each slice of the inner axis. There is only one slice,
/// unless that axis is so long that the product could saturate by itself.
fn multiply_then_add(b: &mut Builder<'_>, product: &Inst, mma: Mma) -> Value {
    let inner_axis = b.shape(mma.left).len() - 1;
    let depth = b.shape(mma.left)[inner_axis];
    let slice_depth = depth.min(1 << (GREATEST_SUM / greatest_term(product)).ilog2());
    let ones = b.number_like(1, mma.accumulator);
    let mut sum = mma.accumulator;
    for number in 0..depth / slice_depth {
        let left = slice(b, mma.left, inner_axis, slice_depth, number);
        let right = slice(b, mma.right, inner_axis - 1, slice_depth, number);
        let ty = b.ty(ones).clone();
        let part = b.op(Opcode::MmaI, &[left, right, ones], product.attrs.clone(), ty);
        sum = add_part(b, sum, part);
    }
    sum
}

/// Adds to `sum` a `part` that started from one.
fn add_part(b: &mut Builder<'_>, sum: Value, part: Value) -> Value {
    let ones = b.number_like(1, sum);
    let less_one = b.sub(sum, ones);
    b.add(less_one, part)
}

/// Cuts `tile` along `axis` into slices of `extent`, and gives the one with this number.
fn slice(b: &mut Builder<'_>, tile: Value, axis: usize, extent: u32, number: u32) -> Value {
    let mut shape = b.shape(tile);
    if shape[axis] == extent {
        return tile;
    }
    shape[axis] = extent;
    let mut index = vec![b.number(0, Type::scalar(Elem::I32)); shape.len()];
    index[axis] = b.number(number.into(), Type::scalar(Elem::I32));
    b.extract(tile, &shape, &index)
}
