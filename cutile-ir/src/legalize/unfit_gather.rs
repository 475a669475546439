//! Keeps TMA away from a gather view whose rows it cannot copy.
//!
//! `tileiras` gathers with one TMA copy for each row. Unlike with other views, it does not first make
//! sure that the tensor [suits that](super::tma_fit): given a stride of 3 along the rows, it reads
//! neighbouring elements.
//!
//! ```text
//! load view[rows, column] of strides [?, 3]    =>    the same, with no TMA
//! ```

use super::{EVERY_ARCH, Refusal, Release, Target, Workaround, tma_fit::fits_tma};
use crate::{Function, Opcode, analysis::Definitions, passes};
use rustc_hash::FxHashSet;

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "unfit-gather",
    fault: "reads a gather view through TMA even if its rows are not contiguous",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

fn apply(function: &mut Function, target: &Target) -> Result<(), Refusal> {
    if !function.body.any(|inst| inst.op == Opcode::MakeGatherScatter) {
        return Ok(());
    }
    let definitions = Definitions::of(function);
    let mut unfit = FxHashSet::default();
    function.body.walk(&mut |inst| {
        let maker = inst.view_access().and_then(|access| definitions.get(access.view));
        if maker.is_some_and(|maker| maker.op == Opcode::MakeGatherScatter)
            && !fits_tma(function, &definitions, inst)
        {
            unfit.insert(inst.result());
        }
    });
    passes::forbid_tma(function, target.arch, |_, inst| unfit.contains(&inst.result()));
    Ok(())
}
