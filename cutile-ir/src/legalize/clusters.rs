//! Leaves out the hint `ctas`, unless the kernel is a plain product of matrices.
//!
//! With that hint `tileiras` cuts each tile among several thread blocks, and copies one that is too small.
//! It moves lanes between them only for an `mma`. A reduction then misses the lanes of the other thread
//! blocks, `insert` and `cat` crash it, and an `mma` in a `loop` hangs. Each copy also makes its own
//! atomic updates, and nothing orders one thread block's store after another's load.
//!
//! A hint is only advice, so the kernel means the same without it.
//!
//! ```text
//! hints<ctas = 2>                hints<>
//! mma; reduce            =>      mma; reduce
//! ```

use super::{EVERY_ARCH, Refusal, Release, Target, Workaround};
use crate::{Effect, Function, Inst, Opcode, Rule, passes};

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "clusters",
    fault: "gives wrong values, hangs or crashes, with `ctas` above 1, on all but plain products",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

fn apply(function: &mut Function, _: &Target) -> Result<(), Refusal> {
    if function.hints.iter().any(|hints| hints.ctas.is_some()) && !is_plain_product(function) {
        function.hints.iter_mut().for_each(|hints| hints.ctas = None);
        // One thread block now holds all of each accumulator.
        passes::choose_worker_warps(function);
    }
    Ok(())
}

fn is_plain_product(function: &Function) -> bool {
    let mut loaded = Vec::new();
    let mut stored = Vec::new();
    function.body.walk(&mut |inst| match inst.op.info().effect {
        Effect::Read => loaded.push(inst.attrs.notes.space),
        Effect::Write => stored.push(inst.attrs.notes.space),
        _ => {}
    });
    function.body.any(|inst| inst.op.is_mma())
        && !function.body.any(|inst| !can_be_shared(function, inst))
        && !loaded.iter().any(|space| space.is_none() || stored.contains(space))
}

/// Whether an op, other than a product, needs no lane but those that its thread block has or loads.
fn can_be_shared(function: &Function, inst: &Inst) -> bool {
    use Opcode::*;
    match inst.op {
        MmaF | MmaI | MmaScaled | LoadView | StoreView | For | If | Continue | Yield | Return => {
            true
        }
        Constant | Iota | Broadcast | Permute | Select | CmpF | CmpI | PowI | Assume | Offset => {
            true
        }
        BlockId | BlockCount | MakeTensor | MakePartition | MakeToken | JoinTokens => true,
        Reshape => !function.splits_or_merges_axes(inst),
        LoadPtr => {
            inst.attrs.order.is_none()
                && inst.results.iter().all(|&it| function.shape(it).is_empty())
        }
        op => op.info().rule != Rule::Special,
    }
}
