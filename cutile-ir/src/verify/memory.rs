//! The type rules of ops on memory, views, tokens and the grid.

use super::site::{Site, holds, is_arithmetic_int, is_tile};
use super::{Check, Globals, types};
use crate::{
    AtomicMode, Elem, Lane, MemoryOrder, MemoryScope, Opcode, Payload, Type, Value, ViewKind,
    ViewType, format_string,
};

pub(super) fn check(site: Site) -> Check {
    use Opcode::*;
    let inst = site.inst;
    let is_token = |&value: &Value| *site.ty(value) == Type::Token;
    need!(inst.token.iter().all(is_token), "can wait only for a token");
    match inst.op {
        BlockId | BlockCount => {
            let scalars = site.results::<3>()?.iter().all(|ty| is_tile(ty, Elem::I32, &[]));
            need!(scalars, "gives three i32 scalars");
        }
        MakeToken | JoinTokens | AliasFence | LaunchDependents | WaitForDependencies => {
            need!(inst.operands.iter().all(is_token), "takes only tokens");
            need!(inst.op != JoinTokens || inst.operands.len() >= 2, "needs two tokens or more");
            gives_token(site)?;
        }
        Assert => need!(site.tile(0)?.lane == Elem::I1.into(), "needs a condition of i1"),
        Print => {
            (0..inst.operands.len()).try_for_each(|index| site.tile(index).map(drop))?;
            if let Payload::Text(format) = &inst.attrs.payload {
                let count = format_string::conversions(format).map(|found| found.len());
                need!(count.is_some(), "has a `%` that starts no conversion");
                need!(count == Some(inst.operands.len()), "needs an operand for each conversion");
            }
            gives_token(site)?;
        }
        Alloca => {
            let elem = pointee(site.results::<1>()?[0])?;
            if let Payload::Allocation { elements, alignment } = inst.attrs.payload {
                need!(i64::try_from(elements).is_ok(), "is too large");
                let valid = types::is_alignment(alignment) && alignment >= elem.bytes() as u64;
                need!(valid, "needs as alignment a power of two, at least the element's size");
            }
        }
        Offset => {
            let (pointers, distances) = (site.tile(0)?, site.tile(1)?);
            let valid = matches!(pointers.lane, Lane::Ptr(_)) && pointers == site.out()?;
            need!(valid, "takes and gives pointers of one type");
            let valid = holds(distances, is_arithmetic_int) && distances.shape == pointers.shape;
            need!(valid, "needs integers in the shape of its pointers");
        }
        LoadPtr | StorePtr | AtomicCas | AtomicRmw => pointer_access(site)?,
        LoadView | StoreView | AtomicView => view_access(site)?,
        MakeTensor => {
            let [Type::Tensor(tensor)] = site.results()? else {
                return Err("gives a tensor view".into());
            };
            need!(pointee(site.operand(0)?)? == tensor.elem, "needs a pointer to its elements");
            let unknown = tensor.shape.iter().chain(&tensor.strides).filter(|n| n.is_none());
            let numbers = &inst.operands[1..];
            need!(numbers.len() == unknown.count(), "needs an operand for each `?`");
            need!(site.uniform_ints(numbers), "needs extents and strides of one integer type");
        }
        MakePartition | MakeStrided | MakeGatherScatter => {
            let (Type::Tensor(tensor), [Type::View(view)]) = (site.operand(0)?, site.results()?)
            else {
                return Err("takes a tensor view and gives a view of tiles".into());
            };
            let maker = match view.kind {
                ViewKind::Partition => MakePartition,
                ViewKind::Strided(_) => MakeStrided,
                ViewKind::GatherScatter(_) => MakeGatherScatter,
            };
            need!(maker == inst.op, "gives another kind of view");
            need!(view.tensor == *tensor, "gives a view of its operand's type");
        }
        IndexSpaceShape | TensorShape => {
            let rank = match (inst.op, site.operand(0)?) {
                (IndexSpaceShape, Type::View(view)) => view.tile.len(),
                (TensorShape, Type::Tensor(tensor)) => tensor.shape.len(),
                _ => return Err("cannot measure this type".into()),
            };
            let ints = inst.results.chunks(1).all(|result| site.uniform_ints(result));
            need!(ints && inst.results.len() == rank, "gives an integer scalar for each axis");
        }
        _ => return Err("has no type rule".into()),
    }
    Ok(())
}

pub(super) fn get_global(site: Site, globals: Option<&Globals>) -> Check {
    let elem = pointee(site.results::<1>()?[0])?;
    if let (Some(globals), Payload::Text(name)) = (globals, &site.inst.attrs.payload) {
        need!(globals.get(&**name) == Some(&elem), "finds no global {name:?} of {}", elem.name());
    }
    Ok(())
}

fn pointee(ty: &Type) -> Check<Elem> {
    match ty.as_tile().filter(|tile| tile.shape.is_empty()).map(|tile| tile.lane) {
        Some(Lane::Ptr(elem)) => Ok(elem),
        _ => Err(format!("needs a single pointer in place of {ty}")),
    }
}

fn gives_token(site: Site) -> Check {
    need!(site.results()? == [&Type::Token], "gives a token");
    Ok(())
}

fn gives_tile_and_token(site: Site, elem: Elem, shape: &[u32]) -> Check {
    let [tile, token] = site.results()?;
    let valid = is_tile(tile, elem, shape) && *token == Type::Token;
    need!(valid, "gives {} and a token", Type::tile(elem, shape));
    Ok(())
}

fn pointer_access(site: Site) -> Check {
    let (inst, pointers) = (site.inst, site.tile(0)?);
    let (Lane::Ptr(elem), shape) = (pointers.lane, &pointers.shape) else {
        return Err("needs pointers as its first operand".into());
    };
    let mut values = inst.operands[1..].iter().chain(&inst.padding);
    let valid = values.all(|&value| is_tile(site.ty(value), elem, shape));
    need!(valid, "needs values of {}", Type::tile(elem, shape));
    let valid = inst.mask.is_none_or(|mask| is_tile(site.ty(mask), Elem::I1, shape));
    need!(valid, "needs a mask of i1 in the shape of its pointers");
    semantics(site, elem)?;
    match inst.op {
        Opcode::StorePtr => gives_token(site),
        _ => gives_tile_and_token(site, elem, shape),
    }
}

fn view_access(site: Site) -> Check {
    let (inst, operands) = (site.inst, &site.inst.operands[..]);
    let (view, indices, stored) = match (inst.op, operands) {
        (Opcode::StoreView, [tile, view, indices @ ..])
        | (Opcode::AtomicView, [view, indices @ .., tile]) => (view, indices, Some(tile)),
        _ => (&operands[0], &operands[1..], None),
    };
    let Type::View(view) = site.ty(*view) else { return Err("needs a view of tiles".into()) };
    let elem = view.tensor.elem;
    view_indices(site, view, indices)?;
    let promised = u64::from(inst.attrs.in_bounds) >> indices.len();
    need!(promised == 0, "promises bounds along an axis that it does not have");
    semantics(site, elem)?;
    if inst.op == Opcode::AtomicView {
        need!(!matches!(view.kind, ViewKind::GatherScatter(_)), "cannot scatter");
        need!(view.padding.is_none(), "needs a view without padding");
    }
    let Some(&stored) = stored else { return gives_tile_and_token(site, elem, &view.tile) };
    let valid = is_tile(site.ty(stored), elem, &view.tile);
    need!(valid, "needs values of {}", Type::tile(elem, &view.tile));
    gives_token(site)
}

fn view_indices(site: Site, view: &ViewType, indices: &[Value]) -> Check {
    need!(indices.len() == view.tile.len(), "needs an index for each axis");
    let mut scalars = crate::Values::from_slice(indices);
    if let ViewKind::GatherScatter(axis) = view.kind {
        let extent = view.tile[axis as usize];
        let positions = site.ty(scalars.remove(axis as usize)).as_tile();
        let valid =
            positions.is_some_and(|t| holds(t, is_arithmetic_int) && t.shape[..] == [extent]);
        need!(valid, "needs a 1-D tile of {extent} integers as index {axis}");
    }
    need!(site.uniform_ints(&scalars), "needs scalar indices of one integer type");
    Ok(())
}

/// The order, scope and mode of an access to `elem`s.
fn semantics(site: Site, elem: Elem) -> Check {
    use {MemoryOrder::*, Opcode::*};
    let (op, attrs) = (site.inst.op, &site.inst.attrs);
    if let Some(order) = attrs.order {
        let valid = match op {
            LoadPtr | LoadView => matches!(order, Relaxed | Acquire),
            StorePtr | StoreView => matches!(order, Relaxed | Release),
            AtomicView => order == Relaxed,
            _ => true,
        };
        need!(valid, "cannot have the order `{}`", order.name());
    }
    let word = matches!(elem, Elem::I32 | Elem::I64 | Elem::F32 | Elem::F64);
    need!(op != AtomicCas || word, "works only on i32, i64, f32 and f64");
    let system = attrs.scope == Some(MemoryScope::System);
    need!(op != AtomicView || !system, "cannot have the scope `sys`");
    if let Some(mode) = attrs.mode {
        let valid = match mode {
            AtomicMode::AddF => elem.is_arithmetic_float(),
            AtomicMode::Swap => word && op != AtomicView,
            _ => word && elem.is_int(),
        };
        need!(valid, "has no `{}` of {}", mode.name(), elem.name());
    }
    Ok(())
}
