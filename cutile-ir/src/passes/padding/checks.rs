//! Lets padded lanes through the checks on data, but not what is made up for them into a tensor.
//!
//! The front end marks such a check, and a `select` on the same condition that gives a harmless
//! operand to the lanes which fail it:
//!
//! ```text
//! ok = b != 0                       ok = b != 0
//! assert ok                         assert ok || !inside(b)
//! q = a / (select ok, b, 1)   =>    q = a / (select ok, b, 1)
//!                                   assert ok || !inside(y)
//! store q to y                      store q to y
//! ```

use super::{
    bits::Bits,
    dataflow::{Dataflow, Purpose},
    edge::Lanes,
    fixups::Fixup,
    masks::Mask,
};
use crate::{Inst, Opcode, Value};

const MADE_UP: &str = "a lane that is stored here has no value, since its divisor, bound or \
    position lies past the edge of an input: pass an input that covers the output, or choose a \
    value for such lanes with `tiles.mask(index).select(..)`";

impl Dataflow<'_> {
    /// Makes a marked check pass in the lanes that are padding, or that no store keeps.
    pub(super) fn check(&mut self, check: &Inst) {
        let Purpose::Checks { proven, destinations } = &self.purpose else { return };
        let notes = check.attrs.notes;
        if !notes.spares_padding || notes.check.is_some_and(|number| proven.contains(&number)) {
            return;
        }
        let condition = check.operands[0];
        let stores = destinations.get(condition).map(<[_]>::to_vec);
        let stored = stores.map_or(Mask::ALWAYS, |stores| self.stored_lanes(condition, &stores));
        let lanes = self.lanes(condition);
        let shape = self.shape(condition);
        let mut masks = self.masks.of(shape);
        let clean = masks.and_all(lanes.edges.iter().map(|edge| edge.clean));
        let clean = masks.and(clean, stored);
        if clean != Mask::ALWAYS {
            self.spared.insert(self.before_broadcasts(condition));
            self.request(Fixup::Replace { operand: 0, kept: clean, with: 1 });
        }
    }

    /// The lanes of `tile` that one of `stores` may keep, as far as is known where `tile` is made.
    fn stored_lanes(&mut self, tile: Value, stores: &[&Inst]) -> Mask {
        let shape = self.shape(tile);
        let mut stored = Mask::NEVER;
        for &store in stores {
            let Some(access) = store.view_access() else { return Mask::ALWAYS };
            let whole = self.shape(access.stored.unwrap_or(tile));
            // The tile is broadcast on its way to the store. An edge along the added bits cuts none
            // of its lanes off.
            let mut part = vec![1; whole.len() - shape.len()];
            part.extend(shape);
            let repeated = Bits::of_parts(whole, &part);
            let mut edges = self.accessed_tile(store, access).edges;
            edges.retain(|edge| {
                !edge.bits.overlaps(repeated) && self.masks.is_known_with(edge.inside, tile)
            });
            let mut masks = self.masks.of(shape);
            let inside = masks.and_all(edges.iter().map(|edge| edge.inside.among(!repeated)));
            stored = masks.or(stored, inside);
        }
        stored
    }

    /// A check and its `select` may have the one condition in different shapes.
    fn before_broadcasts(&self, mut value: Value) -> Value {
        while let Some(inst) = self.definitions.get(value)
            && matches!(inst.op, Opcode::Broadcast | Opcode::Reshape)
        {
            value = inst.operands[0];
        }
        value
    }

    /// The `select` that goes with a check. The padded lanes that fail the check are not sound.
    pub(super) fn stand_in(&mut self, select: &Inst) -> Lanes {
        let condition = select.operands[0];
        let checked = select.operands[1];
        let stand_in = select.operands[2];
        let operands = [condition, checked].map(|value| self.lanes(value));
        let is_spared = self.spared.contains(&self.before_broadcasts(condition));
        if is_spared && checked != stand_in {
            self.request(Fixup::Keep);
        }
        let shape = self.shape(condition);
        let mut masks = self.masks.of(shape);
        let mut lanes = masks.meet(&[&operands[0], &operands[1]], None);
        let passes = masks.holds(condition);
        for edge in lanes.edges.iter_mut().filter(|_| is_spared) {
            let sound = masks.or(passes, edge.clean);
            edge.sound = masks.and(edge.sound, sound);
        }
        lanes
    }

    /// Refuses to store a lane that failed a check. An atomic leaves out padded lanes instead.
    pub(super) fn store(&mut self, store: &Inst) {
        if store.attrs.order.is_some() {
            return;
        }
        let (tile, target) = match (store.view_access(), store.pointer_access()) {
            (Some(access), _) => (access.stored, self.accessed_tile(store, access)),
            (_, Some(access)) => (access.stored, self.accessed(store)),
            _ => return,
        };
        let Some(tile) = tile else { return };
        let lanes = self.lanes(tile);
        let shape = self.shape(tile);
        let mut masks = self.masks.of(shape);
        // Only padded lanes fail, and an output with the same edge drops them.
        let is_dropped = |clean| target.edges.iter().any(|edge| edge.clean == clean);
        let kept = lanes.padded_edges().filter(|edge| !is_dropped(edge.clean));
        let sound = masks.and_all(kept.map(|edge| edge.sound));
        let chosen = store.mask.map(|mask| masks.holds(mask));
        let written = masks.and_all(target.edges.iter().map(|edge| edge.clean).chain(chosen));
        let holds = masks.implies(written, sound);
        self.require(holds, MADE_UP);
    }

    /// Makes it a failed check if a lane is not in `holds`.
    pub(super) fn require(&mut self, holds: Mask, message: &'static str) {
        if holds != Mask::ALWAYS {
            self.request(Fixup::Require { holds, message });
        }
    }
}
