//! Which types, constants and globals are well formed.

use super::{Check, MAX_RANK};
use crate::{
    Elem, Global, Lane, MAX_TILE_ELEMENTS, Padding, TensorType, Type, ViewKind, ViewType, numeric,
};

pub(super) fn check(ty: &Type) -> Check {
    match ty {
        Type::Token => Ok(()),
        Type::Tile(tile) => self::tile(tile.lane, &tile.shape),
        Type::Tensor(tensor) => self::tensor(tensor),
        Type::View(view) => self::view(view),
    }
}

fn tile(lane: Lane, shape: &[u32]) -> Check {
    need!(shape.len() <= MAX_RANK, "has more than {MAX_RANK} axes");
    let mut elements = 1;
    for &extent in shape {
        need!(extent.is_power_of_two(), "has the extent {extent}: each must be a power of two");
        elements *= u64::from(extent);
        need!(elements <= MAX_TILE_ELEMENTS, "has more than {MAX_TILE_ELEMENTS} elements");
    }
    need!(lane != Lane::Ptr(Elem::I4), "points to i4: load bytes and unpack them");
    need!(
        lane != Lane::Ptr(Elem::F4E2M1) || shape.is_empty(),
        "points to 4-bit floats: use a view"
    );
    need!(lane != Lane::Num(Elem::F4E2M1) || elements > 1, "needs an even number of elements");
    Ok(())
}

fn tensor(tensor: &TensorType) -> Check {
    need!(tensor.shape.len() <= MAX_RANK, "has more than {MAX_RANK} axes");
    need!(tensor.shape.len() == tensor.strides.len(), "needs one stride for each extent");
    let positive = tensor.shape.iter().chain(&tensor.strides).flatten().all(|&number| number > 0);
    need!(positive, "needs positive extents and strides");
    need!(tensor.elem != Elem::I4, "holds i4: load bytes and unpack them");
    Ok(())
}

fn view(view: &ViewType) -> Check {
    let elem = view.tensor.elem;
    let rank = view.tile.len();
    tensor(&view.tensor)?;
    tile(elem.into(), &view.tile)?;
    need!(rank > 0, "needs at least one axis");
    need!(rank == view.tensor.shape.len(), "needs a tile of the same rank as its tensor");
    need!(is_permutation(&view.axes, rank), "must map each tile axis to its own tensor axis");
    match &view.kind {
        ViewKind::Partition => {}
        ViewKind::Strided(steps) => {
            let valid = steps.iter().all(|step| (1..=i32::MAX as u32).contains(step));
            need!(steps.len() == rank && valid, "needs a step from 1 to 2^31 - 1 for each axis");
        }
        ViewKind::GatherScatter(axis) => {
            need!((*axis as usize) < rank, "gathers along an axis that it does not have");
            need!(view.axes.is_sorted(), "cannot both gather and reorder axes");
        }
    }
    if let Some(padding) = view.padding {
        let name = padding.name();
        need!(has_padding(elem, padding), "is padded with `{name}`, a value {} lacks", elem.name());
    }
    Ok(())
}

/// Whether `elem` has the number that `padding` stands for.
fn has_padding(elem: Elem, padding: Padding) -> bool {
    padding == Padding::Zero
        || elem.is_float() && numeric::exact_float_bits(elem, padding.value()).is_some()
}

/// Whether `axes` holds each of `0..rank` once. `rank` is at most [`MAX_RANK`].
pub(super) fn is_permutation(axes: &[u32], rank: usize) -> bool {
    axes.len() == rank && (0..rank as u32).all(|axis| axes.contains(&axis))
}

/// Checks the lanes of a constant with `elements` elements.
pub(super) fn lanes(elem: Elem, lanes: &[u64], elements: u64) -> Check {
    let count = lanes.len() as u64;
    need!(count == 1 || count == elements, "needs 1 or {elements} values, not {count}");
    let unused = if elem == Elem::TF32 { (1 << numeric::TF32_UNUSED_BITS) - 1 } else { 0 };
    for &bits in lanes {
        let fits = numeric::truncate(elem, bits) & !unused == bits;
        need!(fits, "holds the bits {bits:#x}, which are no {}", elem.name());
    }
    Ok(())
}

pub(super) fn global(global: &Global) -> Check {
    let Global { name, elem, len, alignment, .. } = global;
    need!(!name.is_empty() && !name.contains('\0'), "needs a name, without NUL characters");
    need!(*alignment == 0 || is_alignment(*alignment), "needs a power of two as its alignment");
    tile((*elem).into(), &[*len])?;
    lanes(*elem, &global.lanes, (*len).into())
}

/// Whether `number` is a power of two that an `i64` holds.
pub(super) fn is_alignment(number: u64) -> bool {
    number.is_power_of_two() && number <= 1 << 62
}
