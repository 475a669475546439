//! Keeps padding out of the ops that combine lanes, by putting the op's identity in its place.
//!
//! ```text
//! x = load view[i]          x = load view[i]
//! m = reduce max x    =>    m = reduce max (select inside, x, least)
//! s = reduce + x            s = reduce + x                  the padding is the identity already
//! ```
//!
//! A [mixed](super::edge) lane has no one meaning: to leave it out loses data, and to keep it counts
//! padding. So it is a failed check, but for zeros in a sum.

use super::{
    bits::Bits,
    dataflow::Dataflow,
    edge::{Edge, Lanes},
    fill::{is_identity, is_zero},
    fixups::Fixup,
    flows::Operator,
    masks::Mask,
};
use crate::{Elem, Inst, Mma, Opcode, Payload, Value, ViewAccess, fold::Operation};

const MIXED: &str = "some lanes that are combined here hold both data and padding, since they come \
    from tiles of unlike lengths: pass tensors of one length, or say what the padding means with \
    `pad(..)` or `tiles.mask(index).select(..)`";

/// Whether padding in an operand of `inst` could reach a lane or an element that is not padding.
pub(super) fn combines_lanes(inst: &Inst) -> bool {
    use Opcode::*;
    inst.op.is_mma()
        || inst.attrs.notes.finds_padding.is_some()
        || super::gradients::is_question(inst)
        || matches!(inst.op, Reduce | Scan | AtomicView | AtomicRmw | AtomicCas | StorePtr)
}

/// One of the two things that a step combines.
#[derive(Clone, Copy)]
pub(super) struct Input<'a> {
    lanes: &'a Lanes,
    /// Its position among the operands. The product within an `fma` or an `mma` has none, and so
    /// cannot be masked.
    operand: Option<usize>,
}

impl<'a> Input<'a> {
    pub(super) fn operand(position: usize, lanes: &'a Lanes) -> Self {
        Self { lanes, operand: Some(position) }
    }
}

impl Dataflow<'_> {
    fn elem(&self, value: Value) -> Elem {
        self.function.ty(value).elem().unwrap_or(Elem::I1)
    }

    /// Replaces the padding of `edges` in some operands of `inst`, each by its own number.
    pub(super) fn mask_out(&mut self, inst: &Inst, edges: &[Edge], operands: &[(usize, u64)]) {
        if edges.is_empty() || !self.is_for_folds() {
            return;
        }
        let shape = self.shape(inst.operands[operands[0].0]);
        for edge in edges {
            let unmixed = self.masks.of(shape).unmixed(edge);
            self.require(unmixed, MIXED);
        }
        let kept = self.masks.of(shape).and_all(edges.iter().map(|edge| edge.clean));
        for &(operand, with) in operands {
            self.request(Fixup::Replace { operand, kept, with });
        }
    }

    /// A reduction or a scan.
    pub(super) fn fold(&mut self, fold: &Inst) {
        let Payload::Identities(identities) = &fold.attrs.payload else { return };
        let shape = self.shape(fold.operands[0]);
        let axis = Bits::of_axis(shape, fold.attrs.axis as usize);
        let operands: Vec<Lanes> = fold.operands.iter().map(|&value| self.lanes(value)).collect();
        let lanes = match &operands[..] {
            [only] => only.clone(),
            _ => self.masks.of(shape).meet(&Vec::from_iter(&operands), None),
        };
        let (elem, identity) = identities[0];
        let is_harmless = |edge: &Edge| is_identity(elem, edge.fill, identity);
        let combined = if fold.attrs.notes.moves_lanes { Bits::NONE } else { axis };

        // Mask the padding that would change the result.
        let harmful = lanes.padded_edges().filter(|edge| edge.bits.overlaps(combined));
        let harmful: Vec<Edge> = harmful.filter(|edge| !is_harmless(edge)).copied().collect();
        let replacements: Vec<_> = identities.iter().map(|&(_, bits)| bits).enumerate().collect();
        self.mask_out(fold, &harmful, &replacements);

        // Identities combine to the identity, but a scan carries data on into the padding.
        let mut result = lanes.clone();
        result.constant = None;
        for edge in &mut result.edges {
            let stays_identity = fold.op == Opcode::Reduce || !edge.bits.overlaps(axis);
            edge.fill = edge.fill.filter(|_| is_harmless(edge) && stays_identity);
        }
        match fold.op {
            Opcode::Reduce => result = self.reduced(&result, shape, axis, combined),
            _ => result.varies = result.varies | axis,
        }
        fold.results.iter().for_each(|&value| self.set(value, result.clone()));
    }

    /// `lanes` without the bits of `axis`. The padding of the edges among the `combined` bits has
    /// been left out, so a lane of the result is padding only if all that it combines are.
    fn reduced(&mut self, lanes: &Lanes, shape: &[u32], axis: Bits, combined: Bits) -> Lanes {
        let mut masks = self.masks.of(shape);
        let mut result = lanes.clone();
        result.edges.retain(|edge| !axis.contains(edge.bits));
        for edge in &mut result.edges {
            if edge.bits.overlaps(combined) {
                let counted = masks.or(edge.data, edge.clean);
                edge.clean = masks.any(counted, axis);
                edge.sound = Mask::ALWAYS;
                edge.may_mix = false;
            } else {
                edge.may_mix |= edge.clean.span.overlaps(axis);
                edge.clean = masks.all(edge.clean, axis);
                edge.sound = masks.all(edge.sound, axis);
            }
            edge.data = masks.any(edge.data, axis);
            if edge.inside.span.overlaps(axis) {
                edge.inside = edge.clean;
                edge.fill = edge.fill.filter(|_| edge.bits.overlaps(combined));
            }
        }
        result.without(axis)
    }

    /// A product of matrices, which is a sum along the inner axis.
    pub(super) fn product(&mut self, inst: &Inst, product: Mma) -> Lanes {
        let shape = self.shape(inst.result());
        let rows = shape.len() - 2;
        let columns = shape.len() - 1;
        // Each factor has the inner axis where the result has the other factor's outer one.
        let left = self.factor(inst, 0, columns);
        let right = self.factor(inst, 1, rows);
        // A row of zeros gives a row of zeros, as zeros do in a product of integers.
        let multiply =
            Operation { op: Opcode::MulI, attrs: &inst.attrs, from: Elem::I32, to: Elem::I32 };
        let terms = self.masks.of(shape).meet(&[&left, &right], Some(multiply));
        self.add_to(inst, &terms, &self.lanes(product.accumulator))
    }

    /// Zeroes one factor's padding along `inner_axis`, and gives the edges that reach the product.
    fn factor(&mut self, inst: &Inst, operand: usize, inner_axis: usize) -> Lanes {
        let factor = inst.operands[operand];
        let shape = self.shape(factor);
        let inner = Bits::of_axis(shape, inner_axis);
        let elem = self.elem(factor);

        // Only a zero is still known after the multiplication.
        let mut lanes = self.lanes(factor);
        for edge in &mut lanes.edges {
            edge.fill = edge.fill.filter(|&fill| is_zero(elem, fill)).map(|_| 0);
        }
        let is_harmful = |edge: &&Edge| edge.bits.overlaps(inner) && edge.fill.is_none();
        let harmful: Vec<Edge> = lanes.padded_edges().filter(is_harmful).copied().collect();
        self.mask_out(inst, &harmful, &[(operand, 0)]);

        let summed = Lanes { constant: None, ..self.reduced(&lanes, shape, inner, inner) };
        summed.broadcast(Bits::of_axis(self.shape(inst.result()), inner_axis))
    }

    /// The result of an op that adds `terms` to its third operand.
    pub(super) fn add_to(&mut self, inst: &Inst, terms: &Lanes, addend: &Lanes) -> Lanes {
        let elem = self.elem(inst.result());
        let op = if elem.is_int() { Opcode::AddI } else { Opcode::AddF };
        let add = Operation { op, attrs: &inst.attrs, from: elem, to: elem };
        self.step(inst, add, [Input { lanes: terms, operand: None }, Input::operand(2, addend)])
    }

    /// The result of an op on two tiles, which may be an [accumulation](super::flows).
    pub(super) fn step(&mut self, inst: &Inst, op: Operation<'_>, inputs: [Input<'_>; 2]) -> Lanes {
        let shape = self.shape(inst.result());
        let mut lanes = self.masks.of(shape).meet(&inputs.map(|input| input.lanes), Some(op));
        let adds_terms = inputs[0].operand.is_none();
        let operator = if adds_terms { Some(Operator::Sum) } else { Operator::of_step(inst) };
        let Some(operator) = operator else { return lanes };
        self.leave_out_identities(inst, op, inputs);
        let folded = self.flows.folded(inst.result(), operator);
        for at in 0..lanes.edges.len() {
            let edge = lanes.edges[at];
            if edge.may_mix
                && edge.bits.overlaps(folded)
                && let Some((accumulated, has_masked)) = self.accumulate(inst, op, inputs, edge)
            {
                // The mask has changed lanes along the other edges too.
                if has_masked {
                    lanes.edges.iter_mut().for_each(|other| other.fill = None);
                }
                lanes.edges[at] = accumulated;
            }
        }
        lanes
    }

    /// Notes the padding that holds the identity of `op` already, and so needs no mask.
    fn leave_out_identities(&mut self, inst: &Inst, op: Operation<'_>, inputs: [Input<'_>; 2]) {
        let Some(identity) = op.identity() else { return };
        for (side, input) in inputs.iter().enumerate() {
            let edges = input.lanes.padded_edges();
            for &edge in edges.filter(|edge| is_identity(op.to, edge.fill, identity)) {
                self.leave_out(inst, side, edge);
            }
        }
    }

    /// The `edge` of a step that gathers different tiles of one tensor, in which data that meets
    /// padding stays data; and whether an operand had to be masked for that.
    fn accumulate(
        &mut self,
        inst: &Inst,
        op: Operation<'_>,
        inputs: [Input<'_>; 2],
        edge: Edge,
    ) -> Option<(Edge, bool)> {
        let shape = self.shape(inst.result());
        let identity = op.identity()?;
        let edges = inputs.map(|input| self.masks.of(shape).edge_in(input.lanes, edge.bits));
        let [Some(left), Some(right)] = edges else { return None };
        let sides = [(left, inputs[0].operand), (right, inputs[1].operand)];
        let is_harmless = |side: &Edge| is_identity(op.to, side.fill, identity);
        let needs_mask = |side: &Edge| side.has_padding() && !is_harmless(side);
        let share_a_tensor = left.tensors & right.tensors != 0;
        let can_be_masked =
            sides.iter().all(|(side, operand)| !needs_mask(side) || operand.is_some());
        if !share_a_tensor || left.is_like(&right) || !can_be_masked {
            return None;
        }

        // A lane with data counts as clean, unless it was mixed already in one of the sides.
        let mut counted = edge.data;
        let mut may_mix = false;
        for (position, (side, operand)) in sides.into_iter().enumerate() {
            self.leave_out(inst, position, side);
            match operand.filter(|_| needs_mask(&side)) {
                Some(operand) => self.mask_out(inst, &[side], &[(operand, identity)]),
                None => {
                    let mut masks = self.masks.of(shape);
                    let unmixed = masks.unmixed(&side);
                    counted = masks.and(counted, unmixed);
                    may_mix |= side.may_mix;
                }
            }
        }
        let clean = self.masks.of(shape).or(edge.clean, counted);
        let is_identity_outside = |side: &Edge| is_harmless(side) || side.data == side.clean;
        let fill = sides.iter().all(|(side, _)| is_identity_outside(side)).then_some(identity);
        let has_masked = sides.iter().any(|(side, _)| needs_mask(side));
        Some((Edge { clean, inside: clean, fill, may_mix, ..edge }, has_masked))
    }

    /// Keeps padded lanes from updating an element that exists.
    pub(super) fn update(&mut self, inst: &Inst) {
        match inst.view_access() {
            Some(access) if inst.op == Opcode::AtomicView => self.add_through_view(inst, access),
            Some(_) => {}
            None => self.update_through_pointers(inst),
        }
    }

    /// An atomic through a view has no mask. The front end only adds with it, so padding becomes zero.
    fn add_through_view(&mut self, inst: &Inst, access: ViewAccess<'_>) {
        let Some(tile) = access.stored else { return };
        let target = self.accessed_tile(inst, access);
        let elem = self.elem(tile);
        let is_harmful = |edge: &&Edge| {
            let is_dropped = target.edges.iter().any(|other| other.inside == edge.clean);
            !is_dropped && !is_identity(elem, edge.fill, 0)
        };
        let harmful = Vec::from_iter(self.lanes(tile).padded_edges().filter(is_harmful).copied());
        let tile_operand = inst.operands.len() - 1;
        self.mask_out(inst, &harmful, &[(tile_operand, 0)]);
    }

    /// The access leaves out its padded lanes, and a mixed lane that takes part is a failed check.
    fn update_through_pointers(&mut self, inst: &Inst) {
        let lanes = self.accessed(inst);
        let shape = self.shape(inst.operands[0]);
        let mut masks = self.masks.of(shape);
        let clean = masks.and_all(lanes.edges.iter().map(|edge| edge.clean));
        let unmixed: Vec<Mask> = lanes.edges.iter().map(|edge| masks.unmixed(edge)).collect();
        let unmixed = masks.and_all(unmixed.into_iter());
        let chosen = inst.mask.map_or(Mask::ALWAYS, |mask| masks.holds(mask));
        let holds = masks.implies(chosen, unmixed);
        self.require(holds, MIXED);
        if clean != Mask::ALWAYS {
            self.request(Fixup::Restrict { to: clean });
        }
    }
}
