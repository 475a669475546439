//! The type rules of ops on memory, views, tokens and the grid.

use super::typed::{TypedInst, holds, is_arithmetic_int, is_tile};
use super::{Check, Globals, types};
use crate::{
    AtomicMode, Elem, Lane, MemoryOrder, MemoryScope, Opcode, Payload, Type, Value, Values,
    ViewAccess, ViewKind, ViewType, format_string,
};

/// Checks one of these ops, other than `get_global`.
pub(super) fn check(typed: TypedInst) -> Check {
    use Opcode::*;
    let inst = typed.inst;
    let is_token = |&value: &Value| *typed.ty(value) == Type::Token;
    need!(inst.token.iter().all(is_token), "can wait only for a token");
    match inst.op {
        BlockId | BlockCount => {
            let scalars = typed.results::<3>()?.iter().all(|ty| is_tile(ty, Elem::I32, &[]));
            need!(scalars, "gives three i32 scalars");
        }
        MakeToken | JoinTokens | AliasFence | LaunchDependents | WaitForDependencies => {
            need!(inst.operands.iter().all(is_token), "takes only tokens");
            need!(inst.op != JoinTokens || inst.operands.len() >= 2, "needs two tokens or more");
            gives_token(typed)?;
        }
        Assert => need!(typed.operand_tile(0)?.lane == Elem::I1.into(), "needs a condition of i1"),
        Print => print(typed)?,
        Alloca => alloca(typed)?,
        Offset => offset(typed)?,
        LoadPtr | StorePtr | AtomicCas | AtomicRmw => pointer_access(typed)?,
        LoadView | StoreView | AtomicView => view_access(typed)?,
        MakeTensor => make_tensor(typed)?,
        MakePartition | MakeStrided | MakeGatherScatter => make_view(typed)?,
        IndexSpaceShape | TensorShape => measure(typed)?,
        _ => return Err("has no type rule".into()),
    }
    Ok(())
}

fn print(typed: TypedInst) -> Check {
    let operands = typed.inst.operands.len();
    for index in 0..operands {
        typed.operand_tile(index)?;
    }
    if let Payload::Text(format) = &typed.inst.attrs.payload {
        let conversions = format_string::conversions(format).map(|found| found.len());
        need!(conversions.is_some(), "has a `%` that starts no conversion");
        need!(conversions == Some(operands), "needs an operand for each conversion");
    }
    gives_token(typed)
}

fn alloca(typed: TypedInst) -> Check {
    let [result] = typed.results()?;
    let elem = pointee(result)?;
    if let Payload::Allocation { elements, alignment } = typed.inst.attrs.payload {
        need!(i64::try_from(elements).is_ok(), "is too large");
        let valid = types::is_alignment(alignment) && alignment >= elem.bytes() as u64;
        need!(valid, "needs as alignment a power of two, at least the element's size");
    }
    Ok(())
}

fn offset(typed: TypedInst) -> Check {
    let pointers = typed.operand_tile(0)?;
    let distances = typed.operand_tile(1)?;
    let valid = matches!(pointers.lane, Lane::Ptr(_)) && pointers == typed.result_tile()?;
    need!(valid, "takes and gives pointers of one type");
    let valid = holds(distances, is_arithmetic_int) && distances.shape == pointers.shape;
    need!(valid, "needs integers in the shape of its pointers");
    Ok(())
}

fn make_tensor(typed: TypedInst) -> Check {
    let [Type::Tensor(tensor)] = typed.results()? else {
        return Err("gives a tensor view".into());
    };
    need!(pointee(typed.operand(0)?)? == tensor.elem, "needs a pointer to its elements");
    let numbers = &typed.inst.operands[1..];
    need!(numbers.len() == tensor.unknowns(), "needs an operand for each `?`");
    need!(typed.uniform_ints(numbers), "needs extents and strides of one integer type");
    Ok(())
}

fn make_view(typed: TypedInst) -> Check {
    let (Type::Tensor(tensor), [Type::View(view)]) = (typed.operand(0)?, typed.results()?) else {
        return Err("takes a tensor view and gives a view of tiles".into());
    };
    need!(view.kind.maker() == typed.inst.op, "gives another kind of view");
    need!(view.tensor == *tensor, "gives a view of its operand's type");
    Ok(())
}

/// An op that gives a number for each axis of a view or a tensor.
fn measure(typed: TypedInst) -> Check {
    let rank = match (typed.inst.op, typed.operand(0)?) {
        (Opcode::IndexSpaceShape, Type::View(view)) => view.tile.len(),
        (Opcode::TensorShape, Type::Tensor(tensor)) => tensor.shape.len(),
        _ => return Err("cannot measure this type".into()),
    };
    let results = &typed.inst.results;
    let are_ints = results.iter().all(|&result| typed.uniform_ints(&[result]));
    need!(are_ints && results.len() == rank, "gives an integer scalar for each axis");
    Ok(())
}

pub(super) fn get_global(typed: TypedInst, globals: Option<&Globals>) -> Check {
    let [result] = typed.results()?;
    let elem = pointee(result)?;
    if let (Some(globals), Payload::Text(name)) = (globals, &typed.inst.attrs.payload) {
        need!(globals.get(&**name) == Some(&elem), "finds no global {name:?} of {}", elem.name());
    }
    Ok(())
}

/// What `ty` points to. It must be one pointer.
fn pointee(ty: &Type) -> Check<Elem> {
    match ty.as_tile().filter(|tile| tile.shape.is_empty()).map(|tile| tile.lane) {
        Some(Lane::Ptr(elem)) => Ok(elem),
        _ => Err(format!("needs a single pointer in place of {ty}")),
    }
}

fn gives_token(typed: TypedInst) -> Check {
    need!(typed.results()? == [&Type::Token], "gives a token");
    Ok(())
}

fn gives_tile_and_token(typed: TypedInst, elem: Elem, shape: &[u32]) -> Check {
    let [tile, token] = typed.results()?;
    let valid = is_tile(tile, elem, shape) && *token == Type::Token;
    need!(valid, "gives {} and a token", Type::tile(elem, shape));
    Ok(())
}

fn pointer_access(typed: TypedInst) -> Check {
    let inst = typed.inst;
    let pointers = typed.operand_tile(0)?;
    let shape = &pointers.shape;
    let Lane::Ptr(elem) = pointers.lane else {
        return Err("needs pointers as its first operand".into());
    };
    let mut values = inst.operands[1..].iter().chain(&inst.padding);
    let valid = values.all(|&value| is_tile(typed.ty(value), elem, shape));
    need!(valid, "needs values of {}", Type::tile(elem, shape));
    let valid = inst.mask.is_none_or(|mask| is_tile(typed.ty(mask), Elem::I1, shape));
    need!(valid, "needs a mask of i1 in the shape of its pointers");
    semantics(typed, elem)?;
    match inst.op {
        Opcode::StorePtr => gives_token(typed),
        _ => gives_tile_and_token(typed, elem, shape),
    }
}

fn view_access(typed: TypedInst) -> Check {
    let inst = typed.inst;
    let ViewAccess { view, index: indices, stored } =
        inst.view_access().ok_or("has too few operands")?;
    let Type::View(view) = typed.ty(view) else { return Err("needs a view of tiles".into()) };
    let elem = view.tensor.elem;
    view_indices(typed, view, indices)?;
    let promised = u64::from(inst.attrs.in_bounds) >> indices.len();
    need!(promised == 0, "promises bounds along an axis that it does not have");
    semantics(typed, elem)?;
    if inst.op == Opcode::AtomicView {
        need!(!matches!(view.kind, ViewKind::GatherScatter(_)), "cannot scatter");
        need!(view.padding.is_none(), "needs a view without padding");
    }
    let Some(stored) = stored else { return gives_tile_and_token(typed, elem, &view.tile) };
    let valid = is_tile(typed.ty(stored), elem, &view.tile);
    need!(valid, "needs values of {}", Type::tile(elem, &view.tile));
    gives_token(typed)
}

fn view_indices(typed: TypedInst, view: &ViewType, indices: &[Value]) -> Check {
    need!(indices.len() == view.tile.len(), "needs an index for each axis");
    let mut scalars = Values::from_slice(indices);
    if let ViewKind::GatherScatter(axis) = view.kind {
        let extent = view.tile[axis as usize];
        let positions = typed.ty(scalars.remove(axis as usize)).as_tile();
        let valid =
            positions.is_some_and(|t| holds(t, is_arithmetic_int) && t.shape[..] == [extent]);
        need!(valid, "needs a 1-D tile of {extent} integers as index {axis}");
    }
    need!(typed.uniform_ints(&scalars), "needs scalar indices of one integer type");
    Ok(())
}

/// The order, scope and mode of an access to `elem`s.
fn semantics(typed: TypedInst, elem: Elem) -> Check {
    use {MemoryOrder::*, Opcode::*};
    let op = typed.inst.op;
    let attrs = &typed.inst.attrs;
    if let Some(order) = attrs.order {
        let valid = match op {
            LoadPtr | LoadView => matches!(order, Relaxed | Acquire),
            StorePtr | StoreView => matches!(order, Relaxed | Release),
            AtomicView => order == Relaxed,
            _ => true,
        };
        need!(valid, "cannot have the order `{}`", order.name());
    }
    let is_word = matches!(elem, Elem::I32 | Elem::I64 | Elem::F32 | Elem::F64);
    need!(op != AtomicCas || is_word, "works only on i32, i64, f32 and f64");
    let system = attrs.scope == Some(MemoryScope::System);
    need!(op != AtomicView || !system, "cannot have the scope `sys`");
    if let Some(mode) = attrs.mode {
        let valid = match mode {
            AtomicMode::AddF => elem.is_arithmetic_float(),
            AtomicMode::Swap => is_word && op != AtomicView,
            _ => is_word && elem.is_int(),
        };
        need!(valid, "has no `{}` of {}", mode.name(), elem.name());
    }
    Ok(())
}
