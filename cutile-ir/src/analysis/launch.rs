//! Decides a kernel's checks on the host, from the arguments of one launch.
//!
//! A check that holds is left out of the code that this launch runs. One that is sure to fail is an
//! error before anything runs, which spares the GPU's context. The rest stay in the kernel.

use super::{
    Site,
    interval::Interval,
    ranges::{ALWAYS, Check, Id, Kind, Node, Ranges},
};
use crate::Function;
use smallvec::SmallVec;

/// A set of a [`LaunchChecks`]'s checks.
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
        let mut varies = Vec::with_capacity(nodes.len());
        for (node, interval) in nodes.iter_mut().zip(&intervals) {
            let given =
                matches!(node.kind, Kind::Parameter(..) | Kind::BlockCount(_) | Kind::BlockId(_));
            let depends =
                given || node.inputs.iter().any(|&input| varies.get(input as usize) == Some(&true));
            varies.push(depends && interval.as_point().is_none());
            if varies.last() == Some(&false) {
                *node = Node { kind: Kind::Fixed(*interval), inputs: [ALWAYS; 3] };
            }
        }
        checks.retain(|check| {
            varies[check.condition as usize] || intervals[check.condition as usize].reached
        });
        checks.truncate(u64::BITS as usize);

        let mut needed = vec![false; nodes.len()];
        needed[ALWAYS as usize] = true;
        checks
            .iter()
            .flat_map(|check| [check.condition, check.reached])
            .for_each(|id| needed[id as usize] = true);
        for id in (0..nodes.len()).rev() {
            if needed[id] {
                nodes[id].inputs.iter().for_each(|&input| needed[input as usize] = true);
            }
        }
        let renumbered: Vec<Id> = needed
            .iter()
            .scan(0, |next, &needed| Some(std::mem::replace(next, *next + Id::from(needed))))
            .collect();
        let renumber = |id: Id| renumbered[id as usize];
        let nodes = nodes.into_iter().zip(&needed).filter(|(_, needed)| **needed);
        let nodes =
            nodes.map(|(node, _)| Node { inputs: node.inputs.map(renumber), ..node }).collect();

        let (mut pending, mut sited) = (checks.into_iter().peekable(), Vec::new());
        function.body.walk(&mut |inst| {
            if let Some(check) =
                pending.next_if(|check| inst.attrs.notes.check == Some(check.number))
            {
                let check = Check {
                    condition: renumber(check.condition),
                    reached: renumber(check.reached),
                    ..check
                };
                sited.push((check, Site::of(inst, &function.locations)));
            }
        });
        Self { nodes, checks: sited }
    }

    /// The checks that hold with these arguments, one for each parameter, on this grid; and the first
    /// that is sure to fail, if there is one.
    pub fn decide(&self, arguments: &[u64], grid: [u32; 3]) -> (Proven, Option<&Site>) {
        let mut intervals = SmallVec::<[Interval; 128]>::new();
        for node in &self.nodes {
            intervals.push(node.evaluate(&intervals, Some((arguments, grid))));
        }
        let (mut proven, mut failing) = (0, None);
        for (position, (check, site)) in self.checks.iter().enumerate() {
            let (condition, reached) =
                (intervals[check.condition as usize], intervals[check.reached as usize]);
            if condition.min == 1 || reached.max == 0 {
                proven |= 1 << position;
            } else if condition.reached && reached.min == 1 {
                failing = failing.or(Some(site));
            }
        }
        (Proven(proven), failing)
    }

    /// The numbers, as in [`Notes::check`](crate::Notes::check), of the checks in `proven`.
    pub(crate) fn numbers(&self, proven: Proven) -> Vec<u32> {
        let chosen =
            self.checks.iter().enumerate().filter(|(position, _)| proven.0 >> position & 1 == 1);
        chosen.map(|(_, (check, _))| check.number).collect()
    }
}
