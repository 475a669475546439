//! Stores without TMA in a kernel that loads tiles through pointers.
//!
//! `tileiras` gives the TMA stores of a kernel to a warp of their own. It may move a load through
//! pointers there too, and that one warp then becomes a group of four. But it shares out registers
//! as if there were no such group. Under the hint `occupancy`, the warps that compute then wait
//! for ever, in `setmaxnreg`, for more registers than the block has. It can also crash on the move.
//!
//! Which loads it moves depends on their sizes, so any that is not of a scalar counts.
//!
//! ```text
//! tile = load pointers            tile = load pointers
//! store view[i], tile       =>    store view[i], tile, no TMA
//! ```

use super::{EVERY_ARCH, Refusal, Release, Target, Workaround, without_tma::take_tma_from};
use crate::{Function, Inst, Opcode};

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "store-warps",
    fault: "hangs or crashes when it gives a load through pointers to the warp of a TMA store",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

fn apply(function: &mut Function, target: &Target) -> Result<(), Refusal> {
    if function.body.any(|inst| reads_tile_through_pointers(function, inst)) {
        take_tma_from(function, target.arch, |inst| {
            matches!(inst.op, Opcode::StoreView | Opcode::AtomicView)
        });
    }
    Ok(())
}

/// An atomic update counts, since it gives what was there before.
fn reads_tile_through_pointers(function: &Function, inst: &Inst) -> bool {
    let pointers = inst.pointer_access().and_then(|access| function.ty(access.pointers).as_tile());
    inst.op != Opcode::StorePtr && pointers.is_some_and(|tile| !tile.shape.is_empty())
}
