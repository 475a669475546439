//! The padding of a value that is made of several others, lane by lane.
//!
//! There are three rules. Each works on one group of bits at a time, in which every operand has at
//! most one [`Edge`]. With `x` and `y` loaded from tensors of 3 and 2 elements (`d` is data, `p` is
//! padding, `m` is mixed and `u` is the user's own):
//!
//! ```text
//!         x                         d d d p
//!         y                         d d p p
//! meet    x + y                     d d m p
//! select  select iota < 3, x, 0     d d d u
//! join    if .. { x } else { y }    the lanes of whichever side ran
//! ```

use super::{
    bits::Bits,
    edge::{Edge, Lanes, MaskKind, common, groups},
    fill::Term,
    flows::Phi,
    masks::{Formula, Mask, TileMasks},
};
use crate::{Elem, Opcode, fold::Operation};

/// One operand, as it is among one group of bits.
#[derive(Clone, Copy)]
struct Side {
    edge: Option<Edge>,
    constant: Option<u64>,
}

impl Side {
    /// Its edge, or else the one in which every lane is the user's own.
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

/// The bits along which any of `operands` may vary.
fn all_varying(operands: &[&Lanes]) -> Bits {
    operands.iter().fold(Bits::NONE, |all, lanes| all | lanes.varies)
}

/// The bits of each edge of each operand.
fn axes<'a>(operands: &'a [&Lanes]) -> impl Iterator<Item = Bits> + 'a {
    operands.iter().flat_map(|lanes| &lanes.edges).map(|edge| edge.bits)
}

/// The number in the lanes outside `edge`, where that is the edge of `op` applied to `sides`.
fn result_fill(op: Operation<'_>, sides: &[Side], edge: &Edge) -> Option<u64> {
    // The op can be evaluated if all of the padding lies in the same lanes.
    let mut padded = sides.iter().filter_map(|side| side.edge).filter(Edge::has_padding);
    if padded.all(|padded| padded.inside == edge.inside) {
        let outside: Vec<_> = sides.iter().map(|side| side.outside(edge.inside)).collect();
        if let Some(fill) = op.evaluate(&outside) {
            return Some(fill);
        }
    }
    if !edge.has_padding() {
        return None;
    }
    let terms: Vec<Term> = sides.iter().map(Side::term).collect::<Option<_>>()?;
    op.keeps_zeros(&terms).then_some(0)
}

/// Whether `op` is `mask & condition` or `mask | condition`, with a mask that alone decides the
/// lanes outside `edge`. The condition's padding then has no say in the result.
fn is_decided_by_mask(op: Operation<'_>, sides: &[Side], edge: &Edge) -> bool {
    let deciding = match op.op {
        Opcode::AndI if op.to == Elem::I1 => 0,
        Opcode::OrI if op.to == Elem::I1 => 1,
        _ => return false,
    };
    let mut masks = sides.iter().filter_map(|side| side.edge).filter(|edge| !edge.has_padding());
    masks.any(|mask| mask.inside == edge.inside && mask.fill == Some(deciding))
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

    /// [`meet`](Self::meet), for one group of bits.
    fn meet_sides(&mut self, bits: Bits, sides: &[Side], op: Option<Operation<'_>>) -> Edge {
        let mut edge = self.meet_masks(bits, sides);
        let Some(op) = op.filter(|_| !edge.is_whole()) else { return edge };
        edge.fill = result_fill(op, sides, &edge);
        if is_decided_by_mask(op, sides, &edge) { edge.without_padding() } else { edge }
    }

    /// The part of [`meet_sides`](Self::meet_sides) that is the same for every op.
    fn meet_masks(&mut self, bits: Bits, sides: &[Side]) -> Edge {
        let edges = || sides.iter().filter_map(|side| side.edge);
        let padded = || edges().filter(Edge::has_padding);
        let with_data = || edges().filter(Edge::has_data);
        // Data that is broadcast along the edge does not reach past it, any more than a constant.
        let spanning = || with_data().filter(|edge| edge.bits.contains(bits));
        let data = if spanning().next().is_some() {
            self.or_all(spanning().map(|edge| edge.data))
        } else if with_data().next().is_some() {
            self.and_all(with_data().map(|edge| edge.data))
        } else {
            Mask::NEVER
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
        // Without padding, any operand's edge will do. One with a known number is the most use.
        if !edge.has_padding() {
            let ragged = edges().filter(|edge| !edge.is_whole());
            let best_known = ragged.min_by_key(|edge| edge.fill.is_none());
            edge.inside = best_known.map_or(Mask::ALWAYS, |edge| edge.inside);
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
        let with_condition = |axis: Bits| {
            if axis.overlaps(varies) { axis | (varies & axis.whole_axes(shape)) } else { axis }
        };
        let edges = groups(axes(&operands).map(with_condition)).into_iter().map(|group| {
            let sides = self.sides(&operands, group);
            let can_tell = varies.is_empty() || varies.overlaps(group);
            self.select_sides(group, &sides, can_tell.then_some(chosen))
        });
        Lanes { constant: None, varies: all_varying(&operands), edges: edges.collect() }
    }

    /// [`select`](Self::select), for one group of bits. `chosen` is `None` if the condition cannot
    /// tell their lanes apart.
    fn select_sides(&mut self, bits: Bits, sides: &[Side], chosen: Option<Mask>) -> Edge {
        // Begin with what any op would give, which stands if the condition itself has padding.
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
        let is_masked =
            |arm: Edge, outcome| arm.inside == condition.inside && condition.fill == Some(outcome);
        let mut then = sides[1].or_none();
        let mut otherwise = sides[2].or_none();
        let then_is_masked = is_masked(then, 0);
        let otherwise_is_masked = is_masked(otherwise, 1);
        if then_is_masked {
            then = then.without_padding();
        }
        if otherwise_is_masked {
            otherwise = otherwise.without_padding();
        }

        // Each lane is of the kind that it has in the side that is chosen for it.
        if !then_is_masked && !otherwise_is_masked && (then.has_data() || otherwise.has_data()) {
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
    pub(super) fn join(&mut self, phi: Phi, sources: &[&Lanes]) -> Lanes {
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
            let edge = edge.with_masks(|kind| self.join_masks(phi, group, kind, &sides));
            // A whole edge has no say in the fill, so one of its own would never settle.
            Edge { fill: edge.fill.filter(|_| !edge.is_whole()), ..edge }
        });
        let constant = common(sources.iter().map(|lanes| lanes.constant));
        Lanes { constant, varies: all_varying(sources), edges: edges.collect() }
    }

    /// One mask of a join: that of the sources if they agree on one that is known before the branch
    /// or the loop, and otherwise one that goes along with the tile.
    fn join_masks(&mut self, phi: Phi, edge: Bits, kind: MaskKind, sides: &[Side]) -> Mask {
        let counts = |side: &&Side| side.edge.is_some() || kind != MaskKind::Inside;
        let masks = || sides.iter().filter(counts).map(|side| side.or_none().mask(kind));
        let first = masks().next().unwrap_or(Mask::ALWAYS);
        if masks().all(|mask| mask == first) && self.masks.is_known_after(first, phi.defined_before)
        {
            return first;
        }
        let span = masks().fold(Bits::NONE, |all, mask| all | mask.span);
        self.add(Formula::Join { target: phi.target, edge, kind, span }, span)
    }
}
