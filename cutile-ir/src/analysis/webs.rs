//! Groups the tiles that may be given one layout.
//!
//! `tileiras` decides which thread holds which lane of a tile, and passes that choice on through
//! ops, forward and backward, and round loops. A *web* is a set of tiles that ops connect. Only memory
//! and scalars separate two webs, so what one op does to a layout can reach all of its web and no more.
//!
//! ```text
//! a = load ..          a, b and c are one web;
//! b = permute a        d is another, though it has the same numbers
//! c = addf b, b
//! store c to y
//! d = load y
//! ```

use crate::{Block, Function, Inst, Opcode, Value};

/// Names a web of one function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Web(Value);

pub(crate) struct Webs {
    /// A forest with a tree for each web. Scalars and other values are in none.
    parents: Vec<Option<Value>>,
}

impl Webs {
    pub(crate) fn of(function: &Function) -> Self {
        let own_root = |(number, ty): (u32, &crate::Type)| {
            ty.as_tile().filter(|tile| !tile.shape.is_empty()).map(|_| Value(number))
        };
        let mut webs = Self { parents: (0..).zip(&function.types).map(own_root).collect() };
        webs.connect(&function.body, None, None);
        webs
    }

    /// The web of a tile that is no scalar.
    pub(crate) fn get(&self, mut tile: Value) -> Option<Web> {
        loop {
            match (*self.parents.get(tile.index())?)? {
                root if root == tile => return Some(Web(root)),
                parent => tile = parent,
            }
        }
    }

    /// The web of the tiles that an op reads and gives. An `if` or a loop may be in others too.
    pub(crate) fn of_op(&self, inst: &Inst) -> Option<Web> {
        inst.uses().chain(inst.results.iter().copied()).find_map(|value| self.get(value))
    }

    fn connect(&mut self, block: &Block, parent: Option<&Inst>, innermost_loop: Option<&Inst>) {
        for inst in &block.insts {
            let target = if inst.op == Opcode::Yield { parent } else { innermost_loop };
            if let Some(repeated) = inst.as_loop() {
                self.join_pairs(repeated.carried, repeated.initial);
                if inst.op == Opcode::For {
                    self.join_pairs(repeated.carried, &inst.results);
                }
            } else if let (Opcode::Continue, Some(repeated)) =
                (inst.op, target.and_then(Inst::as_loop))
            {
                self.join_pairs(repeated.carried, &inst.operands);
            } else if let (Opcode::Yield | Opcode::Break, Some(target)) = (inst.op, target) {
                self.join_pairs(&target.results, &inst.operands);
            } else if let Some(Web(root)) = self.of_op(inst).filter(|_| inst.op != Opcode::If) {
                inst.uses()
                    .chain(inst.results.iter().copied())
                    .for_each(|tile| self.join(root, tile));
            }
            let inner_loop = inst.as_loop().map(|_| inst).or(innermost_loop);
            inst.regions.iter().for_each(|region| self.connect(region, Some(inst), inner_loop));
        }
    }

    fn join_pairs(&mut self, these: &[Value], those: &[Value]) {
        these.iter().zip(those).for_each(|(&this, &that)| self.join(this, that));
    }

    /// The older root stays, and both tiles then point straight to it, which keeps the trees flat.
    fn join(&mut self, this: Value, that: Value) {
        if let (Some(Web(a)), Some(Web(b))) = (self.get(this), self.get(that)) {
            for tile in [a, b, this, that] {
                self.parents[tile.index()] = Some(a.min(b));
            }
        }
    }
}
