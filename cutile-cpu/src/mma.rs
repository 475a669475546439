//! Matrix products. Narrow floats are multiplied and summed in `f32`.

use crate::{
    FaultKind, Options,
    fault::Trap,
    lanewise::{
        Scratch,
        convert::{narrow, widen, widened},
    },
    plan::{Op, Reg},
    simd::{has_fma, vectorized},
    tile::{Others, Tile, Tiles},
};
use cutile_ir::{Elem, Opcode, numeric::float_value};

/// Each matrix of a batch is `m`×`k` times `k`×`n`.
#[derive(Clone, Copy)]
struct Size {
    m: usize,
    k: usize,
    n: usize,
}

/// The rows and columns of each matrix in a tile.
fn matrix(reg: &Reg) -> (usize, usize) {
    let rank = reg.shape.len();
    (reg.shape[rank - 2] as usize, reg.shape[rank - 1] as usize)
}

pub(crate) fn run(
    op: &Op,
    tiles: &mut Tiles,
    scratch: &mut Scratch,
    options: &Options,
) -> Result<(), Trap> {
    let (reg, elem) = (&op.outs[0], op.ins[0].elem);
    let size = Size { m: matrix(reg).0, k: matrix(&op.ins[0]).1, n: matrix(reg).1 };
    let (out, others) = tiles.split(reg.slot);
    let [a, b, acc] = [0, 1, 2].map(|index| others.get(op.ins[index].slot));
    let [left, right, wide, _] = scratch;
    out.copy_from(acc);

    match (op.code, reg.elem) {
        (Opcode::MmaI, _) => {
            extend(a, op.attrs.signed, left);
            extend(b, op.attrs.rhs_signed, right);
            let step = |a: i32, b, c: i32| c.wrapping_add(a.wrapping_mul(b));
            plain(size, left.lanes(), right.lanes(), out.lanes_mut(), step);
        }
        (_, Elem::F64) => {
            plain(size, a.lanes(), b.lanes(), out.lanes_mut(), |a: f64, b, c| a * b + c)
        }
        (Opcode::MmaScaled, _) => {
            for (index, target) in [&mut *left, &mut *right].into_iter().enumerate() {
                scale(op, index, others, target, wide);
            }
            product(size, left.lanes(), right.lanes(), out.lanes_mut());
        }
        (_, result) => {
            let (a, b) = (widened(elem, a, left).lanes(), widened(elem, b, right).lanes());
            if result == Elem::F32 {
                product(size, a, b, out.lanes_mut());
            } else {
                widened(result, acc, wide);
                product(size, a, b, wide.lanes_mut());
                narrow(result, wide.lanes(), out);
            }
        }
    }

    let mut operands = op.ins.iter().map(|reg| others.get(reg.slot));
    if let Some(first) = operands.find(|tile| tile.has_undefined()) {
        let flags = reached(op, size, |reg, lane| others.get(reg.slot).is_undefined(lane));
        out.undefined_mut(first.origin).copy_from_slice(&flags);
    }
    if options.nan && reg.elem.is_float() {
        let is_nan = |elem, tile: &Tile, lane| float_value(elem, tile.get(lane)).is_nan();
        let excused = reached(op, size, |reg, lane| is_nan(reg.elem, others.get(reg.slot), lane));
        let made = |&lane: &usize| {
            is_nan(reg.elem, out, lane) && excused[lane] == 0 && !out.is_undefined(lane)
        };
        if let Some(lane) = (0..reg.lanes).find(made) {
            let kind = FaultKind::Nan { op: op.code.info().name, operands: String::new() };
            return Err(Trap::new(kind, op.loc).at(lane, &reg.shape));
        }
    }
    Ok(())
}

/// 1 for each lane of the result that depends on a `marked` lane of an operand.
fn reached(op: &Op, Size { m, n, .. }: Size, marked: impl Fn(&Reg, usize) -> bool) -> Vec<u8> {
    let lanes = op.outs[0].lanes;
    let (mut rows, mut columns) = (vec![false; lanes / n], vec![false; lanes / m]);
    for (index, reg) in op.ins.iter().enumerate().filter(|&(index, _)| index != 2) {
        let (height, width) = matrix(reg);
        for lane in (0..reg.lanes).filter(|&lane| marked(reg, lane)) {
            match index {
                0 | 3 => rows[lane / width] = true,
                _ => columns[lane / (height * n) * n + lane % n] = true,
            }
        }
    }
    let reached =
        |lane| rows[lane / n] || columns[lane / (m * n) * n + lane % n] || marked(&op.ins[2], lane);
    (0..lanes).map(|lane| reached(lane).into()).collect()
}

fn extend(source: &Tile, signed: bool, target: &mut Tile) {
    target.reset(source.len(), 4);
    for (out, &byte) in target.lanes_mut::<i32>().iter_mut().zip(source.bytes()) {
        *out = if signed { (byte as i8).into() } else { byte.into() };
    }
}

/// Puts the left (0) or right (1) operand, times its scales, in `target`.
fn scale(op: &Op, side: usize, tiles: Others, target: &mut Tile, spare: &mut Tile) {
    let (values, scales) = (&op.ins[side], &op.ins[side + 3]);
    target.reset(values.lanes, 4);
    widen(values.elem, tiles.get(values.slot), target.lanes_mut());
    let factors = widened(scales.elem, tiles.get(scales.slot), spare).lanes::<f32>();
    let (block, inner) =
        (values.lanes / scales.lanes, if side == 0 { 1 } else { matrix(values).1 });
    for (lane, value) in target.lanes_mut::<f32>().iter_mut().enumerate() {
        *value *= factors[lane / (inner * block) * inner + lane % inner];
    }
}

fn plain<T: Copy>(
    Size { m, k, n }: Size,
    a: &[T],
    b: &[T],
    c: &mut [T],
    step: impl Fn(T, T, T) -> T,
) {
    for (row, (a, c)) in a.chunks_exact(k).zip(c.chunks_exact_mut(n)).enumerate() {
        for (&a, b) in a.iter().zip(b[row / m * k * n..].chunks_exact(n)) {
            c.iter_mut().zip(b).for_each(|(c, &b)| *c = step(a, b, *c));
        }
    }
}

/// Adds `a` times `b` to `c`.
fn product(size: Size, a: &[f32], b: &[f32], c: &mut [f32]) {
    let Size { m, k, n } = size;
    if !has_fma() {
        return plain(size, a, b, c, |a, b, c| a * b + c);
    }
    let batch = a.chunks_exact(m * k).zip(b.chunks_exact(k * n)).zip(c.chunks_exact_mut(m * n));
    for ((a, b), c) in batch {
        // Where the shape allows, eight vectors of sums are in flight, which hides the adder's latency.
        let kernel = match (m, n) {
            (4.., 16..) => patches::<4, 16>,
            (_, 64..) => patches::<1, 64>,
            (_, 32..) => patches::<1, 32>,
            (8.., 8..) => patches::<8, 8>,
            (_, 8..) => patches::<1, 8>,
            (_, 1) if k >= 32 => dot_products,
            _ => patches::<1, 1>,
        };
        kernel(size, a, b, c);
    }
}

/// Works on patches of `R`×`C` sums, which stay in registers along the whole of `k`.
fn patches<const R: usize, const C: usize>(
    Size { k, n, .. }: Size,
    a: &[f32],
    b: &[f32],
    c: &mut [f32],
) {
    vectorized(
        #[inline(always)]
        || {
            for column in (0..n).step_by(C) {
                for (a, c) in a.chunks_exact(R * k).zip(c.chunks_exact_mut(R * n)) {
                    let mut sums = [[0.0; C]; R];
                    let mut rows = [a; R];
                    for row in 0..R {
                        sums[row].copy_from_slice(&c[row * n + column..][..C]);
                        rows[row] = &a[row * k..][..k];
                    }
                    for (index, b) in (0..k).zip(b.chunks_exact(n)) {
                        let b = &b[column..][..C];
                        for row in 0..R {
                            let a = rows[row][index];
                            for lane in 0..C {
                                sums[row][lane] = a.mul_add(b[lane], sums[row][lane]);
                            }
                        }
                    }
                    for row in 0..R {
                        c[row * n + column..][..C].copy_from_slice(&sums[row]);
                    }
                }
            }
        },
    );
}

/// A matrix times one column, where the vectors must run along `k`.
fn dot_products(Size { k, .. }: Size, a: &[f32], b: &[f32], c: &mut [f32]) {
    vectorized(
        #[inline(always)]
        || {
            for (a, c) in a.chunks_exact(k).zip(c) {
                let mut sums = [0.0; 32];
                for (a, b) in a.as_chunks::<32>().0.iter().zip(b.as_chunks::<32>().0) {
                    for lane in 0..32 {
                        sums[lane] = a[lane].mul_add(b[lane], sums[lane]);
                    }
                }
                for half in [16, 8, 4, 2, 1] {
                    for lane in 0..half {
                        sums[lane] += sums[lane + half];
                    }
                }
                *c += sums[0];
            }
        },
    );
}
