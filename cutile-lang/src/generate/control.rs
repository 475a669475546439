//! Steps with loops, branches and checks, and the scalars that decide them.

use super::{
    Generator, lanewise,
    values::{ANY, Bounded, exact_range},
};
use crate::{
    ops::parts,
    trace::{Binary, Counter, Dims, Exit, PRINT_SPACE, Ty, Val},
};
use cutile_ir::{Attrs, Notes, Opcode, Payload, Predicate, Type};

/// Loops and branches nest no deeper.
const MAX_DEPTH: usize = 2;

/// A `usize` that is below `count`.
#[derive(Clone, Copy)]
pub(super) struct Index {
    pub(super) val: Val,
    pub(super) count: u32,
}

impl Index {
    pub(super) const ZERO: Self = Self { val: Ty::USIZE.bits(0), count: 1 };

    pub(super) fn vals(indices: &[Self]) -> Vec<Val> {
        indices.iter().map(|index| index.val).collect()
    }
}

impl Generator<'_> {
    /// An index below at most `most`. One that is read from memory keeps its checks in the kernel.
    pub(super) fn index(&mut self, most: u32) -> Index {
        if !self.one_in(12) {
            return self.simple_index(most);
        }
        let count = self.random.u32(1..=most);
        let number = self.element(Ty::U32);
        let rest = self.t.by(Binary::Rem, number, count.into());
        Index { val: self.t.cast(rest, Ty::USIZE), count }
    }

    /// A constant, a parameter, the block's number or a loop's counter.
    pub(super) fn simple_index(&mut self, most: u32) -> Index {
        let number = self.random.u32(..most.min(3));
        let found = match (self.random.u32(..8), self.counters.last()) {
            (0..4, Some(&counter)) => counter,
            (0..5, _) => self.block,
            (5, _) => Index { val: self.parameter(Ty::USIZE, number), count: number + 1 },
            _ => Index { val: Ty::USIZE.int(number.into()), count: number + 1 },
        };
        if found.count <= most {
            return found;
        }
        Index { val: self.t.by(Binary::Rem, found.val, most.into()), count: most }
    }

    /// The most times that one block runs the next op.
    pub(super) fn repeats(&self) -> u64 {
        self.counters.iter().map(|counter| u64::from(counter.count)).product()
    }

    /// A `bool` that depends on the block, a counter, or a lane of `tile`.
    fn condition(&mut self, tile: Bounded) -> Val {
        let number = if self.one_in(3) {
            let first = Index::vals(&vec![Index::ZERO; tile.dims().len()]);
            let lane = parts::extract(self.t, tile.val, Dims::ones(first.len()), &first);
            self.t.reshape(lane, Dims::NONE)
        } else {
            let index = self.index(3).val;
            if index.as_int().is_some() { self.block.val } else { index }
        };
        let predicate = self.pick(&[Predicate::Eq, Predicate::Ne, Predicate::Lt, Predicate::Ge]);
        self.t.compare_to(predicate, number, 1)
    }

    /// The bounds of a loop of up to five iterations, or none, and a count that is past them all.
    pub(super) fn loop_bounds(&mut self) -> (Counter, u32) {
        let ty = self.pick(&[Ty::USIZE, Ty::USIZE, Ty::I32, Ty::U32, Ty::I64]);
        let mut count = self.weighted(&[(1, 0), (2, 1), (3, 2), (3, 3), (2, 4), (1, 5)]);
        let end = match self.random.u32(..4) {
            0 => ty.int(count.into()),
            1 => {
                let index = self.index(4);
                count = index.count;
                let end = self.t.by(Binary::Add, index.val, 1);
                self.t.cast(end, ty)
            }
            _ => self.parameter(ty, count),
        };
        let start = if self.one_in(6) { self.index(3).val } else { Index::ZERO.val };
        (Counter { start: self.t.cast(start, ty), end, step: ty.int(1) }, count.max(1))
    }

    /// A few steps in a block of their own, which end in a tile of the first one's type.
    pub(super) fn nested_chain(
        &mut self,
        first: Bounded,
        counter: Option<Index>,
        bound: u64,
    ) -> Bounded {
        let outer_tiles = self.tiles.len();
        let outer_counters = self.counters.len();
        self.counters.extend(counter);
        let steps = self.random.u32(1..=2);
        let last = self.chain(first, steps);
        let result = self.fit(last, first.ty(), bound);
        self.tiles.truncate(outer_tiles);
        self.counters.truncate(outer_counters);
        result
    }

    fn is_too_deep(&self) -> bool {
        // The kernel's own body is one level.
        self.t.depth() > MAX_DEPTH
    }
}

/// A loop that carries the tile and perhaps a second, and may `break` or `continue`.
pub(super) fn repeat(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    if g.is_too_deep() {
        return lanewise::arithmetic(g, tile);
    }
    let bound = if tile.is_float() { exact_range(tile.ty()).min(63) } else { ANY };
    let carried = |val| if tile.is_float() { Bounded { val, bound } } else { Bounded::any(val) };
    let mut before = vec![g.limit(tile, bound).val];
    if g.one_in(3) {
        before.push(g.operand(tile.ty(), bound).val);
    }
    let (bounds, count) = g.loop_bounds();

    let open = g.t.open_loop(&before, Some(bounds));
    let number = open.counter.map_or(bounds.start, |(_, number)| number);
    let counter = Index { val: g.t.cast(number, Ty::USIZE), count };
    let mut state = open.state.clone();
    state[0] = g.nested_chain(carried(state[0]), Some(counter), bound).val;
    // Two tiles change places, so that each has come both ways round the loop.
    state.reverse();
    if g.one_in(3) {
        let exit = g.pick(&[Exit::Break(open.target), Exit::Continue(open.target)]);
        g.counters.push(counter);
        let leaves = g.condition(carried(state[0]));
        g.counters.pop();
        let taken = if g.one_in(2) { &state } else { &open.state };
        g.t.when(leaves, |t| t.jump(exit, taken.clone()));
    }
    g.t.jump(Exit::Continue(open.target), state);
    let after = g.t.close_loop(open).unwrap_or(before);

    match after[..] {
        [first, second] => {
            let mask = g.operand(Ty::BOOL.shaped(tile.dims()), 1);
            carried(g.t.select(mask.val, first, second))
        }
        _ => carried(after[0]),
    }
}

/// An `if` whose arms each give a tile.
pub(super) fn branch(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    if g.is_too_deep() {
        return lanewise::choice(g, tile);
    }
    let condition = g.condition(tile);
    let mut bound = 0;
    let mut arms = Vec::new();
    for changes in [true, g.one_in(2)] {
        g.t.open();
        let result = if changes { g.nested_chain(tile, None, ANY) } else { tile };
        bound = bound.max(result.bound);
        arms.push(g.t.close_arm(Some(vec![result.val])));
    }
    let after = g.t.branch(condition, arms);
    Bounded { val: after.map_or(tile.val, |state| state[0]), bound }
}

/// A check that holds, a print that is never reached, or a `return` of the last block.
pub(super) fn interrupt(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    let blocks = g.block.count;
    match g.random.u32(..3) {
        0 => {
            let small = g.fit(tile, Ty::I32.shaped(tile.dims()), 6);
            let limit = g.parameter(Ty::I32, 7);
            let holds = g.t.compare(Predicate::Lt, small.val, limit);
            g.t.check(holds, "a generated check failed");
        }
        1 if blocks > 1 => {
            let is_last = g.t.compare_to(Predicate::Eq, g.block.val, (blocks - 1).into());
            let kernel = g.kernel;
            g.t.when(is_last, |t| t.jump(Exit::Break(kernel), Vec::new()));
        }
        _ => {
            let past_grid = g.t.compare_to(Predicate::Eq, g.block.val, blocks.into());
            g.t.when(past_grid, |t| {
                let shown = t.cast(tile.val, Ty::F32);
                let shown = t.value(shown);
                let notes = Notes { space: Some(PRINT_SPACE), ..Notes::default() };
                let attrs = Attrs { notes, ..Payload::Text("%g\n".into()).into() };
                t.push(t.inst(Opcode::Print, &[shown], attrs), [Type::Token]);
            });
        }
    }
    tile
}
