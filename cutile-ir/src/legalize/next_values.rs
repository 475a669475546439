//! Finds and hides what a loop passes to its next iteration. This is no workaround itself.
//!
//! Both functions deal in pairs `(own, next)`: a carried value, and what a `continue` gives it.

use super::opaque::first_of;
use crate::{Block, Builder, Function, LoopParts, Opcode, Type, Value};
use rustc_hash::FxHashSet;

/// The pairs of each `continue` of a loop.
pub(super) fn next_values(repeated: LoopParts<'_>) -> Vec<(Value, Value)> {
    let mut pairs = Vec::new();
    let mut pending = vec![repeated.body];
    while let Some(block) = pending.pop() {
        for inst in &block.insts {
            match inst.op {
                Opcode::If => pending.extend(&inst.regions),
                Opcode::Continue => pairs.extend(repeated.carried.iter().copied().zip(inst.uses())),
                _ => {}
            }
        }
    }
    pairs
}

/// For each of `pairs` that is not of tokens, puts before the `continue` a choice that `tileiras` cannot decide.
pub(super) fn hide_next_values(function: &mut Function, pairs: &FxHashSet<(Value, Value)>) {
    if pairs.is_empty() {
        return;
    }
    function.rewrite(|b, mut inst| {
        if let Some(carried) = inst.as_loop().map(|repeated| repeated.carried.to_vec()) {
            hide_in(b, &mut inst.regions[0], &carried, pairs);
        }
        b.push(inst);
    });
}

/// `block` is the body of the loop that has these `carried` values, or a branch in it.
fn hide_in(
    b: &mut Builder<'_>,
    block: &mut Block,
    carried: &[Value],
    pairs: &FxHashSet<(Value, Value)>,
) {
    b.rewrite_list(&mut block.insts, |b, mut inst| {
        match inst.op {
            Opcode::If => inst.regions.iter_mut().for_each(|arm| hide_in(b, arm, carried, pairs)),
            Opcode::Continue => {
                for (next, &own) in inst.operands.iter_mut().zip(carried) {
                    if pairs.contains(&(own, *next)) && *b.ty(own) != Type::Token {
                        *next = first_of(b, *next, own);
                    }
                }
            }
            _ => {}
        }
        b.push(inst);
    });
}
