//! Makes the two sides of a branch end differently, if they rearrange lanes and then end in the same op.
//!
//! `tileiras` moves such an op behind the branch, and goes on with the ops before it. It takes two that
//! rearrange a thread's registers for the same, though they pick other lanes. One side then computes with
//! lanes that the other has picked. A `select` that it cannot decide, at the end of one side, prevents the move.
//!
//! ```text
//! if .. { yield a[0] + a[1] }      =>    if .. { yield select(never, zeros, a[0] + a[1]) }
//! else { yield b[0] + b[1] }             else { yield b[0] + b[1] }
//! ```

use super::{
    EVERY_ARCH, Refusal, Release, Target, Workaround, layouts::lanes, opaque::selected,
    yields::replace_yielded,
};
use crate::{Block, Function, Inst, Opcode, Value};

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "twin-sides",
    fault: "gives one side of a branch the lanes of the other, if both end in the same op",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

fn apply(function: &mut Function, _: &Target) -> Result<(), Refusal> {
    function.rewrite_op(Opcode::If, |b, mut branch| {
        let exposed = exposed_results(b.function(), &branch);
        replace_yielded(b, &mut branch.regions[0], |b, position, tile| {
            if exposed.contains(&position) { selected(b, tile) } else { tile }
        });
        b.push(branch);
    });
    Ok(())
}

/// The positions of the results that both sides compute with the same op.
fn exposed_results(function: &Function, branch: &Inst) -> Vec<usize> {
    let sides = &branch.regions;
    let rearranges = |inst: &Inst| rearranges_lanes(function, inst);
    if branch.results.is_empty() || !sides.iter().any(|side| side.any(rearranges)) {
        return Vec::new();
    }
    let ends_alike = |&position: &usize| {
        let [then, otherwise] = [0, 1].map(|side| last_op(&sides[side], position));
        lanes(function.shape(branch.results[position])) > 1 && then.is_some() && then == otherwise
    };
    (0..branch.results.len()).filter(ends_alike).collect()
}

/// The last op of `side` that computes the tile which it yields at `position`. Moving lanes does not count.
fn last_op(side: &Block, position: usize) -> Option<Opcode> {
    let end = side.insts.last().filter(|end| end.op == Opcode::Yield)?;
    let maker = |tile: Value| side.insts.iter().find(|inst| inst.results.contains(&tile));
    let mut inst = maker(end.operands[position])?;
    while moves_lanes(inst.op) {
        inst = maker(inst.uses().next()?)?;
    }
    let reads_no_tile = matches!(inst.op, Opcode::Constant | Opcode::Iota | Opcode::LoadView);
    (!reads_no_tile).then_some(inst.op)
}

fn moves_lanes(op: Opcode) -> bool {
    use Opcode::*;
    matches!(op, Reshape | Permute | Broadcast | Extract | Cat)
}

/// Whether `inst` may pick from, or reorder, the registers of a thread.
fn rearranges_lanes(function: &Function, inst: &Inst) -> bool {
    let has_lanes = inst.uses().next().is_some_and(|tile| lanes(function.shape(tile)) > 1);
    match inst.op {
        Opcode::Reshape => function.splits_or_merges_axes(inst),
        op => has_lanes && moves_lanes(op),
    }
}
