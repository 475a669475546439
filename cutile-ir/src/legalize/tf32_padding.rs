//! Puts the padding into a tile of `tf32` after it has been loaded.
//!
//! `tileiras` pads with a `tf32`'s 19 bits at the wrong end of the word, which is right only for zero.
//!
//! ```text
//! tile = load view[i]    =>    tile = select(i * 64 + [0, 1, .., 63] < extent, load view[i], padding)
//! ```

use super::{EVERY_ARCH, Refusal, Release, Target, Workaround};
use crate::{
    Builder, Elem, Function, Inst, Opcode, Padding, Predicate, Rounding,
    Signedness::{Signed, Unsigned},
    Type, Value, ViewKind, ViewType,
    analysis::{Definitions, Extent},
    numeric,
};
use rustc_hash::FxHashMap;
use std::sync::Arc;

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "tf32-padding",
    fault: "misplaces the bits of any padding of `tf32` but zero",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

/// A load that may be padded wrongly.
struct Load {
    view: Arc<ViewType>,
    padding: Padding,
    /// The tile axes along which the tile may reach past the tensor.
    edges: Vec<Edge>,
}

struct Edge {
    axis: usize,
    /// The load's index along the axis.
    index: Value,
    /// The tensor's extent along it.
    extent: Extent,
}

fn apply(function: &mut Function, _: &Target) -> Result<(), Refusal> {
    if !function.body.any(|inst| padded_view(function, inst).is_some()) {
        return Ok(());
    }
    let definitions = Definitions::of(function);
    let mut loads = FxHashMap::default();
    function.body.walk(&mut |inst| {
        loads.extend(describe(function, &definitions, inst).map(|load| (inst.result(), load)));
    });
    function.rewrite_op(Opcode::LoadView, |b, inst| match loads.get(&inst.result()) {
        Some(load) => pad(b, inst, load),
        None => b.push(inst),
    });
    Ok(())
}

/// The view and its padding, if `inst` loads `tf32` with any but zero.
fn padded_view<'a>(function: &'a Function, inst: &Inst) -> Option<(&'a Arc<ViewType>, Padding)> {
    let access = inst.view_access().filter(|access| access.stored.is_none())?;
    let Type::View(view) = function.ty(access.view) else { return None };
    let padding = view.padding.filter(|&padding| padding != Padding::Zero)?;
    (view.tensor.elem == Elem::TF32).then_some((view, padding))
}

fn describe(function: &Function, definitions: &Definitions<'_>, inst: &Inst) -> Option<Load> {
    let (view, padding) = padded_view(function, inst)?;
    let access = inst.view_access()?;
    let mut edges = Vec::new();
    for (axis, &index) in access.index.iter().enumerate() {
        if inst.attrs.in_bounds >> axis & 1 == 0 {
            edges.push(Edge { axis, index, extent: definitions.extent(access.view, axis)? });
        }
    }
    (!edges.is_empty()).then(|| Load { view: view.clone(), padding, edges })
}

fn pad(b: &mut Builder<'_>, mut inst: Inst, Load { view, padding, edges }: &Load) {
    let tile = inst.result();
    let loaded = b.function_mut().new_value(Type::tile(Elem::TF32, &view.tile));
    inst.results[0] = loaded;
    b.push(inst);

    let mut wide = b.convert(loaded, Elem::F32, Signed);
    let bits = numeric::float_bits(Elem::F32, padding.value(), Rounding::NearestEven);
    let padding = b.splat(bits, Type::tile(Elem::F32, &view.tile));
    for edge in edges {
        let inside = lanes_inside(b, view, edge);
        let inside = b.spread(inside, &view.tile);
        wide = b.select(inside, wide, padding);
    }
    let padded = b.convert(wide, Elem::TF32, Signed);
    b.define(tile, padded);
}

/// Which positions along the edge's axis lie inside the tensor, as a tile whose other extents are 1.
fn lanes_inside(
    b: &mut Builder<'_>,
    view: &ViewType,
    &Edge { axis, index, extent }: &Edge,
) -> Value {
    let length = view.tile[axis];
    let mut line = vec![1; view.tile.len()];
    line[axis] = length;
    let index = b.convert(index, Elem::I64, Unsigned);
    let extent = extent.as_i64(b);
    let elements_a_step = match &view.kind {
        ViewKind::Partition => length,
        ViewKind::Strided(steps) => steps[axis],
        ViewKind::GatherScatter(sparse) if *sparse as usize != axis => 1,
        // The index is a tile, with the position of each lane.
        ViewKind::GatherScatter(_) => {
            let positions = b.reshape(index, &line);
            let extent = b.spread(extent, &line);
            return b.compare(Predicate::Lt, positions, extent, Unsigned);
        }
    };
    // The tile begins inside the tensor. What is left of that is cut down, so the lanes get 32 bits.
    let step = b.number_like(elements_a_step.into(), index);
    let start = b.mul(index, step);
    let left = b.sub(extent, start);
    let length = b.number_like(length.into(), left);
    let count = b.min(left, length, Unsigned);
    let count = b.convert(count, Elem::I32, Unsigned);
    let positions = b.positions(Elem::I32, &line, axis);
    let count = b.spread(count, &line);
    b.compare(Predicate::Lt, positions, count, Signed)
}
