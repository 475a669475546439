//! What is known of how `tileiras` deals the lanes of a tile out to threads. This is no workaround itself.

use crate::{Function, Inst, Opcode, Type, ViewType};

/// The fewest threads of a thread block that hold a tile: those of 4 worker warps.
pub(super) const FEWEST_THREADS: u64 = 4 * 32;

/// The most: those of 8 worker warps.
const MOST_THREADS: u64 = 8 * 32;

pub(super) fn lanes(shape: &[u32]) -> u64 {
    shape.iter().copied().map(u64::from).product()
}

/// How many axes have more than one lane. The others are no part of a layout.
pub(super) fn long_axes(shape: &[u32]) -> usize {
    shape.iter().filter(|&&extent| extent > 1).count()
}

/// The most threads that hold a tile of `function`. Unasked, `tileiras` takes 8 warps only for a product.
pub(super) fn most_threads(function: &Function) -> u64 {
    let asks_for_more = function.hints.iter().any(|hints| hints.worker_warps > Some(4));
    let has_product = function.body.any(|inst| inst.as_mma().is_some());
    let per_block = if asks_for_more || has_product { MOST_THREADS } else { FEWEST_THREADS };
    let blocks = function.hints.iter().filter_map(|hints| hints.ctas).max().unwrap_or(1);
    per_block * u64::from(blocks)
}

/// Whether `inst` may give or ask for a layout in which a thread's registers do not hold its lanes in
/// row-major order.
pub(super) fn may_reorder_registers(function: &Function, inst: &Inst) -> bool {
    use Opcode::*;
    may_transpose(function, inst)
        || repeats_inner_axis(function, inst)
        || matches!(inst.op, Cat | Extract | Insert | Pack | Unpack | MmaF | MmaI | MmaScaled)
}

/// Whether `inst` is a `permute`, or an access whose neighbours in memory may not lie along the last axis.
pub(super) fn may_transpose(function: &Function, inst: &Inst) -> bool {
    if let Some(access) = inst.view_access() {
        return !matches!(function.ty(access.view), Type::View(view) if has_contiguous_rows(view));
    }
    if let Some(access) = inst.pointer_access() {
        return long_axes(function.shape(access.pointers)) > 1;
    }
    inst.op == Opcode::Permute
}

fn has_contiguous_rows(view: &ViewType) -> bool {
    let last_long_axis = view.tile.iter().rposition(|&extent| extent > 1);
    let stride = last_long_axis.and_then(|axis| view.tensor.strides[view.axes[axis] as usize]);
    long_axes(&view.tile) <= 1 || stride == Some(1)
}

/// Whether `inst` broadcasts along an axis that follows a long one. Its copies take the last registers.
pub(super) fn repeats_inner_axis(function: &Function, inst: &Inst) -> bool {
    let Some(operand) = inst.unary().filter(|_| inst.op == Opcode::Broadcast) else { return false };
    let extents = function.shape(operand).iter().zip(function.shape(inst.result()));
    extents.skip_while(|(from, _)| **from == 1).any(|(from, to)| from != to)
}
