//! Formulas for sets of lanes. Equal formulas are one node, so masks are compared as numbers.
//!
//! A mask depends on only some [bits](Bits) of a lane's number, its *span*, and its node is a tile
//! with one lane for each value of those. So the mask of a ragged axis stays one short vector,
//! whatever reshapes and broadcasts its tile goes through.
//!
//! ```text
//! in a tile of [4, 8]        node                        span       the node's shape
//! the first n columns        Below(n)                    0b00111    [8]
//! the first m rows           Below(m)                    0b11000    [4]
//! both                       Choose(those two, never)    0b11111    [4, 8]
//! ```

use super::{bits::Bits, edge::MaskKind, limits::Sum};
use crate::{Shape, Value};
use rustc_hash::FxHashMap;

/// The position of a [`Node`]. The inputs of any but a join come before it.
pub(super) type NodeId = u32;

/// A set of the lanes of one tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Mask {
    pub(super) node: NodeId,
    pub(super) span: Bits,
}

impl Mask {
    pub(super) const NEVER: Self = Self { node: 0, span: Bits::NONE };
    pub(super) const ALWAYS: Self = Self { node: 1, span: Bits::NONE };

    /// The same mask in a tile that has only the `kept` bits, which include its span.
    pub(super) fn among(self, kept: Bits) -> Self {
        Self { span: self.span.among(kept), ..self }
    }
}

/// How a mask is computed. A lane's number here is made of the bits of the mask's span alone.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Formula {
    /// Every lane, or none.
    Constant(bool),
    /// The lanes whose number is below this.
    Below(Sum),
    /// The lane whose number is this `i32`.
    At(Value),
    /// The lanes in which this tile of `i1` holds.
    Holds(Value),
    /// The second mask where the first holds, and the third elsewhere.
    Choose([Mask; 3]),
    /// Whether `mask` holds for `any`, or else for all, values of the bits `over`.
    Reduce { mask: NodeId, over: Bits, any: bool },
    /// `mask` in the shape `from`, with its axes reordered.
    Permute { mask: NodeId, from: Shape, order: Shape },
    /// The mask of whichever value a branch or a loop passed to `target`.
    Join { target: Value, edge: Bits, kind: MaskKind, span: Bits },
}

/// A formula, and the shape of the tile of `i1` that it gives.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Node {
    pub(super) formula: Formula,
    pub(super) shape: Shape,
}

/// All the nodes of one function, each stored once.
pub(super) struct Masks {
    nodes: Vec<Node>,
    /// For each node, the last value that it depends on. It can be computed from there on.
    anchors: Vec<Option<Value>>,
    ids: FxHashMap<Node, NodeId>,
    /// For each value, how many are defined before it.
    order: Vec<u32>,
}

impl Masks {
    pub(super) fn new(order: Vec<u32>) -> Self {
        let mut masks =
            Self { nodes: Vec::new(), anchors: Vec::new(), ids: FxHashMap::default(), order };
        masks.add(Formula::Constant(false), Bits::NONE, &[]);
        masks.add(Formula::Constant(true), Bits::NONE, &[]);
        masks
    }

    pub(super) fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id as usize]
    }

    pub(super) fn anchor(&self, id: NodeId) -> Option<Value> {
        self.anchors[id as usize]
    }

    /// Whether `mask` depends only on the first `count` values that are defined.
    pub(super) fn is_known_after(&self, mask: Mask, count: u32) -> bool {
        self.anchor(mask.node).is_none_or(|anchor| self.order[anchor.index()] < count)
    }

    /// Whether `mask` can be computed wherever `value` is used.
    pub(super) fn is_known_with(&self, mask: Mask, value: Value) -> bool {
        self.is_known_after(mask, self.order[value.index()])
    }

    /// A mask over the bits `span` of a tile of `shape`.
    pub(super) fn add(&mut self, formula: Formula, span: Bits, shape: &[u32]) -> Mask {
        let shape = match formula {
            Formula::Below(_) | Formula::At(_) => Shape::from_slice(&[span.lanes()]),
            _ => span.extents(shape),
        };
        let node = Node { formula, shape };
        if let Some(&id) = self.ids.get(&node) {
            return Mask { node: id, span };
        }
        let id = self.nodes.len() as NodeId;
        self.anchors.push(self.last_input(&node.formula));
        self.nodes.push(node.clone());
        self.ids.insert(node, id);
        Mask { node: id, span }
    }

    /// The anchor of a new node.
    fn last_input(&self, formula: &Formula) -> Option<Value> {
        let position = |value: &Value| self.order[value.index()];
        match formula {
            Formula::Constant(_) => None,
            Formula::Below(sum) => sum.terms.iter().map(|&(value, _)| value).max_by_key(position),
            Formula::At(value) | Formula::Holds(value) | Formula::Join { target: value, .. } => {
                Some(*value)
            }
            Formula::Choose(masks) => {
                masks.iter().filter_map(|mask| self.anchor(mask.node)).max_by_key(position)
            }
            Formula::Reduce { mask, .. } | Formula::Permute { mask, .. } => self.anchor(*mask),
        }
    }

    /// Builds masks of tiles of `shape`.
    pub(super) fn of<'a>(&'a mut self, shape: &'a [u32]) -> TileMasks<'a> {
        TileMasks { masks: self, shape }
    }
}

/// Builds the masks of tiles of one shape.
pub(super) struct TileMasks<'a> {
    pub(super) masks: &'a mut Masks,
    pub(super) shape: &'a [u32],
}

impl TileMasks<'_> {
    pub(super) fn add(&mut self, formula: Formula, span: Bits) -> Mask {
        self.masks.add(formula, span, self.shape)
    }

    /// The lanes in which `condition`, a tile of this shape, holds.
    pub(super) fn holds(&mut self, condition: Value) -> Mask {
        self.add(Formula::Holds(condition), Bits::of_tile(self.shape))
    }

    /// The lanes of part number `index`, where the tile is cut into parts of shape `part`.
    pub(super) fn part(&mut self, part: &[u32], index: &[Value]) -> Mask {
        let numbering = Bits::of_parts(self.shape, part);
        let mut lanes = Mask::ALWAYS;
        for (axis, &number) in index.iter().enumerate() {
            let span = numbering & Bits::of_axis(self.shape, axis);
            if !span.is_empty() {
                let along = self.add(Formula::At(number), span);
                lanes = self.and(lanes, along);
            }
        }
        lanes
    }

    /// `then` where `condition` holds, and `otherwise` elsewhere. All other logic is built on this.
    pub(super) fn choose(&mut self, condition: Mask, then: Mask, otherwise: Mask) -> Mask {
        match (condition, then, otherwise) {
            (Mask::ALWAYS, ..) => then,
            (Mask::NEVER, ..) => otherwise,
            (_, Mask::ALWAYS, Mask::NEVER) => condition,
            _ if then == otherwise => then,
            _ if then == condition => self.choose(condition, Mask::ALWAYS, otherwise),
            _ if otherwise == condition => self.choose(condition, then, Mask::NEVER),
            _ => {
                let span = condition.span | then.span | otherwise.span;
                let inputs = [condition, then, otherwise].map(|mask| mask.among(span));
                self.add(Formula::Choose(inputs), span)
            }
        }
    }

    /// The operands are sorted, so that `a & b` and `b & a` are one node.
    pub(super) fn and(&mut self, a: Mask, b: Mask) -> Mask {
        self.choose(a.min(b), a.max(b), Mask::NEVER)
    }

    pub(super) fn or(&mut self, a: Mask, b: Mask) -> Mask {
        self.choose(a.min(b), Mask::ALWAYS, a.max(b))
    }

    /// The lanes that are in `b` if they are in `a`.
    pub(super) fn implies(&mut self, a: Mask, b: Mask) -> Mask {
        self.choose(a, b, Mask::ALWAYS)
    }

    /// Whether `mask` holds for some value of the bits `over`.
    pub(super) fn any(&mut self, mask: Mask, over: Bits) -> Mask {
        self.reduce(mask, over, true)
    }

    /// Whether `mask` holds for every value of the bits `over`.
    pub(super) fn all(&mut self, mask: Mask, over: Bits) -> Mask {
        self.reduce(mask, over, false)
    }

    fn reduce(&mut self, mask: Mask, over: Bits, any: bool) -> Mask {
        if !mask.span.overlaps(over) {
            return mask;
        }
        let formula = Formula::Reduce { mask: mask.node, over: over.among(mask.span), any };
        self.add(formula, mask.span & !over)
    }

    /// `mask` in the tile whose axis `i` is axis `order[i]` of this one.
    pub(super) fn permute(&mut self, mask: Mask, order: &[u32]) -> Mask {
        let span = mask.span.permuted(self.shape, order);
        let from = mask.span.extents(self.shape);
        // If the axes that it depends on keep their order, its lanes stay as they are.
        if order.iter().filter(|&&axis| from[axis as usize] > 1).is_sorted() {
            return Mask { span, ..mask };
        }
        let result: Shape = order.iter().map(|&axis| self.shape[axis as usize]).collect();
        let formula = Formula::Permute { mask: mask.node, from, order: order.into() };
        self.masks.add(formula, span, &result)
    }
}
