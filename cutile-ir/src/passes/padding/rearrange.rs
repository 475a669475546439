//! The padding in the result of an op that moves lanes.

use super::{
    bits::Bits,
    edge::Lanes,
    fill::is_zero,
    follow::Follower,
    limits::Sum,
    masks::{Formula, Mask},
};
use crate::{Inst, Opcode, Payload, fold::Operation};

impl Follower<'_> {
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
            (Opcode::Cat, _) => {
                let second = self.lanes(inst.operands[1]);
                let half = Bits::of_parts(to, from);
                let in_first = self.masks.add(Formula::Below(Sum::of_constant(1)), half, to);
                let axis = Lanes::varying(half.whole_axes(to));
                let halves = [source, second].map(|lanes| lanes.broadcast(half));
                self.masks.of(to).select(in_first, [&axis, &halves[0], &halves[1]])
            }
            (Opcode::Insert, _) => {
                let slice = inst.as_slice()?;
                let whole = self.lanes(slice.whole);
                let numbering = Bits::of_parts(to, from);
                let axes = Lanes::varying(numbering.whole_axes(to));
                let mut masks = self.masks.of(to);
                let in_part = masks.part(from, slice.index);
                masks.select(in_part, [&axes, &source.broadcast(numbering), &whole])
            }
            (Opcode::Extract, _) => {
                let numbering = Bits::of_parts(from, to);
                let mut masks = self.masks.of(from);
                let in_part = masks.part(to, inst.as_slice()?.index);
                let pick = |mask: Mask| {
                    let picked = masks.and(in_part, mask);
                    let depends = mask.span.overlaps(numbering);
                    if depends { masks.any(picked, numbering) } else { mask }.among(!numbering)
                };
                source.moved(|bits| bits.among(!numbering), pick)
            }
            _ => self.repack(inst, &source),
        })
    }

    /// A `pack` or an `unpack`, which cuts each lane into several or joins neighbours. A lane that
    /// is partly data counts as data.
    fn repack(&mut self, inst: &Inst, source: &Lanes) -> Lanes {
        let from = self.shape(inst.operands[0]);
        let [before, after] = [from, self.shape(inst.result())].map(|it| Bits::of_tile(it).lanes());
        let mut lanes = if before < after {
            let cut = Bits::counting(after / before);
            let mut lanes = source.broadcast(cut);
            let lowest = Bits::counting(2).spread_over(!cut);
            let innermost = lanes.edges.iter_mut().filter(|edge| edge.bits.overlaps(lowest));
            innermost.for_each(|edge| edge.bits = edge.bits | cut);
            Lanes { varies: lanes.varies | cut, ..lanes }
        } else {
            let joined = Bits::counting(before / after);
            let mut masks = self.masks.of(from);
            source.moved(|bits| bits.among(!joined), |mask| masks.any(mask, joined).among(!joined))
        };
        let elem = Operation::of(self.function, inst).to;
        lanes.constant = None;
        for edge in &mut lanes.edges {
            edge.fill = edge.fill.filter(|&fill| fill == 0 && is_zero(elem, 0));
        }
        lanes
    }
}
