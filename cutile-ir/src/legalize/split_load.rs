//! Loads without TMA a tile that may be loaded in pieces and used whole.
//!
//! `tileiras` may cut a chain of ops into pieces, and with it the TMA load that the chain begins with. If
//! some op needs the whole tile, the pieces land side by side in one buffer. Each then waits for as many
//! bytes as the whole buffer has, and so for ever. That op may be a `reshape` that splits or merges axes,
//! or any second use of the tile.
//!
//! ```text
//! x = load view[i] : 256x16             x = load view[i] : 256x16, no TMA
//! reshape x : 16x4x64             =>    reshape x : 16x4x64
//!
//! x = load view[i]                      x = load view[i], no TMA
//! load table + x, padded with x   =>    load table + x, padded with x
//! ```
//!
//! A tile that several products share keeps TMA, if it is only their factor.

use super::{Refusal, Release, Target, Workaround};
use crate::{Arch, Function, Inst, Opcode, Value, analysis::Definitions, passes};
use rustc_hash::{FxHashMap, FxHashSet};

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "split-load",
    fault: "waits for ever for a TMA load that it cuts into pieces, if the tile is needed whole",
    archs: Arch(90)..=Arch(u16::MAX),
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

fn apply(function: &mut Function, target: &Target) -> Result<(), Refusal> {
    let is_tma_load = |inst: &Inst| inst.op == Opcode::LoadView && passes::allows_tma(inst);
    if function.body.any(is_tma_load) {
        let mut needed_whole = reshaped_tiles(function);
        needed_whole.extend(shared_tiles(function));
        passes::forbid_tma(function, target.arch, |_, inst| {
            is_tma_load(inst) && needed_whole.contains(&inst.result())
        });
    }
    Ok(())
}

/// The tiles that lead to a `reshape` that splits or merges axes.
fn reshaped_tiles(function: &Function) -> FxHashSet<Value> {
    let mut reshaped = Vec::new();
    function.body.walk(&mut |inst| {
        if inst.op == Opcode::Reshape && function.splits_or_merges_axes(inst) {
            reshaped.extend(inst.unary());
        }
    });
    Definitions::of(function).sources(reshaped)
}

#[derive(Default)]
struct Uses {
    all: usize,
    as_factor: usize,
}

/// The loaded tiles that have several uses, of which one is not as a factor.
fn shared_tiles(function: &Function) -> Vec<Value> {
    // For each loaded tile and each rearrangement of one, the tile as it was loaded.
    let mut origins: FxHashMap<Value, Value> = FxHashMap::default();
    let mut uses_of: FxHashMap<Value, Uses> = FxHashMap::default();
    function.body.walk(&mut |inst| {
        if inst.op == Opcode::LoadView {
            origins.insert(inst.result(), inst.result());
        }
        for tile in inst.uses() {
            let Some(&origin) = origins.get(&tile) else { continue };
            if only_rearranges(inst) {
                origins.insert(inst.result(), origin);
            } else {
                let uses = uses_of.entry(origin).or_default();
                uses.all += 1;
                uses.as_factor += usize::from(is_only_factor(inst, tile));
            }
        }
    });
    uses_of.retain(|_, uses| uses.all > 1 && uses.all > uses.as_factor);
    uses_of.into_keys().collect()
}

/// Whether the result of `inst` may stay in the buffer of its operand.
fn only_rearranges(inst: &Inst) -> bool {
    use Opcode::*;
    matches!(inst.op, Reshape | Permute | Broadcast | Extract | Bitcast | Assume)
}

fn is_only_factor(inst: &Inst, tile: Value) -> bool {
    inst.as_mma().is_some_and(|mma| mma.accumulator != tile)
}
