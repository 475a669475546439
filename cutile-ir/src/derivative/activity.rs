//! Finds the *active* values: those that may change when an input changes a little. Only they get
//! an adjoint, so an op that has no derivative does no harm among constants.
//!
//! ```text
//! e = exp x                 active
//! n = floor e               not active: it is constant between its steps, as a comparison is
//! bits = bitcast e          active, so that a float which is made of these bits is refused
//! ```

use super::Mark;
use crate::{Block, Inst, Opcode, Value, analysis::for_each_transfer};
use rustc_hash::{FxHashMap, FxHashSet};

/// `inputs`, and the values of `code` that depend on them.
pub(super) fn find(code: &Block, inputs: &[Value]) -> FxHashSet<Value> {
    let mut dependents: FxHashMap<Value, Vec<Value>> = FxHashMap::default();
    for_each_transfer(code, |source, target| dependents.entry(source).or_default().push(target));
    code.walk(&mut |inst| {
        for &source in sources(inst) {
            dependents.entry(source).or_default().extend(&inst.results);
        }
    });

    let mut active = FxHashSet::default();
    let mut pending = inputs.to_vec();
    while let Some(value) = pending.pop() {
        if active.insert(value) {
            pending.extend(dependents.get(&value).into_iter().flatten());
        }
    }
    active
}

/// The operands whose small changes may change the results of `inst`.
fn sources(inst: &Inst) -> Vec<&Value> {
    use Opcode::*;
    match inst.op {
        CmpF | CmpI | FToI | Floor | Ceil => Vec::new(),
        // Each of their results has sources of its own, among the transfers.
        If | For | Loop => Vec::new(),
        Select => inst.operands[1..].iter().collect(),
        _ if inst.attrs.notes.mark == Some(Mark::Like) => inst.operands[1..].iter().collect(),
        _ => inst.operands.iter().chain(&inst.padding).collect(),
    }
}
