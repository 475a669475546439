//! Lets tiles that lie wholly inside a ragged tensor skip their masks.
//!
//! Where the contiguous axis may end in the middle of a 16-byte load, `tileiras` tests each element
//! by itself and waits for it, in every tile. Only the last tile along that axis needs the tests.
//!
//! ```text
//! load view[i]    =>    if i < extent / 64 { load view[i] in_bounds } else { load view[i] }
//! ```
//!
//! TMA does its own masking, so an access that may use it stays whole.

use super::defaults::access_hints;
use crate::{
    Assumption, Builder, Function, Inst, Payload, Predicate,
    Signedness::Unsigned,
    Type, Value, ViewKind,
    analysis::{Definitions, Extent},
};
use rustc_hash::FxHashMap;

/// The most that one thread loads or stores at once.
const VECTOR_BYTES: u64 = 16;

/// The tile axis of a view that is contiguous, and may end in the middle of a vector.
#[derive(Clone, Copy)]
struct RaggedAxis {
    axis: usize,
    /// The tile's extent along it.
    tile: u32,
    /// The tensor's extent along it.
    extent: Value,
}

/// Splits the accesses that are sure to do without TMA.
pub(super) fn split(function: &mut Function) {
    split_where(function, |inst| access_hints(inst).allow_tma == Some(false));
}

/// Splits each of the `chosen` accesses that has a ragged axis.
pub(super) fn split_where(function: &mut Function, chosen: impl Fn(&Inst) -> bool) {
    let definitions = Definitions::of(function);
    let mut ragged = FxHashMap::default();
    function.body.walk(&mut |inst| {
        if let Some(access) = inst.view_access()
            && chosen(inst)
            && let Some(axis) = ragged_axis(function, &definitions, access.view)
        {
            ragged.insert(access.view, axis);
        }
    });
    if ragged.is_empty() {
        return;
    }
    function.rewrite(|b, inst| {
        if let Some(access) = inst.view_access()
            && chosen(&inst)
            && let Some(&ragged) = ragged.get(&access.view)
        {
            split_access(b, &inst, access.index[ragged.axis], ragged);
        } else {
            b.push(inst);
        }
    });
}

/// The axis of `view` that is worth a split, if one is.
fn ragged_axis(
    function: &Function,
    definitions: &Definitions<'_>,
    view: Value,
) -> Option<RaggedAxis> {
    let Type::View(ty) = function.ty(view) else { return None };
    if ty.kind != ViewKind::Partition {
        return None;
    }
    let vector = VECTOR_BYTES / ty.tensor.elem.bytes() as u64;
    let has_vectors = |&axis: &usize| {
        ty.tensor.strides[ty.axes[axis] as usize] == Some(1) && u64::from(ty.tile[axis]) >= vector
    };
    let axis = (0..ty.tile.len()).find(has_vectors)?;
    let Extent::Given(extent) = definitions.extent(view, axis)? else { return None };
    let tile = ty.tile[axis];

    // A promise about the extent is an `assume` on the way from the parameter to the tensor. It may
    // say that no vector is cut, or that there is only one tile.
    let earlier = |inst: &&Inst| definitions.get(*inst.operands.first()?);
    let mut history = std::iter::successors(definitions.get(extent), earlier);
    let needs_no_split = history.any(|inst| match inst.attrs.payload {
        Payload::Assumption(Assumption::DivBy { divisor, .. }) => divisor >= vector,
        Payload::Assumption(Assumption::Bounded { max: Some(max), .. }) => max <= tile.into(),
        _ => false,
    });
    (!needs_no_split).then_some(RaggedAxis { axis, tile, extent })
}

/// Replaces `access`, whose index along the ragged axis is `index`.
fn split_access(b: &mut Builder<'_>, access: &Inst, index: Value, ragged: RaggedAxis) {
    let tile = b.number_like(ragged.tile.into(), ragged.extent);
    let whole_tiles = b.div(ragged.extent, tile, Unsigned);
    // The index and the extent may have different types.
    let wider = std::cmp::max_by_key(b.elem(index), b.elem(whole_tiles), |elem| elem.bits());
    let index = b.convert(index, wider, Unsigned);
    let whole_tiles = b.convert(whole_tiles, wider, Unsigned);
    let is_whole = b.compare(Predicate::Lt, index, whole_tiles, Unsigned);

    let mut unmasked = access.clone();
    unmasked.attrs.in_bounds |= 1 << ragged.axis;
    let results = b.if_else(is_whole, |b| b.copy(&unmasked), |b| b.copy(access));
    b.define_all(&access.results, &results);
}
