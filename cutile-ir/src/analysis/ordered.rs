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

use crate::{Block, Function, Inst, Opcode, Type, Value};
use rustc_hash::{FxHashMap, FxHashSet};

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
        let mut flows = Vec::new();
        collect_flows(&function.body, None, None, &mut flows);
        flows.retain(|&(from, _)| *function.ty(from) == Type::Token);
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

/// Adds a pair for each value that is handed on, with the value that receives it.
fn collect_flows(
    block: &Block,
    parent: Option<&Inst>,
    innermost_loop: Option<&Inst>,
    flows: &mut Vec<(Value, Value)>,
) {
    for inst in &block.insts {
        flows.extend(inst.token.zip(inst.results.last().copied()));
        let mut hand_on = |from: &[Value], to: &[Value]| {
            flows.extend(from.iter().copied().zip(to.iter().copied()));
        };
        if let Some(repeated) = inst.as_loop() {
            hand_on(repeated.initial, repeated.carried);
            if inst.op == Opcode::For {
                hand_on(repeated.carried, &inst.results);
            }
        }
        let target = if inst.op == Opcode::Yield { parent } else { innermost_loop };
        match (inst.op, target) {
            (Opcode::JoinTokens | Opcode::AliasFence, _) => {
                inst.operands.iter().for_each(|&token| hand_on(&[token], &inst.results));
            }
            (Opcode::Yield | Opcode::Break, Some(target)) => {
                hand_on(&inst.operands, &target.results);
            }
            (Opcode::Continue, Some(target)) => {
                hand_on(&inst.operands, target.as_loop().map_or(&[], |repeated| repeated.carried));
            }
            _ => {}
        }
        let inner_loop = inst.as_loop().map(|_| inst).or(innermost_loop);
        for region in &inst.regions {
            collect_flows(region, Some(inst), inner_loop, flows);
        }
    }
}

/// `starts`, and each value that a path of `edges` leads to from one of them.
fn reachable(starts: Vec<Value>, edges: impl Iterator<Item = (Value, Value)>) -> FxHashSet<Value> {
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
