//! Removes ops, results and carried values that nothing with an effect depends on.
//!
//! A graph says what each value and each instruction needs. All that an effect reaches in it is live,
//! and the rest goes. A carried value that only feeds itself is dead too, which counting uses would miss.
//!
//! ```text
//! a, b = for .. carrying a, b {          a = for .. carrying a {
//!     continue sqrt a, sin b       =>        continue sqrt a
//! }                                      }
//! store a                                store a
//! ```

use crate::{Block, Effect, Function, Inst, Opcode, Value, Values, analysis::for_each_transfer};

/// Marks what is live, and sweeps the rest away.
pub(super) fn remove(function: &mut Function) {
    let values = function.types.len();
    let mut graph = Graph {
        latest_edge: vec![NO_EDGE; values],
        edges: Vec::with_capacity(3 * values),
        roots: Vec::new(),
    };
    graph.add_block(&function.body, Owners::default());
    // A value that control flow passes on is needed only by the value that it becomes.
    for_each_transfer(&function.body, |source, target| graph.need(target.index(), source.index()));
    let mut sweep = Sweep { live: graph.reachable(), next_inst: values };
    sweep.block(&mut function.body, Kept::default());
}

/// A value, by its index, or an instruction. Those follow the values, in source order.
type Node = usize;

/// What each node needs, as a linked list of edges for each.
struct Graph {
    /// For each node, the last of the edges to what it needs.
    latest_edge: Vec<u32>,
    edges: Vec<Edge>,
    /// The instructions that stay whatever reads their results.
    roots: Vec<Node>,
}

/// A link in one node's list. All lists share one allocation.
struct Edge {
    /// The node that it leads to.
    needed: u32,
    /// The next edge in the list, or [`NO_EDGE`].
    earlier: u32,
}

const NO_EDGE: u32 = u32::MAX;

/// The instructions around a block, which its terminator may leave.
#[derive(Clone, Copy, Default)]
struct Owners<'a> {
    parent: Option<(Node, &'a Inst)>,
    innermost_loop: Option<(Node, &'a Inst)>,
}

/// Whether `inst` stays even if nothing reads its results. Besides the ops with plain effects, a
/// `loop` may never end, and an atomic load orders other accesses.
fn is_root(inst: &Inst) -> bool {
    matches!(inst.op.info().effect, Effect::Write | Effect::Pinned)
        || inst.op == Opcode::Return
        || inst.op == Opcode::Loop && !inst.attrs.notes.ends
        || inst.attrs.order.is_some()
}

impl Graph {
    /// Makes `needed` live whenever `node` is.
    fn need(&mut self, node: Node, needed: Node) {
        let earlier = std::mem::replace(&mut self.latest_edge[node], self.edges.len() as u32);
        self.edges.push(Edge { needed: needed as u32, earlier });
    }

    fn need_values(&mut self, node: Node, values: impl IntoIterator<Item = Value>) {
        values.into_iter().for_each(|value| self.need(node, value.index()));
    }

    fn add_block<'a>(&mut self, block: &'a Block, owners: Owners<'a>) {
        for inst in &block.insts {
            let node = self.add_inst(inst, owners);
            for region in &inst.regions {
                let parent = Some((node, inst));
                let is_loop = inst.as_loop().is_some();
                let innermost_loop = if is_loop { parent } else { owners.innermost_loop };
                self.add_block(region, Owners { parent, innermost_loop });
            }
        }
    }

    /// Adds the node of `inst` and its edges, but nothing for the code in its regions.
    fn add_inst(&mut self, inst: &Inst, owners: Owners<'_>) -> Node {
        let node = self.latest_edge.len();
        self.latest_edge.push(NO_EDGE);
        if is_root(inst) {
            self.roots.push(node);
        }

        // An instruction needs the op around it, and a value needs its definition.
        if let Some((parent, _)) = owners.parent {
            self.need(node, parent);
        }
        inst.results.iter().for_each(|result| self.need(result.index(), node));

        let exited = match inst.op {
            Opcode::Yield => owners.parent,
            Opcode::Break | Opcode::Continue => owners.innermost_loop,
            _ => None,
        };
        match exited {
            Some(owner) => self.add_exit(node, inst, owner),
            None => self.add_operands(node, inst),
        }
        node
    }

    /// A terminator stays with the op that it leaves, but does not itself need its operands.
    fn add_exit(&mut self, node: Node, exit: &Inst, (owner_node, owner): (Node, &Inst)) {
        self.need(owner_node, node);
        // The results of a reduction cannot go one by one.
        if matches!(owner.op, Opcode::Reduce | Opcode::Scan) {
            self.need_values(node, exit.uses());
        }
    }

    /// An op needs its operands, other than the first values of what a loop carries.
    fn add_operands(&mut self, node: Node, inst: &Inst) {
        let Some(parts) = inst.as_loop() else { return self.need_values(node, inst.uses()) };
        if let Some(counted) = inst.as_for() {
            self.need_values(node, counted.bounds.to_array());
            // A `for` can give only what it carries.
            for (result, carried) in inst.results.iter().zip(parts.carried) {
                self.need(result.index(), carried.index());
            }
        }
    }

    /// For each node, whether a root needs it.
    fn reachable(self) -> Vec<bool> {
        let mut live = vec![false; self.latest_edge.len()];
        let mut pending = self.roots;
        while let Some(node) = pending.pop() {
            if std::mem::replace(&mut live[node], true) {
                continue;
            }
            let mut edge = self.latest_edge[node];
            while let Some(&Edge { needed, earlier }) = self.edges.get(edge as usize) {
                pending.push(needed as Node);
                edge = earlier;
            }
        }
        live
    }
}

/// Removes what is not live.
struct Sweep {
    /// For each node, whether it stays.
    live: Vec<bool>,
    /// The node of the next instruction in source order.
    next_inst: Node,
}

/// Which operands the terminators of a block keep. Those past the end of a list all stay.
#[derive(Clone, Copy, Default)]
struct Kept<'a> {
    by_yield: &'a [bool],
    by_continue: &'a [bool],
    by_break: &'a [bool],
}

/// Drops each value whose place in `kept` is false.
fn retain(values: &mut Values, kept: &[bool]) {
    let mut kept = kept.iter();
    values.retain(|_| kept.next().copied().unwrap_or(true));
}

impl Sweep {
    fn liveness(&self, values: &[Value]) -> Vec<bool> {
        values.iter().map(|value| self.live[value.index()]).collect()
    }

    /// It enters dead instructions too, to count the nodes in them.
    fn block(&mut self, block: &mut Block, kept: Kept<'_>) {
        block.insts.retain_mut(|inst| {
            let is_live = self.live[self.next_inst];
            self.next_inst += 1;
            match inst.op {
                Opcode::Yield => retain(&mut inst.operands, kept.by_yield),
                Opcode::Continue => retain(&mut inst.operands, kept.by_continue),
                Opcode::Break => retain(&mut inst.operands, kept.by_break),
                Opcode::If => {
                    let results = self.liveness(&inst.results);
                    retain(&mut inst.results, &results);
                    self.regions(inst, Kept { by_yield: &results, ..kept });
                }
                Opcode::For | Opcode::Loop => self.sweep_loop(inst),
                _ => self.regions(inst, Kept { by_yield: &[], ..kept }),
            }
            is_live
        });
    }

    fn regions(&mut self, inst: &mut Inst, kept: Kept<'_>) {
        inst.regions.iter_mut().for_each(|region| self.block(region, kept));
    }

    fn sweep_loop(&mut self, inst: &mut Inst) {
        let carried = self.liveness(inst.as_loop().map_or(&[], |parts| parts.carried));
        // A `for` gives all that it carries, read or not.
        let results = match inst.op {
            Opcode::For => carried.clone(),
            _ => self.liveness(&inst.results),
        };
        inst.retain_carried(|position| carried[position]);
        retain(&mut inst.results, &results);
        self.regions(inst, Kept { by_yield: &[], by_continue: &carried, by_break: &results });
    }
}
