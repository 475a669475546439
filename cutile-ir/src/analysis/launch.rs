//! Decides a kernel's checks on the host, from the arguments of one launch.
//!
//! A check that holds is left out of the code that this launch runs. One that is sure to fail is an
//! error before anything runs, which spares the GPU's context. The rest stay in the kernel.
//!
//! ```text
//!                         4 blocks, n = 4      5 blocks, n = 4
//! assert block < n        proven               sure to fail
//! assert (load p) < n     stays                stays
//! ```
//!
//! This runs at every launch, so it keeps only the part of the [range program](super::range_program)
//! that the checks depend on, and that differs between launches.

use super::{
    Ranges, Site,
    interval::Interval,
    range_program::{ALWAYS, Check, Kind, Launch, Node, NodeId},
};
use crate::Function;
use smallvec::SmallVec;

/// Some of the checks of a [`LaunchChecks`], with a bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Proven(pub u64);

/// The checks of one function that a launch may decide.
#[derive(Debug)]
pub struct LaunchChecks {
    nodes: Vec<Node>,
    checks: Vec<(Check, Site)>,
}

impl LaunchChecks {
    /// Finds up to 64 of them.
    pub fn of(function: &Function) -> Self {
        let Ranges { mut nodes, mut checks, intervals, .. } = Ranges::of(function);
        let varies = fix_constant_nodes(&mut nodes, &intervals);
        // A condition that no launch changes is still worth deciding if it is sure to fail.
        checks.retain(|check| {
            varies[check.condition as usize] || intervals[check.condition as usize].is_tight
        });
        checks.truncate(u64::BITS as usize);
        let nodes = keep_needed_nodes(nodes, &mut checks);

        // The checks are in source order, so one walk finds the `assert` of each.
        let mut pending = checks.into_iter().peekable();
        let mut checks = Vec::new();
        function.body.walk(&mut |inst| {
            if let Some(check) = pending.next_if(|it| inst.attrs.notes.check == Some(it.number)) {
                checks.push((check, Site::of(inst, &function.locations)));
            }
        });
        Self { nodes, checks }
    }

    /// The checks that hold with these arguments, one for each parameter, on this grid; and the first
    /// that is sure to fail, if there is one.
    pub fn decide(&self, arguments: &[u64], grid: [u32; 3]) -> (Proven, Option<&Site>) {
        let mut intervals = SmallVec::<[Interval; 128]>::new();
        for node in &self.nodes {
            intervals.push(node.evaluate(&intervals, Some(Launch { arguments, grid })));
        }
        let mut proven = 0;
        let mut failing = None;
        for (position, (check, site)) in self.checks.iter().enumerate() {
            let condition = intervals[check.condition as usize];
            let reached = intervals[check.reached as usize];
            let always_holds = condition.min == 1;
            let is_never_reached = reached.max == 0;
            let is_always_reached = reached.min == 1;
            if always_holds || is_never_reached {
                proven |= 1 << position;
            } else if condition.is_tight && is_always_reached {
                // The condition's lower bound is false, and some block is sure to see that.
                failing = failing.or(Some(site));
            }
        }
        (Proven(proven), failing)
    }

    /// Those of its checks that are `proven` among the checks of `other`, which is another lowering of
    /// the same kernel.
    pub fn carry_over(&self, other: &Self, proven: Proven) -> Proven {
        let is_proven = |(check, site): &(Check, Site)| {
            let is_same = |(it, at): &(Check, Site)| it.number == check.number && at == site;
            other
                .checks
                .iter()
                .position(is_same)
                .is_some_and(|position| (proven.0 >> position) & 1 == 1)
        };
        let bits = self
            .checks
            .iter()
            .enumerate()
            .map(|(position, it)| u64::from(is_proven(it)) << position);
        Proven(bits.sum())
    }

    /// The numbers, as in [`Notes::check`](crate::Notes::check), of the checks in `proven`.
    pub(crate) fn numbers(&self, proven: Proven) -> Vec<u32> {
        let is_proven = |&position: &usize| (proven.0 >> position) & 1 == 1;
        let positions = (0..self.checks.len()).filter(is_proven);
        positions.map(|position| self.checks[position].0.number).collect()
    }
}

/// Replaces each node that is the same in every launch by its interval. Returns, for each node,
/// whether it varies with the launch instead.
fn fix_constant_nodes(nodes: &mut [Node], intervals: &[Interval]) -> Vec<bool> {
    let mut varies = Vec::with_capacity(nodes.len());
    for (node, &interval) in nodes.iter_mut().zip(intervals) {
        let is_given =
            matches!(node.kind, Kind::Parameter(..) | Kind::BlockCount(_) | Kind::BlockId(_));
        let input_varies = node.inputs.iter().any(|&id| varies.get(id as usize) == Some(&true));
        let node_varies = (is_given || input_varies) && interval.as_point().is_none();
        if !node_varies {
            *node = Node { kind: Kind::Fixed(interval), inputs: [ALWAYS; 3] };
        }
        varies.push(node_varies);
    }
    varies
}

/// The nodes that `checks` depend on, which is all that a launch evaluates. It renumbers both.
fn keep_needed_nodes(nodes: Vec<Node>, checks: &mut [Check]) -> Vec<Node> {
    let mut needed = vec![false; nodes.len()];
    needed[ALWAYS as usize] = true;
    for check in checks.iter() {
        needed[check.condition as usize] = true;
        needed[check.reached as usize] = true;
    }
    // Inputs come first, so one pass from the end finds them all.
    for (id, node) in nodes.iter().enumerate().rev() {
        if needed[id] {
            node.inputs.iter().for_each(|&input| needed[input as usize] = true);
        }
    }

    let mut new_ids = vec![ALWAYS; nodes.len()];
    let mut kept = Vec::new();
    for (id, node) in nodes.into_iter().enumerate().filter(|&(id, _)| needed[id]) {
        new_ids[id] = kept.len() as NodeId;
        kept.push(Node { inputs: node.inputs.map(|input| new_ids[input as usize]), ..node });
    }
    for check in checks {
        check.condition = new_ids[check.condition as usize];
        check.reached = new_ids[check.reached as usize];
    }
    kept
}
