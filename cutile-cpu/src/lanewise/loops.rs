//! Whole-tile loops for the common lane-wise ops.

use crate::{
    plan::Op,
    simd::vectorized,
    tile::{Tile, by_width},
};
use bytemuck::Pod;
use cutile_ir::{Elem, Opcode::*, Predicate};

/// Fills the result, or returns `false` if some lane is out of the ordinary.
pub(super) type Kernel = fn([&Tile; 3], &mut Tile) -> bool;

#[inline(always)]
fn map<A: Pod, B: Pod, C: Pod, R: Pod>(ins: [&Tile; 3], out: &mut Tile, f: impl Fn(A, B, C) -> R) {
    let len = out.len();
    let (a, b, c, out) = lanes_of(ins, out);
    let (a, b, c, out) = (&a[..len], &b[..len], &c[..len], &mut out[..len]);
    let mut lane = 0;
    while lane < len {
        out[lane] = f(a[lane], b[lane], c[lane]);
        lane += 1;
    }
}

/// Out of line, so that the many loops of one signature share it, which keeps the build short.
#[inline(never)]
fn lanes_of<'a, A: Pod, B: Pod, C: Pod, R: Pod>(
    [a, b, c]: [&'a Tile; 3],
    out: &'a mut Tile,
) -> (&'a [A], &'a [B], &'a [C], &'a mut [R]) {
    (a.lanes(), b.lanes(), c.lanes(), out.lanes_mut())
}

/// One loop for all functions of the C library, which no loop could vectorize.
#[inline(never)]
fn call<T: Pod>(ins: [&Tile; 3], out: &mut Tile, function: fn(T) -> T) -> bool {
    map(ins, out, |a: T, _: T, _: T| function(a));
    true
}

/// Makes a [`Kernel`] of an expression on one lane. `wide` asks for the widest vectors, and `unless`
/// names the lanes that the expression is not right for.
macro_rules! kernel {
    (wide $($lane:tt)*) => {
        (|ins, out| vectorized(#[inline(always)] || kernel!(@body ins, out, $($lane)*))) as Kernel
    };
    (@body $ins:ident, $out:ident, |$a:ident: $ta:ty| $($rest:tt)*) => {
        kernel!(@body $ins, $out, |$a: $ta, _b: $ta| $($rest)*)
    };
    (@body $ins:ident, $out:ident, |$a:ident: $ta:ty, $b:ident: $tb:ty| $value:expr $(, unless $odd:expr)?) => {{
        $(
            let pairs = $ins[0].lanes::<$ta>().iter().zip($ins[1].lanes::<$tb>());
            #[allow(unused_variables)]
            if pairs.fold(false, |any, (&$a, &$b)| any | $odd) {
                return false;
            }
        )?
        map($ins, $out, |$a: $ta, $b: $tb, _: $tb| $value);
        true
    }};
    (@body $ins:ident, $out:ident, |$($x:ident: $t:ty),*| $value:expr) => {{
        map($ins, $out, |$($x: $t),*| $value);
        true
    }};
    ($($lane:tt)*) => {
        (|ins, out| kernel!(@body ins, out, $($lane)*)) as Kernel
    };
}

/// The loops that `f32` and `f64` share.
macro_rules! float {
    ($op:ident, $t:ty, $($wide:ident)?) => {
        match $op.code {
            AddF => kernel!($($wide)? |a: $t, b: $t| a + b),
            SubF => kernel!($($wide)? |a: $t, b: $t| a - b),
            MulF => kernel!($($wide)? |a: $t, b: $t| a * b),
            DivF => kernel!($($wide)? |a: $t, b: $t| a / b),
            Fma => kernel!(wide |a: $t, b: $t, c: $t| a.mul_add(b, c)),
            NegF => kernel!(|a: $t| -a),
            AbsF => kernel!(|a: $t| a.abs()),
            Sqrt => kernel!(|a: $t| a.sqrt()),
            Floor => kernel!($($wide)? |a: $t| a.floor()),
            Ceil => kernel!($($wide)? |a: $t| a.ceil()),
            MaxF | MinF if $op.attrs.propagate_nan => return None,
            // Equal operands may be zeros of both signs.
            MaxF => kernel!($($wide)? |a: $t, b: $t| {
                if a == b { <$t>::from_bits(a.to_bits() & b.to_bits()) } else if a < b || a.is_nan() { b } else { a }
            }),
            MinF => kernel!($($wide)? |a: $t, b: $t| {
                if a == b { <$t>::from_bits(a.to_bits() | b.to_bits()) } else if a > b || a.is_nan() { b } else { a }
            }),
            Exp => |ins, out| call(ins, out, <$t>::exp),
            Exp2 => |ins, out| call(ins, out, <$t>::exp2),
            Log => |ins, out| call(ins, out, <$t>::ln),
            Log2 => |ins, out| call(ins, out, <$t>::log2),
            Sin => |ins, out| call(ins, out, <$t>::sin),
            Cos => |ins, out| call(ins, out, <$t>::cos),
            Tanh => |ins, out| call(ins, out, <$t>::tanh),
            CmpF => match ($op.attrs.predicate?, $op.attrs.ordered) {
                (Predicate::Eq, true) => kernel!(|a: $t, b: $t| u8::from(a == b)),
                (Predicate::Ne, false) => kernel!(|a: $t, b: $t| u8::from(a != b)),
                (Predicate::Lt, true) => kernel!(|a: $t, b: $t| u8::from(a < b)),
                (Predicate::Le, true) => kernel!(|a: $t, b: $t| u8::from(a <= b)),
                _ => return None,
            },
            _ => return None,
        }
    };
}

pub(super) fn float32(op: &Op) -> Option<Kernel> {
    Some(match op.code {
        // Rounding this through `f32` to a narrower type could differ from rounding it once.
        Rsqrt if op.ins[0].elem == Elem::F32 => {
            kernel!(|a: f32| f64::from(a).sqrt().recip() as f32)
        }
        PowF => kernel!(|a: f32, b: f32| a.powf(b)),
        _ => float!(op, f32, wide),
    })
}

pub(super) fn float64(op: &Op) -> Option<Kernel> {
    Some(float!(op, f64,))
}

/// `negf` or `absf` of a 16-bit float.
pub(super) fn sign16(op: &Op) -> Kernel {
    if op.code == NegF { kernel!(|a: u16| a ^ 0x8000) } else { kernel!(|a: u16| a & 0x7fff) }
}

/// The loops of one integer type that depend on its sign.
macro_rules! with_sign {
    ($op:ident, $t:ty, $u:ty) => {
        match $op.code {
            MaxI => kernel!(|a: $t, b: $t| a.max(b)),
            MinI => kernel!(|a: $t, b: $t| a.min(b)),
            ShrI => kernel!(|a: $t, b: $u| a.wrapping_shr(b as u32), unless b >= <$u>::BITS as $u),
            DivI => kernel!(|a: $t, b: $t| a / b, unless (b == 0) | (a == <$t>::MIN && b == !0)),
            RemI => kernel!(|a: $t, b: $t| a % b, unless (b == 0) | (a == <$t>::MIN && b == !0)),
            CmpI if $op.attrs.predicate? == Predicate::Lt => kernel!(|a: $t, b: $t| u8::from(a < b)),
            CmpI if $op.attrs.predicate? == Predicate::Le => kernel!(|a: $t, b: $t| u8::from(a <= b)),
            _ => return None,
        }
    };
}

macro_rules! integer {
    ($op:ident, $i:ty, $u:ty) => {
        match $op.code {
            AddI => kernel!(|a: $u, b: $u| a.wrapping_add(b)),
            SubI => kernel!(|a: $u, b: $u| a.wrapping_sub(b)),
            MulI => kernel!(|a: $u, b: $u| a.wrapping_mul(b)),
            AndI => kernel!(|a: $u, b: $u| a & b),
            OrI => kernel!(|a: $u, b: $u| a | b),
            XorI => kernel!(|a: $u, b: $u| a ^ b),
            ShlI => kernel!(|a: $u, b: $u| a.wrapping_shl(b as u32), unless b >= <$u>::BITS as $u),
            CmpI if $op.attrs.predicate? == Predicate::Eq => kernel!(|a: $u, b: $u| u8::from(a == b)),
            CmpI if $op.attrs.predicate? == Predicate::Ne => kernel!(|a: $u, b: $u| u8::from(a != b)),
            _ if $op.attrs.signed => with_sign!($op, $i, $u),
            _ => with_sign!($op, $u, $u),
        }
    };
}

pub(super) fn integer(op: &Op) -> Option<Kernel> {
    let keeps_one_bit = matches!(op.code, AndI | OrI | XorI)
        || matches!(op.code, CmpI | MaxI | MinI) && !op.attrs.signed;
    Some(match op.ins[0].elem {
        Elem::I1 if !keeps_one_bit => return None,
        Elem::I1 | Elem::I8 => integer!(op, i8, u8),
        Elem::I32 => integer!(op, i32, u32),
        Elem::I64 => integer!(op, i64, u64),
        _ => return None,
    })
}

pub(super) fn select(width: usize) -> Kernel {
    by_width!(width, T => kernel!(|pick: u8, a: T, b: T| if pick != 0 { a } else { b }))
}

pub(super) fn offset(op: &Op) -> Option<Kernel> {
    #[inline(never)]
    fn scaled<T: Pod + Into<i64>>(ins: [&Tile; 3], out: &mut Tile, shift: u32) -> bool {
        map(ins, out, |address: i64, distance: T, _: T| {
            address.wrapping_add(distance.into() << shift)
        });
        true
    }
    Some(by_width!(op.pointee().bytes(), T => match op.ins[1].elem {
        _ if op.pointee().bits() == 4 => return None,
        Elem::I32 => |ins, out| scaled::<i32>(ins, out, size_of::<T>().ilog2()),
        Elem::I64 => |ins, out| scaled::<i64>(ins, out, size_of::<T>().ilog2()),
        _ => return None,
    }))
}

pub(super) fn cast(op: &Op) -> Option<Kernel> {
    use Elem::*;
    Some(match (op.ins[0].elem, op.outs[0].elem, op.attrs.signed) {
        (I8, I32, true) => kernel!(|a: i8| i32::from(a)),
        (I1 | I8, I32, false) => kernel!(|a: u8| u32::from(a)),
        (I32, I64, true) => kernel!(|a: i32| i64::from(a)),
        (I32, I64, false) => kernel!(|a: u32| u64::from(a)),
        (I64, I32, _) => kernel!(|a: u64| a as u32),
        (I32, I8, _) => kernel!(|a: u32| a as u8),
        (I8, F32, true) => kernel!(|a: i8| f32::from(a)),
        (I1 | I8, F32, false) => kernel!(|a: u8| f32::from(a)),
        (I32, F32, true) => kernel!(|a: i32| a as f32),
        (I32, F32, false) => kernel!(|a: u32| a as f32),
        (F64, F32, _) => kernel!(|a: f64| a as f32),
        (F32, F64, _) => kernel!(|a: f32| f64::from(a)),
        (F32, I32, true) => kernel!(|a: f32| a as i32, unless!(-2e9..2e9).contains(&a)),
        _ => return None,
    })
}
