//! Orders memory ops with tokens, as little as program order needs.
//!
//! Tile IR may reorder any two accesses that no token orders. Each [space](crate::Notes::space) gets its own
//! chain, in which a read waits for the last write, and a write for everything before it. A space
//! that is only read gets none, so nothing is carried through a loop for it.

use super::{Specialization, definitions, with_body};
use crate::{
    Attrs, Block, Effect, Function, Inst, Loc, MemoryOrder, Opcode, Type, Value, ViewKind,
};
use rustc_hash::FxHashSet;
use std::collections::{BTreeMap, BTreeSet};

/// The space that stands for all that are written, when they must share one order.
const ALL: u32 = u32::MAX;

/// The most reads that a chain lists before it joins them. Each branch copies the lists.
const MAX_READS: usize = 32;

fn is_access(inst: &Inst) -> bool {
    matches!(inst.op.info().effect, Effect::Read | Effect::Write)
}

pub(super) fn thread(function: &mut Function, launch: &Specialization<'_>) {
    let read_only = launch.read_only;
    // A raw pointer may reach any space, and an acquire or release orders them all.
    let mut shared = false;
    function.body.walk(&mut |inst| {
        let orders = inst.attrs.order.is_some_and(|order| order != MemoryOrder::Relaxed);
        shared |= is_access(inst) && (orders || inst.attrs.notes.space.is_none());
    });
    with_body(function, |function, body| {
        let mut threader = Threader { function, read_only, shared, disjoint: FxHashSet::default() };
        threader.find_disjoint(body);
        threader.block(body, Chains::new(), &[], &Carried::default());
    });
}

#[derive(Clone, Default)]
struct Chain {
    write: Option<Value>,
    /// The reads since that write.
    reads: Vec<Value>,
}

type Chains = BTreeMap<u32, Chain>;

/// The spaces whose tokens the innermost loop carries.
#[derive(Default)]
struct Carried {
    /// Each with, if its iterations need not wait for each other, the token of all earlier ones.
    spaces: Vec<(u32, Option<Value>)>,
}

struct Threader<'a> {
    function: &'a mut Function,
    read_only: &'a [u32],
    shared: bool,
    /// The counter of a `for`, and a space in which each of its iterations has a tile of its own.
    disjoint: FxHashSet<(Value, u32)>,
}

impl Threader<'_> {
    fn space(&self, inst: &Inst) -> Option<u32> {
        match inst.attrs.notes.space {
            _ if !is_access(inst) => None,
            Some(space) if self.read_only.contains(&space) => None,
            Some(space) if !self.shared => Some(space),
            _ => Some(ALL),
        }
    }

    fn spaces_in(&self, inst: &Inst) -> Vec<u32> {
        let mut spaces = BTreeSet::new();
        inst.regions
            .iter()
            .for_each(|region| region.walk(&mut |inner| spaces.extend(self.space(inner))));
        spaces.into_iter().collect()
    }

    /// Finds loops in which all accesses to a space are to one tile, with the counter in its index.
    fn find_disjoint(&mut self, body: &Block) {
        let (definition, mut disjoint) = (definitions(self.function, body), FxHashSet::default());
        body.walk(&mut |counted| {
            let Some(&counter) = counted
                .regions
                .first()
                .and_then(|body| body.args.first())
                .filter(|_| counted.op == Opcode::For)
            else {
                return;
            };
            let mut tiles = BTreeMap::new();
            counted.regions[0].walk(&mut |inst| {
                let Some(space) = self.space(inst) else { return };
                let tile = matches!(inst.op, Opcode::LoadView | Opcode::StoreView).then(|| {
                    let (view, index) =
                        inst.operands[usize::from(inst.op == Opcode::StoreView)..].split_first()?;
                    let (Type::View(ty), tensor) =
                        (self.function.ty(*view), definition(*view)?.operands[0])
                    else {
                        return None;
                    };
                    let position = index
                        .iter()
                        .position(|&value| value == counter)
                        .filter(|_| ty.kind == ViewKind::Partition)?;
                    Some((tensor, ty.axes[position], ty.tile[position]))
                });
                let first = tiles.entry(space).or_insert(tile.flatten());
                first.take_if(|first| Some(*first) != tile.flatten());
            });
            disjoint.extend(
                tiles
                    .into_iter()
                    .filter(|(space, tile)| tile.is_some() && *space != ALL)
                    .map(|(space, _)| (counter, space)),
            );
        });
        self.disjoint = disjoint;
    }

    /// A token that follows all of `tokens`.
    fn join(&mut self, out: &mut Vec<Inst>, tokens: &[Value], loc: Loc) -> Value {
        match tokens {
            [only] => *only,
            [] => self.function.append(
                out,
                Opcode::MakeToken,
                &[],
                Attrs::default(),
                Type::Token,
                loc,
            ),
            _ => self.function.append(
                out,
                Opcode::JoinTokens,
                tokens,
                Attrs::default(),
                Type::Token,
                loc,
            ),
        }
    }

    /// A token that follows everything in `chain`, and `also`.
    fn latest(
        &mut self,
        out: &mut Vec<Inst>,
        chain: Option<&Chain>,
        also: Option<Value>,
        loc: Loc,
    ) -> Value {
        let mut tokens = chain.map(|chain| chain.reads.clone()).unwrap_or_default();
        tokens.extend(chain.and_then(|chain| chain.write).filter(|_| tokens.is_empty()));
        tokens.extend(also);
        self.join(out, &tokens, loc)
    }

    /// `yields` are the spaces whose tokens the `if` around `block` gives.
    fn block(&mut self, block: &mut Block, mut chains: Chains, yields: &[u32], carried: &Carried) {
        let out = &mut block.insts;
        for mut inst in std::mem::take(out) {
            match inst.op {
                Opcode::Yield => {
                    for space in yields {
                        inst.operands.push(self.latest(out, chains.get(space), None, inst.loc));
                    }
                }
                Opcode::Break | Opcode::Continue => {
                    for (space, earlier) in &carried.spaces {
                        inst.operands.push(self.latest(out, chains.get(space), *earlier, inst.loc));
                    }
                }
                Opcode::If => {
                    let spaces = self.spaces_in(&inst);
                    inst.regions
                        .iter_mut()
                        .for_each(|region| self.block(region, chains.clone(), &spaces, carried));
                    self.give_tokens(&mut inst, &spaces, &mut chains);
                }
                Opcode::For | Opcode::Loop => self.repeat(out, &mut inst, &mut chains),
                _ => {
                    if let (Some(space), Some(&token)) = (self.space(&inst), inst.results.last()) {
                        let chain = chains.entry(space).or_default();
                        if inst.op.info().effect == Effect::Read && inst.attrs.order.is_none() {
                            inst.token = chain.write;
                            if chain.reads.len() == MAX_READS {
                                chain.reads = vec![self.join(out, &chain.reads, inst.loc)];
                            }
                            chain.reads.push(token);
                        } else {
                            let first = chain.write.is_none() && chain.reads.is_empty();
                            inst.token =
                                (!first).then(|| self.latest(out, Some(chain), None, inst.loc));
                            *chain = Chain { write: Some(token), reads: Vec::new() };
                        }
                    }
                }
            }
            out.push(inst);
        }
    }

    fn repeat(&mut self, out: &mut Vec<Inst>, inst: &mut Inst, chains: &mut Chains) {
        let spaces = self.spaces_in(inst);
        let counter = inst.regions[0].args.first().copied().filter(|_| inst.op == Opcode::For);
        let (mut inside, mut carried) = (Chains::new(), Carried::default());
        for &space in &spaces {
            let (before, earlier) = (
                self.latest(out, chains.get(&space), None, inst.loc),
                self.function.new_value(Type::Token),
            );
            inst.operands.push(before);
            inst.regions[0].args.push(earlier);
            let disjoint = inst.attrs.notes.fresh_space == Some(space)
                || counter.is_some_and(|counter| self.disjoint.contains(&(counter, space)));
            inside.insert(
                space,
                Chain { write: Some(if disjoint { before } else { earlier }), reads: Vec::new() },
            );
            carried.spaces.push((space, disjoint.then_some(earlier)));
        }
        self.block(&mut inst.regions[0], inside, &[], &carried);
        self.give_tokens(inst, &spaces, chains);
    }

    /// Adds a result for each space, which all later accesses to it follow.
    fn give_tokens(&mut self, inst: &mut Inst, spaces: &[u32], chains: &mut Chains) {
        for &space in spaces {
            let token = self.function.new_value(Type::Token);
            inst.results.push(token);
            chains.insert(space, Chain { write: Some(token), reads: Vec::new() });
        }
    }
}
