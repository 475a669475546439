//! Tells a [pullback](crate::derivative) which lanes the forward code left out as padding.
//!
//! A pullback keeps its own masks, so that its lanes never count as padding here. It asks with an
//! `andi` whose second operand is all true, and the answer masks that operand:
//!
//! ```text
//! model = cmpf x == x                              is padded as x is
//! live = andi model, true       finds_data         becomes the mask of x's data
//! plain = select true, x, x     pads_as_condition  is x, with no padding
//! ```
//!
//! As for a [sort](super::moves), all of this is folded away in a launch that has only whole tiles.

use super::{
    bits::Bits,
    dataflow::Dataflow,
    edge::{Edge, Lanes},
    fixups::Fixup,
    masks::Mask,
};
use crate::Inst;

/// Whether `inst` is an `andi` that asks one of the two questions.
pub(super) fn is_question(inst: &Inst) -> bool {
    inst.attrs.notes.finds_data.is_some() || inst.attrs.notes.finds_combined.is_some()
}

impl Dataflow<'_> {
    /// Makes the `andi` give the lanes that it asks for. That answer has no padding itself.
    pub(super) fn answer(&mut self, and: &Inst) -> Lanes {
        let shape = self.shape(and.result());
        let model = and.operands[0];
        let edges: Vec<Edge> = match and.attrs.notes.finds_data {
            Some(axes) => {
                let asked = (0..shape.len()).filter(|axis| (axes >> axis) & 1 == 1);
                let bits = asked.fold(Bits::NONE, |all, axis| all | Bits::of_axis(shape, axis));
                let lanes = self.lanes(model);
                lanes.padded_edges().filter(|edge| edge.bits.overlaps(bits)).copied().collect()
            }
            None => {
                let result = self.definitions.get(model).map(|compare| compare.operands[0]);
                let side = result.zip(and.attrs.notes.finds_combined);
                side.and_then(|side| self.left_out.get(&side)).cloned().unwrap_or_default()
            }
        };

        // A mixed lane holds data, whose derivative counts.
        let mut masks = self.masks.of(shape);
        let counted = Vec::from_iter(edges.iter().map(|edge| masks.or(edge.data, edge.clean)));
        let kept = masks.and_all(counted.into_iter());
        if kept != Mask::ALWAYS && self.is_for_folds() {
            self.request(Fixup::Replace { operand: 1, kept, with: 0 });
        }
        Lanes::varying(Bits::of_tile(shape))
    }

    /// Notes that the padding of `edge`, in one `side` of `step`, changes nothing in its result.
    pub(super) fn leave_out(&mut self, step: &Inst, side: usize, edge: Edge) {
        self.left_out.entry((step.result(), side as u32)).or_default().push(edge);
    }

    /// A `select` that has the padding of its condition, whatever its sides have.
    pub(super) fn padded_as_condition(&mut self, select: &Inst) -> Lanes {
        let varies = Bits::of_tile(self.shape(select.result()));
        Lanes { varies, ..self.lanes(select.operands[0]).without_fills() }
    }
}
