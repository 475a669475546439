//! Finds the right answer of a case, and makes sure that it is the only right one.
//!
//! Devices may add floats in any order, run blocks in any order, and approximate `exp` each in its
//! own way. The generator avoids programs in which that shows, but shrinking makes such programs all
//! the time. So the CPU runs two *guarded* forms of the kernel too, in shuffled orders:
//!
//! - Before each sum, product or `mma` of floats, an `assert` that its terms are whole numbers, and
//!   that the same op on their magnitudes stays where the type has every whole number.
//! - After each approximation, a nudge that is larger than its error: up in one form, down in the other.
//! - Before the bits of a float are read, an `assert` that it is no NaN. Before an atomic whose
//!   outcome depends on order, a plain store, which the executor refuses if lanes share an element.
//! - In each loop, an `assert` that fails before long, since the executor cannot be stopped.
//!
//! The answer is exact if all three runs give it.

use super::{
    Case,
    case::used_values,
    cpu::{self, Job, Outputs},
};
use anyhow::{Context, Result, bail};
use cutile_ir::{
    AtomicMode, Attrs, Builder, Elem, EntryHints, Function, Inst, Lane, MemoryOrder, MemoryScope,
    Opcode, Payload, PointerAccess, Predicate, Rounding,
    Signedness::Signed,
    Type, Value,
    analysis::{LaunchChecks, Proven},
    numeric,
    passes::{SPECIALIZE, Specialization},
};

use std::collections::HashSet;

/// The most iterations of all loops in all blocks.
const MAX_ITERATIONS: i64 = 10_000;

/// What every device must leave in the outputs, or why devices may differ.
pub fn answer(case: &Case, job: &Job) -> Result<Outputs> {
    let up = cpu::run(&guarded(&case.function, 1.0)?, job, Some(1))?;
    let down = cpu::run(&guarded(&case.function, -1.0)?, job, Some(2))?;
    let plain = cpu::run(&case.function, job, None)?;
    match [up, down].iter().find_map(|other| cpu::difference(&case.launch, &plain, other)) {
        Some(difference) => bail!("it depends on order or on accuracy: {difference}"),
        None => Ok(plain),
    }
}

/// `direction` is the sign of the nudges. The new last parameter counts iterations.
fn guarded(function: &Function, direction: f64) -> Result<Function> {
    let mut function = function.clone();
    let iterations = function.build(|b| b.parameter(Lane::Ptr(Elem::I32)));
    let used = used_values(&function);
    let in_combiners = results_in_combiners(&function);
    function.rewrite(|b, mut inst| {
        if shows_order_of_lanes(&inst, &used) {
            guard_own_elements(b, &inst);
        }
        match inst.op {
            // A combiner cannot assert. It has the bits of a small float only to carry them.
            Opcode::Bitcast if in_combiners.contains(&inst.result()) => {}
            Opcode::Bitcast | Opcode::Pack => guard_bits(b, &inst),
            Opcode::For | Opcode::Loop => {
                let count = b.collect(|b| count_iteration(b, iterations));
                inst.regions[0].insts.splice(..0, count);
            }
            Opcode::Reduce | Opcode::Scan => guard_fold(b, &inst),
            Opcode::MmaF | Opcode::MmaScaled => guard_product(b, &inst),
            _ if inst.attrs.mode == Some(AtomicMode::AddF) => guard_whole_operands(b, &inst),
            _ if is_approximate(&inst) => return nudge(b, &inst, direction),
            _ => {}
        }
        b.push(inst);
    });
    order_accesses(&mut function)?;
    Ok(function)
}

/// The values that are computed inside a reduction or a scan.
fn results_in_combiners(function: &Function) -> HashSet<Value> {
    let mut results = HashSet::new();
    function.body.walk(&mut |fold| {
        if matches!(fold.op, Opcode::Reduce | Opcode::Scan) {
            fold.regions[0].walk(&mut |inst| results.extend(&inst.results));
        }
    });
    results
}

/// With no tokens, a shuffled run would reorder the accesses of one block too.
fn order_accesses(function: &mut Function) -> Result<()> {
    let any_launch = Specialization {
        facts: &[],
        checks: &LaunchChecks::of(function),
        proven: Proven::default(),
        read_only: &[],
        hints: EntryHints::default(),
        fuse: false,
    };
    let tokens = SPECIALIZE.iter().find(|pass| pass.name == "tokens").context("no such pass")?;
    Ok(tokens.run(function, Some(&any_launch))?)
}

fn require(b: &mut Builder<'_>, condition: Value, message: &str) {
    let attrs = Payload::Text(message.into()).into();
    b.push(Inst { attrs, ..b.inst(Opcode::Assert, &[condition]) });
}

fn require_below(b: &mut Builder<'_>, tile: Value, limit: i64, message: &str) {
    let limit = b.number_like(limit, tile);
    let is_below = b.compare(Predicate::Lt, tile, limit, Signed);
    require(b, is_below, message);
}

fn count_iteration(b: &mut Builder<'_>, iterations: Value) {
    let ty = Type::scalar(Elem::I32);
    let one = b.number(1, ty.clone());
    let attrs = Attrs {
        mode: Some(AtomicMode::Add),
        order: Some(MemoryOrder::Relaxed),
        scope: Some(MemoryScope::Device),
        ..Attrs::default()
    };
    let add = Inst { attrs, ..b.inst(Opcode::AtomicRmw, &[iterations, one]) };
    let so_far = b.emit(add, [ty, Type::Token])[0];
    require_below(b, so_far, MAX_ITERATIONS, "its loops run too long");
}

/// The magnitudes of a tile of whole numbers, as `f64`.
fn whole_magnitudes(b: &mut Builder<'_>, tile: Value) -> Value {
    let wide = b.convert(tile, Elem::F64, Signed);
    let floor = b.unary(Opcode::Floor, wide);
    let is_whole = b.compare(Predicate::Eq, wide, floor, Signed);
    require(b, is_whole, "it sums floats that are not whole numbers");
    b.unary(Opcode::AbsF, wide)
}

fn guard_whole_operands(b: &mut Builder<'_>, inst: &Inst) {
    for operand in inst.uses() {
        if matches!(b.lane(operand), Lane::Num(elem) if elem.is_float()) {
            whole_magnitudes(b, operand);
        }
    }
}

/// Below this, `elem` has every whole number.
fn exact_range(elem: Elem) -> i64 {
    match elem {
        Elem::F64 => 1 << 53,
        Elem::F32 => 1 << 24,
        Elem::F16 => 1 << 11,
        _ => 1 << 8,
    }
}

/// Requires that a sum or a product of floats is exact, in whatever order it is taken.
fn guard_fold(b: &mut Builder<'_>, fold: &Inst) {
    let uses = |op| fold.regions[0].any(|inner| inner.op == op);
    let multiplies = uses(Opcode::MulF);
    if !multiplies && !uses(Opcode::AddF) {
        return;
    }
    for tile in fold.uses() {
        let mut terms = whole_magnitudes(b, tile);
        if multiplies {
            // A factor of zero would hide how large the product of the others is.
            let one = b.number_like(1, terms);
            terms = b.max(terms, one, Signed);
        }
        let combine =
            |b: &mut Builder<'_>, x, y| if multiplies { b.mul(x, y) } else { b.add(x, y) };
        let identity = f64::to_bits(if multiplies { 1.0 } else { 0.0 });
        let most = b.reduce(terms, fold.attrs.axis as usize, identity, combine);
        require_below(b, most, exact_range(b.elem(tile)), "a fold may round");
    }
}

/// The same, for the sums of a matrix product.
fn guard_product(b: &mut Builder<'_>, mma: &Inst) {
    let operands: Vec<Value> = mma.uses().collect();
    let magnitudes: Vec<Value> = operands.iter().map(|&tile| whole_magnitudes(b, tile)).collect();
    let [left, _, sum, ..] = operands[..] else { return };
    let [lefts, rights, sums, ..] = magnitudes[..] else { return };
    let most = b.mma(lefts, rights, sums);
    // Tensor cores sum 8-bit floats with little more than the precision of an `f16`.
    let precision = if b.elem(left).bits() == 8 { Elem::F16 } else { b.elem(sum) };
    require_below(b, most, exact_range(precision), "a product may round");
}

/// Whether an atomic access has another outcome if its lanes take their turns in another order.
fn shows_order_of_lanes(inst: &Inst, used: &HashSet<Value>) -> bool {
    match inst.op {
        Opcode::AtomicRmw => {
            inst.attrs.mode == Some(AtomicMode::Swap)
                || inst.results.iter().any(|it| used.contains(it))
        }
        Opcode::AtomicCas => true,
        Opcode::StorePtr => inst.attrs.order.is_some(),
        _ => false,
    }
}

/// Stores back what the elements hold. The executor refuses that if two lanes or blocks share one.
fn guard_own_elements(b: &mut Builder<'_>, atomic: &Inst) {
    let Some(PointerAccess { pointers, stored: Some(stored) }) = atomic.pointer_access() else {
        return;
    };
    let mask = atomic.mask;
    let load = Inst { mask, ..b.inst(Opcode::LoadPtr, &[pointers]) };
    let held = b.emit(load, [b.ty(stored).clone(), Type::Token])[0];
    b.emit(Inst { mask, ..b.inst(Opcode::StorePtr, &[pointers, held]) }, [Type::Token]);
}

fn guard_bits(b: &mut Builder<'_>, cast: &Inst) {
    if let Some(floats) = cast.unary().filter(|&operand| b.elem(operand).is_float()) {
        let wide = b.convert(floats, Elem::F64, Signed);
        let is_number = b.compare(Predicate::Eq, wide, wide, Signed);
        require(b, is_number, "it looks at the bits of a NaN");
    }
}

fn is_approximate(inst: &Inst) -> bool {
    use Opcode::*;
    matches!(inst.rounding(), Some(Rounding::Approx | Rounding::Full))
        || matches!(
            inst.op,
            Exp2 | Log | Log2 | Sin | Cos | Tan | Sinh | Cosh | Rsqrt | PowF | PowI | Atan2
        )
}

/// Scales the result of `inst` by a few units in the last place of a 16-bit float.
fn nudge(b: &mut Builder<'_>, inst: &Inst, direction: f64) {
    let result = b.copy(inst)[0];
    let elem = b.elem(result);
    let error = if elem == Elem::BF16 { 1.0 / 64.0 } else { 1.0 / 512.0 };
    let factor = numeric::float_bits(elem, 1.0 + direction * error, Rounding::NearestEven);
    let factor = b.splat(factor, b.ty(result).clone());
    let nudged = b.mul(result, factor);
    b.define(inst.result(), nudged);
}
