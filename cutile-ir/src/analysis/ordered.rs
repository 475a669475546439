//! Finds the accesses that tokens order with another access, or with an earlier run of themselves.
//!
//! A token *flows* to another through an access or a join, out of a branch, and into, round and out
//! of a loop. An access is ordered if it waits for a token that flows from an access, or gives one that
//! flows to an access.
//!
//! ```text
//! t0 = make_token
//! t1 = store y after t0       ordered, since the last load waits for it
//! t2 = store z after t0       not ordered: no access gave t0, and none waits for t2
//! t3 = join t0, t1
//! load y after t3             ordered
//! ```

use super::for_each_transfer;
use crate::{Block, Function, Inst, Opcode, Type, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// The ordered accesses of one function.
pub(crate) struct OrderedAccesses {
    /// The tokens that flow from an access that counts.
    after_access: FxHashSet<Value>,
    /// The tokens that flow to one.
    before_access: FxHashSet<Value>,
}

impl OrderedAccesses {
    /// Those that are ordered with an access for which `counts` holds.
    pub(crate) fn with(function: &Function, counts: impl Fn(&Inst) -> bool) -> Self {
        let mut given = Vec::new();
        let mut awaited = Vec::new();
        function.body.walk(&mut |inst| {
            let is_access = inst.view_access().is_some() || inst.pointer_access().is_some();
            if is_access && counts(inst) {
                given.extend(inst.results.last());
                awaited.extend(inst.token);
            }
        });
        let flows = token_flows(function, &function.body);
        Self {
            after_access: reachable(given, flows.iter().copied()),
            before_access: reachable(awaited, flows.iter().map(|&(from, to)| (to, from))),
        }
    }

    pub(crate) fn contains(&self, access: &Inst) -> bool {
        access.token.is_some_and(|token| self.after_access.contains(&token))
            || access.results.last().is_some_and(|token| self.before_access.contains(token))
    }
}

/// Each token that flows to another in one step within `block`, with that other.
pub(crate) fn token_flows(function: &Function, block: &Block) -> Vec<(Value, Value)> {
    let mut flows = Vec::new();
    for_each_transfer(block, |source, target| {
        if *function.ty(source) == Type::Token {
            flows.push((source, target));
        }
    });
    block.walk(&mut |inst| {
        let Some(&given) = inst.results.last() else { return };
        flows.extend(inst.token.map(|awaited| (awaited, given)));
        if matches!(inst.op, Opcode::JoinTokens | Opcode::AliasFence) {
            flows.extend(inst.operands.iter().map(|&awaited| (awaited, given)));
        }
    });
    flows
}

/// `starts`, and each value that a path of `edges` leads to from one of them.
pub(crate) fn reachable(
    starts: Vec<Value>,
    edges: impl Iterator<Item = (Value, Value)>,
) -> FxHashSet<Value> {
    let mut successors: FxHashMap<Value, Vec<Value>> = FxHashMap::default();
    edges.for_each(|(from, to)| successors.entry(from).or_default().push(to));
    let mut found = FxHashSet::default();
    let mut pending = starts;
    while let Some(value) = pending.pop() {
        if found.insert(value) {
            pending.extend(successors.remove(&value).unwrap_or_default());
        }
    }
    found
}
