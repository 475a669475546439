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
//! A branch gives, and a loop carries, one token for each space that it touches. Iterations wait for
//! each other, unless each has a tile of its own.

use super::Specialization;
use crate::{
    Builder, Effect, ForLoop, Function, Inst, MemoryOrder, Opcode, Type, Value, ViewKind,
    analysis::Definitions,
};
use rustc_hash::FxHashSet;
use std::collections::{BTreeMap, BTreeSet};

type Space = u32;

/// The space that stands for all that are written, when they must share one order.
const ALL: Space = Space::MAX;

/// The most reads that a chain lists before it joins them. Each branch copies the lists.
const MAX_READS: usize = 32;

pub(super) fn thread(function: &mut Function, launch: &Specialization<'_>) {
    let mut threader = Threader {
        read_only: launch.read_only,
        has_one_order: function.body.any(orders_every_space),
        disjoint: FxHashSet::default(),
    };
    threader.disjoint = threader.find_disjoint(function);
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
    write: Option<Value>,
    /// The reads since that write.
    reads: Vec<Value>,
}

impl Chain {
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
        let is_plain_read = access.op.info().effect == Effect::Read && access.attrs.order.is_none();
        if is_plain_read {
            access.token = self.write;
            if self.reads.len() == MAX_READS {
                self.reads = vec![b.join_tokens(&self.reads)];
            }
            self.reads.push(token);
        } else {
            access.token = (!self.ends().is_empty()).then(|| b.join_tokens(self.ends()));
            *self = Self::after(token);
        }
    }
}

type Chains = BTreeMap<Space, Chain>;

/// A token that follows every access to `space` so far, and `also`.
fn latest(b: &mut Builder<'_>, chains: &Chains, space: Space, also: Option<Value>) -> Value {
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
    fn of(
        function: &Function,
        definitions: &Definitions<'_>,
        inst: &Inst,
        counter: Value,
    ) -> Option<Self> {
        let access = inst.view_access().filter(|_| inst.op != Opcode::AtomicView)?;
        let Type::View(view) = function.ty(access.view) else { return None };
        let position = access.index.iter().position(|&index| index == counter)?;
        let tensor = definitions.get(access.view)?.viewed_tensor()?;
        let slab = Self { tensor, axis: view.axes[position], thickness: view.tile[position] };
        (view.kind == ViewKind::Partition).then_some(slab)
    }

    /// What two groups of accesses have in common. `None` means that they may touch anything.
    fn meet(a: Option<Self>, b: Option<Self>) -> Option<Self> {
        if a == b { a } else { None }
    }
}

struct Threader<'a> {
    read_only: &'a [Space],
    /// Whether all spaces that are written share one chain.
    has_one_order: bool,
    /// The counter of a `for`, and a space in which each of its iterations has a tile of its own.
    disjoint: FxHashSet<(Value, Space)>,
}

impl Threader<'_> {
    /// The chain that `inst` belongs to, if any.
    fn space(&self, inst: &Inst) -> Option<Space> {
        match inst.attrs.notes.space {
            _ if !is_access(inst) => None,
            Some(space) if self.read_only.contains(&space) => None,
            Some(space) if !self.has_one_order => Some(space),
            _ => Some(ALL),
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
    fn find_disjoint(&self, function: &Function) -> FxHashSet<(Value, Space)> {
        let definitions = Definitions::of(function);
        let mut disjoint = FxHashSet::default();
        function.body.walk(&mut |outer| {
            let Some(ForLoop { counter, body, .. }) = outer.as_for() else { return };
            let mut slabs = BTreeMap::new();
            body.walk(&mut |inst| {
                let Some(space) = self.space(inst) else { return };
                let slab = Slab::of(function, &definitions, inst, counter);
                let so_far = slabs.entry(space).or_insert(slab);
                *so_far = Slab::meet(*so_far, slab);
            });
            slabs.retain(|&space, slab| slab.is_some() && space != ALL);
            disjoint.extend(slabs.into_keys().map(|space| (counter, space)));
        });
        disjoint
    }

    fn inst(&self, b: &mut Builder<'_>, mut inst: Inst, chains: &mut Chains, exits: Exits<'_>) {
        match inst.op {
            Opcode::Yield => {
                for &space in exits.yielded {
                    inst.operands.push(latest(b, chains, space, None));
                }
            }
            Opcode::Break | Opcode::Continue => {
                for &Carried { space, unawaited } in exits.carried {
                    inst.operands.push(latest(b, chains, space, unawaited));
                }
            }
            Opcode::If => self.branch(b, &mut inst, chains, exits),
            Opcode::For | Opcode::Loop => self.repeat(b, &mut inst, chains),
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

    fn branch(&self, b: &mut Builder<'_>, inst: &mut Inst, chains: &mut Chains, exits: Exits<'_>) {
        let spaces = self.spaces_in(inst);
        self.regions(b, inst, chains, Exits { yielded: &spaces, ..exits });
        give_tokens(b, inst, &spaces, chains);
    }

    fn repeat(&self, b: &mut Builder<'_>, inst: &mut Inst, chains: &mut Chains) {
        let spaces = self.spaces_in(inst);
        let counter = inst.as_for().map(|counted| counted.counter);
        let mut inside = Chains::new();
        let mut carried = Vec::new();
        for &space in &spaces {
            let before_loop = latest(b, chains, space, None);
            let earlier_iterations = b.function_mut().new_value(Type::Token);
            inst.push_carried(before_loop, earlier_iterations);
            let is_disjoint = inst.attrs.notes.fresh_space == Some(space)
                || counter.is_some_and(|counter| self.disjoint.contains(&(counter, space)));
            let awaited = if is_disjoint { before_loop } else { earlier_iterations };
            inside.insert(space, Chain::after(awaited));
            carried.push(Carried { space, unawaited: is_disjoint.then_some(earlier_iterations) });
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
