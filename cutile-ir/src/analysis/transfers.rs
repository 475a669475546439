//! Finds where control flow passes one value on as another.
//!
//! The IR is structured, so it has no phi instructions. A terminator passes its operands to the
//! results of the op that it leaves, or to the values that a loop carries:
//!
//! ```text
//! last = for .. carrying so_far = first {      first → so_far, first → last
//!     next = if .. { yield a }                 a → next
//!            else { yield so_far }             so_far → next
//!     continue next                            next → so_far, next → last
//! }
//! ```
//!
//! What an iteration of a `for` begins with is also what the loop gives if its count has run out.
//! A `loop` gives only what a `break` passes.

use crate::{Block, Inst, Opcode, Value};

/// Calls `visit` with the source and the target of each transfer in `body`, in source order.
pub(crate) fn for_each_transfer(body: &Block, mut visit: impl FnMut(Value, Value)) {
    let mut pass = |sources: &[Value], targets: &[Value]| {
        sources.iter().zip(targets).for_each(|(&source, &target)| visit(source, target));
    };
    walk(body, None, None, &mut pass);
}

fn walk(
    block: &Block,
    parent: Option<&Inst>,
    innermost_loop: Option<&Inst>,
    pass: &mut impl FnMut(&[Value], &[Value]),
) {
    for inst in &block.insts {
        match (inst.op, parent, innermost_loop) {
            (Opcode::Yield, Some(owner), _) | (Opcode::Break, _, Some(owner)) => {
                pass(&inst.operands, &owner.results);
            }
            (Opcode::Continue, _, Some(owner)) => begin_iteration(owner, &inst.operands, pass),
            _ => {}
        }
        let mut inner_loop = innermost_loop;
        if let Some(parts) = inst.as_loop() {
            begin_iteration(inst, parts.initial, pass);
            inner_loop = Some(inst);
        }
        for region in &inst.regions {
            walk(region, Some(inst), inner_loop, pass);
        }
    }
}

/// Passes `values` to the top of the loop `owner`.
fn begin_iteration(owner: &Inst, values: &[Value], pass: &mut impl FnMut(&[Value], &[Value])) {
    pass(values, owner.as_loop().map_or(&[], |parts| parts.carried));
    if owner.op == Opcode::For {
        pass(values, &owner.results);
    }
}
