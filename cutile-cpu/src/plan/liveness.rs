//! Finds where each value is last needed, so that its slot can be used again while still in cache.
//!
//! Points are counted in source order: one on entering each instruction, and one on leaving it, after
//! its regions.

use cutile_ir::{Block, Function, Opcode, Value};

/// Whether the op's one result has the very bits of its operand, and so shares its slot.
pub(super) fn is_alias(op: Opcode) -> bool {
    use Opcode::*;
    matches!(op, Reshape | Bitcast | IntToPtr | PtrToInt | PtrToPtr | Assume)
        || matches!(op, MakePartition | MakeStrided | MakeGatherScatter)
}

pub(super) struct Liveness {
    /// The value whose slot each value shares, which is most often itself.
    pub root: Vec<usize>,
    /// The last point that needs each root.
    pub last: Vec<usize>,
    /// The number of loops around each root's definition.
    depth: Vec<usize>,
    /// For each open loop, the roots that must outlive it.
    loops: Vec<Vec<usize>>,
    point: usize,
}

impl Liveness {
    pub fn of(function: &Function) -> Self {
        let count = function.types.len();
        let mut this = Self {
            root: (0..count).collect(),
            last: vec![0; count],
            depth: vec![0; count],
            loops: Vec::new(),
            point: 0,
        };
        this.visit(&function.body);
        this
    }

    fn visit(&mut self, block: &Block) {
        for inst in &block.insts {
            self.point += 1;
            inst.uses().for_each(|value| self.need(value));
            let args = || inst.regions.iter().flat_map(|region| &region.args);
            for value in args().chain(&inst.results) {
                self.depth[value.index()] = self.loops.len();
            }

            let repeats = !inst.regions.is_empty() && inst.op != Opcode::If;
            if repeats {
                self.loops.push(Vec::new());
            }
            inst.regions.iter().for_each(|region| self.visit(region));
            self.point += 1;
            if repeats {
                for root in self.loops.pop().into_iter().flatten() {
                    self.last[root] = self.point;
                }
            }

            if is_alias(inst.op) {
                self.root[inst.results[0].index()] = self.root[inst.operands[0].index()];
            }
            let held = match inst.op {
                Opcode::For => &inst.operands[..3],
                Opcode::Reduce | Opcode::Scan => &inst.operands,
                _ => &[],
            };
            args().chain(&inst.results).chain(held).for_each(|&value| self.need(value));
        }
    }

    fn need(&mut self, value: Value) {
        let root = self.root[value.index()];
        self.last[root] = self.point;
        if let Some(outermost) = self.loops.get_mut(self.depth[root]) {
            outermost.push(root);
        }
    }
}
