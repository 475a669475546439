//! Loads `tf32` plainly where TMA may not be able to.
//!
//! For a tile that does not [suit TMA](super::tma_fit), `tileiras` falls back on the asynchronous
//! copies of older GPUs, and so [crashes as it does on those](super::tf32_async_copy).
//!
//! ```text
//! load view[k] of 64x2 tf32    =>    load view[k] of 64x2 tf32, no TMA
//! ```

use super::{Refusal, Release, Target, Workaround, tma_fit::fits_tma};
use crate::{Arch, Elem, Function, Inst, Opcode, analysis::Definitions, passes};
use rustc_hash::FxHashSet;

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "unfit-tf32",
    fault: "crashes on a loop that loads, for an `mma`, tiles of `tf32` that TMA cannot copy",
    archs: Arch(90)..=Arch(u16::MAX),
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

fn apply(function: &mut Function, target: &Target) -> Result<(), Refusal> {
    let loads_tf32 = |inst: &Inst| {
        inst.op == Opcode::LoadView && function.ty(inst.result()).elem() == Some(Elem::TF32)
    };
    if !function.body.any(loads_tf32) {
        return Ok(());
    }
    let definitions = Definitions::of(function);
    let mut unfit = FxHashSet::default();
    function.body.walk(&mut |inst| {
        if loads_tf32(inst) && !fits_tma(function, &definitions, inst) {
            unfit.insert(inst.result());
        }
    });
    passes::forbid_tma(function, target.arch, |_, inst| unfit.contains(&inst.result()));
    Ok(())
}
