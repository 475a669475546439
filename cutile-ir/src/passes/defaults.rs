//! Chooses the hints that the user left out, where `tileiras`'s own choice is slow.

use crate::{AccessHints, EntryHints, Function, Opcode, Payload};

/// With this many accumulator elements in a thread block, four warps run out of registers.
const LARGE_ACCUMULATOR: u64 = 128 * 256;

pub(super) fn choose(function: &mut Function, mut hints: EntryHints) {
    let mut accumulated = 0;
    function.body.walk(&mut |inst| {
        if inst.op.is_mma() {
            accumulated += function.ty(inst.results[0]).as_tile().map_or(0, |tile| tile.elements());
        }
    });
    if accumulated / u64::from(hints.ctas.unwrap_or(1).max(1)) >= LARGE_ACCUMULATOR {
        hints.worker_warps.get_or_insert(8);
    }
    function.hints = vec![hints];
    function
        .hints
        .retain(|hints| *hints != EntryHints { arch: hints.arch, ..EntryHints::default() });

    // TMA goes through shared memory, which only pays where tensor cores read the tile from there.
    function.body.walk_mut(&mut |inst| {
        let mut chosen = match &inst.attrs.payload {
            Payload::Hints(given) => given[0],
            _ if matches!(inst.op, Opcode::LoadView | Opcode::StoreView) => AccessHints::default(),
            _ => return,
        };
        if accumulated == 0 && matches!(inst.op, Opcode::LoadView | Opcode::StoreView) {
            chosen.allow_tma.get_or_insert(false);
        }
        let any = chosen != AccessHints::default();
        inst.attrs.payload = if any {
            Payload::Hints(vec![AccessHints { arch: hints.arch, ..chosen }])
        } else {
            Payload::None
        };
    });
}
