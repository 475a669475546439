//! Hides from `tileiras` that lanes of an integer op are equal, where a `reshape` may have laid them out.
//!
//! `tileiras` works out which lanes of a tile of integers are equal: those along a broadcast axis, say,
//! or runs of `iota < 64`. A thread then computes only one of them in a `cmpi`, an `addi` or an `andi`.
//! To find the others, it takes the thread's registers to run through one axis before the next. But
//! when a product, or a tile in column-major order, is reshaped, they may alternate between two axes.
//! Some rows then get the results of other rows. If the two axes were merged into one, its lanes lie out of
//! order in the same way.
//!
//! So in a [web](crate::analysis::Webs) with such a `reshape`, we mix into one operand zeros that might
//! all differ, for all that the compiler knows. What is computed from the result needs no more care.
//!
//! ```text
//! rows = broadcast column : 32x32        rows = broadcast column : 32x32
//!                                        zeros = andi (reshape iota), (block_id == block_count)
//! mask = cmpi rows, limit           =>   mask = cmpi (xori rows, zeros), limit
//! select mask, (reshape product), ..     select mask, (reshape product), ..
//! ```

use super::{
    EVERY_ARCH, Refusal, Release, Target, Workaround,
    layouts::{long_axes, may_reorder_registers},
    opaque,
};
use crate::{
    Builder, Elem, Function, Inst, Opcode, Payload, Predicate, Rule, Signedness::Unsigned, Value,
    analysis::Webs,
};
use rustc_hash::FxHashMap;

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "equal-lanes",
    fault: "gives rows the results of other rows, in integer ops on a broadcast beside a `reshape`",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

/// Which lanes of a tile the compiler may know to be equal. A lanewise op has the greatest of its operands'.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Equal {
    /// All, so it does not matter which of them a thread computes.
    All,
    /// None yet, but it knows how they count up, as in an `iota`. Comparing or dividing them gives equal ones.
    Counting,
    Some,
    None,
}

fn apply(function: &mut Function, _: &Target) -> Result<(), Refusal> {
    if !function.body.any(|inst| function.splits_or_merges_axes(inst)) {
        return Ok(());
    }
    let exposed = exposed_operands(function);
    function.rewrite(|b, mut inst| {
        if let Some(&operand) = inst.results.first().and_then(|result| exposed.get(result)) {
            let hidden = hide(b, operand);
            inst.uses_mut().filter(|used| **used == operand).for_each(|used| *used = hidden);
        }
        b.push(inst);
    });
    Ok(())
}

/// The operand to hide in each op that may meet the fault, by the op's result.
fn exposed_operands(function: &Function) -> FxHashMap<Value, Value> {
    let webs = Webs::of(function);
    let reshaped = webs.with_op(function, |inst| function.splits_or_merges_axes(inst));
    let reordered = webs.with_op(function, |inst| may_reorder_registers(function, inst));
    // The lanes of a line are in order unless they were not before its axes were merged.
    let may_be_mixed_up = |inst: &Inst| {
        let has_two_axes = long_axes(function.shape(inst.result())) > 1;
        let web = webs.of_op(inst);
        web.is_some_and(|web| reshaped.contains(&web) && (has_two_axes || reordered.contains(&web)))
    };

    let mut known = Known { function, equal: FxHashMap::default() };
    let mut exposed = FxHashMap::default();
    function.body.walk(&mut |inst| {
        let mut equal = known.of_results(inst);
        if may_skip_lanes(function, inst, equal) && may_be_mixed_up(inst) {
            exposed.extend(known.operand_to_hide(inst).map(|operand| (inst.result(), operand)));
            equal = Equal::None;
        }
        known.equal.extend(inst.results.iter().map(|&result| (result, equal)));
    });
    exposed
}

/// Whether `inst` combines integers lane by lane, and the compiler may know some of its results to be equal.
fn may_skip_lanes(function: &Function, inst: &Inst, operands: Equal) -> bool {
    let combines_integers =
        inst.op.info().rule == Rule::Int(2) || matches!(inst.op, Opcode::CmpI | Opcode::Offset);
    combines_integers
        && match operands {
            Equal::All | Equal::None => false,
            Equal::Counting => long_axes(function.shape(inst.result())) > 1 || !makes_no_runs(inst),
            Equal::Some => true,
        }
}

/// Whether `inst` makes no runs of equal lanes out of a line that counts up. Hiding its operand would cost
/// the vectors of an access, or a mask that is known for each register.
fn makes_no_runs(inst: &Inst) -> bool {
    matches!(inst.op, Opcode::AddI | Opcode::SubI | Opcode::MulI | Opcode::Offset)
        || matches!(inst.attrs.predicate, Some(Predicate::Eq | Predicate::Ne))
}

/// What the compiler may know of the values that have been visited.
struct Known<'f> {
    function: &'f Function,
    equal: FxHashMap<Value, Equal>,
}

impl Known<'_> {
    /// A carried value may be anything.
    fn of(&self, value: Value) -> Equal {
        if self.function.shape(value).iter().all(|&extent| extent == 1) {
            return Equal::All;
        }
        self.equal.get(&value).copied().unwrap_or(Equal::Some)
    }

    fn of_results(&self, inst: &Inst) -> Equal {
        use Opcode::*;
        let of_operands = inst.uses().map(|used| self.of(used)).max().unwrap_or(Equal::All);
        match (inst.op, &inst.attrs.payload) {
            (Constant, Payload::Constant(lanes)) if lanes.len() == 1 => Equal::All,
            (LoadView | MmaF | MmaI | MmaScaled | AtomicCas | AtomicRmw, _) => Equal::None,
            (Iota, _) => Equal::Counting,
            (Broadcast, _) if of_operands == Equal::All => Equal::All,
            (Broadcast | Constant | Cat | Insert | Pack | Unpack | If | For | Loop, _) => {
                Equal::Some
            }
            _ => of_operands,
        }
    }

    /// The offsets of an `offset`. Else the first operand with some equal lanes, which spares a constant divisor.
    fn operand_to_hide(&self, inst: &Inst) -> Option<Value> {
        if inst.op == Opcode::Offset {
            return inst.uses().last();
        }
        inst.uses().find(|&used| matches!(self.of(used), Equal::Counting | Equal::Some))
    }
}

/// The same integers, of which no two are known to be equal.
fn hide(b: &mut Builder<'_>, tile: Value) -> Value {
    let shape = b.shape(tile);
    let mask = opaque::zeros(b, Elem::I32, &shape);
    let line = b.iota(Elem::I32, shape.iter().product());
    let numbers = b.reshape(line, &shape);
    let zeros = b.and(numbers, mask);
    let zeros = b.convert(zeros, b.elem(tile), Unsigned);
    b.xor(tile, zeros)
}
