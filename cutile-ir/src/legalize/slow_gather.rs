//! Loads the rows of a gather view through pointers, on GPUs whose TMA cannot gather.
//!
//! There `tileiras` makes one TMA copy for each row, or with no TMA one load for each element. Either is
//! several times slower, beside a product, than the asynchronous copies that it makes for pointers.
//!
//! ```text
//! load view[rows, column]    =>    load base + rows * stride + column + iota, where that is inside
//! ```

use super::{Refusal, Release, Target, Workaround};
use crate::{
    Arch, Builder, Elem, Function, Inst, Opcode, Payload, Predicate, Rounding,
    Signedness::Unsigned,
    Type, Value, ViewKind, ViewType,
    analysis::{Definitions, Extent},
    numeric,
};
use rustc_hash::FxHashMap;
use std::sync::Arc;

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "slow-gather",
    fault: "copies each row of a gather view by itself",
    archs: Arch(0)..=Arch(90),
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

/// The tensor that a load gathers from.
struct Source {
    view: Arc<ViewType>,
    base: Value,
    /// The extent and the stride along each axis of the tile.
    axes: Vec<[Extent; 2]>,
}

fn apply(function: &mut Function, _: &Target) -> Result<(), Refusal> {
    if !function.body.any(|inst| inst.op == Opcode::MakeGatherScatter) {
        return Ok(());
    }
    let definitions = Definitions::of(function);
    let mut sources = FxHashMap::default();
    function.body.walk(&mut |inst| {
        sources
            .extend(source_of(function, &definitions, inst).map(|source| (inst.result(), source)));
    });
    function.rewrite_op(Opcode::LoadView, |b, inst| match sources.get(&inst.result()) {
        Some(source) => load_by_pointers(b, inst, source),
        None => b.push(inst),
    });
    Ok(())
}

fn source_of(function: &Function, definitions: &Definitions<'_>, inst: &Inst) -> Option<Source> {
    let access = inst.view_access().filter(|_| inst.op == Opcode::LoadView)?;
    let Type::View(view) = function.ty(access.view) else { return None };
    let ViewKind::GatherScatter(_) = view.kind else { return None };
    let along = |axis| {
        Some([definitions.extent(access.view, axis)?, definitions.stride(access.view, axis)?])
    };
    Some(Source {
        view: view.clone(),
        base: definitions.tensor_of(access.view)?.tensor_parts()?.base,
        axes: (0..view.tile.len()).map(along).collect::<Option<_>>()?,
    })
}

fn load_by_pointers(b: &mut Builder<'_>, mut inst: Inst, source: &Source) {
    let Some(access) = inst.view_access() else { return b.push(inst) };
    let shape = &source.view.tile;
    let mut pointers = b.spread(source.base, shape);
    let mut mask = b.number(1, Type::tile(Elem::I1, shape));
    for (axis, (&index, numbers)) in access.index.iter().zip(&source.axes).enumerate() {
        let positions = positions_along(b, shape, axis, index);
        let line = b.shape(positions);
        let [extent, stride] = numbers.map(|number| {
            let number = number.as_i64(b);
            b.spread(number, &line)
        });
        let inside = b.compare(Predicate::Lt, positions, extent, Unsigned);
        let inside = b.spread(inside, shape);
        mask = b.and(mask, inside);
        let distances = b.mul(positions, stride);
        let distances = b.spread(distances, shape);
        pointers = b.offset(pointers, distances);
    }

    let elem = source.view.tensor.elem;
    let padding = source.view.padding.filter(|_| elem.is_float());
    let bits = padding
        .map_or(0, |padding| numeric::float_bits(elem, padding.value(), Rounding::NearestEven));
    inst.padding = Some(b.splat(bits, Type::tile(elem, shape)));
    inst.op = Opcode::LoadPtr;
    inst.operands = [pointers][..].into();
    inst.mask = Some(mask);
    inst.attrs.in_bounds = 0;
    if let Payload::Hints(sets) = &mut inst.attrs.payload {
        sets.iter_mut().for_each(|hints| hints.allow_tma = None);
    }
    b.push(inst);
}

/// Where in the tensor the lanes lie along `axis`, as a tile whose other extents are 1. `index` has the
/// position of each, or else of the first.
fn positions_along(b: &mut Builder<'_>, shape: &[u32], axis: usize, index: Value) -> Value {
    let mut line = vec![1; shape.len()];
    line[axis] = shape[axis];
    let index = b.convert(index, Elem::I64, Unsigned);
    if !b.shape(index).is_empty() {
        return b.reshape(index, &line);
    }
    let first = b.spread(index, &line);
    let steps = b.positions(Elem::I64, &line, axis);
    b.add(first, steps)
}
