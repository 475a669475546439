//! Whether an access is sure to meet what TMA requires, for the workarounds whose faults lie in what
//! `tileiras` does with one that does not.
//!
//! TMA copies rows of neighbouring elements. Each must begin at a multiple of 16 bytes, and be a
//! multiple of 16 bytes long.

use crate::{
    Assumption, Function, Inst, Opcode, Payload, Type, Value, ViewKind, analysis::Definitions,
};

const ALIGNMENT_BYTES: u64 = 16;
const MOST_AXES: usize = 5;
/// How many ops back to look for a divisor. It bounds the time that a long chain takes.
const SEARCH_DEPTH: u32 = 8;

/// Whether TMA can make `access`, which is a load or a store through a view.
pub(super) fn fits_tma(function: &Function, definitions: &Definitions<'_>, access: &Inst) -> bool {
    check(function, definitions, access).unwrap_or(false)
}

fn check(function: &Function, definitions: &Definitions<'_>, inst: &Inst) -> Option<bool> {
    let access = inst.view_access()?;
    let Type::View(view) = function.ty(access.view) else { return None };
    let tensor = definitions.tensor_of(access.view)?.tensor_parts()?;
    let known_factor = |value| known_factor(definitions, value, SEARCH_DEPTH);
    let is_aligned = |elements: u64| {
        (elements * u64::from(view.tensor.elem.bits())).is_multiple_of(8 * ALIGNMENT_BYTES)
    };

    let strides = &view.tensor.strides;
    let row_axis = view.axes.iter().position(|&axis| strides[axis as usize] == Some(1))?;
    let unknown_extents = view.tensor.shape.iter().filter(|extent| extent.is_none()).count();
    let mut unknown_strides = tensor.unknowns.get(unknown_extents..)?.iter();
    let mut other_strides_are_aligned = true;
    for (axis, stride) in strides.iter().enumerate() {
        let factor = match *stride {
            Some(stride) => factor_of(stride as u64),
            None => known_factor(*unknown_strides.next()?),
        };
        other_strides_are_aligned &= axis == view.axes[row_axis] as usize || is_aligned(factor);
    }

    let row_length = view.tile[row_axis];
    let step = match &view.kind {
        ViewKind::Partition => row_length,
        ViewKind::Strided(steps) => steps[row_axis],
        ViewKind::GatherScatter(sparse) if *sparse as usize == row_axis => return None,
        ViewKind::GatherScatter(_) => 1,
    };
    let row_start = u64::from(step) * known_factor(access.index[row_axis]);
    Some(
        strides.len() <= MOST_AXES
            && is_aligned_address(definitions, tensor.base, &is_aligned)
            && other_strides_are_aligned
            && is_aligned(row_length.into())
            && is_aligned(row_start),
    )
}

/// Whether `address` is aligned, or lies an aligned number of elements past one that is. That is how
/// a part of a tensor begins.
fn is_aligned_address(
    definitions: &Definitions<'_>,
    mut address: Value,
    is_aligned: &dyn Fn(u64) -> bool,
) -> bool {
    let known_factor = |value| known_factor(definitions, value, SEARCH_DEPTH);
    while let Some(offset) = definitions.get(address).filter(|inst| inst.op == Opcode::Offset)
        && is_aligned(known_factor(offset.operands[1]))
    {
        address = offset.operands[0];
    }
    known_factor(address) >= ALIGNMENT_BYTES
}

/// No alignment here needs a greater factor, whatever the element type.
const GREATEST_FACTOR: u64 = 8 * ALIGNMENT_BYTES;

/// The greatest power of two, up to [`GREATEST_FACTOR`], that divides `number`.
fn factor_of(number: u64) -> u64 {
    1 << (number | GREATEST_FACTOR).trailing_zeros()
}

/// A power of two that is known to divide an integer, or an address in bytes.
fn known_factor(definitions: &Definitions<'_>, value: Value, depth: u32) -> u64 {
    let Some(inst) = definitions.get(value).filter(|_| depth > 0) else { return 1 };
    let factors = inst.operands.iter().map(|&value| known_factor(definitions, value, depth - 1));
    match (inst.op, &inst.attrs.payload) {
        (Opcode::Constant, _) => inst.splat().map_or(1, factor_of),
        (_, &Payload::Assumption(Assumption::DivBy { divisor, every: None, .. })) => {
            factors.fold(factor_of(divisor), u64::max)
        }
        (Opcode::Assume | Opcode::ExtI | Opcode::TruncI | Opcode::MulI, _) => {
            factor_of(factors.product())
        }
        _ => 1,
    }
}
