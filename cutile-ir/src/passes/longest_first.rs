//! Reverses the order of the blocks where later ones have more work, as in causal attention.
//!
//! A GPU starts blocks in the order of their numbers. If the last are the longest, most of it is idle while
//! they end. So each block takes the place of its mirror image in the grid:
//!
//! ```text
//! i = block id                      i = number of blocks - 1 - block id
//! for k in 0..i + 1 { mma }    =>   for k in 0..i + 1 { mma }
//! ```
//!
//! No order of blocks is promised. But a kernel with atomics may wait for an earlier block, and the order of
//! printed lines shows, so those keep theirs.

use crate::{Function, Inst, Opcode, Value};
use rustc_hash::FxHashSet;

pub(super) fn reverse_blocks(function: &mut Function) {
    if !later_blocks_take_longer(function) || function.body.any(shows_order) {
        return;
    }
    function.rewrite_op(Opcode::BlockId, |b, inst| {
        let ids = b.copy(&inst);
        let counts = b.emit(b.inst(Opcode::BlockCount, &[]), b.types_of(&ids));
        for ((&result, id), count) in inst.results.iter().zip(ids).zip(counts) {
            let one = b.number_like(1, count);
            let last = b.sub(count, one);
            let mirrored = b.sub(last, id);
            b.define(result, mirrored);
        }
    });
}

/// Whether the kernel prints, or has an atomic of the user's. Those that report a failed check are on the
/// record, which is no tensor and so has no space.
fn shows_order(inst: &Inst) -> bool {
    inst.op == Opcode::Print || (inst.attrs.order.is_some() && inst.attrs.notes.space.is_some())
}

/// Whether some loop with a product has an end that rises with the block's number, and a start that does not.
fn later_blocks_take_longer(function: &Function) -> bool {
    if !function.body.any(|inst| inst.op.is_mma()) {
        return false;
    }
    let mut rising = FxHashSet::<Value>::default();
    let mut found = false;
    function.body.walk(&mut |inst| {
        use Opcode::*;
        let rises = match inst.op {
            BlockId => true,
            AddI | MulI | MinI | MaxI | ExtI | TruncI | Assume => {
                inst.uses().any(|used| rising.contains(&used))
            }
            SubI | DivI | RemI | ShlI | ShrI => {
                inst.binary().is_some_and(|[left, _]| rising.contains(&left))
            }
            _ => false,
        };
        if rises {
            rising.extend(&inst.results);
        }
        found |= inst.as_for().is_some_and(|counted| {
            rising.contains(&counted.bounds.end)
                && !rising.contains(&counted.bounds.start)
                && counted.body.any(|inner| inner.op.is_mma())
        });
    });
    found
}
