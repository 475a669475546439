//! Makes the changes that the analysis asked for, and computes the masks that they need.
//!
//! Each mask is computed once, right after the last value that it depends on. One that differs
//! between the paths into a branch's result, or between iterations, goes along with its tile:
//!
//! ```text
//! x = if .. {                  x, inside = if .. {
//!     yield load a[i]              yield load a[i], (iota < a's limit)
//! } else {               =>    } else {
//!     yield load b[i]              yield load b[i], (iota < b's limit)
//! }                            }
//! reduce max x                 reduce max (select inside, x, least)
//! ```

use super::{
    bits::Bits,
    limits::Sum,
    masks::{Formula, Mask, Masks, Node, NodeId},
};
use crate::{
    Block, Builder, Elem, Function, Inst, Opcode, Payload, Predicate,
    Signedness::{Signed, Unsigned},
    Type, Value,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;

/// A change to one instruction.
#[derive(Clone, Copy)]
pub(super) enum Fixup {
    /// An operand gets the number with the bits `with`, in the lanes outside the mask `kept`.
    Replace { operand: usize, kept: Mask, with: u64 },
    /// An access through pointers leaves out the other lanes.
    Restrict { to: Mask },
    /// A check in front of it fails unless every lane `holds`.
    Require { holds: Mask, message: &'static str },
    /// A `select` that goes with a check is needed.
    Keep,
}

impl Fixup {
    /// The mask that must be computed for it.
    pub(super) fn mask(&self) -> Option<Mask> {
        match *self {
            Self::Replace { kept: mask, .. }
            | Self::Restrict { to: mask }
            | Self::Require { holds: mask, .. } => Some(mask),
            Self::Keep => None,
        }
    }
}

/// The changes to one function, and the state of the rewrite that makes them.
pub(super) struct Fixups {
    masks: Masks,
    /// Each with the position of its instruction, in source order.
    fixups: VecDeque<(usize, Fixup)>,
    /// The nodes to compute after each value, or at the start, in order.
    anchored: FxHashMap<Option<Value>, Vec<NodeId>>,
    /// For each join, the masks that are yet to be passed to it, in source order.
    passed: FxHashMap<NodeId, VecDeque<Mask>>,
    /// The tile of each node that has been computed.
    computed: FxHashMap<NodeId, Value>,
    /// How many of the original instructions the rewrite has come to.
    visited: usize,
}

/// The joins that each kind of terminator passes a mask to.
#[derive(Clone, Copy, Default)]
struct Exits<'a> {
    by_yield: &'a [NodeId],
    by_continue: &'a [NodeId],
    by_break: &'a [NodeId],
}

impl Fixups {
    pub(super) fn new(
        masks: Masks,
        fixups: Vec<(usize, Fixup)>,
        needed: FxHashSet<NodeId>,
        passed: FxHashMap<NodeId, VecDeque<Mask>>,
    ) -> Self {
        let mut needed = Vec::from_iter(needed);
        needed.sort_unstable();
        let mut anchored = FxHashMap::<_, Vec<_>>::default();
        for node in needed {
            anchored.entry(masks.anchor(node)).or_default().push(node);
        }
        let computed = FxHashMap::default();
        Self { masks, fixups: fixups.into(), anchored, passed, computed, visited: 0 }
    }

    /// `function` must be as the analysis saw it, since instructions are known by their positions.
    pub(super) fn apply(mut self, function: &mut Function) {
        if self.fixups.is_empty() {
            return;
        }
        let mut body = std::mem::take(&mut function.body);
        let mut b = Builder::new(function, function.loc);
        self.compute_after(&mut b, None);
        self.block(&mut b, &mut body, Exits::default());
        body.insts.splice(0..0, b.finish());
        function.body = body;
    }

    fn block(&mut self, b: &mut Builder<'_>, block: &mut Block, exits: Exits<'_>) {
        let first =
            b.collect(|b| block.args.iter().for_each(|&arg| self.compute_after(b, Some(arg))));
        b.rewrite_list(&mut block.insts, |b, inst| self.inst(b, inst, exits));
        block.insts.splice(0..0, first);
    }

    fn inst(&mut self, b: &mut Builder<'_>, mut inst: Inst, exits: Exits<'_>) {
        let results = inst.results.clone();
        let mut afterwards = None;
        while let Some((_, fixup)) = self.fixups.pop_front_if(|(at, _)| *at == self.visited) {
            afterwards = self.apply_one(b, &mut inst, fixup).or(afterwards);
        }
        self.visited += 1;

        let leaving = match inst.op {
            Opcode::Yield => exits.by_yield,
            Opcode::Continue => exits.by_continue,
            Opcode::Break => exits.by_break,
            _ => &[],
        };
        inst.operands.extend(leaving.iter().map(|&join| self.pass(b, join)));
        if !inst.regions.is_empty() {
            self.regions(b, &mut inst, exits);
        }
        b.push(inst);
        afterwards.into_iter().for_each(|inst| b.push(inst));
        results.iter().for_each(|&result| self.compute_after(b, Some(result)));
    }

    /// Gives a branch or a loop one more result, or carried value, for each join.
    fn regions(&mut self, b: &mut Builder<'_>, inst: &mut Inst, outer: Exits<'_>) {
        let mut given = self.joins_at(&inst.results);
        let mut carried = self.joins_at(inst.as_loop().map_or(&[], |parts| parts.carried));
        let for_body = carried.len();
        // A `for` gives all that it carries, and nothing else.
        if inst.op == Opcode::For {
            carried.append(&mut given);
        }
        for (position, &join) in carried.iter().enumerate() {
            let initial = self.pass(b, join);
            let argument = self.fresh(b, join);
            inst.push_carried(initial, argument);
            let result = (inst.op == Opcode::For).then(|| self.fresh(b, join));
            inst.results.extend(result);
            // The body reads the join of a carried value, and later code that of a result.
            let value = match result {
                Some(result) if position >= for_body => result,
                _ => argument,
            };
            self.computed.insert(join, value);
        }
        for &join in &given {
            let result = self.fresh(b, join);
            inst.results.push(result);
            self.computed.insert(join, result);
        }
        let exits = match inst.as_loop() {
            Some(_) => Exits { by_yield: &[], by_continue: &carried, by_break: &given },
            None => Exits { by_yield: &given, ..outer },
        };
        inst.regions.iter_mut().for_each(|region| self.block(b, region, exits));
    }

    /// The joins that are needed of the values `targets`.
    fn joins_at(&self, targets: &[Value]) -> Vec<NodeId> {
        let nodes = targets.iter().filter_map(|&target| self.anchored.get(&Some(target))).flatten();
        nodes.copied().filter(|node| self.passed.contains_key(node)).collect()
    }

    /// A new value of the type of `join`.
    fn fresh(&self, b: &mut Builder<'_>, join: NodeId) -> Value {
        b.function_mut().new_value(Type::tile(Elem::I1, &self.masks.node(join).shape))
    }

    /// The next mask that is passed to `join`.
    fn pass(&mut self, b: &mut Builder<'_>, join: NodeId) -> Value {
        let next = self.passed.get_mut(&join).and_then(VecDeque::pop_front);
        let mask = next.expect("the analysis saw the same terminators");
        self.spread(b, mask, &self.masks.node(join).shape)
    }

    /// Makes one change to `inst`, and returns what must follow it.
    fn apply_one(&self, b: &mut Builder<'_>, inst: &mut Inst, fixup: Fixup) -> Option<Inst> {
        match fixup {
            Fixup::Replace { operand, kept, with } => {
                let tile = inst.operands[operand];
                let kept = self.spread(b, kept, &b.shape(tile));
                inst.operands[operand] = replace(b, kept, tile, with);
            }
            Fixup::Restrict { to } => {
                let kept = self.spread(b, to, &b.shape(inst.operands[0]));
                inst.mask = Some(inst.mask.map_or(kept, |mask| b.and(mask, kept)));
                if inst.op != Opcode::StorePtr {
                    return Some(zero_other_lanes(b, inst, kept));
                }
            }
            Fixup::Require { holds, message } => {
                let check = b.inst(Opcode::Assert, &[self.computed[&holds.node]]);
                b.push(Inst { attrs: Payload::Text(message.into()).into(), ..check });
            }
            Fixup::Keep => inst.attrs.notes.spares_padding = false,
        }
        None
    }

    /// Computes the masks that were waiting for the value `anchor`, or for nothing.
    fn compute_after(&mut self, b: &mut Builder<'_>, anchor: Option<Value>) {
        for node in self.anchored.remove(&anchor).unwrap_or_default() {
            let value = self.compute(b, node);
            self.computed.insert(node, value);
        }
    }

    fn compute(&self, b: &mut Builder<'_>, node: NodeId) -> Value {
        let Node { formula, shape } = self.masks.node(node);
        match formula {
            &Formula::Constant(holds) => b.number(holds.into(), Type::scalar(Elem::I1)),
            &Formula::Holds(condition) => condition,
            Formula::Join { .. } => self.computed[&node],
            Formula::Below(limit) => {
                let limit = capped(b, limit, shape[0]);
                compare_lanes(b, Predicate::Lt, limit, shape[0])
            }
            &Formula::At(number) => compare_lanes(b, Predicate::Eq, number, shape[0]),
            &Formula::Choose([condition, then, otherwise]) => {
                let [x, y, z] =
                    [condition, then, otherwise].map(|mask| self.spread(b, mask, shape));
                match (then, otherwise) {
                    (_, Mask::NEVER) => b.and(x, y),
                    (Mask::ALWAYS, _) => b.or(x, z),
                    _ => b.select(x, y, z),
                }
            }
            &Formula::Reduce { mask, over, any } => {
                let reduced = reduce(b, self.computed[&mask], over, any);
                reshape(b, reduced, shape)
            }
            Formula::Permute { mask, from, order } => {
                let tile = reshape(b, self.computed[mask], from);
                b.permute(tile, order)
            }
        }
    }

    /// `mask` as a tile of `shape`.
    fn spread(&self, b: &mut Builder<'_>, mask: Mask, shape: &[u32]) -> Value {
        if let Formula::Constant(holds) = self.masks.node(mask.node).formula {
            return b.number(holds.into(), Type::tile(Elem::I1, shape));
        }
        let mut tile = self.computed[&mask.node];
        // Within an axis that a reshape has merged, the lanes are repeated one run of bits at a time.
        let axes = mask.span.whole_axes(shape);
        let mut missing = !mask.span.among(axes) & Bits::counting(axes.lanes());
        while let Some((run, below)) = missing.lowest_run() {
            let above = Bits::of_tile(&b.shape(tile)).lanes() / below.lanes();
            tile = reshape(b, tile, &[above, 1, below.lanes()]);
            tile = b.broadcast(tile, &[above, run.lanes(), below.lanes()]);
            missing = missing & !run;
        }
        let tile = reshape(b, tile, &axes.extents(shape));
        b.spread(tile, shape)
    }
}

/// What an atomic gives for a lane that it leaves out is undefined. This gives `atomic` a new result,
/// and returns a `select` that defines the old one, with zeros in the lanes that are not `kept`.
fn zero_other_lanes(b: &mut Builder<'_>, atomic: &mut Inst, kept: Value) -> Inst {
    let ty = b.ty(atomic.result()).clone();
    let zero = b.splat(0, ty.clone());
    let found = b.function_mut().new_value(ty);
    let mut select = b.inst(Opcode::Select, &[kept, found, zero]);
    select.results.push(std::mem::replace(&mut atomic.results[0], found));
    select
}

/// As [`Builder::reshape`], but it builds no op that would change nothing.
fn reshape(b: &mut Builder<'_>, tile: Value, shape: &[u32]) -> Value {
    if b.shape(tile)[..] == *shape { tile } else { b.reshape(tile, shape) }
}

/// `tile`, with the number that has the bits `with` in the lanes that are not `kept`.
fn replace(b: &mut Builder<'_>, kept: Value, tile: Value, with: u64) -> Value {
    let elem = b.elem(tile);
    // There is no `select` of 4-bit floats. They are only ever replaced by zero.
    let wide = b.convert(tile, if elem == Elem::F4E2M1 { Elem::F32 } else { elem }, Signed);
    let number = b.splat(with, b.ty(wide).clone());
    let replaced = b.select(kept, wide, number);
    b.convert(replaced, elem, Signed)
}

/// The lesser of `limit` and `lanes`, as an `i32`.
fn capped(b: &mut Builder<'_>, limit: &Sum, lanes: u32) -> Value {
    let mut total = b.number(limit.constant, Type::scalar(Elem::I64));
    for &(value, times) in &limit.terms {
        let mut term = b.convert(value, Elem::I64, Unsigned);
        if times != 1 {
            let times = b.number_like(times, term);
            term = b.mul(term, times);
        }
        total = b.add(total, term);
    }
    let lanes = b.number_like(lanes.into(), total);
    let least = b.min(total, lanes, Signed);
    b.convert(least, Elem::I32, Signed)
}

/// Compares the number of each of `lanes` lanes with a scalar.
fn compare_lanes(b: &mut Builder<'_>, predicate: Predicate, scalar: Value, lanes: u32) -> Value {
    let numbers = b.iota(Elem::I32, lanes);
    let scalar = b.spread(scalar, &[lanes]);
    b.compare(predicate, numbers, scalar, Signed)
}

/// Whether `mask` holds for `any`, or else for all, values of the bits `over`.
fn reduce(b: &mut Builder<'_>, mut mask: Value, mut over: Bits, any: bool) -> Value {
    while let Some((run, below)) = over.lowest_run() {
        let above = Bits::of_tile(&b.shape(mask)).lanes() / (run | below).lanes();
        let rows = reshape(b, mask, &[above, run.lanes(), below.lanes()]);
        let combine = |b: &mut Builder<'_>, x, y| if any { b.or(x, y) } else { b.and(x, y) };
        for mut inst in b.collect(|b| mask = b.reduce(rows, 1, (!any).into(), combine)) {
            // A mask may be made from padded lanes, which the next pass must leave in it.
            inst.attrs.notes.moves_lanes = true;
            b.push(inst);
        }
        over = over.among(!run);
    }
    mask
}
