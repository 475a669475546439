//! Brings back the barrier between two ordered accesses in the branches of a loop.
//!
//! The threads of a block share out the lanes of each access in their own way, so an access that
//! waits for another needs a barrier. If the first access's token goes round a loop and back to it,
//! `tileiras` emits just one: in the body of the innermost loop, after the whole op that holds the
//! access. That is too late for a second access in the same `if`, and the threads race.
//!
//! An access is *nested* if it may end up in an `if` within a loop. That takes in more than it seems:
//!
//! - What follows a `break` or a `continue` becomes the other side of its `if`. So all of a `loop`
//!   counts, and a `for` with a check has become one of those.
//! - Two `if`s with one condition are merged, such as those of the `interior-tiles` pass.
//! - All of an inner loop counts. Its first or last iteration may be copied out into an `if`, as when
//!   it is pipelined.
//!
//! Tile IR has no op for a barrier. So between two nested accesses we put a loop that runs once, and
//! stores to no lane. Its own token goes round it, so `tileiras` ends its body with a barrier. That and
//! a branch are all that is left of it in the PTX.
//!
//! ```text
//! for .. carrying t0 {                for .. carrying t0 {
//!     if .. {                             if .. {
//!         t1 = store y after t0               t1 = store y after t0
//!                                 =>          t2 = for once, carrying t = t1 { store nothing after t }
//!         load y after t1                     load y after t2
//! ```
//!
//! The store must wait for a token. Without one it needs no loop, but `tileiras` moves it or drops it.

use super::{EVERY_ARCH, Refusal, Release, Target, Workaround, opaque, ordered_tma::is_addition};
use crate::{
    Block, Bounds, Builder, Effect, Elem, Function, Inst, Lane, Opcode, Type, Value,
    analysis::{may_jump, reachable, token_flows},
};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::smallvec;

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "lost-barrier",
    fault: "leaves out the barrier between two ordered accesses in a branch of a loop",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

/// The shape of the store to no lane. Scalars would get no barrier, since one thread stores them all.
const IDLE_SHAPE: [u32; 1] = [32];

fn apply(function: &mut Function, _: &Target) -> Result<(), Refusal> {
    let mut racing = FxHashSet::default();
    for_each_outermost_loop(&function.body, &mut |outermost, body| {
        racing.extend(Nest::of(outermost, body).racing_accesses(function, body));
    });
    if racing.is_empty() {
        return Ok(());
    }
    function.rewrite(|b, mut inst| {
        if inst.results.last().is_some_and(|given| racing.contains(given)) {
            inst.token = inst.token.map(|awaited| barrier(b, awaited));
        }
        b.push(inst);
    });
    Ok(())
}

/// Calls `visit` with each loop that lies in no other, and its body.
fn for_each_outermost_loop(block: &Block, visit: &mut impl FnMut(&Inst, &Block)) {
    for inst in &block.insts {
        match inst.as_loop() {
            Some(parts) => visit(inst, parts.body),
            None => inst.regions.iter().for_each(|region| for_each_outermost_loop(region, visit)),
        }
    }
}

/// What an access does, as far as that decides whether it can race with another.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// A load that is not atomic.
    Read,
    /// An addition of a tile to a view.
    Addition,
    /// A store or an atomic update of a scalar. The same thread makes all of these.
    ScalarWrite,
    Other,
}

impl Kind {
    const ALL: [Self; 4] = [Self::Read, Self::Addition, Self::ScalarWrite, Self::Other];

    fn of(function: &Function, access: &Inst) -> Self {
        let stored = access.pointer_access().and_then(|parts| parts.stored);
        if access.op.info().effect == Effect::Read && access.attrs.order.is_none() {
            Self::Read
        } else if is_addition(access) {
            Self::Addition
        } else if stored.is_some_and(|tile| function.shape(tile).is_empty()) {
            Self::ScalarWrite
        } else {
            Self::Other
        }
    }

    fn can_race_with(self, other: Self) -> bool {
        self != other || self == Self::Other
    }
}

/// A loop that lies in no other, with the loops inside it.
#[derive(Default)]
struct Nest<'a> {
    /// The tokens that its accesses give.
    given: FxHashSet<Value>,
    /// The nested accesses, by those tokens.
    nested: FxHashMap<Value, &'a Inst>,
    /// The values that its loops carry.
    carried: Vec<Value>,
    /// Those of the loops that are not nested, each with its initial value. Such a loop does get a
    /// barrier between its iterations.
    carried_past_barrier: FxHashMap<Value, Value>,
}

impl<'a> Nest<'a> {
    fn of(outermost: &'a Inst, body: &'a Block) -> Self {
        let mut nest = Self::default();
        nest.add(outermost, false);
        let mut is_nested = outermost.op == Opcode::Loop;
        for inst in &body.insts {
            nest.add(inst, is_nested);
            for region in &inst.regions {
                region.walk(&mut |inner| nest.add(inner, true));
            }
            is_nested |= may_jump(inst);
        }
        nest
    }

    /// Adds `inst`, but not what is in its regions.
    fn add(&mut self, inst: &'a Inst, is_nested: bool) {
        let is_access = inst.view_access().is_some() || inst.pointer_access().is_some();
        if is_access && let Some(&given) = inst.results.last() {
            self.given.insert(given);
            if is_nested {
                self.nested.insert(given, inst);
            }
        }
        if let Some(parts) = inst.as_loop() {
            self.carried.extend(parts.carried);
            if !is_nested {
                let initial = parts.initial.iter().copied();
                self.carried_past_barrier.extend(parts.carried.iter().copied().zip(initial));
            }
        }
    }

    /// The tokens of the accesses that need a barrier in front of them. `body` is the outermost loop's.
    fn racing_accesses(&self, function: &Function, body: &Block) -> Vec<Value> {
        let flows = token_flows(function, body);
        let after_earlier_iteration = reachable(self.carried.clone(), flows.iter().copied());
        let mut racing = Vec::new();
        for first_kind in Kind::ALL {
            let loses_barrier = |given: &Value| {
                after_earlier_iteration.contains(given)
                    && Kind::of(function, self.nested[given]) == first_kind
            };
            let firsts = self.nested.keys().copied().filter(loses_barrier).collect();
            let open_flows = flows.iter().copied().filter(|&(from, to)| self.is_open(from, to));
            let unguarded = reachable(firsts, open_flows);
            for (&given, second) in &self.nested {
                if second.token.is_some_and(|awaited| unguarded.contains(&awaited))
                    && first_kind.can_race_with(Kind::of(function, second))
                {
                    racing.push(given);
                }
            }
        }
        racing
    }

    /// Whether a token that lacks its barrier still does so after it has flowed `from` one value `to`
    /// another. An access ends the search: it gets a barrier, or stands in for the one before it.
    fn is_open(&self, from: Value, to: Value) -> bool {
        let goes_round = self.carried_past_barrier.get(&to).is_some_and(|&initial| initial != from);
        !goes_round && !self.given.contains(&to)
    }
}

/// A token that follows `awaited` and then a barrier.
fn barrier(b: &mut Builder<'_>, awaited: Value) -> Value {
    let never = opaque::never(b);
    let zero = b.number(0, Type::scalar(Elem::I32));
    let one = b.number(1, Type::scalar(Elem::I32));
    let once = Bounds { start: zero, end: b.select(never, zero, one), step: one };

    let addresses = b.splat(0, Type::tile(Elem::I64, &IDLE_SHAPE));
    let pointers = b.bitcast(addresses, Lane::Ptr(Elem::I8));
    let bytes = b.splat(0, Type::tile(Elem::I8, &IDLE_SHAPE));
    // `tileiras` would drop a store whose mask is a constant, and then the loop.
    let mask = Some(b.spread(never, &IDLE_SHAPE));
    let last = b.for_loop(once, &[awaited], |b, _, carried| {
        let store = b.inst(Opcode::StorePtr, &[pointers, bytes]);
        let stored = b.emit(Inst { mask, token: Some(carried[0]), ..store }, [Type::Token]);
        smallvec![stored[0]]
    });
    last[0]
}
