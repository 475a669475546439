//! Takes TMA from accesses of any kind, for the workarounds of faults that writes through TMA have.
//!
//! A load or a store has a hint for that. An atomic update of a view has none, so it gets an address
//! that does not [suit TMA](super::tma_fit).

use super::hidden_alignment::hide_alignment;
use crate::{Arch, Function, Inst, Opcode, passes};
use rustc_hash::FxHashSet;

/// Whether `tileiras` is free to use TMA for `inst`.
pub(super) fn may_get_tma(inst: &Inst) -> bool {
    inst.op == Opcode::AtomicView || passes::allows_tma(inst)
}

pub(super) fn take_tma_from(function: &mut Function, arch: Arch, chosen: impl Fn(&Inst) -> bool) {
    let mut updates = FxHashSet::default();
    function.body.walk(&mut |inst| {
        if inst.op == Opcode::AtomicView && chosen(inst) {
            updates.insert(inst.result());
        }
    });
    passes::forbid_tma(function, arch, |_, inst| chosen(inst));
    hide_alignment(function, &updates);
}
