//! Promises that an access is in bounds only along axes that no `permute` near it can confuse.
//!
//! `tileiras` folds a `permute` into the load before it, or the store after it. It reorders the view's
//! axes, but not the promises of `in_bounds`. A promise about a whole axis then lands on a ragged one,
//! and the kernel reads or writes past the tensor's edge.
//!
//! ```text
//! x = load_view_tko view, i, j in_bounds<1>    =>    x = load_view_tko view, i, j
//! y = permute x [1, 0]                               y = permute x [1, 0]
//! ```
//!
//! It first removes other ops, so any `permute` in the tile's [web](crate::analysis::Webs) counts.
//! Promises stay along the axes that none moves, and where all the axes that they move have one.

use super::{EVERY_ARCH, Refusal, Release, Target, Workaround};
use crate::{Function, Opcode, Payload, analysis::Webs};
use rustc_hash::FxHashMap;

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "permuted-bounds",
    fault: "reads or writes past the edge of a ragged tensor whose tile is permuted",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

fn apply(function: &mut Function, _: &Target) -> Result<(), Refusal> {
    if !function.body.any(|inst| inst.op == Opcode::Permute) {
        return Ok(());
    }
    let webs = Webs::of(function);
    // For each web and rank, the axes that a permutation moves, as bits.
    let mut moved = FxHashMap::<_, u32>::default();
    function.body.walk(&mut |inst| {
        if let Payload::Permutation(axes) = &inst.attrs.payload {
            let bits = (0..).zip(axes).filter(|(to, from)| to != *from).map(|(axis, _)| 1 << axis);
            *moved.entry((webs.of_op(inst), axes.len())).or_default() |= bits.sum::<u32>();
        }
    });
    function.body.walk_mut(&mut |inst| {
        let rank = inst.view_access().map(|access| access.index.len());
        if let Some(&moved) = rank.and_then(|rank| moved.get(&(webs.of_op(inst), rank)))
            && inst.attrs.in_bounds & moved != moved
        {
            inst.attrs.in_bounds &= !moved;
        }
    });
    Ok(())
}
