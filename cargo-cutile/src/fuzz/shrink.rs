//! Shrinks a failing case with the reducer, by edits that leave a kernel which still runs.
//!
//! Most of the work is done by two edits that cut a chain of ops at either end:
//!
//! ```text
//! load → add → transpose → scan → cast → store      as it was generated
//! load → add → transpose → scan → store             `store_early`, at the scan
//!       load → transpose → scan → store             `load_instead`, of the sum
//! ```

use super::{
    Case,
    case::{Argument, Launch, used_values},
    memory::Tensor,
};
use cutile_ir::{
    Builder, Effect, Elem, Function, Inst, Lane, Opcode, Padding, Payload, Shape,
    Signedness::Signed,
    TensorType, TileType, Type, Value, ViewKind, ViewType, passes,
    reduce::{self, Edit, Places},
    verify_function,
};
use cutile_lang::__private::ParamLayout;
use std::{cmp::Reverse, sync::Arc};

/// The cheapest come first, and then those that remove most.
const EDITS: &[Edit<Case>] = &[
    plain_launch,
    |case, places| edit_and_tidy(case, places, drop_effects),
    |case, places| edit_and_tidy(case, places, store_early),
    |case, places| {
        edit_and_tidy(case, places, |case, places| reduce::flatten(&mut case.function, places, 0))
    },
    |case, places| {
        edit_and_tidy(case, places, |case, places| reduce::flatten(&mut case.function, places, 1))
    },
    |case, places| edit_and_tidy(case, places, load_instead),
    |case, places| edit_and_tidy(case, places, skip_ops),
    |case, places| {
        edit_and_tidy(case, places, |case, places| reduce::drop_carried(&mut case.function, places))
    },
    |case, places| edit_and_tidy(case, places, plain_accesses),
    plain_tensors,
];

/// The smallest case found that `still_fails`, which sees only cases that verify.
pub fn shrink(case: Case, still_fails: &mut dyn FnMut(&Case) -> bool) -> Case {
    let mut least = weight(&case);
    reduce::shrink(case, EDITS, &mut |candidate| {
        let weight = weight(candidate);
        let kept = weight < least
            && verify_function(&candidate.function).is_ok()
            && still_fails(candidate);
        if kept {
            least = weight;
        }
        kept
    })
}

/// What each step must lower, so that the search ends.
fn weight(case: &Case) -> usize {
    let Launch { grid, debug, general, fuse, occupancy, ctas, worker_warps, .. } = case.launch;
    let hinted = [occupancy, ctas, worker_warps].map(|hint| hint.is_some());
    let options = [grid != [1; 3], debug, general, fuse].into_iter().chain(hinted);
    let mut weight = options.filter(|&is_set| is_set).count();
    for tensor in case.launch.tensors() {
        let oddities = [
            tensor.offset != 0,
            tensor.strides != row_major(&tensor.shape),
            tensor.shape != whole_tiles(tensor),
        ];
        weight += oddities.into_iter().filter(|&is_odd| is_odd).count();
    }
    case.function.body.walk(&mut |inst| {
        let is_on_tiles =
            inst.results.iter().any(|&result| tile_of(&case.function, result).is_some());
        weight += if is_on_tiles || !inst.regions.is_empty() { 20 } else { 1 };
        weight += usize::from(matches!(inst.attrs.payload, Payload::Hints(_)));
    });
    weight
}

/// The type of `value`, if it is a tile of numbers that a tensor can hold, and no scalar.
fn tile_of(function: &Function, value: Value) -> Option<TileType> {
    let is_storable = |tile: &&TileType| matches!(tile.lane, Lane::Num(elem) if elem.bits() != 4);
    function.ty(value).as_tile().filter(is_storable).filter(|tile| !tile.shape.is_empty()).cloned()
}

/// Makes an edit, and then removes the code and the arguments that it left unused.
fn edit_and_tidy(case: &mut Case, places: &mut Places, edit: Edit<Case>) {
    edit(case, places);
    // The reducer stands in for a scalar by a new parameter.
    let missing = case.function.body.args.len() - case.launch.words().len();
    case.launch.arguments.extend(vec![Argument::Number(0); missing]);
    if verify_function(&case.function).is_ok() && passes::prepare(&mut case.function).is_ok() {
        drop_unused_arguments(case);
    }
}

/// Makes the grid one block, and takes options and hints away.
fn plain_launch(case: &mut Case, places: &mut Places) {
    let launch = &mut case.launch;
    if launch.grid != [1; 3] && places.pick() {
        launch.grid = [1; 3];
    }
    for option in [&mut launch.debug, &mut launch.general, &mut launch.fuse] {
        *option = *option && !places.pick();
    }
    for hint in [&mut launch.occupancy, &mut launch.ctas, &mut launch.worker_warps] {
        hint.take_if(|_| places.pick());
    }
}

/// Drops stores, checks, prints, and atomics whose results nothing reads.
fn drop_effects(case: &mut Case, places: &mut Places) {
    let used = used_values(&case.function);
    case.function.rewrite(|b, inst| {
        let has_effect = matches!(inst.op.info().effect, Effect::Write | Effect::Pinned);
        let is_unused = !inst.results.iter().any(|result| used.contains(result));
        if !(has_effect && is_unused && places.pick()) {
            b.push(inst);
        }
    });
}

/// Ends the kernel at the first tile picked, which it stores to a new output.
fn store_early(case: &mut Case, places: &mut Places) {
    let Case { function, launch } = case;
    // `places` is asked about every tile, so that it can count them.
    let mut picked = Vec::new();
    for (position, inst) in function.body.insts.iter().enumerate() {
        for &result in &inst.results {
            if let Some(ty) = tile_of(function, result)
                && places.pick()
            {
                picked.push((position, result, ty));
            }
        }
    }
    let Some((position, tile, ty)) = picked.into_iter().next() else { return };
    function.body.insts.truncate(position + 1);
    function.build(|b| {
        let [blocks, ..] = launch.grid;
        let (view, mut index) = new_tensor(b, launch, &ty, blocks, None);
        if blocks > 1 {
            let block = b.emit(b.inst(Opcode::BlockId, &[]), vec![Type::scalar(Elem::I32); 3])[0];
            index[0] = b.convert(block, Elem::I64, Signed);
        }
        b.store_view(view, &index, tile);
        b.ret();
    });
}

/// Replaces tiles by loads of new inputs.
fn load_instead(case: &mut Case, places: &mut Places) {
    let Case { function, launch } = case;
    let used = used_values(function);
    function.rewrite(|b, inst| {
        let used_results: Vec<Value> =
            inst.results.iter().copied().filter(|result| used.contains(result)).collect();
        let [result] = used_results[..] else { return b.push(inst) };
        let ty = match tile_of(b.function(), result) {
            Some(ty) if inst.op != Opcode::Constant && places.pick() => ty,
            _ => return b.push(inst),
        };

        let space =
            launch.tensors().filter_map(|tensor| tensor.input).fold(NEW_SPACES, u32::max) + 1;
        let (view, index) = new_tensor(b, launch, &ty, 1, Some(space));
        let mut load = b.inst(Opcode::LoadView, &[&[view], &index[..]].concat());
        load.attrs.notes.space = Some(space);
        let loaded = b.emit(load, [Type::Tile(ty), Type::Token])[0];
        b.define(result, loaded);
    });
}

/// The spaces of new inputs are above this, and so above those that the generator gave.
const NEW_SPACES: u32 = 1000;

/// Adds a row-major tensor of `count` tiles to the launch. Gives its view, and its first tile's index.
fn new_tensor(
    b: &mut Builder<'_>,
    launch: &mut Launch,
    ty: &TileType,
    count: u32,
    input: Option<u32>,
) -> (Value, Vec<Value>) {
    let elem = ty.lane.elem();
    let rank = ty.shape.len();
    let mut shape: Vec<usize> = ty.shape.iter().map(|&extent| extent as usize).collect();
    shape[0] *= count as usize;
    let strides = row_major(&shape);
    let values = Some(if elem == Elem::I1 { [0, 1] } else { [-3, 3] });
    let seed = b.function().types.len() as u16;
    let tile = ty.shape.to_vec();
    let tensor = Tensor { elem, shape, strides, offset: 0, tile, input, values, seed };
    launch.arguments.push(Argument::Tensor(tensor));

    let layout = ParamLayout::new(0, rank);
    let lane_at = |position| {
        if position == layout.address() { Lane::Ptr(elem) } else { Lane::Num(Elem::I64) }
    };
    let parameters: Vec<Value> =
        layout.positions().map(|position| b.parameter(lane_at(position))).collect();
    let address = parameters[layout.address()];
    let operands =
        [&[address], &parameters[layout.extents()], &parameters[layout.strides()]].concat();
    let tensor = Arc::new(TensorType { elem, shape: vec![None; rank], strides: vec![None; rank] });
    let whole =
        b.op(Opcode::MakeTensor, &operands, Default::default(), Type::Tensor(tensor.clone()));
    let axes: Shape = (0..rank as u32).collect();
    let padding = input.map(|_| Padding::Zero);
    let view =
        ViewType { kind: ViewKind::Partition, tile: ty.shape.clone(), tensor, axes, padding };
    let view = b.make_view(whole, Arc::new(view));
    (view, vec![b.number(0, Type::scalar(Elem::I64)); rank])
}

/// Drops ops on tiles, each for its first operand of the result's type.
fn skip_ops(case: &mut Case, places: &mut Places) {
    case.function.rewrite(|b, inst| {
        let stand_in = match inst.results[..] {
            [result] if tile_of(b.function(), result).is_some() => {
                inst.uses().find(|&operand| b.ty(operand) == b.ty(result))
            }
            _ => None,
        };
        match stand_in.filter(|_| places.pick()) {
            Some(operand) => b.define(inst.result(), operand),
            None => b.push(inst),
        }
    });
}

/// Makes accesses through views go to the first tile, and takes their hints away.
fn plain_accesses(case: &mut Case, places: &mut Places) {
    case.function.rewrite(|b, mut inst: Inst| {
        if matches!(inst.attrs.payload, Payload::Hints(_)) && places.pick() {
            inst.attrs.payload = Payload::None;
        }
        if matches!(inst.op, Opcode::LoadView | Opcode::StoreView) && places.pick() {
            let zero = b.number(0, Type::scalar(Elem::I64));
            inst.uses_mut()
                .filter(|index| b.ty(**index) == b.ty(zero))
                .for_each(|index| *index = zero);
        }
        b.push(inst);
    });
}

/// Makes tensors aligned, row-major, and of whole tiles.
fn plain_tensors(case: &mut Case, places: &mut Places) {
    for argument in &mut case.launch.arguments {
        let Argument::Tensor(tensor) = argument else { continue };
        if tensor.offset != 0 && places.pick() {
            tensor.offset = 0;
        }
        if tensor.strides != row_major(&tensor.shape) && places.pick() {
            tensor.strides = row_major(&tensor.shape);
        }
        if tensor.shape != whole_tiles(tensor) && places.pick() {
            // Axes keep their order in memory.
            let mut axes: Vec<usize> = (0..tensor.shape.len()).collect();
            axes.sort_by_key(|&axis| (tensor.strides[axis], Reverse(axis)));
            tensor.shape = whole_tiles(tensor);
            let mut stride = 1;
            for axis in axes {
                tensor.strides[axis] = stride;
                stride *= tensor.shape[axis];
            }
        }
    }
}

fn row_major(shape: &[usize]) -> Vec<usize> {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().product()).collect()
}

/// The tensor's shape, rounded up to whole tiles.
fn whole_tiles(tensor: &Tensor) -> Vec<usize> {
    let extents = tensor.shape.iter().zip(&tensor.tile);
    extents.map(|(extent, &tile)| extent.next_multiple_of(tile as usize)).collect()
}

fn drop_unused_arguments(case: &mut Case) {
    let used = used_values(&case.function);
    let all = std::mem::take(&mut case.function.body.args);
    let mut rest = &all[..];
    case.launch.arguments.retain(|argument| {
        let parameters = rest.split_off(..argument.width()).unwrap_or_default();
        let is_used = parameters.iter().any(|parameter| used.contains(parameter));
        case.function.body.args.extend(parameters.iter().copied().filter(|_| is_used));
        is_used
    });
}
