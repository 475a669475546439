//! The type rules of ops on tiles.

use super::typed::{TypedInst, holds, is_arithmetic_int, is_tile};
use super::{Check, memory, types};
use crate::{
    Assumption, Elem, Lane, Opcode, Overflow, Payload, Rounding, Rule, TileType, Type, numeric,
};

/// Checks an op without regions that is no terminator.
pub(super) fn check(typed: TypedInst) -> Check {
    match typed.inst.op.info().rule {
        Rule::Float(_) => uniform(typed, Elem::is_arithmetic_float, "f16, bf16, f32 or f64")?,
        Rule::Int(_) => uniform(typed, is_arithmetic_int, "integers")?,
        Rule::Convert => convert(typed)?,
        Rule::Special => return special(typed),
    }
    modifiers(typed)
}

/// The operands and the result have one type, whose elements pass `test`. `wanted` names those.
fn uniform(typed: TypedInst, test: fn(Elem) -> bool, wanted: &str) -> Check {
    let result = typed.result_tile()?;
    need!(holds(result, test), "works only on {wanted}");
    let same = typed.inst.operands.iter().all(|&value| typed.ty(value).as_tile() == Some(result));
    need!(same, "needs operands and a result of one type");
    Ok(())
}

fn convert(typed: TypedInst) -> Check {
    use Lane::{Num, Ptr};
    let from = typed.operand_tile(0)?;
    let to = typed.result_tile()?;
    need!(from.shape == to.shape, "must keep the shape");
    // To `bitcast`, `tf32` is as wide as its encoding.
    let width = |elem: Elem| if elem == Elem::TF32 { 19 } else { elem.bits() };
    let valid = match (typed.inst.op, from.lane, to.lane) {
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
fn modifiers(typed: TypedInst) -> Check {
    use Rounding::*;
    let op = typed.inst.op;
    let attrs = &typed.inst.attrs;
    let from = typed.operand_tile(0)?.lane.elem();
    let to = typed.result_tile()?.lane.elem();
    need!(!attrs.flush || to == Elem::F32, "flushes to zero only for f32");
    let unsigned_negation = op == Opcode::NegI && attrs.overflow == Some(Overflow::NoUnsignedWrap);
    need!(!unsigned_negation, "cannot promise `no_unsigned_wrap`");

    let Some(rounding) = typed.inst.rounding() else { return Ok(()) };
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
    // A conversion that loses nothing takes any mode.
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

/// The ops whose row says [`Rule::Special`].
fn special(typed: TypedInst) -> Check {
    use Opcode::*;
    match typed.inst.op {
        PowI => integer_power(typed),
        CmpF => compare(typed, Elem::is_arithmetic_float),
        CmpI => compare(typed, is_arithmetic_int),
        Select => select(typed),
        Constant => constant(typed),
        Iota => iota(typed),
        Pack | Unpack => repack(typed),
        Broadcast | Cat | Extract | Insert | Permute | Reshape => rearrange(typed),
        MmaF | MmaI | MmaScaled => mma(typed),
        Assume => assume(typed),
        _ => memory::check(typed),
    }
}

fn integer_power(typed: TypedInst) -> Check {
    let base = typed.operand_tile(0)?;
    let exponent = typed.operand_tile(1)?;
    let float = holds(base, Elem::is_arithmetic_float) && base == typed.result_tile()?;
    need!(float, "needs a base and a result of one type, of f16, bf16, f32 or f64");
    let narrow = holds(exponent, |elem| is_arithmetic_int(elem) && elem != Elem::I64);
    need!(narrow, "needs an integer exponent of at most 32 bits");
    need!(exponent.shape == base.shape, "needs operands of one shape");
    Ok(())
}

fn compare(typed: TypedInst, is_comparable: fn(Elem) -> bool) -> Check {
    let left = typed.operand_tile(0)?;
    need!(holds(left, is_comparable), "cannot compare this element type");
    need!(left == typed.operand_tile(1)?, "needs operands of one type");
    let [result] = typed.results()?;
    need!(is_tile(result, Elem::I1, &left.shape), "gives i1 in its operands' shape");
    Ok(())
}

fn select(typed: TypedInst) -> Check {
    let result = typed.result_tile()?;
    need!(
        typed.operand_tile(1)? == result && typed.operand_tile(2)? == result,
        "chooses between equal types"
    );
    need!(is_tile(typed.operand(0)?, Elem::I1, &result.shape), "needs i1 in the same shape");
    need!(result.lane != Elem::F4E2M1.into(), "cannot choose between 4-bit floats");
    Ok(())
}

fn constant(typed: TypedInst) -> Check {
    let result = typed.result_tile()?;
    need!(holds(result, |elem| elem != Elem::I4), "holds neither pointers nor i4");
    let Payload::Constant(lanes) = &typed.inst.attrs.payload else { return Ok(()) };
    types::lanes(result.lane.elem(), lanes, result.elements())
}

fn iota(typed: TypedInst) -> Check {
    let result = typed.result_tile()?;
    need!(holds(result, is_arithmetic_int) && result.shape.len() == 1, "gives 1-D integers");
    let fits = result.shape[0].ilog2() <= result.lane.elem().bits();
    need!(fits, "counts beyond what its element type holds");
    Ok(())
}

/// A `pack` or an `unpack`.
fn repack(typed: TypedInst) -> Check {
    let from = typed.operand_tile(0)?;
    let to = typed.result_tile()?;
    let (bytes, other) = if typed.inst.op == Opcode::Pack { (to, from) } else { (from, to) };
    need!(from.shape.len() == 1 && to.shape.len() == 1, "works on 1-D tiles");
    let valid = bytes.lane == Elem::I8.into() && holds(other, |elem| elem.bits() != 8);
    need!(valid, "converts between i8 and numbers of another width");
    let bits = other.elements() * u64::from(other.lane.elem().bits());
    need!(bytes.elements() * 8 == bits, "must keep the number of bits");
    Ok(())
}

/// An op that moves lanes without changing them.
fn rearrange(typed: TypedInst) -> Check {
    let inst = typed.inst;
    let from = typed.operand_tile(0)?;
    let to = typed.result_tile()?;
    need!(from.lane == to.lane, "must keep the element type");
    need!(inst.op == Opcode::Reshape || from.shape.len() == to.shape.len(), "must keep the rank");
    match (inst.op, &inst.attrs.payload) {
        (Opcode::Broadcast, _) => {
            let mut extents = from.shape.iter().zip(&to.shape);
            need!(extents.all(|(from, to)| from == to || *from == 1), "widens only axes of 1");
        }
        (Opcode::Cat, _) => concatenation(typed, from, to)?,
        (Opcode::Extract, _) => slice(typed, to, from, 1)?,
        (Opcode::Insert, _) => {
            need!(typed.operand_tile(1)? == to, "gives the type of the tile that it inserts into");
            slice(typed, from, to, 2)?;
        }
        (_, Payload::Permutation(axes)) => permutation(axes, from, to)?,
        _ => need!(from.elements() == to.elements(), "must keep the number of elements"),
    }
    Ok(())
}

/// A `cat` whose first operand is `half`. Only equal powers of two add up to a third.
fn concatenation(typed: TypedInst, half: &TileType, whole: &TileType) -> Check {
    let axis = typed.inst.attrs.axis as usize;
    need!(axis < whole.shape.len(), "has no axis {axis}");
    let mut joined = half.shape.clone();
    joined[axis] *= 2;
    let valid = whole.shape == joined && typed.operand_tile(1)? == half;
    need!(valid, "joins equal types along axis {axis}");
    Ok(())
}

fn permutation(axes: &[u32], from: &TileType, to: &TileType) -> Check {
    let rank = to.shape.len();
    need!(rank >= 2, "needs at least two axes");
    need!(types::is_permutation(axes, rank), "needs a permutation of its operand's axes");
    let permuted = axes.iter().map(|&axis| &from.shape[axis as usize]);
    need!(permuted.eq(&to.shape), "gives its operand's extents in the order {axes:?}");
    Ok(())
}

/// An `extract` or an `insert`, whose indices begin at operand `first_index`.
fn slice(typed: TypedInst, part: &TileType, whole: &TileType, first_index: usize) -> Check {
    let fits = part.shape.iter().zip(&whole.shape).all(|(part, whole)| part <= whole);
    need!(fits, "needs a slice that fits in the tile");
    let indices = &typed.inst.operands[first_index..];
    let scalars = indices.iter().all(|&index| is_tile(typed.ty(index), Elem::I32, &[]));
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

fn mma(typed: TypedInst) -> Check {
    use Elem::*;
    let left = typed.operand_tile(0)?;
    let right = typed.operand_tile(1)?;
    let sum = typed.operand_tile(2)?;
    need!(sum == typed.result_tile()?, "gives the type of its accumulator");
    let (batch, m, k) = matrix(left)?;
    let (_, _, n) = matrix(right)?;
    let conform = matrix(right)? == (batch, k, n) && matrix(sum)? == (batch, m, n);
    need!(conform, "needs the shapes [M, K], [K, N] and [M, N], with one batch extent or none");
    need!(left.lane == right.lane, "multiplies tiles of one element type");

    let input = left.lane.elem();
    let output = sum.lane.elem();
    let valid = match typed.inst.op {
        Opcode::MmaI => (input, output) == (I8, I32),
        Opcode::MmaScaled => matches!((input, output), (F8E4M3 | F8E5M2 | F4E2M1, F32)),
        _ => matches!(
            (input, output),
            (F8E4M3 | F8E5M2 | F16, F16 | F32) | (BF16 | TF32 | F32, F32) | (F64, F64)
        ),
    };
    need!(valid, "cannot accumulate products of {} in {}", input.name(), output.name());
    if typed.inst.op == Opcode::MmaScaled { scales(typed, input, batch, [m, k, n]) } else { Ok(()) }
}

/// The scales of an `mmaf_scaled` of `input`s. The inner axis is cut into groups, with a scale each.
fn scales(typed: TypedInst, input: Elem, batch: Option<u32>, [m, k, n]: [u32; 3]) -> Check {
    use Elem::*;
    let left = typed.operand_tile(3)?;
    let right = typed.operand_tile(4)?;
    let (_, _, groups) = matrix(left)?;
    let conform = matrix(left)? == (batch, m, groups) && matrix(right)? == (batch, groups, n);
    need!(conform && left.lane == right.lane, "needs like scales of [M, G] and [G, N]");

    let scale = left.lane.elem();
    let run = k / groups;
    let valid = matches!(
        (input, scale, run),
        (_, F8E8M0, 32) | (F4E2M1, F8E8M0 | F8E4M3 | F8E5M3, 16) | (F4E2M1, F8E5M3, 32)
    );
    need!(valid, "cannot scale runs of {run} {} by {}", input.name(), scale.name());
    Ok(())
}

fn assume(typed: TypedInst) -> Check {
    let ty = typed.operand(0)?;
    need!([ty] == typed.results()?, "gives the type of its operand");
    let Payload::Assumption(assumption) = &typed.inst.attrs.payload else { return Ok(()) };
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
            let tile = typed.result_tile()?;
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
