//! Stores without TMA a tile that may be in shared memory already.
//!
//! A TMA store reads shared memory. If the tile is there for another reason, `tileiras` has the store
//! read that copy. Where the store takes only a part of the copy, it adds the part's offset twice,
//! and stores other data or reads out of bounds. A part comes from `extract`, or from `tileiras`
//! itself, which cuts large stores into pieces.
//!
//! So a store keeps TMA only if its tile is whole, was not just loaded, and has no other store. An
//! atomic update of a view is a TMA store too.
//!
//! ```text
//! store out[i], extract(load x[i], 1)    =>    store out[i], extract(load x[i], 1), no TMA
//! ```

use super::{
    EVERY_ARCH, Refusal, Release, Target, Workaround,
    without_tma::{may_get_tma, take_tma_from},
};
use crate::{Function, Inst, Opcode, Value, Values, analysis::Definitions};
use rustc_hash::{FxHashMap, FxHashSet};

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "staged-store",
    fault: "stores through TMA the wrong part of a tile that is already in shared memory",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

fn apply(function: &mut Function, target: &Target) -> Result<(), Refusal> {
    if !function.body.any(|inst| inst.op != Opcode::LoadView && may_get_tma(inst)) {
        return Ok(());
    }
    let definitions = Definitions::of(function);
    let first_equal = first_equal_values(function);

    // A store is known by its token.
    let mut stores_of: FxHashMap<Value, FxHashSet<Value>> = FxHashMap::default();
    let mut staged = FxHashSet::default();
    function.body.walk(&mut |inst| {
        let Some(tile) = inst.view_access().and_then(|access| access.stored) else { return };
        for source in sources(&definitions, tile) {
            let op = definitions.get(source).map(|maker| maker.op);
            if matches!(op, Some(Opcode::LoadView | Opcode::Extract)) {
                staged.insert(inst.result());
            }
            let source = first_equal.get(&source).copied().unwrap_or(source);
            stores_of.entry(source).or_default().insert(inst.result());
        }
    });
    staged.extend(stores_of.into_values().filter(|stores| stores.len() > 1).flatten());
    take_tma_from(function, target.arch, |inst| staged.contains(&inst.result()));
    Ok(())
}

/// `tile`, and each value that `tileiras` may find to be the same data.
fn sources(definitions: &Definitions<'_>, tile: Value) -> FxHashSet<Value> {
    let mut found = FxHashSet::default();
    let mut pending = vec![tile];
    while let Some(value) = pending.pop() {
        if found.insert(value) {
            pending
                .extend(definitions.get(value).map(|it| handed_on(it, value)).unwrap_or_default());
        }
    }
    found
}

/// The values that `inst` may hand on as `result`, with no more than a new shape or type.
fn handed_on(inst: &Inst, result: Value) -> Values {
    use Opcode::*;
    match inst.op {
        Reshape | Permute | Extract | Assume | Bitcast | FToF | ExtI | TruncI => {
            inst.operands.iter().copied().take(1).collect()
        }
        // The condition may turn out to be constant, or the loop to run once.
        Select => inst.operands.iter().copied().skip(1).collect(),
        If | For => {
            let position = inst.results.iter().position(|&other| other == result);
            let ends = inst.regions.iter().filter_map(|region| region.insts.last());
            ends.filter_map(|end| end.operands.get(position?).copied()).collect()
        }
        _ => Values::new(),
    }
}

/// For each result of a plain op, the first value that is computed in the same way. `tileiras`
/// merges the two.
fn first_equal_values(function: &Function) -> FxHashMap<Value, Value> {
    let mut first_equal: FxHashMap<Value, Value> = FxHashMap::default();
    let mut by_recipe = FxHashMap::default();
    function.body.walk(&mut |inst| {
        if inst.results.len() != 1 || !inst.regions.is_empty() {
            return;
        }
        let result = inst.result();
        let operands: Values =
            inst.uses().map(|value| first_equal.get(&value).copied().unwrap_or(value)).collect();
        let recipe = (inst.op, operands, &inst.attrs, function.ty(result));
        first_equal.insert(result, *by_recipe.entry(recipe).or_insert(result));
    });
    first_equal
}
