//! Ops that move lanes without changing them.

use crate::{
    FaultKind, UseKind,
    fault::Trap,
    plan::Op,
    tile::{Others, Tile, Tiles, by_width},
};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use cutile_ir::{Opcode, Payload, numeric::sign_extend};

/// One loop of a copy: its count, and how far each turn moves in the source and in the target.
#[derive(Clone, Copy)]
pub(crate) struct Axis {
    pub count: usize,
    pub from: usize,
    pub to: usize,
}

/// The lanes between neighbours along `axis`.
pub(crate) fn stride(shape: &[u32], axis: usize) -> usize {
    shape[axis + 1..].iter().map(|&extent| extent as usize).product()
}

/// The loops of a broadcast, permutation, extraction or insertion, as few and as long as can be.
pub(crate) fn axes(op: &Op) -> Vec<Axis> {
    let (source, target) = (&op.ins[0].shape, &op.outs[0].shape);
    let mut axes: Vec<Axis> = Vec::new();
    for axis in 0..target.len() {
        let along = match &op.attrs.payload {
            Payload::Permutation(order) => order[axis] as usize,
            _ => axis,
        };
        let count = if op.code == Opcode::Insert { source[axis] } else { target[axis] } as usize;
        let from = if source[along] == 1 { 0 } else { stride(source, along) };
        let to = stride(target, axis);
        match axes.last_mut() {
            _ if count == 1 => {}
            Some(outer) if outer.from == from * count && outer.to == to * count => {
                *outer = Axis { count: outer.count * count, from, to };
            }
            _ => axes.push(Axis { count, from, to }),
        }
    }
    axes
}

/// Copies lanes, and whether they are defined, starting at the lanes `from` and `to`.
pub(crate) fn copy(source: &Tile, from: usize, target: &mut Tile, to: usize, axes: &[Axis]) {
    by_width!(source.width(), T => {
        let lanes = cast_slice_mut::<u8, T>(target.bytes_mut());
        walk(&cast_slice(source.bytes())[from..], &mut lanes[to..], axes)
    });
    if source.has_undefined() {
        walk(&source.undefined[from..], &mut target.undefined_mut(source.origin)[to..], axes);
    } else if target.has_undefined() {
        let still: Vec<_> = axes.iter().map(|&axis| Axis { from: 0, ..axis }).collect();
        walk(&[0], &mut target.undefined[to..], &still);
    }
}

fn walk<T: Pod>(source: &[T], target: &mut [T], axes: &[Axis]) {
    match *axes {
        [] => target[0] = source[0],
        [Axis { count, from: 0, to: 1 }] => target[..count].fill(source[0]),
        [Axis { count, from: 1, to: 1 }] => target[..count].copy_from_slice(&source[..count]),
        // Every level of a reduction takes every other lane, which vectorizes when spelled out.
        [Axis { count, from: 2, to: 1 }] => {
            let pairs = source[..2 * (count - 1)].as_chunks::<2>().0;
            target.iter_mut().zip(pairs).for_each(|(lane, pair)| *lane = pair[0]);
            target[count - 1] = source[2 * (count - 1)];
        }
        [Axis { count, from, to }] => (0..count).for_each(|i| target[i * to] = source[i * from]),
        [Axis { count, from, to }, ref inner @ ..] => {
            (0..count).for_each(|i| walk(&source[i * from..], &mut target[i * to..], inner));
        }
    }
}

/// Makes `target` `count` copies of a scalar.
pub(crate) fn spread(scalar: &Tile, target: &mut Tile, count: usize) {
    target.reset(count, scalar.width());
    copy(scalar, 0, target, 0, &[Axis { count, from: 0, to: 1 }]);
}

pub(crate) fn rearrange(op: &Op, axes: &[Axis], tiles: &mut Tiles) -> Result<(), Trap> {
    let out = &op.outs[0];
    let (target, others) = tiles.split(out.slot);
    let (mut from, mut to) = (0, 0);
    target.reset(out.lanes, out.width());
    if op.code == Opcode::Extract {
        from = slice_start(op, &op.ins[0].shape, &out.shape, others)?;
    } else if op.code == Opcode::Insert {
        to = slice_start(op, &out.shape, &op.ins[0].shape, others)?;
        target.copy_from(others.get(op.ins[1].slot));
    }
    copy(others.get(op.ins[0].slot), from, target, to, axes);
    target.tidy();
    Ok(())
}

/// The first lane of the slice that the op's last operands name.
fn slice_start(op: &Op, whole: &[u32], slice: &[u32], tiles: Others) -> Result<usize, Trap> {
    let mut start = 0;
    for (axis, reg) in op.ins[op.ins.len() - whole.len()..].iter().enumerate() {
        let index = tiles.get(reg.slot).require(0, UseKind::Address, op.loc)?;
        let count = u64::from(whole[axis] / slice[axis]);
        if index >= count {
            let index = sign_extend(reg.elem, index);
            return Err(Trap::new(FaultKind::SliceIndex { axis, index, count }, op.loc));
        }
        start += index as usize * slice[axis] as usize * stride(whole, axis);
    }
    Ok(start)
}

pub(crate) fn concatenate(op: &Op, tiles: &mut Tiles) {
    let (out, axis) = (&op.outs[0], op.attrs.axis as usize);
    let (target, others) = tiles.split(out.slot);
    target.reset(out.lanes, out.width());
    let row = |shape: &[u32]| shape[axis] as usize * stride(shape, axis);
    let mut start = 0;
    for part in &op.ins {
        let len = row(&part.shape);
        let rows = Axis { count: part.lanes / len, from: len, to: row(&out.shape) };
        copy(others.get(part.slot), 0, target, start, &[rows, Axis { count: len, from: 1, to: 1 }]);
        start += len;
    }
}

/// Reads a tile's bits, lowest first, as lanes of another width.
pub(crate) fn reinterpret(op: &Op, tiles: &mut Tiles) {
    let (input, out) = (&op.ins[0], &op.outs[0]);
    let (target, others) = tiles.split(out.slot);
    let source = others.get(input.slot);
    target.reset(out.lanes, out.width());
    let (from_bits, to_bits) = (input.elem.bits() as usize, out.elem.bits() as usize);
    if input.lanes * input.width() == out.lanes * out.width() {
        target.bytes_mut().copy_from_slice(source.bytes());
    } else if from_bits < 8 {
        for (byte, parts) in target.bytes_mut().iter_mut().zip(source.bytes().chunks(8 / from_bits))
        {
            *byte = parts.iter().rev().fold(0, |byte, part| byte << from_bits | part);
        }
    } else {
        for (parts, byte) in target.bytes_mut().chunks_mut(8 / to_bits).zip(source.bytes()) {
            for (index, part) in parts.iter_mut().enumerate() {
                *part = byte >> (index * to_bits) & ((1 << to_bits) - 1);
            }
        }
    }
    if source.has_undefined() {
        let covered = (input.lanes / out.lanes).max(1);
        for (lane, flag) in target.undefined_mut(source.origin).iter_mut().enumerate() {
            let first = lane * input.lanes / out.lanes;
            *flag = source.undefined[first..first + covered].contains(&1).into();
        }
    }
}
