//! The padding in the result of an op that moves lanes.
//!
//! An edge moves with the [bits](super::bits) of its axis. An op that puts two tiles together counts
//! as a `select` between them, each repeated to the result's shape.
//!
//! ```text
//!                           the bits of the ragged axis
//! x : 8                     0b00111
//! reshape to 8 x 1          0b00111
//! broadcast to 8 x 4        0b11100
//! permute to 4 x 8          0b00111
//! ```

use super::{
    bits::Bits,
    dataflow::Dataflow,
    edge::Lanes,
    fill::is_zero,
    limits::Sum,
    masks::{Formula, Mask},
};
use crate::{Inst, Opcode, Payload, Slice, fold::Operation};

impl Dataflow<'_> {
    /// What is known of the result of `inst`, which moves the lanes of its first operand.
    pub(super) fn rearrange(&mut self, inst: &Inst) -> Option<Lanes> {
        let source = self.lanes(inst.operands[0]);
        let from = self.shape(inst.operands[0]);
        let to = self.shape(inst.result());
        Some(match (inst.op, &inst.attrs.payload) {
            (Opcode::Reshape, _) => source,
            (Opcode::Broadcast, _) => source.broadcast(Bits::of_parts(to, from)),
            (Opcode::Permute, Payload::Permutation(order)) => {
                let mut masks = self.masks.of(from);
                source.moved(|bits| bits.permuted(from, order), |mask| masks.permute(mask, order))
            }
            (Opcode::Cat, _) => self.concatenate(inst, &source),
            (Opcode::Insert, _) => self.insert(inst.as_slice()?),
            (Opcode::Extract, _) => self.extract(inst.as_slice()?),
            _ => self.repack(inst, &source),
        })
    }

    fn concatenate(&mut self, inst: &Inst, first: &Lanes) -> Lanes {
        let second = self.lanes(inst.operands[1]);
        let shape = self.shape(inst.result());
        let half = Bits::of_parts(shape, self.shape(inst.operands[0]));
        let in_first = self.masks.add(Formula::Below(Sum::of_constant(1)), half, shape);
        let condition = Lanes::varying(half.whole_axes(shape));
        let operands = [&condition, &first.broadcast(half), &second.broadcast(half)];
        self.masks.of(shape).select(in_first, operands)
    }

    fn insert(&mut self, slice: Slice<'_>) -> Lanes {
        let whole_shape = self.shape(slice.whole);
        let part_shape = self.shape(slice.part);
        let numbering = Bits::of_parts(whole_shape, part_shape);
        let condition = Lanes::varying(numbering.whole_axes(whole_shape));
        let repeated_part = self.lanes(slice.part).broadcast(numbering);
        let whole = self.lanes(slice.whole);
        let mut masks = self.masks.of(whole_shape);
        let in_part = masks.part(part_shape, slice.index);
        masks.select(in_part, [&condition, &repeated_part, &whole])
    }

    fn extract(&mut self, slice: Slice<'_>) -> Lanes {
        let whole_shape = self.shape(slice.whole);
        let part_shape = self.shape(slice.part);
        let numbering = Bits::of_parts(whole_shape, part_shape);
        let whole = self.lanes(slice.whole);
        let mut masks = self.masks.of(whole_shape);
        let in_part = masks.part(part_shape, slice.index);
        // A mask that differs between the parts is cleared outside this one, and reduced over them.
        let extract_mask = |mask: Mask| {
            let picked = masks.and(in_part, mask);
            let differs = mask.span.overlaps(numbering);
            let of_part = if differs { masks.any(picked, numbering) } else { mask };
            of_part.among(!numbering)
        };
        whole.moved(|bits| bits.among(!numbering), extract_mask)
    }

    /// A `pack` or an `unpack`, which cuts each lane into several or joins neighbours. A lane that
    /// is partly data counts as data.
    fn repack(&mut self, inst: &Inst, source: &Lanes) -> Lanes {
        let from = self.shape(inst.operands[0]);
        let before = Bits::of_tile(from).lanes();
        let after = Bits::of_tile(self.shape(inst.result())).lanes();
        let mut lanes = if before < after {
            let cut = Bits::counting(after / before);
            let mut lanes = source.broadcast(cut);
            // The new bits belong to the edge of the axis that was innermost.
            let lowest = Bits::counting(2).spread_over(!cut);
            let innermost = lanes.edges.iter_mut().filter(|edge| edge.bits.overlaps(lowest));
            innermost.for_each(|edge| edge.bits = edge.bits | cut);
            Lanes { varies: lanes.varies | cut, ..lanes }
        } else {
            let joined = Bits::counting(before / after);
            let mut masks = self.masks.of(from);
            source.moved(|bits| bits.among(!joined), |mask| masks.any(mask, joined).among(!joined))
        };
        // Only lanes whose bits are all zero are known to keep their number.
        let elem = Operation::of(self.function, inst).to;
        lanes.constant = None;
        for edge in &mut lanes.edges {
            edge.fill = edge.fill.filter(|&fill| fill == 0 && is_zero(elem, 0));
        }
        lanes
    }
}
