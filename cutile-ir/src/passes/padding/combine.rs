//! The padding of a value that is made of several others, lane by lane.

use super::{
    bits::Bits,
    edge::{Edge, Lanes, Role, common, groups},
    fill::Term,
    masks::{Formula, Mask, TileMasks},
};
use crate::{Elem, Opcode, Value, fold::Operation};

/// One operand, as it is among one group of bits.
#[derive(Clone, Copy)]
struct Side {
    edge: Option<Edge>,
    constant: Option<u64>,
}

impl Side {
    fn or_none(&self) -> Edge {
        self.edge.unwrap_or(Edge::NONE)
    }

    /// The number in the lanes that are not `inside`.
    fn outside(&self, inside: Mask) -> Option<u64> {
        self.constant.or_else(|| self.edge.filter(|edge| edge.inside == inside)?.fill)
    }

    /// It is `None` for padding whose number is unknown.
    fn term(&self) -> Option<Term> {
        match self.edge {
            Some(edge) if edge.has_padding() => edge.fill.map(Term::Padded),
            Some(edge) if edge.is_whole() && edge.has_data() => Some(Term::Data),
            Some(edge) if edge.has_data() => Some(edge.fill.map_or(Term::Other, Term::Clean)),
            _ => Some(self.constant.map_or(Term::Other, Term::Clean)),
        }
    }
}

/// The number in the lanes without data, if it is the same whichever of `sides` is taken.
fn common_fill(sides: &[Side]) -> Option<u64> {
    let ragged = sides.iter().filter(|side| side.edge.is_none_or(|edge| !edge.is_whole()));
    common(ragged.map(|side| side.edge.map_or(side.constant, |edge| edge.fill)))
}

fn all_varying(operands: &[&Lanes]) -> Bits {
    operands.iter().fold(Bits::NONE, |all, lanes| all | lanes.varies)
}

fn axes<'a>(operands: &'a [&Lanes]) -> impl Iterator<Item = Bits> + 'a {
    operands.iter().flat_map(|lanes| &lanes.edges).map(|edge| edge.bits)
}

/// A value that a branch or a loop gives, or that a loop carries.
#[derive(Clone, Copy)]
pub(super) struct Junction {
    pub(super) target: Value,
    /// How many values are defined before the branch or the loop.
    pub(super) defined_before: u32,
    pub(super) is_carried: bool,
}

impl TileMasks<'_> {
    fn sides(&mut self, operands: &[&Lanes], group: Bits) -> Vec<Side> {
        let side =
            |lanes: &&Lanes| Side { edge: self.edge_in(lanes, group), constant: lanes.constant };
        operands.iter().map(side).collect()
    }

    /// The result of an op that reads every operand: a lane has padding if it has in any of them.
    pub(super) fn meet(&mut self, operands: &[&Lanes], op: Option<Operation<'_>>) -> Lanes {
        let edges = groups(axes(operands)).into_iter().map(|group| {
            let sides = self.sides(operands, group);
            self.meet_sides(group, &sides, op)
        });
        Lanes { constant: None, varies: all_varying(operands), edges: edges.collect() }
    }

    fn meet_sides(&mut self, bits: Bits, sides: &[Side], op: Option<Operation<'_>>) -> Edge {
        let edges = || sides.iter().filter_map(|side| side.edge);
        let padded = || edges().filter(Edge::has_padding);
        // Data that is broadcast along the edge does not reach past it, any more than a constant.
        let spanning = || edges().filter(|edge| edge.has_data() && edge.bits.contains(bits));
        let data = match edges().filter(Edge::has_data).map(|edge| edge.data) {
            _ if spanning().next().is_some() => self.or_all(spanning().map(|edge| edge.data)),
            _ if !edges().any(|edge| edge.has_data()) => Mask::NEVER,
            broadcast => self.and_all(broadcast),
        };
        let meets_data = |edge: Edge| spanning().any(|other| !edge.is_like(&other));
        let mut edge = Edge {
            bits,
            data,
            clean: self.and_all(padded().map(|edge| edge.clean)),
            sound: self.and_all(edges().map(|edge| edge.sound)),
            inside: self.and_all(padded().map(|edge| edge.inside)),
            fill: None,
            may_mix: edges().any(|edge| edge.may_mix) || padded().any(meets_data),
            tensors: edges().fold(0, |all, edge| all | edge.tensors),
        };
        if !edge.has_padding() {
            let ragged = edges().filter(|edge| !edge.is_whole());
            let best_known = ragged.min_by_key(|edge| edge.fill.is_none());
            edge.inside = best_known.map_or(Mask::ALWAYS, |edge| edge.inside);
        }
        let Some(op) = op.filter(|_| !edge.is_whole()) else { return edge };

        if padded().all(|padded| padded.inside == edge.inside) {
            let outside: Vec<_> = sides.iter().map(|side| side.outside(edge.inside)).collect();
            edge.fill = op.evaluate(&outside);
        }
        let terms = || sides.iter().map(Side::term).collect::<Option<Vec<_>>>();
        if edge.has_padding() && terms().is_some_and(|terms| op.keeps_zeros(&terms)) {
            edge.fill = edge.fill.or(Some(0));
        }

        // In `mask & condition`, the mask alone decides the lanes outside it.
        let decides = match op.op {
            Opcode::AndI if op.to == Elem::I1 => Some(0),
            Opcode::OrI if op.to == Elem::I1 => Some(1),
            _ => return edge,
        };
        let is_mask = |mask: Edge| !mask.has_padding() && mask.inside == edge.inside;
        if edges().any(|mask| is_mask(mask) && mask.fill == decides) {
            return Edge { clean: Mask::ALWAYS, sound: Mask::ALWAYS, may_mix: false, ..edge };
        }
        edge
    }

    /// The result of a `select`, whose `operands` are its condition and its two sides. The
    /// condition holds in the lanes of `chosen`.
    ///
    /// A value that takes the place of padding is the user's own. But that needs a condition which
    /// can tell the padding from the data: a mask of columns leaves a padded row as padding.
    pub(super) fn select(&mut self, chosen: Mask, operands: [&Lanes; 3]) -> Lanes {
        let varies = operands[0].varies;
        let shape = self.shape;
        let with_condition = |axis: Bits| match axis.overlaps(varies) {
            true => axis | (varies & axis.whole_axes(shape)),
            false => axis,
        };
        let edges = groups(axes(&operands).map(with_condition)).into_iter().map(|group| {
            let sides = self.sides(&operands, group);
            let can_tell = varies.is_empty() || varies.overlaps(group);
            self.select_sides(group, &sides, can_tell.then_some(chosen))
        });
        Lanes { constant: None, varies: all_varying(&operands), edges: edges.collect() }
    }

    fn select_sides(&mut self, bits: Bits, sides: &[Side], chosen: Option<Mask>) -> Edge {
        let attrs = Default::default();
        let op = Operation { op: Opcode::Select, attrs: &attrs, from: Elem::I1, to: Elem::I1 };
        let mut edge = self.meet_sides(bits, sides, Some(op));
        let condition = sides[0].or_none();
        if condition.has_padding() {
            return edge;
        }
        edge.fill = edge.fill.or(common_fill(&sides[1..]));
        let Some(chosen) = chosen else { return edge };

        // A side has no padding left if the condition turns from it in all lanes outside.
        let mut is_masked = false;
        let [then, otherwise] = [(sides[1], 0), (sides[2], 1)].map(|(side, turning)| {
            let arm = side.or_none();
            if arm.inside != condition.inside || condition.fill != Some(turning) {
                return arm;
            }
            is_masked = true;
            Edge { clean: Mask::ALWAYS, sound: Mask::ALWAYS, may_mix: false, ..arm }
        });
        if !is_masked && (then.has_data() || otherwise.has_data()) {
            edge.data = self.choose(chosen, then.data, otherwise.data);
        }
        if then.has_data() && otherwise.has_data() && then.inside != otherwise.inside {
            edge.inside = self.choose(chosen, then.inside, otherwise.inside);
            edge.fill = common_fill(&sides[1..]);
        }
        edge.clean = self.choose(chosen, then.clean, otherwise.clean);
        edge.sound = self.choose(chosen, then.sound, otherwise.sound);
        edge.may_mix = then.may_mix || otherwise.may_mix;
        edge
    }

    /// What is known of a value that may be any of `sources`. One more source can only turn a mask
    /// into a join, widen a set of bits, or lose a number, so joining round a loop comes to an end.
    pub(super) fn join(&mut self, junction: Junction, sources: &[&Lanes]) -> Lanes {
        let edges = groups(axes(sources)).into_iter().map(|group| {
            let sides = self.sides(sources, group);
            let edges = || sides.iter().filter_map(|side| side.edge);
            let edge = Edge {
                bits: group,
                fill: common_fill(&sides),
                may_mix: edges().any(|edge| edge.may_mix),
                tensors: edges().fold(0, |all, edge| all | edge.tensors),
                ..Edge::NONE
            };
            let edge = edge.with_masks(|role| self.join_masks(junction, group, role, &sides));
            // A whole edge has no say in the fill, so one of its own would never settle.
            Edge { fill: edge.fill.filter(|_| !edge.is_whole()), ..edge }
        });
        let constant = common(sources.iter().map(|lanes| lanes.constant));
        Lanes { constant, varies: all_varying(sources), edges: edges.collect() }
    }

    fn join_masks(&mut self, junction: Junction, edge: Bits, role: Role, sides: &[Side]) -> Mask {
        // The constant that an accumulator starts from takes the edge of what is added to it, so
        // that a mask which is the same in every iteration need not go round the loop.
        let counts = |side: &&Side| {
            let is_start = junction.is_carried && side.constant.is_some();
            side.edge.is_some() || !(is_start || role == Role::Inside)
        };
        let masks = || sides.iter().filter(counts).map(|side| side.or_none().mask(role));
        let first = masks().next().unwrap_or(Mask::ALWAYS);
        if masks().all(|mask| mask == first)
            && self.masks.is_known_after(first, junction.defined_before)
        {
            return first;
        }
        let span = masks().fold(Bits::NONE, |all, mask| all | mask.span);
        self.add(Formula::Join { target: junction.target, edge, role, span }, span)
    }
}
