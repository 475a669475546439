//! Transposes the tensor, and not its view, where a ragged tile is loaded for an `mma` without TMA.
//!
//! `tileiras` may cut a product in two along its inner axis, and the loads of its operands with it. Each
//! part of a load first asks whether it lies wholly in the tensor, and if so checks no lane. For a view
//! with a `dim_map`, it asks that with the part's extents in the wrong order, and reads past the edge.
//!
//! ```text
//! tensor = make_tensor_view [m, n], strides [n, 1]         tensor = make_tensor_view [n, m], strides [1, n]
//! x = load_view_tko view(tensor, dim_map=[1, 0])     =>    x = load_view_tko view(tensor)
//! ```
//!
//! It makes such a view of a `permute` that follows a load. So we fold that `permute` into the tensor
//! first. Where other ops come between the two, or the tile has other uses, the load is hidden from it.

use super::{EVERY_ARCH, Refusal, Release, Target, Workaround, opaque, tma_fit::fits_tma};
use crate::{
    Arch, Attrs, Builder, Function, Inst, Opcode, Payload, Shape, TensorType, Type, Value,
    ViewKind, ViewType,
    analysis::{Definitions, Webs},
    passes,
};
use rustc_hash::FxHashMap;
use std::sync::Arc;

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "transposed-operand",
    fault: "reads past the edge of a ragged, transposed operand of an `mma` that it cuts in two",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

const FIRST_WITH_TMA: Arch = Arch(90);

/// A load that may meet the fault, and what becomes of it.
struct Load {
    view: Arc<ViewType>,
    make_tensor: Inst,
    /// The tile's axes, in the order in which the new load gives them.
    order: Shape,
    /// The result of the `permute` that the new load stands for, if there is one.
    folded: Option<Value>,
    /// Whether some other `permute` must be kept from it.
    is_hidden: bool,
}

/// Each by its tile.
type Loads = FxHashMap<Value, Load>;

fn apply(function: &mut Function, target: &Target) -> Result<(), Refusal> {
    if !function.body.any(|inst| inst.as_mma().is_some()) {
        return Ok(());
    }
    let definitions = Definitions::of(function);
    let mut loads = ragged_operands(function, &definitions, target.arch);
    if loads.is_empty() {
        return Ok(());
    }
    find_permutes(function, &definitions, &mut loads);
    loads.retain(|_, load| load.is_hidden || load.folded.is_some() || !load.view.axes.is_sorted());

    let mut folded = FxHashMap::default();
    function.rewrite(|b, inst| {
        let result = inst.results.first();
        if let Some(load) = result.and_then(|tile| loads.get(tile)) {
            let loaded = load_again(b, &inst, load);
            folded.extend(load.folded.map(|permuted| (permuted, loaded)));
        } else if let Some(&loaded) = result.and_then(|tile| folded.get(tile)) {
            let permuted = b.reshape(loaded, &b.shape(inst.result()));
            b.define(inst.result(), permuted);
        } else {
            b.push(inst);
        }
    });
    Ok(())
}

/// The loads near an `mma` that may check their own bounds.
fn ragged_operands(function: &Function, definitions: &Definitions<'_>, arch: Arch) -> Loads {
    let webs = Webs::of(function);
    let multiplied = webs.with_op(function, |inst| inst.op.is_mma());

    let describe = |inst: &Inst| {
        let access = inst.view_access().filter(|_| inst.op == Opcode::LoadView)?;
        let Type::View(view) = function.ty(access.view) else { return None };
        let rank = view.tile.len() as u32;
        let uses_tma = arch >= FIRST_WITH_TMA
            && passes::allows_tma(inst)
            && fits_tma(function, definitions, inst);
        let is_exposed = inst.attrs.in_bounds.count_ones() < rank
            && !uses_tma
            && multiplied.contains(&webs.get(inst.result())?);
        let make_tensor = definitions.tensor_of(access.view).filter(|_| is_exposed)?.clone();
        let order = (0..rank).collect();
        Some(Load { view: view.clone(), make_tensor, order, folded: None, is_hidden: false })
    };
    let mut loads = Loads::default();
    function.body.walk(&mut |inst| loads.extend(describe(inst).map(|load| (inst.result(), load))));
    loads
}

/// Notes, for each load, the `permute` that `tileiras` might fold into it.
fn find_permutes(function: &Function, definitions: &Definitions<'_>, loads: &mut Loads) {
    let mut uses = FxHashMap::<Value, usize>::default();
    function.body.walk(&mut |inst| inst.uses().for_each(|it| *uses.entry(it).or_default() += 1));
    // Goes back over the reshapes that add or drop unit axes, while each tile has one use.
    let sole_source = |mut tile: Value| loop {
        let maker = definitions.get(tile).filter(|_| uses[&tile] == 1)?;
        if maker.op != Opcode::Reshape || function.splits_or_merges_axes(maker) {
            return Some(tile);
        }
        tile = maker.unary()?;
    };

    let mut unfolded = Vec::new();
    function.body.walk(&mut |inst| {
        let Payload::Permutation(axes) = &inst.attrs.payload else { return };
        let Some(tile) = inst.unary() else { return };
        match sole_source(tile).and_then(|source| loads.get_mut(&source)) {
            Some(load) => {
                load.order = reorder_long_axes(&load.view.tile, function.shape(tile), axes);
                load.folded = Some(inst.result());
            }
            None => unfolded.push(tile),
        }
    });

    for source in definitions.sources(unfolded) {
        loads.entry(source).and_modify(|load| load.is_hidden = true);
    }
}

/// The order of the axes of `loaded` that does what `axes` does to `reshaped`. The two shapes differ
/// only in their unit axes, which stay where they are.
fn reorder_long_axes(loaded: &[u32], reshaped: &[u32], axes: &[u32]) -> Shape {
    let long_axes = |shape: &[u32]| -> Shape {
        (0..).zip(shape).filter(|&(_, &extent)| extent > 1).map(|(axis, _)| axis).collect()
    };
    let of_loaded = long_axes(loaded);
    let of_reshaped = long_axes(reshaped);
    let ranks = axes.iter().filter_map(|axis| of_reshaped.iter().position(|long| long == axis));
    let mut order: Shape = (0..loaded.len() as u32).collect();
    for (&place, rank) in of_loaded.iter().zip(ranks) {
        order[place as usize] = of_loaded[rank];
    }
    order
}

/// Replaces `old` with a load through a view that has no `dim_map`, and gives that load's tile.
fn load_again(b: &mut Builder<'_>, old: &Inst, load: &Load) -> Value {
    let Load { view, order, .. } = load;

    // Make the view, with all that it has for each axis in the new order.
    let (tensor, tensor_type) = transpose_tensor(b, load, &pick(&view.axes, order));
    let in_order: Shape = (0..order.len() as u32).collect();
    let mut back = in_order.clone();
    back.sort_unstable_by_key(|&place| order[place as usize]);
    let kind = match &view.kind {
        ViewKind::Partition => ViewKind::Partition,
        ViewKind::Strided(steps) => ViewKind::Strided(pick(steps, order)),
        ViewKind::GatherScatter(sparse) => ViewKind::GatherScatter(back[*sparse as usize]),
    };
    let tile: Shape = pick(&view.tile, order);
    let tile_type = Type::tile(b.lane(old.result()), &tile);
    let view = ViewType { kind, tile, tensor: tensor_type, axes: in_order, padding: view.padding };

    // Load through it, with the index and the promises in that order too.
    let mut new = old.clone();
    new.operands[0] = b.make_view(tensor, Arc::new(view));
    let index: Vec<Value> = pick(new.view_index_mut(), order);
    new.view_index_mut().copy_from_slice(&index);
    let promises = (0..).zip(order).map(|(to, from)| (old.attrs.in_bounds >> from & 1) << to);
    new.attrs.in_bounds = promises.sum();
    let mut results = b.emit(new, [tile_type, Type::Token]);

    // Whatever used the old tile gets it in the old order.
    let mut loaded = results[0];
    if load.is_hidden {
        let zeros = b.number_like(0, loaded);
        loaded = opaque::first_of(b, loaded, zeros);
    }
    results[0] = if order.is_sorted() { loaded } else { b.permute(loaded, &back) };
    b.define_all(&old.results, &results);
    loaded
}

/// The tensor that `load` reads, with its axes in the order of `axes`.
fn transpose_tensor(b: &mut Builder<'_>, load: &Load, axes: &Shape) -> (Value, Arc<TensorType>) {
    let TensorType { elem, shape, strides } = &*load.view.tensor;
    let parts = load.make_tensor.tensor_parts().expect("it makes a tensor");
    let mut unknowns = parts.unknowns.iter().copied();
    let mut operands = vec![parts.base];
    for numbers in [shape, strides] {
        let values = numbers.iter().map(|known| known.map_or_else(|| unknowns.next(), |_| None));
        let values: Vec<Option<Value>> = pick(&values.collect::<Vec<_>>(), axes);
        operands.extend(values.into_iter().flatten());
    }
    let shape = pick(shape, axes);
    let strides = pick(strides, axes);
    let ty = Arc::new(TensorType { elem: *elem, shape, strides });
    (b.op(Opcode::MakeTensor, &operands, Attrs::default(), Type::Tensor(ty.clone())), ty)
}

/// The items at `places`.
fn pick<T: Copy, C: FromIterator<T>>(items: &[T], places: &[u32]) -> C {
    places.iter().map(|&place| items[place as usize]).collect()
}
