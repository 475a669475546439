//! Chooses the hints that the user left out, where `tileiras`'s own choice is slow.
//!
//! TMA, the tensor memory accelerator, copies tiles through shared memory. That only pays where
//! tensor cores read the tile from there. And the four warps that a thread block has by default run
//! out of registers for a large accumulator.
//!
//! ```text
//! load view[i]    =>    load view[i] hints<allow_tma = false>     in a kernel with no `mma`
//! entry           =>    entry hints<worker_warps = 8>             with an `mma` of 128 x 256
//! ```

use super::{Specialization, interior};
use crate::{AccessHints, Arch, EntryHints, Function, Inst, Opcode, Payload};
use rustc_hash::FxHashSet;

/// With this many accumulator elements in a thread block, four warps run out of registers.
const LARGE_ACCUMULATOR: u64 = 128 * 256;

/// Gives the function the launch's hints, and fills in those that are missing.
pub(super) fn choose(function: &mut Function, launch: &Specialization<'_>) {
    function.hints = vec![launch.hints];
    choose_worker_warps(function);

    let multiplies = function.body.any(|inst| inst.op.is_mma());
    function.body.walk_mut(&mut |inst| {
        let mut hints = access_hints(inst);
        if !multiplies && may_use_tma(inst) {
            hints.allow_tma = Some(false);
        }
        set_access_hints(inst, hints, launch.hints.arch);
    });
}

/// Asks for eight warps where four would spill, and drops each set of hints that says nothing.
pub(crate) fn choose_worker_warps(function: &mut Function) {
    let mut accumulated = 0;
    function.body.walk(&mut |inst| accumulated += accumulator_elements(function, inst));
    for hints in &mut function.hints {
        let thread_blocks = hints.ctas.unwrap_or(1).max(1);
        if accumulated / u64::from(thread_blocks) >= LARGE_ACCUMULATOR {
            hints.worker_warps.get_or_insert(8);
        }
    }
    let says_nothing =
        |hints: &EntryHints| *hints == EntryHints { arch: hints.arch, ..EntryHints::default() };
    function.hints.retain(|hints| !says_nothing(hints));
}

/// The elements that an `mma` keeps in registers. Tensor cores sum 8-bit floats at low precision, so
/// unless that will do, their sums are a second tile that is then added to the accumulator.
fn accumulator_elements(function: &Function, inst: &Inst) -> u64 {
    let Some(mma) = inst.as_mma() else { return 0 };
    let elements = function.ty(mma.accumulator).as_tile().map_or(0, |tile| tile.elements());
    let is_narrow = function.ty(mma.left).elem().is_some_and(|elem| elem.bits() == 8);
    let has_second_tile = inst.op == Opcode::MmaF && is_narrow && !inst.attrs.fast_accumulate;
    if has_second_tile { 2 * elements } else { elements }
}

/// After the passes, turns TMA off for the `chosen` loads and stores that leave that open. They are
/// then split as any other plain access was.
pub(crate) fn avoid_tma(
    function: &mut Function,
    arch: Arch,
    chosen: impl Fn(&Function, &Inst) -> bool,
) {
    forbid_tma(function, arch, |function, inst| may_use_tma(inst) && chosen(function, inst));
}

/// As [`avoid_tma`], but also for an access that the user has allowed to use TMA.
pub(crate) fn forbid_tma(
    function: &mut Function,
    arch: Arch,
    chosen: impl Fn(&Function, &Inst) -> bool,
) {
    // An access is known by its first result.
    let mut accesses = FxHashSet::default();
    function.body.walk(&mut |inst| {
        if allows_tma(inst) && chosen(function, inst) {
            accesses.insert(inst.result());
        }
    });
    if accesses.is_empty() {
        return;
    }
    let is_chosen = |inst: &Inst| inst.results.first().is_some_and(|it| accesses.contains(it));
    function.body.walk_mut(&mut |inst| {
        if is_chosen(inst) {
            let hints = AccessHints { allow_tma: Some(false), ..access_hints(inst) };
            set_access_hints(inst, hints, Some(arch));
        }
    });
    interior::split_where(function, is_chosen);
}

/// Whether `inst` is a load or a store that has no hint against TMA.
pub(crate) fn allows_tma(inst: &Inst) -> bool {
    matches!(inst.op, Opcode::LoadView | Opcode::StoreView)
        && access_hints(inst).allow_tma != Some(false)
}

/// Whether it is for `tileiras` to say if `inst` uses TMA.
fn may_use_tma(inst: &Inst) -> bool {
    matches!(inst.op, Opcode::LoadView | Opcode::StoreView)
        && access_hints(inst).allow_tma.is_none()
}

/// The hints of an access. The front end gives it one set at most.
pub(super) fn access_hints(inst: &Inst) -> AccessHints {
    match &inst.attrs.payload {
        Payload::Hints(given) => given.first().copied().unwrap_or_default(),
        _ => AccessHints::default(),
    }
}

/// Makes `hints` the only set of an access, for `arch`, unless they say nothing.
fn set_access_hints(inst: &mut Inst, hints: AccessHints, arch: Option<Arch>) {
    if hints != AccessHints::default() {
        inst.attrs.payload = Payload::Hints(vec![AccessHints { arch, ..hints }]);
    }
}
