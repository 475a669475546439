//! Lets a kernel start while the kernels before it finish, which NVIDIA calls *dependent launch*.
//!
//! A block *releases* the next kernel, which starts once all blocks have. That kernel must then *wait*,
//! until its predecessors have ended, before it writes anything or reads what they write. What they do
//! not write it can load *early*, and that is the gain: the weights arrive while the GPU would be idle.
//!
//! Only a launch knows what its predecessors write. So the code has a place to wait in front of each of
//! its first loads, and one more parameter, the *control word*, says which of them to use:
//!
//! ```text
//!                            if control & 1 { release }
//! x = load vector            if control & 4 { wait }
//! w = load matrix      =>    w = load matrix
//! store sum(w * x)           if control & 2 { wait }
//!                            x = load vector
//!                            store sum(w * x)
//! ```
//!
//! With a control word of 0 the kernel does what it did before. `hoist.rs` moves the largest loads to the
//! front, and `waits.rs` adds the waits. This runs after legalization, so that the workarounds, and with
//! them the arithmetic, are the same with it as without.

mod hoist;
mod waits;

use crate::{
    Arch, Effect, ForLoop, Function, Inst, Opcode,
    analysis::{Ranges, may_jump},
    legalize::Target,
    passes::{self, BrokenIr},
};

/// The bit of the control word that releases the next kernel.
pub const RELEASE: u32 = 1;
/// The bit that waits after all the early loads.
const WAIT_LAST: u32 = 1 << 1;

/// The bit that waits before the first load of the space at `position` among the early ones.
const fn wait_before(position: usize) -> u32 {
    WAIT_LAST << (position + 1)
}

/// Past this many parameters, there may be no room for the control word.
const MOST_PARAMETERS: usize = 1024;

/// The [spaces](crate::Notes::space) that a kernel can load before it waits, in the order of their loads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EarlyLoads(pub Vec<u32>);

impl EarlyLoads {
    /// The control word for a launch whose predecessors may still be running. It waits as late as it
    /// can, given the spaces that those write.
    #[inline]
    pub fn control(&self, is_written: impl Fn(u32) -> bool) -> u32 {
        RELEASE | self.0.iter().position(|&space| is_written(space)).map_or(WAIT_LAST, wait_before)
    }
}

/// Whether `target` has dependent launch, and a function that has been [specialized](passes::specialize)
/// touches only memory that its launch knows of. A raw pointer may write anywhere.
pub fn is_possible(function: &Function, target: &Target) -> bool {
    let has_the_ops = target.release.is_some_and(|it| (it.major, it.minor) >= (13, 4));
    let is_raw = |inst: &Inst| takes_token(inst) && inst.attrs.notes.space.is_none();
    target.arch >= Arch(90) && has_the_ops && !function.body.any(is_raw)
}

/// Gives a legalized function its control word, as its last parameter, or leaves it as it is.
///
/// One that may use TMA is left: `tileiras` writes its descriptors to a workspace that launches share,
/// and no token orders that. So is one that runs in clusters.
pub fn add_control(function: &mut Function) -> Result<Option<EarlyLoads>, BrokenIr> {
    let has_hidden_memory = |inst: &Inst| {
        passes::allows_tma(inst)
            || matches!(inst.op, Opcode::AtomicView | Opcode::Alloca | Opcode::GetGlobal)
    };
    if function.body.any(has_hidden_memory)
        || function.hints.iter().any(|hints| hints.ctas.is_some_and(|ctas| ctas > 1))
        || function.body.args.len() > MOST_PARAMETERS
    {
        return Ok(None);
    }
    let ranges = Ranges::of(function);
    hoist::largest_loads(function, &ranges);
    let early = waits::add(function, &ranges);
    passes::verify_in_debug_builds("dependent-launch", function)?;
    Ok(Some(early))
}

/// Whether `inst` is an access to memory, or a print.
fn takes_token(inst: &Inst) -> bool {
    matches!(inst.op.info().effect, Effect::Read | Effect::Write)
}

/// Calls `visit` with `inst`, and with all that is in its regions.
fn walk<'a>(inst: &'a Inst, visit: &mut dyn FnMut(&'a Inst)) {
    visit(inst);
    inst.regions.iter().for_each(|region| region.walk(visit));
}

/// The loads of `inst`, if it does nothing else but compute, and control then goes on to the next
/// instruction. Only such code may come before the wait.
fn plain_loads(inst: &Inst) -> Option<Vec<&Inst>> {
    let mut loads = Vec::new();
    let mut is_plain = inst.op.info().effect != Effect::Terminator && !may_jump(inst);
    walk(inst, &mut |inner| match inner.op.info().effect {
        Effect::Read if inner.attrs.order.is_none() && inner.attrs.notes.space.is_some() => {
            loads.push(inner);
        }
        Effect::Read | Effect::Write | Effect::Pinned => is_plain = false,
        Effect::Pure | Effect::Partial | Effect::Regions | Effect::Terminator => {}
    });
    is_plain.then_some(loads)
}

/// The elements that a load gives.
fn lanes(function: &Function, load: &Inst) -> u64 {
    function.ty(load.result()).as_tile().map_or(1, |tile| tile.elements())
}

/// Whether `inst` is a `for` that runs once at most, and only loads and computes, with tiles of more than
/// one size. That is the product of a matrix and a vector, where one tile spans a row.
///
/// A longer loop gets no wait inside it: `tileiras` overlaps its iterations, and would do that less well.
fn is_mixed_loop(function: &Function, ranges: &Ranges, inst: &Inst) -> bool {
    let Some(ForLoop { bounds, .. }) = inst.as_for() else { return false };
    let runs_once = (ranges.get(bounds.start).zip(ranges.get(bounds.end)))
        .is_some_and(|(start, end)| start.min >= 0 && end.min >= 0 && end.max - start.min <= 1);
    let differ = |pair: &[&Inst]| lanes(function, pair[0]) != lanes(function, pair[1]);
    runs_once && plain_loads(inst).is_some_and(|loads| loads.windows(2).any(differ))
}

/// Whether `inst` is an `if` that either leaves the kernel or does nothing, as a check is.
fn is_exit(inst: &Inst) -> bool {
    inst.as_branch().is_some_and(|branch| {
        branch.then.insts.last().is_some_and(|last| last.op == Opcode::Return)
            && matches!(&branch.otherwise.insts[..], [only] if only.op == Opcode::Yield)
    })
}
