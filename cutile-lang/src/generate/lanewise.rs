//! Steps that work on each lane by itself.

use super::{
    Generator,
    values::{ANY, Bounded, SMALL, exact_range},
};
use crate::{
    bf16, f8e4m3, f8e5m2, f16,
    ops::{math, random::philox},
    tf32,
    trace::{Binary, Tracer, Ty, Val},
};
use cutile_ir::{Assumption, Attrs, Elem, Opcode, Payload, Predicate, Rounding};

const DIRECTIONS: [Rounding; 4] =
    [Rounding::NearestEven, Rounding::Zero, Rounding::NegInf, Rounding::PosInf];

impl Generator<'_> {
    /// `val` with zero in place of NaN and negative zero, whose bits may differ between devices.
    pub(super) fn with_plain_bits(&mut self, val: Val) -> Val {
        if val.ty.elem().is_int() {
            return val;
        }
        let [below, above] = [Predicate::Lt, Predicate::Gt].map(|p| self.t.compare_to(p, val, 0));
        let plain = self.t.binary(Binary::Or, below, above);
        self.t.select(plain, val, val.ty.int(0))
    }

    fn bits_of(&mut self, val: Val) -> Bounded {
        let plain = self.with_plain_bits(val);
        Bounded::any(self.t.bitcast(plain, val.ty.unsigned()))
    }
}

/// The sum of two tiles that broadcast together.
pub(super) fn combine(g: &mut Generator<'_>, a: Bounded, b: Bounded) -> Bounded {
    let a = g.as_number(a, |_| true);
    let b = g.convert(b, a.ty());
    let [a, b] =
        [a, b].map(|tile| if a.is_float() { g.limit(tile, exact_range(a.ty()) / 2) } else { tile });
    let kind = g.pick(&[Binary::Add, Binary::Sub]);
    let val = g.t.binary(kind, a.val, b.val);
    if a.is_float() { Bounded { val, bound: a.bound + b.bound } } else { Bounded::any(val) }
}

pub(super) fn arithmetic(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    if tile.ty().elem() == Elem::I1 {
        let other = g.operand(tile.ty(), 1);
        let kind = g.pick(&[Binary::And, Binary::Or, Binary::Xor]);
        return tile.moved(g.t.binary(kind, tile.val, other.val));
    }
    let tile = g.as_number(tile, |_| true);
    let other = g.operand(tile.ty(), ANY);
    match g.random.u32(..3) {
        0 => combine(g, tile, other),
        _ if tile.is_float() => float_arithmetic(g, tile, other),
        _ => Bounded::any(integer_arithmetic(g, tile.val, other.val)),
    }
}

fn float_arithmetic(g: &mut Generator<'_>, a: Bounded, b: Bounded) -> Bounded {
    let bound = a.bound.max(b.bound);
    match g.random.u32(..8) {
        0 => a.moved(g.t.negate(a.val)),
        1 => a.moved(g.t.abs(a.val)),
        2 => Bounded { val: g.t.binary(Binary::Min, a.val, b.val), bound },
        3 => Bounded { val: g.t.binary(Binary::Max, a.val, b.val), bound },
        4 => {
            let half = g.t.binary(Binary::Mul, a.val, a.ty().float(0.5));
            let op = g.pick(&[Opcode::Floor, Opcode::Ceil]);
            a.moved(g.t.map(op, [half], Attrs::default()))
        }
        5 if a.dims().elements() <= 1024 => {
            Bounded { val: g.t.by(Binary::Rem, a.val, 7), bound: 6 }
        }
        _ => {
            let root = exact_range(a.ty()).isqrt() - 1;
            let [a, b] = [a, b].map(|factor| g.limit(factor, root));
            let product = g.t.binary(Binary::Mul, a.val, b.val);
            let kind = g.pick(&[Binary::Add, Binary::Sub]);
            Bounded { val: g.t.binary(kind, product, a.val), bound: a.bound * (b.bound + 1) }
        }
    }
}

fn integer_arithmetic(g: &mut Generator<'_>, a: Val, b: Val) -> Val {
    use Binary::{And, Div, Max, Min, Mul, Or, Rem, Shl, Shr, Xor};
    match g.random.u32(..12) {
        0 => g.t.negate(a),
        1 => g.t.abs(a),
        2 => g.t.not(a),
        3 => g.t.map(Opcode::MulHiI, [a, b], Attrs::default()),
        4 | 5 => {
            let kind = g.pick(&[Shl, Shr]);
            g.t.shift(kind, a, b)
        }
        6 | 7 if a.ty.dims.elements() <= 1024 => {
            // From 2 to 63, or from -2 to -63: no division by that fails.
            let low = g.t.by(And, b, 63);
            let divisor = g.t.by(Or, low, 2);
            let divisor = if a.ty.signed && g.one_in(2) { g.t.negate(divisor) } else { divisor };
            let kind = g.pick(&[Div, Rem]);
            g.t.divide(kind, a, divisor)
        }
        _ => {
            let kind = g.pick(&[Mul, And, Or, Xor, Min, Max]);
            g.t.binary(kind, a, b)
        }
    }
}

/// A comparison, a `select`, or both.
pub(super) fn choice(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    let other = g.operand(tile.ty(), ANY);
    let predicate = g.pick(Predicate::ALL);
    let mask = match g.random.u32(..5) {
        0 => return Bounded::any(g.t.compare(predicate, tile.val, other.val)),
        1 | 2 => g.t.compare(predicate, tile.val, other.val),
        _ => g.operand(Ty::BOOL.shaped(tile.dims()), 1).val,
    };
    Bounded { val: g.t.select(mask, tile.val, other.val), bound: tile.bound.max(other.bound) }
}

/// `as`, or `to_bits`.
pub(super) fn conversion(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    if tile.is_float() && g.one_in(6) {
        return g.bits_of(tile.val);
    }
    let to = g.any_element();
    g.convert(tile, to)
}

/// `assume_multiple_of`, of what is one.
pub(super) fn promise(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    let tile = g.as_number(tile, Elem::is_int);
    let multiple = g.t.by(Binary::Mul, tile.val, 4);
    let promise = Assumption::DivBy { divisor: 4, every: None, along: None };
    Bounded::any(g.t.map(Opcode::Assume, [multiple], Payload::Assumption(promise).into()))
}

/// A function that devices approximate each in its own way, cut down to the digits that they share.
pub(super) fn approximation(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    use Opcode::*;
    let tile = g.as_number(tile, Elem::is_float);
    // These are long routines, which a compiler copies for each lane of a thread.
    let shape = if tile.dims().elements() > 512 { g.shape_of(512) } else { tile.dims() };
    let ty = tile.ty().shaped(shape);
    let x = g.fit(tile, ty, if ty.elem().bits() < 32 { 1 } else { SMALL }).val;
    let magnitude = g.t.abs(x);
    let positive = g.t.by(Binary::Add, magnitude, 1);

    let is_single = ty.elem() == Elem::F32;
    let fast = Attrs { rounding: Some(Rounding::Approx), ..Attrs::default() };
    let result = match g.pick(&[
        Exp, Exp2, Log, Log2, Sin, Cos, Tan, Sinh, Cosh, Tanh, Sqrt, Rsqrt, PowF, PowI, Atan2, DivF,
    ]) {
        op @ (Exp | Tanh) if is_single && g.one_in(2) => g.t.map(op, [x], fast),
        Sqrt if is_single => g.t.map(Sqrt, [positive], fast),
        DivF if is_single => g.t.map(DivF, [x, positive], fast),
        op @ (Log | Log2 | Sqrt | Rsqrt) => g.t.map(op, [positive], Attrs::default()),
        op @ (Atan2 | DivF) => g.t.map(op, [x, positive], Attrs::default()),
        PowF => g.t.map(PowF, [positive, x], Attrs::default()),
        PowI => {
            let exponent = g.t.cast(x, Ty::I32);
            g.t.map(PowI, [positive, exponent], Attrs::default())
        }
        op => g.t.map(op, [x], Attrs::default()),
    };
    shared_digits(g, result)
}

/// A function that is built of several ops, such as `ln_1p`, cut down in the same way.
pub(super) fn composite(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    let tile = g.at_most(tile, 256);
    let ty = g.pick(&[Ty::F32, Ty::F32, Ty::of::<f64>()]).shaped(tile.dims());
    let whole = g.fit(tile, ty, SMALL).val;
    // This lies strictly between -1 and 1, where each of them is defined.
    let x = g.t.binary(Binary::Mul, whole, ty.float(0.25));
    let functions: [fn(&mut Tracer, Val) -> Val; 8] = [
        math::ln_1p,
        math::exp_m1,
        math::sigmoid,
        math::atan,
        math::asin,
        math::acos,
        math::atanh,
        |t, x| math::hypot(t, x, x.ty.int(1)),
    ];
    let result = g.pick(&functions)(g.t, x);
    shared_digits(g, result)
}

/// One word of `Random`, with the tile as its positions.
pub(super) fn random(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    let tile = g.at_most(tile, 1024);
    let positions = g.as_number(tile, Elem::is_int).val;
    let number = g.random.u32(..100);
    let seed = g.parameter(Ty::USIZE, number);
    let stream = g.simple_index(3).val;
    let words = philox(g.t, seed, stream, positions);
    Bounded::any(g.pick(&words))
}

fn shared_digits(g: &mut Generator<'_>, result: Val) -> Bounded {
    use Opcode::{Floor, Fma};
    // The offset keeps exact results, such as `exp(0)`, away from where `floor` jumps.
    let wide = g.t.cast(result, Ty::F32);
    let scaled = g.t.map(Fma, [wide, wide.ty.int(2), wide.ty.float(0.3)], Attrs::default());
    Bounded { val: g.t.map(Floor, [scaled], Attrs::default()), bound: 130 }
}

/// One op that IEEE 754 defines to the last bit, on floats of any bits. It gives the result's bits.
pub(super) fn rounded(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    use Opcode::*;
    let shape = if tile.dims().elements() > 1024 { g.shape_of(1024) } else { tile.dims() };
    let ty = g.number_type(Elem::is_float).shaped(shape);
    let salt = g.fit(tile, ty.unsigned(), ANY).val;
    let [a, b, c] = [(); 3].map(|()| {
        let bits = g.load(ty.unsigned(), ANY).val;
        let bits = g.t.binary(Binary::Xor, bits, salt);
        g.t.bitcast(bits, ty)
    });
    let flush = ty.elem() == Elem::F32 && g.one_in(4);
    let mode = Attrs { rounding: Some(g.pick(&DIRECTIONS)), flush, ..Attrs::default() };
    let result = match g.pick(&[AddF, SubF, MulF, DivF, Fma, Sqrt, MinF, MaxF, FToF, FToI, IToF]) {
        Fma => g.t.map(Fma, [a, b, c], mode),
        Sqrt => g.t.map(Sqrt, [a], mode),
        op @ (MinF | MaxF) => {
            let propagate_nan = g.one_in(2);
            g.t.map(op, [a, b], Attrs { propagate_nan, flush, ..Attrs::default() })
        }
        FToF => {
            let narrow = [Ty::F32, Ty::of::<f16>(), Ty::of::<bf16>(), Ty::of::<tf32>()];
            if g.one_in(3) {
                let to = g.pick(&narrow);
                g.t.round_to(a, to, Rounding::Zero)
            } else {
                let others = [Ty::of::<f64>(), Ty::of::<f8e4m3>(), Ty::of::<f8e5m2>()];
                let to = g.pick(&[&narrow[..], &others].concat());
                g.t.cast(a, to)
            }
        }
        FToI => {
            let to = g.number_type(Elem::is_int);
            return Bounded::any(g.t.cast(a, to));
        }
        IToF => {
            let from = g.number_type(Elem::is_int).shaped(shape);
            let number = g.load(from, ANY).val;
            let salt = g.t.cast(salt, from);
            let number = g.t.binary(Binary::Xor, number, salt);
            g.t.cast(number, ty)
        }
        op => g.t.map(op, [a, b], mode),
    };
    g.bits_of(result)
}
