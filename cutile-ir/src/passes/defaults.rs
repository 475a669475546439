//! Chooses the hints that the user left out, where `tileiras`'s own choice is slow or crashes it.

use super::Specialization;
use crate::{AccessHints, Arch, Block, Elem, EntryHints, Function, Inst, Opcode, Payload, Value};

/// With this many accumulator elements in a thread block, four warps run out of registers.
const LARGE_ACCUMULATOR: u64 = 128 * 256;

pub(super) fn choose(function: &mut Function, launch: &Specialization<'_>) {
    let mut hints = launch.hints;
    let mut accumulated = 0;
    function.body.walk(&mut |inst| {
        if inst.op.is_mma() {
            accumulated += accumulator_elements(function, inst);
        }
    });
    hints.ctas = hints.ctas.filter(|_| accumulated == 0 || can_split_products(&function.body));
    if accumulated / u64::from(hints.ctas.unwrap_or(1).max(1)) >= LARGE_ACCUMULATOR {
        hints.worker_warps.get_or_insert(8);
    }
    function.hints = vec![hints];
    function
        .hints
        .retain(|hints| *hints != EntryHints { arch: hints.arch, ..EntryHints::default() });

    // TMA goes through shared memory, which only pays where tensor cores read the tile from there.
    let accumulators = (accumulated > 0).then(|| accumulators_in_memory(&function.body));
    let tf32_loads = tf32_loads_before_hopper(function, hints.arch);
    function.body.walk_mut(&mut |inst| {
        let mut chosen = match &inst.attrs.payload {
            Payload::Hints(given) => given[0],
            _ if matches!(inst.op, Opcode::LoadView | Opcode::StoreView) => AccessHints::default(),
            _ => return,
        };
        let plain =
            accumulators.as_ref().is_none_or(|spaces| spaces.contains(&inst.attrs.notes.space));
        let plain = plain || inst.results.first().is_some_and(|tile| tf32_loads.contains(tile));
        if plain && matches!(inst.op, Opcode::LoadView | Opcode::StoreView) {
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

/// The elements that an `mma` keeps in registers. Tensor cores sum 8-bit floats at low precision, so
/// unless that will do, their sums are a second tile that is then added to the accumulator.
fn accumulator_elements(function: &Function, mma: &Inst) -> u64 {
    let tile = |value| function.ty(value).as_tile();
    let is_narrow = tile(mma.operands[0]).is_some_and(|tile| tile.lane.elem().bits() == 8);
    let twice = mma.op == Opcode::MmaF && is_narrow && !mma.attrs.fast_accumulate;
    tile(mma.results[0]).map_or(0, |tile| tile.elements()) << u8::from(twice)
}

/// The tiles of `tf32` that are loaded for a GPU with no TMA. `tileiras` crashes on the asynchronous
/// copies that it puts in TMA's place.
fn tf32_loads_before_hopper(function: &Function, arch: Option<Arch>) -> Vec<Value> {
    let mut found = Vec::new();
    if arch.is_some_and(|arch| arch.0 < 90) {
        function.body.walk(&mut |inst| {
            let is_tf32 = || function.ty(inst.results[0]).elem() == Some(Elem::TF32);
            if inst.op == Opcode::LoadView && is_tf32() {
                found.push(inst.results[0]);
            }
        });
    }
    found
}

/// Across several CTAs, `tileiras` hangs on an `mma` in a `loop`, and crashes on joining its parts.
fn can_split_products(body: &Block) -> bool {
    !body.any(|inst| match inst.op {
        Opcode::Insert | Opcode::Cat => true,
        Opcode::Loop => inst.regions[0].any(|inner| inner.op.is_mma()),
        _ => false,
    })
}

/// The tensors that an innermost loop with an `mma` both loads and stores. `tileiras` can crash on
/// giving those to TMA.
fn accumulators_in_memory(body: &Block) -> Vec<Option<u32>> {
    let is_loop = |inst: &Inst| matches!(inst.op, Opcode::For | Opcode::Loop);
    let mut found = Vec::new();
    body.walk(&mut |outer| {
        let Some(body) = outer.regions.first().filter(|_| is_loop(outer)) else { return };
        if body.any(is_loop) || !body.any(|inst| inst.op.is_mma()) {
            return;
        }
        let (mut loaded, mut stored) = (Vec::new(), Vec::new());
        body.walk(&mut |inst| match inst.op {
            Opcode::LoadView => loaded.push(inst.attrs.notes.space),
            Opcode::StoreView => stored.push(inst.attrs.notes.space),
            _ => {}
        });
        loaded.retain(|space| stored.contains(space));
        found.extend(loaded);
    });
    found
}
