//! The type rules of ops on tiles.

use super::site::{Site, holds, is_arithmetic_int, is_tile};
use super::{Check, memory, types};
use crate::{
    Assumption, Elem, Lane, Opcode, Overflow, Payload, Rounding, Rule, TileType, Type, numeric,
};

/// Checks an op without regions that is no terminator.
pub(super) fn check(site: Site) -> Check {
    match site.inst.op.info().rule {
        Rule::Float(_) => uniform(site, Elem::is_arithmetic_float, "f16, bf16, f32 or f64")?,
        Rule::Int(_) => uniform(site, is_arithmetic_int, "integers")?,
        Rule::Convert => convert(site)?,
        Rule::Special => return special(site),
    }
    modifiers(site)
}

fn uniform(site: Site, test: fn(Elem) -> bool, wanted: &str) -> Check {
    let out = site.out()?;
    need!(holds(out, test), "works only on {wanted}");
    let same = site.inst.operands.iter().all(|&value| site.ty(value).as_tile() == Some(out));
    need!(same, "needs operands and a result of one type");
    Ok(())
}

fn convert(site: Site) -> Check {
    use Lane::{Num, Ptr};
    let (from, to) = (site.tile(0)?, site.out()?);
    need!(from.shape == to.shape, "must keep the shape");
    // To `bitcast`, `tf32` is as wide as its encoding.
    let width = |elem: Elem| if elem == Elem::TF32 { 19 } else { elem.bits() };
    let valid = match (site.inst.op, from.lane, to.lane) {
        (Opcode::Bitcast, Num(a), Num(b)) => width(a) == width(b) && ![a, b].contains(&Elem::I4),
        (Opcode::ExtI, Num(a), Num(b)) => a.is_int() && b.is_int() && a.bits() < b.bits(),
        (Opcode::TruncI, Num(a), Num(b)) => a.is_int() && b.is_int() && a.bits() > b.bits(),
        (Opcode::FToF, Num(a), Num(b)) => a.is_float() && b.is_float() && a != b,
        (Opcode::FToI, Num(a), Num(b)) => a.is_float() && is_arithmetic_int(b),
        (Opcode::IToF, Num(a), Num(b)) => is_arithmetic_int(a) && b.is_float() && b != Elem::F8E8M0,
        (Opcode::IntToPtr, Num(Elem::I64), Ptr(_))
        | (Opcode::PtrToInt, Ptr(_), Num(Elem::I64))
        | (Opcode::PtrToPtr, Ptr(_), Ptr(_)) => true,
        _ => false,
    };
    need!(valid, "cannot convert between these element types");
    Ok(())
}

/// Rounding, flushing and overflow, on an op from tiles to a tile.
fn modifiers(site: Site) -> Check {
    use Rounding::*;
    let (op, attrs) = (site.inst.op, &site.inst.attrs);
    let (from, to) = (site.tile(0)?.lane.elem(), site.out()?.lane.elem());
    need!(!attrs.flush || to == Elem::F32, "flushes to zero only for f32");
    let unsigned_negation = op == Opcode::NegI && attrs.overflow == Some(Overflow::NoUnsignedWrap);
    need!(!unsigned_negation, "cannot promise `no_unsigned_wrap`");

    let Some(rounding) = site.inst.rounding() else { return Ok(()) };
    let ieee = matches!(rounding, NearestEven | Zero | NegInf | PosInf);
    let single = to == Elem::F32;
    let valid = match op {
        Opcode::DivF => ieee || (single && matches!(rounding, Approx | Full)),
        Opcode::Sqrt => ieee || (single && rounding == Approx),
        Opcode::Exp | Opcode::Tanh => rounding == Full || (single && rounding == Approx),
        Opcode::DivI => matches!(rounding, Zero | PosInf) || (attrs.signed && rounding == NegInf),
        Opcode::FToI => rounding == IntToZero,
        Opcode::IToF => rounding == NearestEven,
        Opcode::FToF => float_conversion_rounds(from, to, rounding),
        _ => ieee,
    };
    need!(valid, "cannot round with `{}` here", rounding.name());
    Ok(())
}

/// Whether the newest bytecode version has this conversion.
fn float_conversion_rounds(from: Elem, to: Elem, rounding: Rounding) -> bool {
    use {Elem::*, Rounding::*};
    let widens = match to {
        F64 => true,
        F32 => !matches!(from, F64 | F8E8M0),
        TF32 => !matches!(from, F64 | F32 | F8E8M0),
        BF16 => matches!(from, F8E4M3 | F8E5M2 | F8E5M3 | F4E2M1),
        F16 => matches!(from, F8E4M3 | F8E5M2 | F4E2M1),
        _ => false,
    };
    match rounding {
        NearestEven => to != F8E8M0,
        Zero => matches!(to, F64 | F32 | TF32 | F16 | BF16 | F8E8M0),
        NegInf => widens || (from, to) == (F64, F32),
        PosInf => widens || (from, to) == (F64, F32) || to == F8E8M0,
        NearestAway => widens || (from, to) == (F32, TF32),
        Approx | Full | IntToZero => false,
    }
}

fn special(site: Site) -> Check {
    use Opcode::*;
    let inst = site.inst;
    match inst.op {
        PowI => {
            let (base, exponent) = (site.tile(0)?, site.tile(1)?);
            let float = holds(base, Elem::is_arithmetic_float) && base == site.out()?;
            need!(float, "needs a base and a result of one type, of f16, bf16, f32 or f64");
            let narrow = holds(exponent, |elem| is_arithmetic_int(elem) && elem != Elem::I64);
            need!(narrow, "needs an integer exponent of at most 32 bits");
            need!(exponent.shape == base.shape, "needs operands of one shape");
        }
        CmpF | CmpI => {
            let left = site.tile(0)?;
            let test = if inst.op == CmpF { Elem::is_arithmetic_float } else { is_arithmetic_int };
            need!(holds(left, test), "cannot compare this element type");
            need!(left == site.tile(1)?, "needs operands of one type");
            let [result] = site.results()?;
            need!(is_tile(result, Elem::I1, &left.shape), "gives i1 in its operands' shape");
        }
        Select => {
            let out = site.out()?;
            need!(site.tile(1)? == out && site.tile(2)? == out, "chooses between equal types");
            need!(is_tile(site.operand(0)?, Elem::I1, &out.shape), "needs i1 in the same shape");
            need!(out.lane != Elem::F4E2M1.into(), "cannot choose between 4-bit floats");
        }
        Constant => {
            let out = site.out()?;
            need!(holds(out, |elem| elem != Elem::I4), "holds neither pointers nor i4");
            if let Payload::Constant(lanes) = &inst.attrs.payload {
                types::lanes(out.lane.elem(), lanes, out.elements())?;
            }
        }
        Iota => {
            let out = site.out()?;
            need!(holds(out, is_arithmetic_int) && out.shape.len() == 1, "gives 1-D integers");
            let fits = out.shape[0].ilog2() <= out.lane.elem().bits();
            need!(fits, "counts beyond what its element type holds");
        }
        Pack | Unpack => {
            let (from, to) = (site.tile(0)?, site.out()?);
            let (bytes, other) = if inst.op == Pack { (to, from) } else { (from, to) };
            need!(from.shape.len() == 1 && to.shape.len() == 1, "works on 1-D tiles");
            let valid = bytes.lane == Elem::I8.into() && holds(other, |elem| elem.bits() != 8);
            need!(valid, "converts between i8 and numbers of another width");
            let bits = other.elements() * u64::from(other.lane.elem().bits());
            need!(bytes.elements() * 8 == bits, "must keep the number of bits");
        }
        Broadcast | Cat | Extract | Insert | Permute | Reshape => rearrange(site)?,
        MmaF | MmaI | MmaScaled => mma(site)?,
        Assume => assume(site)?,
        _ => memory::check(site)?,
    }
    Ok(())
}

fn rearrange(site: Site) -> Check {
    let (inst, from, to) = (site.inst, site.tile(0)?, site.out()?);
    let rank = to.shape.len();
    need!(from.lane == to.lane, "must keep the element type");
    need!(inst.op == Opcode::Reshape || from.shape.len() == rank, "must keep the rank");
    let mut extents = from.shape.iter().zip(&to.shape);
    match (inst.op, &inst.attrs.payload) {
        (Opcode::Broadcast, _) => {
            need!(extents.all(|(from, to)| from == to || *from == 1), "widens only axes of 1");
        }
        (Opcode::Cat, _) => {
            let axis = inst.attrs.axis as usize;
            need!(axis < rank, "has no axis {axis}");
            // Only equal powers of two add up to a third.
            let joined =
                extents.enumerate().all(|(i, (from, &to))| from << u32::from(i == axis) == to);
            need!(joined && site.tile(1)? == from, "joins equal types along axis {axis}");
        }
        (Opcode::Extract, _) => slice(site, to, from, 1)?,
        (Opcode::Insert, _) => {
            need!(site.tile(1)? == to, "gives the type of the tile that it inserts into");
            slice(site, from, to, 2)?;
        }
        (_, Payload::Permutation(axes)) => {
            need!(rank >= 2, "needs at least two axes");
            need!(types::is_permutation(axes, rank), "needs a permutation of its operand's axes");
            let permuted = axes.iter().map(|&axis| &from.shape[axis as usize]);
            need!(permuted.eq(&to.shape), "gives its operand's extents in the order {axes:?}");
        }
        _ => need!(from.elements() == to.elements(), "must keep the number of elements"),
    }
    Ok(())
}

fn slice(site: Site, part: &TileType, whole: &TileType, first_index: usize) -> Check {
    let fits = part.shape.iter().zip(&whole.shape).all(|(part, whole)| part <= whole);
    need!(fits, "needs a slice that fits in the tile");
    let indices = &site.inst.operands[first_index..];
    let scalars = indices.iter().all(|&index| is_tile(site.ty(index), Elem::I32, &[]));
    need!(scalars && indices.len() == whole.shape.len(), "needs an i32 index for each axis");
    Ok(())
}

/// The batch extent, if there is one, then the rows and the columns.
fn matrix(tile: &TileType) -> Check<(Option<u32>, u32, u32)> {
    need!(holds(tile, |_| true), "works on numbers");
    match tile.shape[..] {
        [rows, columns] => Ok((None, rows, columns)),
        [batch, rows, columns] => Ok((Some(batch), rows, columns)),
        _ => Err("works on tiles of two or three axes".into()),
    }
}

fn mma(site: Site) -> Check {
    use Elem::*;
    let (left, right, sum) = (site.tile(0)?, site.tile(1)?, site.tile(2)?);
    need!(sum == site.out()?, "gives the type of its accumulator");
    let ((batch, m, k), (_, _, n)) = (matrix(left)?, matrix(right)?);
    let conform = matrix(right)? == (batch, k, n) && matrix(sum)? == (batch, m, n);
    need!(conform, "needs the shapes [M, K], [K, N] and [M, N], with one batch extent or none");
    need!(left.lane == right.lane, "multiplies tiles of one element type");
    let (input, output) = (left.lane.elem(), sum.lane.elem());
    let valid = match site.inst.op {
        Opcode::MmaI => (input, output) == (I8, I32),
        Opcode::MmaScaled => matches!((input, output), (F8E4M3 | F8E5M2 | F4E2M1, F32)),
        _ => matches!(
            (input, output),
            (F8E4M3 | F8E5M2 | F16, F16 | F32) | (BF16 | TF32 | F32, F32) | (F64, F64)
        ),
    };
    need!(valid, "cannot accumulate products of {} in {}", input.name(), output.name());
    if site.inst.op == Opcode::MmaScaled {
        let (left, right) = (site.tile(3)?, site.tile(4)?);
        let (_, _, groups) = matrix(left)?;
        let conform = matrix(left)? == (batch, m, groups) && matrix(right)? == (batch, groups, n);
        need!(conform && left.lane == right.lane, "needs like scales of [M, G] and [G, N]");
        let (scale, run) = (left.lane.elem(), k / groups);
        let valid = matches!(
            (input, scale, run),
            (_, F8E8M0, 32) | (F4E2M1, F8E8M0 | F8E4M3 | F8E5M3, 16) | (F4E2M1, F8E5M3, 32)
        );
        need!(valid, "cannot scale runs of {run} {} by {}", input.name(), scale.name());
    }
    Ok(())
}

fn assume(site: Site) -> Check {
    let ty = site.operand(0)?;
    need!([ty] == site.results()?, "gives the type of its operand");
    let Payload::Assumption(assumption) = &site.inst.attrs.payload else { return Ok(()) };
    let shape = match ty {
        Type::Tile(tile) if !holds(tile, Elem::is_float) => &tile.shape[..],
        Type::Tensor(_) if matches!(assumption, Assumption::DivBy { .. }) => &[],
        _ => return Err("cannot make this promise about this type".into()),
    };
    let within = |run: i64, extent: u32| (0..=extent.into()).contains(&run);
    match *assumption {
        Assumption::DivBy { divisor, every, along } => {
            need!(types::is_alignment(divisor), "needs a power of two up to 2^62 as its divisor");
            let extent = along.and_then(|axis| shape.get(usize::try_from(axis).ok()?));
            let valid = every.zip(extent).is_some_and(|(run, &extent)| within(run, extent));
            need!(valid || (every, along) == (None, None), "needs runs that fit along an axis");
        }
        Assumption::Bounded { min, max } => {
            let tile = site.out()?;
            need!(holds(tile, Elem::is_int), "bounds only integers");
            let elem = tile.lane.elem();
            let fits = |bound: &i64| numeric::sign_extend(elem, *bound as u64) == *bound;
            need!(min.iter().chain(&max).all(fits), "has a bound that {} lacks", elem.name());
            need!(min.zip(max).is_none_or(|(min, max)| min <= max), "has bounds out of order");
        }
        Assumption::SameElements(ref runs) => {
            let fit = runs.iter().zip(shape).all(|(&run, &extent)| within(run, extent));
            need!(fit && runs.len() == shape.len(), "needs a run that fits along each axis");
        }
    }
    Ok(())
}
