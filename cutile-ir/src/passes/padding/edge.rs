//! What is known of the padding in one tile.
//!
//! Along an [`Edge`], each lane is of one of four kinds:
//!
//! | `data` | `clean` | The lane |
//! |---|---|---|
//! | yes | yes | comes from a tensor's own elements |
//! | no | yes | is the user's own: a constant, an `iota`, padding that was asked for |
//! | no | no | is padding, whatever has been computed from it since |
//! | yes | no | is *mixed*: data met padding in it, as when tiles of unlike lengths are added |
//!
//! With tiles of 4 lanes, loaded from tensors `x` of 3 elements and `y` of 2:
//!
//! ```text
//!            data       clean
//! x          1 1 1 0    1 1 1 0
//! iota       0 0 0 0    1 1 1 1
//! x + y      1 1 1 0    1 1 0 0      lane 2 is mixed, and lane 3 is padding
//! ```

use super::{
    bits::Bits,
    masks::{Mask, TileMasks},
};

/// The end of the data along one axis of a load, wherever that axis has gone since.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Edge {
    /// The axis. Its masks may depend on other bits too, after a `select`.
    pub(super) bits: Bits,
    /// The lanes that have data in them.
    pub(super) data: Mask,
    /// The lanes that have no padding in them.
    pub(super) clean: Mask,
    /// All lanes but those that failed a check, and were let through as padding.
    pub(super) sound: Mask,
    /// Where the edge lies. Every lane that is not clean is outside.
    pub(super) inside: Mask,
    /// The bits of the number in the lanes outside, if that is known.
    pub(super) fill: Option<u64>,
    /// Whether a lane may be mixed.
    pub(super) may_mix: bool,
    /// The tensors that the data is from, with a bit for each.
    pub(super) tensors: u64,
}

/// One of the masks of an [`Edge`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum MaskKind {
    Data,
    Clean,
    Sound,
    Inside,
}

impl Edge {
    /// What a value that has no edge amounts to: every lane is the user's own.
    pub(super) const NONE: Self = Self {
        bits: Bits::NONE,
        data: Mask::NEVER,
        clean: Mask::ALWAYS,
        sound: Mask::ALWAYS,
        inside: Mask::ALWAYS,
        fill: None,
        may_mix: false,
        tensors: 0,
    };

    /// Whether a lane may be padding, or mixed.
    pub(super) fn has_padding(&self) -> bool {
        self.clean != Mask::ALWAYS
    }

    pub(super) fn has_data(&self) -> bool {
        self.data != Mask::NEVER
    }

    /// Whether no lane is outside, as in a whole tile.
    pub(super) fn is_whole(&self) -> bool {
        self.inside == Mask::ALWAYS
    }

    /// Whether the two are sure to have data and padding in the same lanes.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        self.data == other.data && self.clean == other.clean
    }

    /// This edge, once the user has replaced all of its padding.
    pub(super) fn without_padding(self) -> Self {
        Self { clean: Mask::ALWAYS, sound: Mask::ALWAYS, may_mix: false, ..self }
    }

    pub(super) fn mask(&self, kind: MaskKind) -> Mask {
        match kind {
            MaskKind::Data => self.data,
            MaskKind::Clean => self.clean,
            MaskKind::Sound => self.sound,
            MaskKind::Inside => self.inside,
        }
    }

    /// This edge, with what `mask` gives for each of its masks.
    pub(super) fn with_masks(self, mut mask: impl FnMut(MaskKind) -> Mask) -> Self {
        Self {
            data: mask(MaskKind::Data),
            clean: mask(MaskKind::Clean),
            sound: mask(MaskKind::Sound),
            inside: mask(MaskKind::Inside),
            ..self
        }
    }
}

/// What is known of the lanes of one value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Lanes {
    /// The bits of the number in every lane, if it is a constant.
    pub(super) constant: Option<u64>,
    /// Lanes whose numbers differ in none of these are equal.
    pub(super) varies: Bits,
    /// No two share a bit.
    pub(super) edges: Vec<Edge>,
}

impl Lanes {
    /// Lanes with no padding, of which only `varies` is known.
    pub(super) fn varying(varies: Bits) -> Self {
        Self { varies, ..Self::default() }
    }

    pub(super) fn padded_edges(&self) -> impl Iterator<Item = &Edge> {
        self.edges.iter().filter(|edge| edge.has_padding())
    }

    /// The same edges, with no number known.
    pub(super) fn without_fills(mut self) -> Self {
        self.constant = None;
        self.edges.iter_mut().for_each(|edge| edge.fill = None);
        self
    }

    /// These lanes with their bits in other places. An edge whose axis is gone goes with it: a lane
    /// that the user picks out by itself is meant, as the last of a running sum is.
    pub(super) fn moved(
        &self,
        bits: impl Fn(Bits) -> Bits,
        mut mask: impl FnMut(Mask) -> Mask,
    ) -> Self {
        let kept = self.edges.iter().filter(|edge| !bits(edge.bits).is_empty());
        let edges = kept.map(|edge| {
            Edge { bits: bits(edge.bits), ..*edge }.with_masks(|kind| mask(edge.mask(kind)))
        });
        Self { constant: self.constant, varies: bits(self.varies), edges: edges.collect() }
    }

    /// These lanes, repeated for each value of the bits `added`.
    pub(super) fn broadcast(&self, added: Bits) -> Self {
        let spread = |bits: Bits| bits.spread_over(!added);
        self.moved(spread, |mask| Mask { span: spread(mask.span), ..mask })
    }

    /// These lanes without the bits `gone`, on which no mask depends.
    pub(super) fn without(&self, gone: Bits) -> Self {
        self.moved(|bits| bits.among(!gone), |mask| mask.among(!gone))
    }
}

/// Merges those of `axes` that overlap, and sorts what is left.
pub(super) fn groups(axes: impl Iterator<Item = Bits>) -> Vec<Bits> {
    let mut groups: Vec<Bits> = Vec::new();
    for axis in axes {
        let merged = groups.extract_if(.., |group| group.overlaps(axis)).fold(axis, |a, b| a | b);
        groups.push(merged);
    }
    groups.sort_unstable();
    groups
}

/// The one number that all of `fills` are, if they are known.
pub(super) fn common(mut fills: impl Iterator<Item = Option<u64>>) -> Option<u64> {
    let first = fills.next()??;
    fills.all(|fill| fill == Some(first)).then_some(first)
}

impl TileMasks<'_> {
    /// The edges of `lanes` among the bits of `group`, as one.
    pub(super) fn edge_in(&mut self, lanes: &Lanes, group: Bits) -> Option<Edge> {
        let edges = lanes.edges.iter().filter(|edge| edge.bits.overlaps(group));
        edges.copied().reduce(|a, b| {
            let fills = [a, b].into_iter().filter(|edge| !edge.is_whole()).map(|edge| edge.fill);
            let merged = Edge {
                bits: a.bits | b.bits,
                fill: common(fills),
                may_mix: a.may_mix || b.may_mix,
                tensors: a.tensors | b.tensors,
                ..a
            };
            merged.with_masks(|kind| match kind {
                // A lane exists if it does along both axes, but an edge without data has no say.
                MaskKind::Data if !a.has_data() || !b.has_data() => self.or(a.data, b.data),
                _ => self.and(a.mask(kind), b.mask(kind)),
            })
        })
    }

    /// The lanes that are in each of `masks`.
    pub(super) fn and_all(&mut self, masks: impl Iterator<Item = Mask>) -> Mask {
        masks.fold(Mask::ALWAYS, |all, mask| self.and(all, mask))
    }

    /// The lanes that are in one of `masks`.
    pub(super) fn or_all(&mut self, masks: impl Iterator<Item = Mask>) -> Mask {
        masks.fold(Mask::NEVER, |any, mask| self.or(any, mask))
    }

    /// The lanes that are not mixed.
    pub(super) fn unmixed(&mut self, edge: &Edge) -> Mask {
        if edge.may_mix { self.implies(edge.data, edge.clean) } else { Mask::ALWAYS }
    }
}
