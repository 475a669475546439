//! Keeps from `tileiras` the programs that it gets wrong.
//!
//! [`legalize`] is the last stage before bytecode, and runs for GPUs only. It applies each
//! [`Workaround`] in turn. One finds the code that meets a fault of the compiler, and rewrites it to
//! code that means the same, so the CPU executor can run the result too. Where there is no such
//! code, it refuses the kernel.
//!
//! Each workaround is a file of this folder, with a line in [`WORKAROUNDS`], a text file of before
//! and after in `tests/legalize/`, and a row in `docs/tile-ir.md`.

mod bits;
mod boolean_async_copy;
mod carried_gather;
mod clusters;
mod constant_factor;
mod deep_pipeline;
mod equal_lanes;
mod gather_index_width;
mod handed_on;
mod hidden_alignment;
mod inserts;
mod integer_abs;
mod lanewise;
mod layouts;
mod local_reduction;
mod local_views;
mod lost_barrier;
mod next_values;
mod opaque;
mod ordered_tma;
mod pack_by_shifts;
mod padded_in_bounds;
mod permuted_bounds;
mod repeated_load;
mod scans;
mod shallow_tf32;
mod signed_loops;
mod single_extract;
mod single_tf32;
mod slow_gather;
mod small_accesses;
mod small_product;
mod split_load;
mod spread_reduction;
mod staged_store;
mod store_warps;
mod target;
mod tf32_async_copy;
mod tf32_padding;
mod tma_fit;
mod transposed_operand;
mod twin_sides;
mod unfit_gather;
mod unfit_tf32;
mod unpack_by_shifts;
mod without_tma;
mod wrapping_mma;
mod yielded_f8;
mod yielded_loop;
mod yielded_mask;
mod yielded_past_carried;
mod yields;

pub use target::{ParseReleaseError, Release, Target};

use crate::{
    Arch, Frame, Function, Loc, Snippet,
    passes::{self, BrokenIr},
};
use std::ops::RangeInclusive;

/// Every workaround, in the order in which they run. Each sees the code that earlier ones built.
pub static WORKAROUNDS: &[&Workaround] = &[
    // These two come first, since the others must see the ops that they add.
    &small_product::WORKAROUND,
    &slow_gather::WORKAROUND,
    &clusters::WORKAROUND,
    &ordered_tma::WORKAROUND,
    &tf32_async_copy::WORKAROUND,
    // After those two, which split loads so that whole tiles need no padding.
    &tf32_padding::WORKAROUND,
    &boolean_async_copy::WORKAROUND,
    &gather_index_width::WORKAROUND,
    &unpack_by_shifts::WORKAROUND,
    // After that, which extracts columns.
    &single_extract::WORKAROUND,
    &pack_by_shifts::WORKAROUND,
    &integer_abs::WORKAROUND,
    &shallow_tf32::WORKAROUND,
    &deep_pipeline::WORKAROUND,
    &scans::WORKAROUND,
    // These two come after those that build reductions.
    &local_reduction::WORKAROUND,
    &spread_reduction::WORKAROUND,
    &inserts::WORKAROUND,
    // After those that broadcast the parts of a tile.
    &single_tf32::WORKAROUND,
    &staged_store::WORKAROUND,
    &store_warps::WORKAROUND,
    &handed_on::WORKAROUND,
    &carried_gather::WORKAROUND,
    // After all that reshape a tile, or give it more uses.
    &split_load::WORKAROUND,
    &signed_loops::WORKAROUND,
    // After that, since the bounds of its runs lie within those of their loop.
    &wrapping_mma::WORKAROUND,
    // After all that regroup lanes or make accesses.
    &small_accesses::WORKAROUND,
    &repeated_load::WORKAROUND,
    // After that, since an address whose alignment is hidden does not suit TMA.
    &unfit_tf32::WORKAROUND,
    &unfit_gather::WORKAROUND,
    // After the loads are split, which adds promises of staying in bounds.
    &permuted_bounds::WORKAROUND,
    // After all that take such promises, or TMA, from a load.
    &transposed_operand::WORKAROUND,
    // After all that make the factors of a product.
    &constant_factor::WORKAROUND,
    // These five come after all that build branches and loops.
    &yielded_past_carried::WORKAROUND,
    &yielded_loop::WORKAROUND,
    &yielded_f8::WORKAROUND,
    &yielded_mask::WORKAROUND,
    &twin_sides::WORKAROUND,
    // After all that reshape tiles or compute with their positions.
    &equal_lanes::WORKAROUND,
    &padded_in_bounds::WORKAROUND,
    // After all that put an access in a branch.
    &lost_barrier::WORKAROUND,
    // Last, since any other may put an access in a new block.
    &local_views::WORKAROUND,
];

/// A way round one fault of `tileiras`.
///
/// It applies wherever it has not been shown to be unnecessary, and so to every release that is
/// newer than this library.
#[derive(Debug)]
pub struct Workaround {
    /// A short name, which does not change: users' settings have it.
    pub name: &'static str,
    /// What `tileiras` does without it, as a phrase that can follow "`tileiras`".
    pub fault: &'static str,
    /// The architectures that it is for.
    pub archs: RangeInclusive<Arch>,
    /// The releases on which the fault was seen, where their full numbers are known.
    pub seen_in: &'static [Release],
    /// The releases that are known not to have the fault.
    pub absent_from: &'static [RangeInclusive<Release>],
    apply: fn(&mut Function, &Target) -> Result<(), Refusal>,
}

/// The [`archs`](Workaround::archs) of a fault that no architecture is known to be free of.
const EVERY_ARCH: RangeInclusive<Arch> = Arch(0)..=Arch(u16::MAX);

impl Workaround {
    /// The workaround that has this name.
    pub fn named(name: &str) -> Option<&'static Self> {
        WORKAROUNDS.iter().copied().find(|workaround| workaround.name == name)
    }

    /// Whether [`legalize`] runs it for `target`.
    pub fn applies_to(&self, target: &Target) -> bool {
        let is_free = |release| self.absent_from.iter().any(|range| range.contains(&release));
        self.archs.contains(&target.arch)
            && !target.release.is_some_and(is_free)
            && !target.skipped.iter().any(|skipped| skipped.name == self.name)
    }
}

/// Code that `tileiras` would get wrong, and that has no other form.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem}{}\nhelp: {remedy}", Snippet(.frames))]
pub struct Refusal {
    /// What cannot be compiled, and why.
    pub problem: String,
    /// What the user can write instead.
    pub remedy: &'static str,
    /// Where the code is, innermost first.
    pub frames: Vec<Frame>,
}

impl Refusal {
    /// Refuses the code at `loc`, or the whole kernel if that is unknown.
    pub fn new(function: &Function, loc: Loc, problem: String, remedy: &'static str) -> Self {
        let loc = if loc == Loc::UNKNOWN { function.loc } else { loc };
        Self { problem, remedy, frames: function.locations.frames(loc) }
    }
}

/// Why a function was not legalized.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LegalizeError {
    /// A workaround found no safe form.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// A workaround made a mistake.
    #[error(transparent)]
    Broken(#[from] BrokenIr),
}

/// Rewrites a verified function, which has been through the passes, so that `target` compiles it
/// correctly. After an error the function is of no use.
pub fn legalize(function: &mut Function, target: &Target) -> Result<(), LegalizeError> {
    let values_before = function.types.len();
    for workaround in WORKAROUNDS.iter().filter(|workaround| workaround.applies_to(target)) {
        (workaround.apply)(function, target)?;
        passes::verify_in_debug_builds(workaround.name, function)?;
    }
    // New code may leave what it replaced unused. Most kernels get none, and are spared this pass.
    if function.types.len() > values_before {
        passes::remove_dead_code(function)?;
    }
    Ok(())
}
