//! Padding in a tile whose lanes move to places that only the launch decides, as in a sort.
//!
//! No analysis could follow a lane through a sorting network. So the front end asks where the
//! padding is, moves it to the end of each line itself, and then says where it has put it:
//!
//! ```text
//! model = cmpi x == x                              holds everywhere, and is padded as x is
//! present = andi model, true    finds_padding      becomes the mask of x's data
//! sorted = ..                                      whatever the analysis makes of this is ignored
//! kept = andi (iota < count of present), model
//! y = select kept, sorted, 0    places_padding     is padding where kept fails
//! ```
//!
//! In most launches the tile has no padding, and [`settle`] then folds all of this away.

use super::{
    bits::Bits,
    dataflow::Dataflow,
    edge::{Edge, Lanes},
    masks::{Formula, Mask},
};
use crate::{Builder, Function, Inst, Opcode, Predicate, Value, fold::Operation, numeric};
use rustc_hash::FxHashMap;

/// Whether `inst` has one of the two notes, or one of [a pullback's](super::gradients).
pub(super) fn is_noted(inst: &Inst) -> bool {
    let notes = inst.attrs.notes;
    asks(inst) || notes.places_padding.is_some() || notes.pads_as_condition
}

/// Whether `inst` is an `andi` whose second operand becomes the answer to a question.
fn asks(inst: &Inst) -> bool {
    inst.attrs.notes.finds_padding.is_some() || super::gradients::is_question(inst)
}

impl Edge {
    /// Whether two lanes that differ only in the bits of `axis` may be of different kinds.
    fn crosses(&self, axis: Bits) -> bool {
        (self.bits | self.data.span | self.clean.span).overlaps(axis)
    }
}

impl Dataflow<'_> {
    /// Makes the `andi` false in the padding along `axis`. That answer has no padding itself.
    pub(super) fn find_padding(&mut self, and: &Inst, axis: u32) -> Lanes {
        let shape = self.shape(and.result());
        let axis = Bits::of_axis(shape, axis as usize);
        let model = self.lanes(and.operands[0]);
        let along: Vec<Edge> =
            model.padded_edges().filter(|edge| edge.crosses(axis)).copied().collect();
        self.mask_out(and, &along, &[(1, 0)]);
        Lanes::varying(Bits::of_tile(shape))
    }

    /// The edges of the `select`'s condition, with one new edge for all that cross `axis`.
    pub(super) fn place_padding(&mut self, select: &Inst, axis: u32) -> Lanes {
        let shape = self.shape(select.result());
        let axis = Bits::of_axis(shape, axis as usize);
        let condition = select.operands[0];
        let mut edges = self.lanes(condition).without_fills().edges;
        let moved: Vec<Edge> = edges.extract_if(.., |edge| edge.crosses(axis)).collect();

        let inside = match moved[..] {
            _ if !moved.iter().any(Edge::has_padding) => Mask::ALWAYS,
            // The same mask as before is cheaper, and is known to agree with that of other tiles.
            [only] if self.is_for_folds() && self.ends_each_line(&only, axis) => only.clean,
            _ => self.masks.of(shape).holds(condition),
        };
        if moved.iter().any(|edge| edge.has_data() || edge.has_padding()) {
            let fill = self.lanes(select.operands[2]).constant;
            edges.push(Edge {
                bits: moved.iter().fold(axis, |all, edge| all | edge.bits),
                data: inside,
                clean: inside,
                inside,
                fill: fill.filter(|_| inside != Mask::ALWAYS),
                tensors: moved.iter().fold(0, |all, edge| all | edge.tensors),
                ..Edge::NONE
            });
            edges.sort_by_key(|edge| edge.bits);
        }
        Lanes { edges, ..Lanes::varying(Bits::of_tile(shape)) }
    }

    /// Whether the padding of `edge` is sure to lie at the end of `axis` already.
    fn ends_each_line(&self, edge: &Edge, axis: Bits) -> bool {
        let is_prefix = matches!(self.masks.node(edge.clean.node).formula, Formula::Below(_));
        is_prefix && edge.clean.span == axis && edge.data == edge.clean
    }
}

/// Drops the notes once they have been acted on, and folds the constants that follow from them.
pub(super) fn settle(function: &mut Function) {
    if !function.body.any(|inst| is_noted(inst) || inst.attrs.notes.original.is_some()) {
        return;
    }
    let mut known = Constants::default();
    function.rewrite(|b, mut inst| {
        inst.attrs.notes.places_padding = None;
        inst.attrs.notes.original = None;
        if let Some(operand) = known.chosen_operand(b, &inst) {
            return b.define(inst.result(), operand);
        }
        if inst.op == Opcode::Assert && known.get(inst.operands[0]) == Some(1) {
            return;
        }
        let Some(bits) = known.result(b, &inst) else { return b.push(inst) };
        let constant = b.splat(bits, b.ty(inst.result()).clone());
        b.define(inst.result(), constant);
        known.0.insert(inst.result(), bits);
    });
}

/// The tiles that have one number in every lane, and its bits.
#[derive(Default)]
struct Constants(FxHashMap<Value, u64>);

impl Constants {
    fn get(&self, value: Value) -> Option<u64> {
        self.0.get(&value).copied()
    }

    /// The operand that `inst` gives as it is.
    fn chosen_operand(&self, b: &Builder<'_>, inst: &Inst) -> Option<Value> {
        match inst.operands[..] {
            [_, answer] if asks(inst) => Some(answer),
            [_, tile, _] if inst.attrs.notes.pads_as_condition => Some(tile),
            [left, right] if matches!(inst.op, Opcode::AndI | Opcode::OrI) => {
                let neutral = Operation::of(b.function(), inst).identity();
                let if_neutral = |side, other| (self.get(side) == neutral).then_some(other);
                if_neutral(left, right).or(if_neutral(right, left))
            }
            [condition, then, otherwise] if inst.op == Opcode::Select => {
                self.get(condition).map(|holds| if holds != 0 { then } else { otherwise })
            }
            _ => None,
        }
    }

    /// The number in every lane of the result of `inst`, if that is known.
    fn result(&self, b: &Builder<'_>, inst: &Inst) -> Option<u64> {
        use Opcode::*;
        match inst.op {
            Constant => inst.splat(),
            Reshape | Broadcast | Permute | Extract => self.get(inst.operands[0]),
            CmpI if inst.operands[0] == inst.operands[1] => {
                (inst.attrs.predicate == Some(Predicate::Eq)).then_some(1)
            }
            AndI | OrI | XorI | ShlI | CmpI | Select | ExtI | TruncI | IToF => {
                let operands: Vec<_> = inst.operands.iter().map(|&value| self.get(value)).collect();
                Operation::of(b.function(), inst).evaluate(&operands)
            }
            Reduce | Scan => self.reduced(b, inst),
            _ => None,
        }
    }

    /// The sum, or the `or`, of equal integers.
    fn reduced(&self, b: &Builder<'_>, reduce: &Inst) -> Option<u64> {
        let tile = reduce.unary()?;
        let bits = self.get(tile)?;
        let combiner = &reduce.regions[0];
        let [step, end] = &combiner.insts[..] else { return None };
        if step.operands[..] != combiner.args[..] || end.operands[..] != step.results[..] {
            return None;
        }
        let extent = b.shape(tile)[reduce.attrs.axis as usize];
        match step.op {
            Opcode::AddI if reduce.op == Opcode::Reduce => {
                Some(numeric::truncate(b.elem(tile), bits.wrapping_mul(extent.into())))
            }
            Opcode::OrI => Some(bits),
            _ => None,
        }
    }
}
