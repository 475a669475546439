//! Orders memory ops with tokens, as little as program order needs.
//!
//! Tile IR may reorder any two accesses that no token orders. Each [space](crate::Notes::space) gets
//! its own *chain*, in which a read waits for the last write, and a write for everything before it.
//! A space that is only read gets none, so nothing is carried through a loop for it.
//!
//! ```text
//! store y            t0 = store y
//! load x             load x                      x is only read
//! load y       =>    t1 = load y after t0
//! load y             t2 = load y after t0
//! store y            store y after t1 and t2
//! ```
//!
//! A branch gives, and a loop carries, one token for each space that it touches. So an iteration
//! waits for the ones before it:
//!
//! ```text
//! for i in 0..n {          t3 = for i in 0..n carrying t1 = t0 {
//!     store y[0]     =>        t2 = store y[0] after t1
//! }                            continue t2
//!                          }
//! ```
//!
//! If each iteration has a tile of its own, the iterations are *independent*. Each then waits only
//! for what came before the loop, which lets `tileiras` overlap them, and the carried token merely
//! gathers them for the code after the loop:
//!
//! ```text
//! for i in 0..n {          t3 = for i in 0..n carrying t1 = t0 {
//!     store y[i]     =>        t2 = store y[i] after t0
//! }                            continue join t2, t1
//!                          }
//! ```

use super::Specialization;
use crate::{
    Builder, Effect, ForLoop, Function, Inst, MemoryOrder, Opcode, Type, Value, ViewKind,
    analysis::Definitions,
};
use rustc_hash::FxHashSet;
use std::collections::{BTreeMap, BTreeSet};

/// A part of memory that overlaps no other, by its number in [`Notes::space`](crate::Notes::space).
type Space = u32;

/// The space that stands for all that are written, when they must share one order.
const EVERY_SPACE: Space = Space::MAX;

/// The most reads that a chain lists before it joins them. Each branch copies the lists.
const MAX_READS: usize = 32;

/// Gives each access of a function without tokens the token that it must wait for.
pub(super) fn thread(function: &mut Function, launch: &Specialization<'_>) {
    let mut threader = Threader {
        read_only: launch.read_only,
        has_one_order: function.body.any(orders_every_space),
        independent: FxHashSet::default(),
    };
    threader.independent = threader.find_independent_loops(function);
    let mut chains = Chains::new();
    function.rewrite_top_down(|b, inst| threader.inst(b, inst, &mut chains, Exits::default()));
}

/// Gives all accesses new tokens, which put them in one chain. The old ones are left unused.
pub(super) fn thread_in_one_order(function: &mut Function) {
    let threader =
        Threader { read_only: &[], has_one_order: true, independent: FxHashSet::default() };
    let mut chains = Chains::new();
    function.rewrite_top_down(|b, inst| threader.inst(b, inst, &mut chains, Exits::default()));
}

fn is_access(inst: &Inst) -> bool {
    matches!(inst.op.info().effect, Effect::Read | Effect::Write)
}

/// A raw pointer may reach any space, and an acquire or a release orders them all.
fn orders_every_space(inst: &Inst) -> bool {
    let synchronizes = inst.attrs.order.is_some_and(|order| order != MemoryOrder::Relaxed);
    is_access(inst) && (synchronizes || inst.attrs.notes.space.is_none())
}

/// The tokens of the accesses to one space that a later access may have to wait for.
#[derive(Clone, Default)]
struct Chain {
    /// The last write, or a token that stands for all accesses up to some point.
    write: Option<Value>,
    /// The reads since that write.
    reads: Vec<Value>,
}

impl Chain {
    /// A chain in which every access waits for `write`.
    fn after(write: Value) -> Self {
        Self { write: Some(write), reads: Vec::new() }
    }

    /// The tokens that together follow everything in the chain. Each read follows the write.
    fn ends(&self) -> &[Value] {
        if self.reads.is_empty() { self.write.as_slice() } else { &self.reads }
    }

    /// Makes `access` wait for what it must, and adds it to the chain.
    fn add(&mut self, b: &mut Builder<'_>, access: &mut Inst) {
        let Some(&token) = access.results.last() else { return };
        // Atomic loads must keep their order among themselves, so they count as writes.
        let is_plain_read = access.op.info().effect == Effect::Read && access.attrs.order.is_none();
        access.token =
            if is_plain_read { self.add_read(b, token) } else { self.add_write(b, token) };
    }

    /// Adds a read that gives `token`, and returns what it must wait for.
    fn add_read(&mut self, b: &mut Builder<'_>, token: Value) -> Option<Value> {
        if self.reads.len() == MAX_READS {
            self.reads = vec![b.join_tokens(&self.reads)];
        }
        self.reads.push(token);
        self.write
    }

    /// Adds a write that gives `token`, and returns what it must wait for.
    fn add_write(&mut self, b: &mut Builder<'_>, token: Value) -> Option<Value> {
        let awaited = match self.ends() {
            [] => None,
            ends => Some(b.join_tokens(ends)),
        };
        *self = Self::after(token);
        awaited
    }
}

/// The chain of each space, at one place in the code.
type Chains = BTreeMap<Space, Chain>;

/// A token that follows every access to `space` so far, and `also`.
fn after_all(b: &mut Builder<'_>, chains: &Chains, space: Space, also: Option<Value>) -> Value {
    let ends = chains.get(&space).map_or(&[][..], Chain::ends);
    b.join_tokens(&[ends, also.as_slice()].concat())
}

/// The tokens that the terminators of a block must pass on.
#[derive(Clone, Copy, Default)]
struct Exits<'a> {
    /// For a `yield`: the spaces of the `if` around the block.
    yielded: &'a [Space],
    /// For a `continue` or a `break`: the spaces of the innermost loop.
    carried: &'a [Carried],
}

/// A space for which a loop carries a token.
struct Carried {
    space: Space,
    /// The token of all earlier iterations, if this one has not waited for it.
    unawaited: Option<Value>,
}

/// A tile that a loop's counter picks. Two accesses that agree in this touch the same slab of a
/// tensor in one iteration, and different slabs in different ones.
#[derive(Clone, Copy, PartialEq)]
struct Slab {
    tensor: Value,
    /// The tensor axis that the counter runs along.
    axis: u32,
    /// The tile's extent along it.
    thickness: u32,
}

impl Slab {
    /// The slab that `inst` touches, if it is a plain access with `counter` as one of its indices.
    fn of(
        function: &Function,
        definitions: &Definitions<'_>,
        inst: &Inst,
        counter: Value,
    ) -> Option<Self> {
        let access = inst.view_access().filter(|_| inst.op != Opcode::AtomicView)?;
        let Type::View(view) = function.ty(access.view) else { return None };
        // The tiles of another kind of view may overlap.
        if view.kind != ViewKind::Partition {
            return None;
        }
        let tile_axis = access.index.iter().position(|&index| index == counter)?;
        let tensor = definitions.get(access.view)?.viewed_tensor()?;
        Some(Self { tensor, axis: view.axes[tile_axis], thickness: view.tile[tile_axis] })
    }

    /// What two groups of accesses have in common. `None` means that they may touch anything.
    fn meet(a: Option<Self>, b: Option<Self>) -> Option<Self> {
        if a == b { a } else { None }
    }
}

/// What holds for the whole function. The chains, which change along the way, are passed around.
struct Threader<'a> {
    read_only: &'a [Space],
    /// Whether all spaces that are written share one chain.
    has_one_order: bool,
    /// The counter of a `for`, and a space in which each of its iterations has a tile of its own.
    independent: FxHashSet<(Value, Space)>,
}

impl Threader<'_> {
    /// The chain that `inst` belongs to, if any.
    fn space(&self, inst: &Inst) -> Option<Space> {
        if !is_access(inst) {
            return None;
        }
        match inst.attrs.notes.space {
            Some(space) if self.read_only.contains(&space) => None,
            Some(space) if !self.has_one_order => Some(space),
            _ => Some(EVERY_SPACE),
        }
    }

    /// The chains of the accesses in the regions of `inst`.
    fn spaces_in(&self, inst: &Inst) -> Vec<Space> {
        let mut spaces = BTreeSet::new();
        for region in &inst.regions {
            region.walk(&mut |inner| spaces.extend(self.space(inner)));
        }
        spaces.into_iter().collect()
    }

    /// Finds the loops in which all accesses to a space are to one [`Slab`].
    fn find_independent_loops(&self, function: &Function) -> FxHashSet<(Value, Space)> {
        let definitions = Definitions::of(function);
        let mut independent = FxHashSet::default();
        function.body.walk(&mut |outer| {
            let Some(ForLoop { counter, body, .. }) = outer.as_for() else { return };
            let mut slabs = BTreeMap::new();
            body.walk(&mut |inst| {
                let Some(space) = self.space(inst) else { return };
                let slab = Slab::of(function, &definitions, inst, counter);
                let so_far = slabs.entry(space).or_insert(slab);
                *so_far = Slab::meet(*so_far, slab);
            });
            slabs.retain(|&space, slab| slab.is_some() && space != EVERY_SPACE);
            independent.extend(slabs.into_keys().map(|space| (counter, space)));
        });
        independent
    }

    /// Whether no two iterations of the loop `inst` touch the same part of `space`.
    fn is_independent(&self, inst: &Inst, space: Space) -> bool {
        let has_own_slabs =
            |counted: ForLoop<'_>| self.independent.contains(&(counted.counter, space));
        inst.attrs.notes.fresh_space == Some(space) || inst.as_for().is_some_and(has_own_slabs)
    }

    /// Appends `inst` with its tokens, and brings `chains` to the place after it.
    fn inst(&self, b: &mut Builder<'_>, mut inst: Inst, chains: &mut Chains, exits: Exits<'_>) {
        match inst.op {
            Opcode::Yield => {
                for &space in exits.yielded {
                    inst.operands.push(after_all(b, chains, space, None));
                }
            }
            Opcode::Break | Opcode::Continue => {
                for &Carried { space, unawaited } in exits.carried {
                    inst.operands.push(after_all(b, chains, space, unawaited));
                }
            }
            Opcode::If => self.branch(b, &mut inst, chains, exits),
            Opcode::For | Opcode::Loop => self.thread_loop(b, &mut inst, chains),
            _ => {
                if let Some(space) = self.space(&inst) {
                    chains.entry(space).or_default().add(b, &mut inst);
                }
            }
        }
        b.push(inst);
    }

    /// Threads each region of `inst`, beginning with `chains`.
    fn regions(&self, b: &mut Builder<'_>, inst: &mut Inst, chains: &Chains, exits: Exits<'_>) {
        for region in &mut inst.regions {
            let mut chains = chains.clone();
            b.rewrite_list(&mut region.insts, |b, inner| self.inst(b, inner, &mut chains, exits));
        }
    }

    /// Both sides begin with the chains so far, and yield where theirs end.
    fn branch(&self, b: &mut Builder<'_>, inst: &mut Inst, chains: &mut Chains, exits: Exits<'_>) {
        let spaces = self.spaces_in(inst);
        self.regions(b, inst, chains, Exits { yielded: &spaces, ..exits });
        give_tokens(b, inst, &spaces, chains);
    }

    /// Makes a loop carry a token for each space that its body touches.
    fn thread_loop(&self, b: &mut Builder<'_>, inst: &mut Inst, chains: &mut Chains) {
        let spaces = self.spaces_in(inst);
        let mut inside = Chains::new();
        let mut carried = Vec::new();
        for &space in &spaces {
            let before_loop = after_all(b, chains, space, None);
            let earlier_iterations = b.function_mut().new_value(Type::Token);
            inst.push_carried(before_loop, earlier_iterations);
            if self.is_independent(inst, space) {
                inside.insert(space, Chain::after(before_loop));
                carried.push(Carried { space, unawaited: Some(earlier_iterations) });
            } else {
                inside.insert(space, Chain::after(earlier_iterations));
                carried.push(Carried { space, unawaited: None });
            }
        }
        self.regions(b, inst, &inside, Exits { yielded: &[], carried: &carried });
        give_tokens(b, inst, &spaces, chains);
    }
}

/// Adds a result for each space, which all later accesses to it follow.
fn give_tokens(b: &mut Builder<'_>, inst: &mut Inst, spaces: &[Space], chains: &mut Chains) {
    for &space in spaces {
        let token = b.function_mut().new_value(Type::Token);
        inst.results.push(token);
        chains.insert(space, Chain::after(token));
    }
}
