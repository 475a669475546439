//! The derivative of the loss by one value, and the lanes in which it has one.
//!
//! To give the side that a `select` left out an adjoint of zero would not do: the next rule might
//! multiply that zero by an infinity. So an adjoint has a mask of its *live* lanes, which are those
//! that reach an output. The others may hold anything, until they are zeroed just before a sum:
//!
//! ```text
//! r = sqrt x                        d_r = d_y, live where c
//! y = select c, r, x        =>      d_x = (select c, d_r / (2 * r), 0) + (select !c, d_y, 0)
//! ```
//!
//! Where all lanes are live the mask is a constant, and the passes fold it away.
//!
//! Adjoints are `f32`, or `f64` for an `f64`. So a narrow float is rounded once, at the end.

use crate::{Builder, Elem, Rounding, Signedness::Signed, Type, Value, numeric};

/// An adjoint, in the shape of its value.
#[derive(Clone, Copy)]
pub(super) struct Adjoint {
    pub(super) value: Value,
    pub(super) live: Value,
    /// Whether `value` is known to be zero in the lanes that are not live.
    pub(super) is_zeroed: bool,
}

impl Adjoint {
    pub(super) fn new(value: Value, live: Value) -> Self {
        Self { value, live, is_zeroed: false }
    }

    /// One whose `value` is zero outside `live`.
    pub(super) fn zeroed(value: Value, live: Value) -> Self {
        Self { value, live, is_zeroed: true }
    }

    /// That of `primal` if it reaches no output.
    pub(super) fn none(b: &mut Builder<'_>, primal: Value) -> Self {
        let shape = b.shape(primal);
        let value = b.number(0, Type::tile(wide(b.elem(primal)), &shape));
        Self::zeroed(value, b.number(0, Type::tile(Elem::I1, &shape)))
    }

    /// Another value in the same lanes.
    pub(super) fn with_value(self, value: Value) -> Self {
        Self::new(value, self.live)
    }

    pub(super) fn times(self, b: &mut Builder<'_>, factor: Value) -> Self {
        self.with_value(b.mul(self.value, factor))
    }

    pub(super) fn over(self, b: &mut Builder<'_>, divisor: Value) -> Self {
        self.with_value(b.div(self.value, divisor, Signed))
    }

    pub(super) fn negated(self, b: &mut Builder<'_>) -> Self {
        self.with_value(b.neg(self.value))
    }

    /// The same, but live only where `mask` holds too.
    pub(super) fn within(self, b: &mut Builder<'_>, mask: Value) -> Self {
        Self::new(self.value, b.and(self.live, mask))
    }

    /// The same, but not live where `mask` holds.
    pub(super) fn outside(self, b: &mut Builder<'_>, mask: Value) -> Self {
        let others = b.not(mask);
        self.within(b, others)
    }

    /// The same for a value whose lanes `rearrange` moves.
    pub(super) fn moved(self, mut rearrange: impl FnMut(Value) -> Value) -> Self {
        Self { value: rearrange(self.value), live: rearrange(self.live), ..self }
    }

    /// The value, with zeros in the lanes that are not live.
    pub(super) fn or_zeros(self, b: &mut Builder<'_>) -> Value {
        if self.is_zeroed {
            return self.value;
        }
        let zeros = b.number_like(0, self.value);
        b.select(self.live, self.value, zeros)
    }

    pub(super) fn plus(self, b: &mut Builder<'_>, other: Self) -> Self {
        let [left, right] = [self, other].map(|term| term.or_zeros(b));
        Self::zeroed(b.add(left, right), b.or(self.live, other.live))
    }

    /// The two values by which it leaves a branch, or goes round a loop.
    pub(super) fn to_pair(self, b: &mut Builder<'_>) -> [Value; 2] {
        [self.or_zeros(b), self.live]
    }

    /// Undoes [`to_pair`](Self::to_pair), for each two of `values`.
    pub(super) fn from_pairs(values: &[Value]) -> Vec<Self> {
        values.chunks_exact(2).map(|pair| Self::zeroed(pair[0], pair[1])).collect()
    }
}

/// The type in which the adjoint of a float is computed.
pub(super) fn wide(elem: Elem) -> Elem {
    if elem == Elem::F64 { elem } else { Elem::F32 }
}

/// `number` in every lane of a float like `other`.
pub(super) fn float_like(b: &mut Builder<'_>, number: f64, other: Value) -> Value {
    let bits = numeric::float_bits(b.elem(other), number, Rounding::NearestEven);
    b.splat(bits, b.ty(other).clone())
}

/// A mask of all the lanes of `tile`.
pub(super) fn all_lanes(b: &mut Builder<'_>, tile: Value) -> Value {
    b.number(1, Type::tile(Elem::I1, &b.shape(tile)))
}
