//! Puts an op between a tile that a `for` computes, and a branch in that `for` which yields it.
//!
//! The branch may want the tile in another layout. When `tileiras` pipelines the loop, it asks what uses the
//! converted tile, and takes any `yield` for the end of the loop's body. So for the tile at position `n` of
//! the `yield`, it looks up the loop's carried value number `n`, and crashes if the loop has none.
//!
//! It does not look at what the branch itself computes, so a `select` there that it cannot decide prevents that.
//!
//! ```text
//! for .. {                                   for .. {
//!     x = ..                                     x = ..
//!     if .. { yield load .. }         =>         if .. { yield load .. }
//!     else { yield x }                           else { yield select(never, zeros, x) }
//! }                                          }
//! ```
//!
//! It first removes ops that change nothing, so whatever a side makes from such a tile counts too.

use super::{
    EVERY_ARCH, Refusal, Release, Target, Workaround, next_values::next_values, opaque::selected,
    yields::replace_yielded,
};
use crate::{Block, Function, Inst, LoopParts, Opcode, Type, Value, analysis::Definitions};
use rustc_hash::{FxHashMap, FxHashSet};

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "yielded-past-carried",
    fault: "crashes on a branch in a `for` that yields more values than the `for` carries",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

fn apply(function: &mut Function, _: &Target) -> Result<(), Refusal> {
    if !function.body.any(|inst| inst.op == Opcode::For) {
        return Ok(());
    }
    let mut search = Search {
        function,
        definitions: Definitions::of(function),
        in_loops: FxHashMap::default(),
        exposed: FxHashSet::default(),
    };
    search.block(&function.body, None);
    let exposed = search.exposed;
    if exposed.is_empty() {
        return Ok(());
    }
    function.rewrite_op(Opcode::If, |b, mut branch| {
        for (side, block) in branch.regions.iter_mut().enumerate() {
            replace_yielded(b, block, |b, position, value| {
                let is_exposed = exposed.contains(&(branch.results[position], side));
                if is_exposed { selected(b, value) } else { value }
            });
        }
        b.push(branch);
    });
    Ok(())
}

struct Search<'a> {
    function: &'a Function,
    definitions: Definitions<'a>,
    /// The tiles in scope that a `for` has made, each with the number of values which that carries.
    in_loops: FxHashMap<Value, usize>,
    /// The results of branches that need the op, each with the number of the side.
    exposed: FxHashSet<(Value, usize)>,
}

impl Search<'_> {
    /// `carried` is that number for the innermost loop around `block`, if it is a `for`.
    fn block(&mut self, block: &Block, carried: Option<usize>) {
        self.define(&block.args, carried);
        for inst in &block.insts {
            if let Some(repeated) = inst.as_loop() {
                let carried = (inst.op == Opcode::For).then(|| self.surely_carried(repeated));
                self.block(repeated.body, carried);
            } else if inst.op == Opcode::If {
                self.branch(inst);
                inst.regions.iter().for_each(|side| self.block(side, carried));
            }
            self.define(&inst.results, carried);
        }
        for value in block.insts.iter().flat_map(|inst| &inst.results).chain(&block.args) {
            self.in_loops.remove(value);
        }
    }

    fn define(&mut self, values: &[Value], carried: Option<usize>) {
        let Some(carried) = carried else { return };
        let tiles = values.iter().filter(|&&value| !self.function.shape(value).is_empty());
        self.in_loops.extend(tiles.map(|&tile| (tile, carried)));
    }

    /// How many carried values `tileiras` will keep: it may drop a token, or a value that never changes.
    fn surely_carried(&self, repeated: LoopParts<'_>) -> usize {
        let changing = next_values(repeated).into_iter().filter(|(own, next)| own != next);
        let numbers = changing.filter(|&(own, _)| *self.function.ty(own) != Type::Token);
        numbers.map(|(own, _)| own).collect::<FxHashSet<Value>>().len()
    }

    fn branch(&mut self, branch: &Inst) {
        let ends: Vec<&Inst> = branch.regions.iter().filter_map(|side| side.insts.last()).collect();
        if self.in_loops.is_empty() || ends.iter().any(|end| end.op != Opcode::Yield) {
            return;
        }
        for (position, &result) in branch.results.iter().enumerate() {
            let yielded = || ends.iter().map(|end| end.operands[position]);
            // A choice between values from outside the branch becomes a `select`.
            let is_computed =
                yielded().zip(&branch.regions).any(|(value, side)| defines(side, value));
            if !is_computed || self.function.shape(result).is_empty() {
                continue;
            }
            let sides = yielded().enumerate().filter(|&(_, it)| self.is_exposed(it, position));
            let sides: Vec<(Value, usize)> = sides.map(|(side, _)| (result, side)).collect();
            self.exposed.extend(sides);
        }
    }

    /// Whether `yielded` may turn out to be a tile of a loop that carries nothing at `position`.
    fn is_exposed(&self, yielded: Value, position: usize) -> bool {
        self.definitions.sources(vec![yielded]).into_iter().any(|source| {
            self.in_loops.get(&source).is_some_and(|&carried| carried <= position)
                && self.function.ty(source) == self.function.ty(yielded)
        })
    }
}

fn defines(block: &Block, value: Value) -> bool {
    block.insts.iter().any(|inst| inst.results.contains(&value))
}
