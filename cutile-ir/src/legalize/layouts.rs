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
    if let Some(access) = inst.view_access() {
        return !matches!(function.ty(access.view), Type::View(view) if is_row_major(view));
    }
    if let Some(access) = inst.pointer_access() {
        return long_axes(function.shape(access.pointers)) > 1;
    }
    match (inst.op, inst.unary()) {
        (Broadcast, Some(operand)) => {
            repeats_inner_axis(function.shape(operand), function.shape(inst.result()))
        }
        (Permute | Cat | Extract | Insert | Pack | Unpack | MmaF | MmaI | MmaScaled, _) => true,
        _ => false,
    }
}

/// Whether the tiles of `view` are lines, or matrices whose rows are contiguous.
fn is_row_major(view: &ViewType) -> bool {
    let last_long_axis = view.tile.iter().rposition(|&extent| extent > 1);
    let stride = last_long_axis.and_then(|axis| view.tensor.strides[view.axes[axis] as usize]);
    match long_axes(&view.tile) {
        0 | 1 => true,
        2 => stride == Some(1),
        _ => false,
    }
}

/// Whether a broadcast repeats along an axis that follows a long one. Its copies take the last registers.
fn repeats_inner_axis(from: &[u32], to: &[u32]) -> bool {
    from.iter().zip(to).skip_while(|(from, _)| **from == 1).any(|(from, to)| from != to)
}
