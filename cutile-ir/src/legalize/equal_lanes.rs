//! Hides from `tileiras` that lanes of an integer op are equal, where a `reshape` may have laid them out.
//!
//! `tileiras` works out which lanes of a tile of integers are equal: those along a broadcast axis, say,
//! or runs of `iota < 64`. A thread then computes only one of them in a `cmpi`, an `addi` or an `andi`.
//! To find the others, it takes the thread's registers to run through one axis before the next. But
//! when a product, or a tile in column-major order, is reshaped, they may alternate between two axes.
//! Some rows then get the results of other rows.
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

use super::{EVERY_ARCH, Refusal, Release, Target, Workaround, opaque};
use crate::{
    Builder, Elem, Function, Inst, Opcode, Payload, Rule,
    Signedness::Unsigned,
    Value,
    analysis::{Web, Webs},
};
use rustc_hash::{FxHashMap, FxHashSet};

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
    let mut reshaped = FxHashSet::<Web>::default();
    function.body.walk(&mut |inst| {
        reshaped.extend(webs.of_op(inst).filter(|_| function.splits_or_merges_axes(inst)));
    });

    let mut known = Known { function, equal: FxHashMap::default() };
    let mut exposed = FxHashMap::default();
    function.body.walk(&mut |inst| {
        let mut equal = known.of_results(inst);
        if equal == Equal::Some
            && may_skip_lanes(function, inst)
            && webs.of_op(inst).is_some_and(|web| reshaped.contains(&web))
        {
            exposed.extend(known.operand_to_hide(inst).map(|operand| (inst.result(), operand)));
            equal = Equal::None;
        }
        known.equal.extend(inst.results.iter().map(|&result| (result, equal)));
    });
    exposed
}

/// Whether `inst` combines integers lane by lane, in a tile that has two axes to mix up.
fn may_skip_lanes(function: &Function, inst: &Inst) -> bool {
    let combines_integers =
        inst.op.info().rule == Rule::Int(2) || matches!(inst.op, Opcode::CmpI | Opcode::Offset);
    combines_integers && function.shape(inst.result()).iter().filter(|&&n| n > 1).count() > 1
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
            (Broadcast, _) => of_operands.min(Equal::Some),
            // The lanes of an `iota` differ, but comparing or dividing it gives equal ones.
            (Constant | Iota | Cat | Insert | Pack | Unpack | If | For | Loop, _) => Equal::Some,
            _ => of_operands,
        }
    }

    /// The offsets of an `offset`. Else the first operand with some equal lanes, which spares a constant divisor.
    fn operand_to_hide(&self, inst: &Inst) -> Option<Value> {
        if inst.op == Opcode::Offset {
            return inst.uses().last();
        }
        inst.uses().find(|&used| self.of(used) == Equal::Some)
    }
}

/// The same integers, of which no two are known to be equal.
fn hide(b: &mut Builder<'_>, tile: Value) -> Value {
    let shape = b.shape(tile);
    let never = opaque::never(b);
    let zero = b.convert(never, Elem::I32, Unsigned);
    let mask = b.spread(zero, &shape);
    let line = b.iota(Elem::I32, shape.iter().product());
    let numbers = b.reshape(line, &shape);
    let zeros = b.and(numbers, mask);
    let zeros = b.convert(zeros, b.elem(tile), Unsigned);
    b.xor(tile, zeros)
}
