//! Follows the lanes that a load padded. They are no part of the user's data, so a check such as
//! that for division by zero passes over them.
//!
//! No op is emitted for this until a check asks.

use super::Place;
use crate::trace::{Binary, Dims, Fold, Handle, Tracer, Val};
use cutile_ir::{Opcode, Rule, Value};
use rustc_hash::FxHashMap;

/// The most loads that are followed into one value, and the most moves from each. The bounds keep
/// lowering linear.
const MAX_TRAILS: usize = 8;
const MAX_MOVES: usize = 16;

/// What says which lanes of a load are real.
#[derive(Clone)]
pub(super) enum Origin {
    Tile(Place),
    Mask(Val),
}

#[derive(Clone, Copy, PartialEq)]
enum Move {
    Reshape(Dims),
    Permute(Dims),
    Reduce(usize),
    /// A `select` took the lanes where its condition is this.
    Chosen(Val, bool),
}

/// How the lanes of one load reached a value. Each move is of a tile of the shape beside it, which
/// leaves broadcasts implicit.
#[derive(Clone, PartialEq)]
struct Trail {
    origin: usize,
    moves: Vec<(Dims, Move)>,
}

impl Trail {
    fn shape_moves(&self) -> impl Iterator<Item = &(Dims, Move)> {
        self.moves.iter().filter(|(_, step)| !matches!(step, Move::Chosen(..)))
    }

    /// Takes every lane that the load padded for padding, whatever a `select` chose. That can only
    /// spare a lane its check, so it is what happens wherever the choices are too much to follow.
    fn forget_choices(&mut self) {
        self.moves = self.shape_moves().copied().collect();
    }
}

#[derive(Default)]
pub(crate) struct PaddedLanes {
    origins: Vec<Origin>,
    trails: FxHashMap<Value, Vec<Trail>>,
}

fn value_of(val: Val) -> Option<Value> {
    let Handle::Ssa { value, .. } = val.handle else { return None };
    Some(value)
}

impl PaddedLanes {
    pub(super) fn begin(&mut self, loaded: Val, origin: Origin) {
        let whole = matches!(origin, Origin::Mask(mask) if mask.as_int() == Some(1));
        if let Some(value) = value_of(loaded).filter(|_| !whole) {
            let trails = self.trails.entry(value).or_default();
            trails.insert(0, Trail { origin: self.origins.len(), moves: Vec::new() });
            self.origins.push(origin);
        }
    }

    fn of(&self, val: Val) -> &[Trail] {
        value_of(val).and_then(|value| self.trails.get(&value)).map_or(&[], Vec::as_slice)
    }

    fn pass(&mut self, from: &[Val], to: Option<Value>, step: Option<Move>) {
        let mut trails = Vec::new();
        from.iter().for_each(|&val| self.extend(&mut trails, val, step));
        self.set(to, trails);
    }

    fn extend(&self, trails: &mut Vec<Trail>, from: Val, step: Option<Move>) {
        for mut trail in self.of(from).iter().cloned() {
            trail.moves.extend(step.map(|step| (from.ty.dims, step)));
            if trail.moves.len() > MAX_MOVES {
                trail.forget_choices();
            }
            let is_twin = |other: &&mut Trail| {
                other.origin == trail.origin && other.shape_moves().eq(trail.shape_moves())
            };
            let has_room = trails.len() < MAX_TRAILS && trail.moves.len() <= MAX_MOVES;
            match trails.iter_mut().find(is_twin) {
                Some(twin) if *twin != trail => twin.forget_choices(),
                None if has_room => trails.push(trail),
                _ => {}
            }
        }
    }

    fn set(&mut self, to: Option<Value>, trails: Vec<Trail>) {
        if let Some(to) = to.filter(|_| !trails.is_empty()) {
            self.trails.insert(to, trails);
        }
    }

    /// A masked load chooses between memory and `otherwise`, as a `select` does.
    pub(super) fn follow_load(&mut self, mask: Val, otherwise: Val, loaded: Val) {
        self.choose(mask, &[(otherwise, false)], value_of(loaded));
    }

    fn choose(&mut self, condition: Val, sides: &[(Val, bool)], to: Option<Value>) {
        let mut trails = self.of(condition).to_vec();
        for &(val, side) in sides {
            self.extend(&mut trails, val, Some(Move::Chosen(condition, side)));
        }
        self.set(to, trails);
    }

    pub(super) fn follow(&mut self, op: Opcode, operands: &[Val], result: Value, dims: Dims) {
        use Opcode::{Assume, Broadcast, CmpF, CmpI, PowI, Reshape, Select};
        if op == Reshape {
            self.pass(operands, Some(result), Some(Move::Reshape(dims)));
        } else if let (Select, &[condition, yes, no]) = (op, operands) {
            self.choose(condition, &[(yes, true), (no, false)], Some(result));
        } else if op.info().rule != Rule::Special
            || matches!(op, Assume | Broadcast | CmpF | CmpI | PowI)
        {
            self.pass(operands, Some(result), None);
        }
    }

    pub(crate) fn follow_permute(&mut self, from: Val, to: Val, order: Dims) {
        self.pass(&[from], value_of(to), Some(Move::Permute(order)));
    }

    /// The bytes of a wider lane are padding if it is. Lanes that share a byte are not followed.
    pub(crate) fn follow_pack(&mut self, from: Val, to: Val) {
        let (&[count], &[total]) = (&from.ty.dims[..], &to.ty.dims[..]) else { return };
        if count == 0 || total <= count {
            return;
        }
        let column = [count, 1].into_iter().collect();
        let rows = [count, total / count].into_iter().collect();
        let mut trails = Vec::new();
        self.extend(&mut trails, from, Some(Move::Reshape(column)));
        trails.iter_mut().for_each(|trail| trail.moves.push((rows, Move::Reshape(to.ty.dims))));
        self.set(value_of(to), trails);
    }

    /// A lane of a reduction is real if any lane that the load gave it is. A value that a `select`
    /// put in a row of padding does not make that row data.
    pub(crate) fn follow_fold(&mut self, from: Val, to: Val, axis: usize) {
        let mut trails = Vec::new();
        self.extend(&mut trails, from, (from.ty.dims != to.ty.dims).then_some(Move::Reduce(axis)));
        trails.iter_mut().for_each(Trail::forget_choices);
        self.set(value_of(to), trails);
    }
}

impl Tracer {
    /// Which lanes of `val` did not come from padding, if any may have.
    pub(crate) fn unpadded_lanes(&mut self, val: Val) -> Option<Val> {
        let trails = self.memory.padding.of(val).to_vec();
        let masks: Vec<Val> = trails.iter().map(|trail| self.real_lanes(trail)).collect();
        masks.into_iter().reduce(|a, b| self.binary(Binary::And, a, b))
    }

    fn real_lanes(&mut self, trail: &Trail) -> Val {
        let loaded = match self.memory.padding.origins[trail.origin].clone() {
            Origin::Tile(place) => self.lanes_inside(&place),
            Origin::Mask(mask) => mask,
        };
        trail.moves.iter().fold(loaded, |real, &(dims, step)| {
            let real = self.broadcast(real, dims);
            match step {
                Move::Reshape(to) => self.reshape(real, to),
                Move::Permute(order) => self.permute(real, order),
                Move::Reduce(axis) => self.fold(Fold::Reduce, Binary::Or, real, axis),
                Move::Chosen(condition, side) => {
                    let passed_over = if side { self.not(condition) } else { condition };
                    self.binary(Binary::Or, real, passed_over)
                }
            }
        })
    }
}
