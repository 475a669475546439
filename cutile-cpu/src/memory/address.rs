//! Turns views and tiles of pointers into footprints.

use super::footprint::{Footprint, Run};
use crate::{
    FaultKind, UseKind,
    fault::Trap,
    plan::{Op, Reg},
    shape::stride,
    tile::{Tile, Tiles},
};
use cutile_ir::{
    Opcode, ViewKind, ViewType,
    numeric::{sign_extend, truncate},
};
use smallvec::SmallVec;

/// The base address, extents and strides of a tensor or view.
fn parts(tile: &Tile) -> (u64, &[u64], &[u64]) {
    let lanes = tile.lanes::<u64>();
    let (extents, strides) = lanes[1..].split_at(lanes.len() / 2);
    (lanes[0], extents, strides)
}

pub(crate) fn make_tensor(op: &Op, tiles: &mut Tiles) -> Result<(), Trap> {
    let tensor = op.tensor.as_ref().expect("the verifier checks the result's type");
    let (out, others) = tiles.split(op.outs[0].slot);
    out.reset(1 + 2 * tensor.shape.len(), 8);
    let mut operands = op.ins.iter().map(|reg| others.get(reg.slot));
    for (lane, known) in [&None].into_iter().chain(&tensor.shape).chain(&tensor.strides).enumerate()
    {
        let bits = match known {
            Some(number) => *number as u64,
            None => operands.next().map_or(Ok(0), |it| it.require(0, UseKind::Address, op.loc))?,
        };
        out.set(lane, bits);
    }
    Ok(())
}

/// The elements between the tiles of neighbouring indices.
fn pitch(view: &ViewType, axis: usize) -> u64 {
    match &view.kind {
        ViewKind::Partition => view.tile[axis].into(),
        ViewKind::Strided(pitches) => pitches[axis].into(),
        ViewKind::GatherScatter(_) => 1,
    }
}

/// Gives a tensor's extents, or the number of indices along each axis of a view.
pub(crate) fn measure(op: &Op, tiles: &mut Tiles) -> Result<(), Trap> {
    for (axis, out) in op.outs.iter().enumerate() {
        let (_, extents, _) = parts(&tiles[op.ins[0].slot]);
        let count = match &op.view {
            Some(view) => extents[view.axes[axis] as usize].div_ceil(pitch(view, axis)),
            None => extents[axis],
        };
        if truncate(out.elem, count) != count {
            return Err(Trap::new(FaultKind::Wrapped { op: op.code.info().name }, op.loc));
        }
        tiles[out.slot].set_scalar(count, out.width());
    }
    Ok(())
}

pub(super) fn locate(op: &Op, tiles: &Tiles, footprint: &mut Footprint) -> Result<(), Trap> {
    footprint.reset(op.pointee());
    match &op.view {
        Some(view) => through_view(op, view, tiles, footprint),
        None => through_pointers(op, tiles, footprint),
    }
}

fn through_pointers(op: &Op, tiles: &Tiles, footprint: &mut Footprint) -> Result<(), Trap> {
    let reg = &op.ins[0];
    let (pointers, mask) = (&tiles[reg.slot], op.mask.map(|slot| &tiles[slot]));
    let flags = mask.map(Tile::bytes);
    let is_active = |lane: usize| flags.is_none_or(|flags| flags[lane] != 0);
    if pointers.has_undefined() || mask.is_some_and(Tile::has_undefined) {
        for lane in 0..reg.lanes {
            for tile in mask.into_iter().chain(is_active(lane).then_some(pointers)) {
                tile.require(lane, UseKind::Address, op.loc)
                    .map_err(|it| it.at(lane, &reg.shape))?;
            }
        }
    }

    let addresses = pointers.lanes::<u64>();
    let mut lane = 0;
    while lane < addresses.len() {
        let first = lane;
        lane += 1;
        if is_active(first) {
            while lane < addresses.len()
                && addresses[lane] == addresses[lane - 1].wrapping_add(footprint.step)
                && is_active(lane)
                && !footprint.is_packed()
            {
                lane += 1;
            }
            let position = footprint.position(addresses[first]);
            footprint.runs.push(Run { lane: first, position, len: lane - first });
        }
    }
    Ok(())
}

/// One axis of a tile, laid over its tensor.
struct Span<'a> {
    /// The lanes from the first on that lie inside the tensor, or all of them for a gather.
    count: usize,
    lane_step: usize,
    step: u64,
    /// The element that each lane picks, and the tensor's extent.
    gather: Option<(&'a Tile, u64)>,
}

fn through_view(
    op: &Op,
    view: &ViewType,
    tiles: &Tiles,
    footprint: &mut Footprint,
) -> Result<(), Trap> {
    let operands = &op.ins[usize::from(op.code == Opcode::StoreView)..];
    let (base, extents, strides) = parts(&tiles[operands[0].slot]);
    let mut position = footprint.position(base);
    let mut spans = SmallVec::<[Span; 4]>::new();
    for (axis, reg) in operands[1..=view.tile.len()].iter().enumerate() {
        let along = view.axes[axis] as usize;
        let (extent, len) = (extents[along], view.tile[axis] as usize);
        let step = strides[along].saturating_mul(footprint.step);
        let mut span = Span { count: len, lane_step: stride(&view.tile, axis), step, gather: None };
        let index = &tiles[reg.slot];
        let mut whole = true;
        if view.kind == ViewKind::GatherScatter(axis as u32) {
            for lane in 0..len {
                whole &= index.require(lane, UseKind::Address, op.loc)? < extent;
            }
            span.gather = Some((index, extent));
        } else {
            let start = first_element(op, view, axis, extent, reg, index)?;
            span.count = extent.saturating_sub(start).min(len as u64) as usize;
            whole = span.count == len;
            position = position.saturating_add(start.saturating_mul(step));
        }
        if !whole && op.attrs.in_bounds.checked_shr(axis as u32).unwrap_or(0) & 1 == 1 {
            return Err(Trap::new(FaultKind::PartialTile { axis, extent }, op.loc));
        }
        spans.push(span);
    }
    if spans.iter().any(|span| span.count == 0) {
        return Ok(());
    }

    // Runs follow the axis that is densest in memory, which need not be the tile's last.
    let candidates = (0..spans.len()).rev().filter(|&axis| spans[axis].gather.is_none());
    let densest = candidates.min_by_key(|&axis| (spans[axis].count == 1, spans[axis].step));
    let mut len = 1;
    if let Some(span) = densest.map(|axis| spans.remove(axis)) {
        (len, footprint.lane_step, footprint.step) = (span.count, span.lane_step, span.step);
    }
    // Rows that lie end to end, in memory and in the tile, make one run.
    while let Some(span) = spans.last()
        && span.gather.is_none()
        && span.lane_step == len * footprint.lane_step
        && Some(span.step) == footprint.step.checked_mul(len as u64)
    {
        len *= span.count;
        spans.pop();
    }
    push_runs(&spans, Run { lane: 0, position, len }, &mut footprint.runs);
    Ok(())
}

fn first_element(
    op: &Op,
    view: &ViewType,
    axis: usize,
    extent: u64,
    reg: &Reg,
    index: &Tile,
) -> Result<u64, Trap> {
    let (index, pitch) = (index.require(0, UseKind::Address, op.loc)?, pitch(view, axis));
    let start = index.saturating_mul(pitch);
    if start >= extent && !matches!(view.kind, ViewKind::GatherScatter(_)) {
        let (index, count) = (sign_extend(reg.elem, index), extent.div_ceil(pitch));
        return Err(Trap::new(FaultKind::TileIndex { axis, index, count }, op.loc));
    }
    Ok(start)
}

fn push_runs(spans: &[Span], first: Run, runs: &mut Vec<Run>) {
    let [span, inner @ ..] = spans else { return runs.push(first) };
    for index in 0..span.count {
        let element = match span.gather {
            Some((picks, extent)) if picks.get(index) >= extent => continue,
            Some((picks, _)) => picks.get(index),
            None => index as u64,
        };
        let position = first.position.saturating_add(element.saturating_mul(span.step));
        let run = Run { lane: first.lane + index * span.lane_step, position, ..first };
        if inner.is_empty() { runs.push(run) } else { push_runs(inner, run, runs) }
    }
}
