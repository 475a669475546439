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

use super::for_each_transfer;
use crate::{Effect, Function, Inst, Opcode, Type, Value};
use rustc_hash::FxHashSet;

/// Names a web of one function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Web(Value);

/// The webs of one function.
pub(crate) struct Webs {
    /// A union-find forest, in which a root is its own parent. Scalars, views and tokens have none.
    parents: Vec<Option<Value>>,
}

impl Webs {
    pub(crate) fn of(function: &Function) -> Self {
        let own_root = |(number, ty): (u32, &Type)| {
            ty.as_tile().filter(|tile| !tile.shape.is_empty()).map(|_| Value(number))
        };
        let mut webs = Self { parents: (0..).zip(&function.types).map(own_root).collect() };
        for_each_transfer(&function.body, |source, target| webs.join(source, target));
        function.body.walk(&mut |inst| webs.join_tiles_of(inst));
        webs
    }

    /// The web of a tile that is no scalar.
    pub(crate) fn get(&self, mut tile: Value) -> Option<Web> {
        loop {
            let parent = self.parents.get(tile.index()).copied().flatten()?;
            if parent == tile {
                return Some(Web(tile));
            }
            tile = parent;
        }
    }

    /// The web of the tiles that an op reads and gives. An `if` or a loop may be in others too.
    pub(crate) fn of_op(&self, inst: &Inst) -> Option<Web> {
        inst.uses().chain(inst.results.iter().copied()).find_map(|value| self.get(value))
    }

    /// The webs that have an op for which `is_wanted` holds.
    pub(crate) fn with_op(
        &self,
        function: &Function,
        is_wanted: impl Fn(&Inst) -> bool,
    ) -> FxHashSet<Web> {
        let mut found = FxHashSet::default();
        function.body.walk(&mut |inst| found.extend(self.of_op(inst).filter(|_| is_wanted(inst))));
        found
    }

    /// Joins all that one op reads and gives. Control flow keeps its tiles apart from each other.
    fn join_tiles_of(&mut self, inst: &Inst) {
        let is_control_flow = matches!(inst.op, Opcode::If | Opcode::For | Opcode::Loop)
            || inst.op.info().effect == Effect::Terminator;
        if !is_control_flow && let Some(Web(root)) = self.of_op(inst) {
            inst.uses().chain(inst.results.iter().copied()).for_each(|tile| self.join(root, tile));
        }
    }

    /// The older root stays, and both tiles then point straight to it, which keeps the trees flat.
    fn join(&mut self, this: Value, that: Value) {
        let Some(Web(this_root)) = self.get(this) else { return };
        let Some(Web(that_root)) = self.get(that) else { return };
        for tile in [this_root, that_root, this, that] {
            self.parents[tile.index()] = Some(this_root.min(that_root));
        }
    }
}
