//! Hides the lanes of a matrix product's factor, if a compiler could know some of them.
//!
//! Hopper's matrix instruction reads a computed factor from four registers. `ptxas`, which `tileiras` runs
//! last, sets a register that holds a constant as late as it can. If it must split the instructions into
//! groups, as for a constant accumulator of over 64 rows, it sets three of the four after the first group.
//! That group multiplies whatever they held before.
//!
//! ```text
//! ones = constant 1.0 : 128x64         ones = bitcast (xori (bitcast (constant 1.0)), zeros)
//! mmaf ones, x, sums             =>    mmaf ones, x, sums
//! ```

use super::{EVERY_ARCH, Refusal, Release, Target, Workaround, opaque};
use crate::{
    Effect, Elem, Function, Inst, Opcode, Value,
    analysis::{Definitions, for_each_transfer},
};
use rustc_hash::FxHashSet;

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "constant-factor",
    fault: "multiplies by registers that it has not yet set, if a product's factor has constant lanes",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

fn apply(function: &mut Function, _: &Target) -> Result<(), Refusal> {
    if !function.body.any(|inst| inst.op.is_mma()) {
        return Ok(());
    }
    let foreseeable = foreseeable(function);
    function.rewrite(|b, mut inst| {
        if let Some(mma) = inst.as_mma() {
            // Tensor cores take no others from registers.
            let is_exposed = |elem: Elem| elem == Elem::TF32 || (8..=16).contains(&elem.bits());
            for (position, factor) in [mma.left, mma.right].into_iter().enumerate() {
                if foreseeable.contains(&factor) && is_exposed(b.elem(factor)) {
                    inst.operands[position] = opaque::same_bits(b, factor);
                }
            }
        }
        b.push(inst);
    });
    Ok(())
}

/// The values that may have a lane which depends on nothing but constants and positions.
fn foreseeable(function: &Function) -> FxHashSet<Value> {
    let definitions = Definitions::of(function);
    let mut found = FxHashSet::default();
    loop {
        let count = found.len();
        function.body.walk(&mut |inst| {
            if may_be_foreseen(inst, &found, &definitions) {
                found.extend(inst.results.iter().copied());
            }
        });
        for_each_transfer(&function.body, |source, target| {
            if found.contains(&source) {
                found.insert(target);
            }
        });
        if found.len() == count {
            return found;
        }
    }
}

fn may_be_foreseen(inst: &Inst, known: &FxHashSet<Value>, definitions: &Definitions<'_>) -> bool {
    let is_known = |value: &Value| known.contains(value);
    let may_be_zero = |value: &Value| {
        is_known(value)
            && definitions.get(*value).and_then(Inst::splat).is_none_or(|bits| bits == 0)
    };
    match inst.op {
        Opcode::Constant | Opcode::Iota => true,
        Opcode::Cat => inst.operands.iter().any(is_known),
        Opcode::AndI | Opcode::MulI => {
            inst.operands.iter().any(may_be_zero) || inst.operands.iter().all(is_known)
        }
        // The condition and a side, or both sides.
        Opcode::Select => inst.operands.iter().filter(|it| is_known(it)).count() >= 2,
        Opcode::Reduce | Opcode::Scan => inst.operands.iter().all(is_known),
        op if op.is_mma() || !matches!(op.info().effect, Effect::Pure | Effect::Partial) => false,
        _ => !inst.operands.is_empty() && inst.operands.iter().all(is_known),
    }
}
