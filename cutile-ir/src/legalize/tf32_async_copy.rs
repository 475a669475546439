//! Loads `tf32` plainly on GPUs that have no TMA.
//!
//! There `tileiras` puts asynchronous copies in TMA's place, and crashes on those of `tf32` that a
//! loop feeds to an `mma`. The hint `allow_tma = false` turns them off too.
//!
//! ```text
//! load view[k] of tf32    =>    load view[k] of tf32, no TMA
//! ```

use super::{Refusal, Release, Target, Workaround};
use crate::{Arch, Elem, Function, Opcode, passes};

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "tf32-async-copy",
    fault: "crashes on a loop that loads `tf32` for an `mma`",
    archs: Arch(0)..=Arch(89),
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

fn apply(function: &mut Function, target: &Target) -> Result<(), Refusal> {
    passes::avoid_tma(function, target.arch, |function, inst| {
        inst.op == Opcode::LoadView && function.ty(inst.result()).elem() == Some(Elem::TF32)
    });
    Ok(())
}
