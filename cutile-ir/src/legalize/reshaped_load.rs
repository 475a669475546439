//! Loads without TMA a tile whose axes are then split or merged.
//!
//! `tileiras` may cut a chain of ops into halves, and with it the TMA load that the chain begins with. If a
//! `reshape` follows that load, each half may still wait for the bytes of the whole tile, and so for ever.
//!
//! ```text
//! x = load view[i] : 256x16           x = load view[i] : 256x16, no TMA
//! y = reshape x : 16x4x64       =>    y = reshape x : 16x4x64
//! ```

use super::{Refusal, Release, Target, Workaround};
use crate::{Arch, Function, Inst, Opcode, analysis::Definitions, passes};

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "reshaped-load",
    fault: "waits for ever for a TMA load whose tile is reshaped",
    archs: Arch(90)..=Arch(u16::MAX),
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

fn apply(function: &mut Function, target: &Target) -> Result<(), Refusal> {
    let mut reshaped = Vec::new();
    function.body.walk(&mut |inst| {
        if inst.op == Opcode::Reshape && function.splits_or_merges_axes(inst) {
            reshaped.extend(inst.unary());
        }
    });
    if reshaped.is_empty() {
        return Ok(());
    }
    let sources = Definitions::of(function).sources(reshaped);
    let is_reshaped_load =
        |_: &Function, inst: &Inst| inst.op == Opcode::LoadView && sources.contains(&inst.result());
    passes::forbid_tma(function, target.arch, is_reshaped_load);
    Ok(())
}
