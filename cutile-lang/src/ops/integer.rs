//! Methods of integers.

use crate::{
    Fits, Integer, Like, Operand, Scalar, Value,
    trace::{Binary, Tracer, Ty, Val},
    value::{apply, elementwise},
};
use cutile_ir::{Assumption, Attrs, Opcode, Payload, Predicate};

/// Each entry is a method, its result, the function that emits it, and its documentation. A `counted`
/// one takes a `u32`.
macro_rules! methods {
    (unary: $($name:ident -> $output:ty = $emit:expr, $doc:literal;)*) => {$(
        #[doc = $doc]
        #[track_caller]
        pub fn $name(self) -> $output {
            let emit: fn(&mut Tracer, Val) -> Val = $emit;
            apply(|t| emit(t, self.val()))
        }
    )*};
    (binary: $($name:ident -> $output:ty = $emit:expr, $doc:literal;)*) => {$(
        #[doc = $doc]
        #[track_caller]
        pub fn $name<R: Operand<Self>>(self, other: R) -> $output {
            let emit: fn(&mut Tracer, Val, Val) -> Val = $emit;
            apply(|t| emit(t, self.val(), other.operand()))
        }
    )*};
    (counted: $($name:ident = $emit:expr, $doc:literal;)*) => {$(
        #[doc = $doc]
        #[track_caller]
        pub fn $name(self, n: impl Fits<Self, Element = u32>) -> Self {
            let emit: fn(&mut Tracer, Val, Val) -> Val = $emit;
            apply(|t| emit(t, self.val(), n.val()))
        }
    )*};
}

elementwise! {
    impl<T: Integer> {
        methods! { unary:
            wrapping_neg -> Self = Tracer::negate, "`0 - self`.";
            wrapping_abs -> Self = Tracer::abs, "The absolute value. That of the least integer is itself.";
            unsigned_abs -> Like<Self, T::Unsigned> = Tracer::abs, "The absolute value, which always fits.";
            is_negative -> Like<Self, bool> = |t, a| t.compare_to(Predicate::Lt, a, 0), "`self < 0`.";
            is_positive -> Like<Self, bool> = |t, a| t.compare_to(Predicate::Gt, a, 0), "`self > 0`.";
            is_power_of_two -> Like<Self, bool> = is_power_of_two, "Whether exactly one bit is set.";
            next_power_of_two -> Self = next_power_of_two, "The least power of two that is not below this.";
            count_ones -> Like<Self, u32> = count_ones, "How many bits are set.";
            count_zeros -> Like<Self, u32> = count_zeros, "How many bits are clear.";
            leading_zeros -> Like<Self, u32> = leading_zeros, "How many bits above the highest set one.";
            trailing_zeros -> Like<Self, u32> = trailing_zeros, "How many bits below the lowest set one.";
            ilog2 -> Like<Self, u32> = ilog2, "The logarithm to base 2, rounded down. The kernel stops unless this is positive.";
        }

        methods! { binary:
            wrapping_add -> R::Output = |t, a, b| t.binary(Binary::Add, a, b), "`self + other`, which always wraps.";
            wrapping_sub -> R::Output = |t, a, b| t.binary(Binary::Sub, a, b), "`self - other`, which always wraps.";
            wrapping_mul -> R::Output = |t, a, b| t.binary(Binary::Mul, a, b), "`self * other`, which always wraps.";
            saturating_add -> R::Output = |t, a, b| saturate(t, Binary::Add, a, b), "`self + other`, held to the type's range.";
            saturating_sub -> R::Output = |t, a, b| saturate(t, Binary::Sub, a, b), "`self - other`, held to the type's range.";
            mul_high -> R::Output = mul_high, "The high half of the double-width product.";
            div_ceil -> R::Output = div_ceil, "The quotient, rounded up.";
            next_multiple_of -> R::Output = next_multiple_of, "Rounds up to a multiple of `other`.";
            is_multiple_of -> Like<R::Output, bool> = is_multiple_of, "Whether this is `other` times some integer.";
            abs_diff -> Like<R::Output, T::Unsigned> = abs_diff, "The distance to `other`.";
        }

        methods! { counted:
            pow = pow, "This to the power `n`, wrapping.";
            wrapping_shl = |t, a, n| t.shift(Binary::Shl, a, n), "`self << n`, with `n` wrapped at the width.";
            wrapping_shr = |t, a, n| t.shift(Binary::Shr, a, n), "`self >> n`, with `n` wrapped at the width.";
            rotate_left = |t, a, n| rotate(t, [Binary::Shl, Binary::Shr], a, n), "Rotates the bits to the left.";
            rotate_right = |t, a, n| rotate(t, [Binary::Shr, Binary::Shl], a, n), "Rotates the bits to the right.";
        }

        /// Tells the compiler that every lane is a multiple of `divisor`, a constant power of two.
        ///
        /// # Safety
        /// It must be so.
        #[track_caller]
        pub unsafe fn assume_multiple_of(self, divisor: Scalar<usize>) -> Self {
            apply(|t| assume_multiple_of(t, self.val(), divisor.val()))
        }
    }
}

fn assume_multiple_of(t: &mut Tracer, a: Val, divisor: Val) -> Val {
    let divisor = t.constant_in(divisor, "the divisor", 1..1 << 31).unwrap_or(1).into();
    // A promise about a constant would be folded away before the CPU device saw it.
    if let Some(known) = a.as_int()
        && known % i128::from(divisor) != 0
    {
        let message = format!("{known} breaks the assumption that it is a multiple of {divisor}");
        t.check(Ty::BOOL.int(0), &message);
    }
    let promise = Assumption::DivBy { divisor, every: None, along: None };
    t.map(Opcode::Assume, [a], Payload::Assumption(promise).into())
}

/// A sum or a difference has overflowed if it moved from `a` in the wrong direction.
fn saturate(t: &mut Tracer, kind: Binary, a: Val, b: Val) -> Val {
    let (least, greatest) = a.ty.int_range();
    let wrapped = t.binary(kind, a, b);
    let lowers = if kind == Binary::Add { Predicate::Lt } else { Predicate::Gt };
    let should_go_down = t.compare_to(lowers, b, 0);
    let went_down = t.compare(Predicate::Lt, wrapped, a);
    let overflowed = t.binary(Binary::Xor, should_go_down, went_down);
    let limit = t.select(should_go_down, a.ty.int(least), a.ty.int(greatest));
    t.select(overflowed, limit, wrapped)
}

fn mul_high(t: &mut Tracer, a: Val, b: Val) -> Val {
    let mut high = t.map(Opcode::MulHiI, [a, b], Attrs::default());
    if !a.ty.signed {
        return high;
    }
    // The op reads its factors as unsigned. A negative one is then too great by 2^width, which adds
    // the other to the high half.
    for (factor, other) in [(a, b), (b, a)] {
        let negative = t.compare_to(Predicate::Lt, factor, 0);
        let excess = t.select(negative, other, other.ty.int(0));
        high = t.binary(Binary::Sub, high, excess);
    }
    high
}

fn div_ceil(t: &mut Tracer, a: Val, b: Val) -> Val {
    let quotient = t.divide(Binary::Div, a, b);
    let remainder = t.divide(Binary::Rem, a, b);
    let mut rounded_down = t.compare_to(Predicate::Ne, remainder, 0);
    if a.ty.signed {
        // Division rounds toward zero, which is down only for a positive quotient.
        let signs = t.binary(Binary::Xor, remainder, b);
        let is_positive = t.compare_to(Predicate::Ge, signs, 0);
        rounded_down = t.binary(Binary::And, rounded_down, is_positive);
    }
    let correction = t.cast(rounded_down, a.ty);
    t.binary(Binary::Add, quotient, correction)
}

fn next_multiple_of(t: &mut Tracer, a: Val, b: Val) -> Val {
    let count = div_ceil(t, a, b);
    t.binary(Binary::Mul, count, b)
}

/// As in Rust, this never fails: only zero is a multiple of zero.
fn is_multiple_of(t: &mut Tracer, a: Val, b: Val) -> Val {
    let [a, b] = [a, b].map(|val| t.abs(val).with_sign(false));
    let by_zero = t.compare_to(Predicate::Eq, b, 0);
    let divisor = t.by(Binary::Max, b, 1);
    let remainder = t.binary(Binary::Rem, a, divisor);
    let left = t.select(by_zero, a, remainder);
    t.compare_to(Predicate::Eq, left, 0)
}

fn abs_diff(t: &mut Tracer, a: Val, b: Val) -> Val {
    let greater = t.binary(Binary::Max, a, b);
    let lesser = t.binary(Binary::Min, a, b);
    t.binary(Binary::Sub, greater, lesser)
}

/// Squares and multiplies, for integers and floats.
pub(super) fn pow(t: &mut Tracer, mut base: Val, exponent: Val) -> Val {
    let mut result = base.ty.int(1);
    let exponent_bits = exponent.as_int().map_or(32, |known| i128::BITS - known.leading_zeros());
    for bit in 0..exponent_bits {
        let masked = t.by(Binary::And, exponent, 1 << bit);
        let set = t.compare_to(Predicate::Ne, masked, 0);
        let product =
            if result == base.ty.int(1) { base } else { t.binary(Binary::Mul, result, base) };
        result = t.select(set, product, result);
        base = t.binary(Binary::Mul, base, base);
    }
    result
}

/// Shifts by `n` one way, and by the rest of the width the other way.
fn rotate(t: &mut Tracer, [toward, back]: [Binary; 2], a: Val, n: Val) -> Val {
    let a = a.with_sign(false);
    // A shift wraps its amount at the width, so `-n` is the rest.
    let rest = t.negate(n);
    let moved = t.shift(toward, a, n);
    let wrapped = t.shift(back, a, rest);
    t.binary(Binary::Or, moved, wrapped)
}

/// Adds neighbouring groups of bits, doubling the groups until one is left.
fn count_ones(t: &mut Tracer, a: Val) -> Val {
    let mut sums = a.with_sign(false);
    for width in (0..a.ty.elem().bits().ilog2()).map(|step| 1 << step) {
        // Every other group: 0x5555.., then 0x3333.., then 0x0f0f.., and so on.
        let mask = i128::from(u64::MAX) / ((1 << width) + 1);
        let shifted = t.by(Binary::Shr, sums, width);
        let [low, high] = [sums, shifted].map(|half| t.by(Binary::And, half, mask));
        sums = t.binary(Binary::Add, low, high);
    }
    t.cast(sums, Ty::U32)
}

fn count_zeros(t: &mut Tracer, a: Val) -> Val {
    let flipped = t.not(a);
    count_ones(t, flipped)
}

/// Sets every bit below the highest set one.
fn smear(t: &mut Tracer, a: Val) -> Val {
    (0..a.ty.elem().bits().ilog2()).fold(a.with_sign(false), |bits, step| {
        let shifted = t.by(Binary::Shr, bits, 1 << step);
        t.binary(Binary::Or, bits, shifted)
    })
}

fn leading_zeros(t: &mut Tracer, a: Val) -> Val {
    let smeared = smear(t, a);
    count_zeros(t, smeared)
}

/// `a | -a` has every bit set from the lowest set one up.
fn trailing_zeros(t: &mut Tracer, a: Val) -> Val {
    let negated = t.negate(a);
    let from_lowest = t.binary(Binary::Or, a, negated);
    count_zeros(t, from_lowest)
}

fn ilog2(t: &mut Tracer, a: Val) -> Val {
    let positive = t.compare_to(Predicate::Gt, a, 0);
    t.check_data(positive, "argument of integer logarithm must be positive");
    let a = t.checked_by(positive, a, a);
    let smeared = smear(t, a);
    let width = count_ones(t, smeared);
    t.by(Binary::Sub, width, 1)
}

/// `a & (a - 1)` clears the lowest set bit.
fn is_power_of_two(t: &mut Tracer, a: Val) -> Val {
    let below = t.by(Binary::Sub, a, 1);
    let shared = t.binary(Binary::And, a, below);
    let single = t.compare_to(Predicate::Eq, shared, 0);
    let positive = t.compare_to(Predicate::Gt, a, 0);
    t.binary(Binary::And, single, positive)
}

fn next_power_of_two(t: &mut Tracer, a: Val) -> Val {
    let at_least_one = t.by(Binary::Max, a, 1);
    let below = t.by(Binary::Sub, at_least_one, 1);
    let smeared = smear(t, below);
    t.by(Binary::Add, smeared, 1)
}
