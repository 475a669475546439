//! Leaves out the hint `ctas` where `tileiras` cannot share a product among several thread blocks.
//!
//! With that hint it hangs on an `mma` in a `loop`, and crashes on one beside an `insert` or a `cat`.
//! A hint is only advice, so the kernel means the same without it.
//!
//! ```text
//! hints<ctas = 2>                hints<>
//! loop { mma }           =>      loop { mma }
//! ```

use super::{EVERY_ARCH, Refusal, Release, Target, Workaround};
use crate::{Function, Inst, Opcode, passes};

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "clustered-mma",
    fault: "hangs or crashes, with `ctas` above 1, on an `mma` in a `loop` or beside `insert` or `cat`",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

fn apply(function: &mut Function, _: &Target) -> Result<(), Refusal> {
    if function.hints.iter().any(|hints| hints.ctas.is_some())
        && function.body.any(|inst| inst.op.is_mma())
        && function.body.any(cannot_be_shared)
    {
        function.hints.iter_mut().for_each(|hints| hints.ctas = None);
        // One thread block now holds all of each accumulator.
        passes::choose_worker_warps(function);
    }
    Ok(())
}

fn cannot_be_shared(inst: &Inst) -> bool {
    match inst.op {
        Opcode::Insert | Opcode::Cat => true,
        Opcode::Loop => inst.regions.iter().any(|body| body.any(|inner| inner.op.is_mma())),
        _ => false,
    }
}
