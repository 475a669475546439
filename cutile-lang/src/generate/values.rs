//! Tiles with a bound on their lanes, and ways to get a tile of any type and shape.

use super::Generator;
use crate::{
    bf16, f8e4m3, f8e5m2, f16, tf32,
    trace::{Binary, Dims, Reduction, Ty, Val},
};
use cutile_ir::{Attrs, Elem, Opcode};

/// The bound of the data in most tensors.
pub(super) const SMALL: u64 = 3;
/// The bound of an integer that may have any bits.
pub(super) const ANY: u64 = u64::MAX;
/// No step makes a tile of more elements, since compile time grows steeply with them.
pub(super) const MAX_ELEMENTS: u64 = 1 << 13;
/// The greatest extent that is drawn.
pub(super) const MAX_EXTENT: u32 = 256;

const NUMBERS: &[(u32, Ty)] = &[
    (10, Ty::F32),
    (4, Ty::of::<f16>()),
    (3, Ty::of::<bf16>()),
    (2, Ty::of::<f64>()),
    (5, Ty::I32),
    (1, Ty::U32),
    (1, Ty::I64),
    (1, Ty::of::<u64>()),
    (1, Ty::of::<i16>()),
    (1, Ty::of::<u16>()),
    (1, Ty::of::<i8>()),
    (1, Ty::U8),
];
const WITHOUT_ARITHMETIC: &[Ty] =
    &[Ty::BOOL, Ty::of::<tf32>(), Ty::of::<f8e4m3>(), Ty::of::<f8e5m2>()];

/// A tile of whole numbers.
#[derive(Clone, Copy)]
pub(super) struct Bounded {
    pub(super) val: Val,
    /// No lane has a greater magnitude.
    pub(super) bound: u64,
}

impl Bounded {
    /// Integers of any bits.
    pub(super) fn any(val: Val) -> Self {
        Self { val, bound: if val.ty.elem() == Elem::I1 { 1 } else { ANY } }
    }

    /// `val`, whose lanes are some of this tile's.
    pub(super) fn moved(self, val: Val) -> Self {
        Self { val, ..self }
    }

    pub(super) fn ty(self) -> Ty {
        self.val.ty
    }

    pub(super) fn dims(self) -> Dims {
        self.val.ty.dims
    }

    pub(super) fn is_float(self) -> bool {
        self.ty().elem().is_float()
    }
}

/// A bound below which `ty` has every whole number. Integers wrap alike everywhere, so need none.
pub(super) fn exact_range(ty: Ty) -> u64 {
    match ty.elem() {
        Elem::F64 => 1 << 40,
        Elem::F32 => (1 << 24) - 1,
        Elem::F16 | Elem::TF32 => (1 << 11) - 1,
        Elem::BF16 => (1 << 8) - 1,
        Elem::F8E4M3 => 15,
        Elem::F8E5M2 => 7,
        elem if elem.is_float() => 2,
        _ => ANY,
    }
}

pub(super) fn has_arithmetic(ty: Ty) -> bool {
    ty.elem().is_arithmetic_float() || (ty.elem().is_int() && ty.elem() != Elem::I1)
}

impl Generator<'_> {
    /// Any element type, in any shape.
    pub(super) fn any_type(&mut self) -> Ty {
        let element = self.any_element();
        let doublings =
            if self.one_in(4) { self.random.u32(0..6) } else { self.random.u32(5..=12) };
        element.shaped(self.shape_of(1 << doublings))
    }

    pub(super) fn any_element(&mut self) -> Ty {
        if self.one_in(7) { self.pick(WITHOUT_ARITHMETIC) } else { self.weighted(NUMBERS) }
    }

    /// One of the element types with arithmetic that is `wanted`.
    pub(super) fn number_type(&mut self, wanted: fn(Elem) -> bool) -> Ty {
        let choices: Vec<_> = NUMBERS.iter().copied().filter(|(_, ty)| wanted(ty.elem())).collect();
        self.weighted(&choices)
    }

    /// A shape of one to four axes.
    pub(super) fn shape_of(&mut self, elements: u64) -> Dims {
        let rank = self.weighted(&[(2, 1), (8, 2), (3, 3), (2, 4)]);
        self.shape_of_rank(elements, rank)
    }

    pub(super) fn shape_of_rank(&mut self, elements: u64, rank: usize) -> Dims {
        // Equal shares would seldom give a long axis beside a short one.
        let shares: Vec<(u32, usize)> =
            (0..rank).map(|axis| (self.random.u32(1..5), axis)).collect();
        let mut shape = Dims::ones(rank);
        for _ in 0..elements.ilog2() {
            let mut open = shares.clone();
            open.retain(|&(_, axis)| shape[axis] < MAX_EXTENT);
            let axis = self.weighted(if open.is_empty() { &shares } else { &open });
            shape[axis] *= 2;
        }
        shape
    }

    /// An axis of `tile`, of more than one element if it has such.
    pub(super) fn axis_of(&mut self, tile: Bounded) -> usize {
        let shape = tile.dims();
        let share = |axis: usize| (if shape[axis] > 1 { 12 } else { 1 }, axis);
        self.weighted(&(0..shape.len()).map(share).collect::<Vec<_>>())
    }

    /// A tile that depends on each lane of `tile`, within `bound`.
    pub(super) fn limit(&mut self, tile: Bounded, bound: u64) -> Bounded {
        if tile.bound <= bound {
            return tile;
        }
        let modulus = bound.min(6) + 1;
        if !tile.is_float() {
            let val = self.t.by(Binary::Rem, tile.val, modulus.into());
            return Bounded { val, bound: modulus - 1 };
        }
        // A float's remainder is a loop in each lane, which is slow to compile.
        let modulus = 1u64 << modulus.ilog2();
        let wide =
            if has_arithmetic(tile.ty()) { tile.val } else { self.t.cast(tile.val, Ty::F32) };
        let quotient = self.t.binary(Binary::Mul, wide, wide.ty.float(1.0 / modulus as f64));
        let whole = self.t.map(Opcode::Floor, [quotient], Attrs::default());
        let fraction = self.t.binary(Binary::Sub, quotient, whole);
        let rest = self.t.by(Binary::Mul, fraction, modulus.into());
        Bounded { val: self.t.cast(rest, tile.ty()), bound: modulus - 1 }
    }

    /// `tile` in the element type of `to`.
    pub(super) fn convert(&mut self, tile: Bounded, to: Ty) -> Bounded {
        let tile = self.limit(tile, exact_range(to));
        let val = self.t.cast(tile.val, to);
        let keeps_values = to.elem().is_float()
            || (i128::from(tile.bound) <= to.int_range().1 && (to.signed || !tile.ty().signed));
        if keeps_values { tile.moved(val) } else { Bounded::any(val) }
    }

    /// `tile`, converted if need be to a type with arithmetic that is `wanted`.
    pub(super) fn as_number(&mut self, tile: Bounded, wanted: fn(Elem) -> bool) -> Bounded {
        if has_arithmetic(tile.ty()) && wanted(tile.ty().elem()) {
            return tile;
        }
        let to = self.number_type(wanted);
        self.convert(tile, to)
    }

    /// A tile of type `to` and within `bound`, which depends on each lane of `tile`.
    pub(super) fn fit(&mut self, tile: Bounded, to: Ty, bound: u64) -> Bounded {
        let shaped = self.fit_shape(tile, to.dims);
        let converted = self.convert(shaped, to);
        self.limit(converted, bound)
    }

    /// A tile of at most `most` elements, which depends on each lane of `tile`.
    pub(super) fn at_most(&mut self, tile: Bounded, most: u64) -> Bounded {
        if tile.dims().elements() <= most {
            return tile;
        }
        let shape = self.shape_of(most);
        self.fit_shape(tile, shape)
    }

    fn fit_shape(&mut self, tile: Bounded, to: Dims) -> Bounded {
        let have = tile.dims().elements() as u32;
        let want = to.elements() as u32;
        if tile.dims().broadcasts_to(&to) {
            return tile.moved(self.t.broadcast(tile.val, to));
        }
        let axis = self.random.usize(..2);
        let matrix = |other: u32, along: u32| Dims::of(&[other, other]).with(axis, along);
        let resized = if have > want {
            let tile = self.as_number(tile, |_| true);
            let rows = tile.moved(self.t.reshape(tile.val, matrix(want, have / want)));
            self.sum(Reduction::Reduce, rows, axis)
        } else if have < want {
            let line = self.t.reshape(tile.val, matrix(have, 1));
            tile.moved(self.t.broadcast(line, matrix(have, want / have)))
        } else {
            tile
        };
        resized.moved(self.t.reshape(resized.val, to))
    }

    /// Another operand for a step: a tile of type `ty`, within `bound`.
    pub(super) fn operand(&mut self, ty: Ty, bound: u64) -> Bounded {
        type Origin = fn(&mut Generator<'_>, Ty, u64) -> Option<Bounded>;
        let origins: [(u32, Origin); 5] = [
            (6, |g, ty, bound| Some(g.load(ty, bound))),
            (5, |g, ty, _| g.earlier_tile(ty.dims)),
            (2, |g, ty, bound| Some(g.load_thin(ty, bound))),
            (1, |g, ty, _| g.positions(ty.dims)),
            (1, |g, ty, _| Some(g.any_scalar(ty))),
        ];
        let found = self.weighted(&origins)(self, ty, bound);
        let tile = found.unwrap_or_else(|| self.load(ty, bound));
        self.fit(tile, ty, bound)
    }

    /// A tile in scope that reshapes or broadcasts to `shape`.
    fn earlier_tile(&mut self, shape: Dims) -> Option<Bounded> {
        let suits = |tile: &Bounded| {
            tile.dims().elements() == shape.elements() || tile.dims().broadcasts_to(&shape)
        };
        let candidates: Vec<Bounded> = self.tiles.iter().copied().filter(suits).collect();
        self.random.choice(candidates)
    }

    /// A load that broadcasts to `ty`.
    fn load_thin(&mut self, ty: Ty, bound: u64) -> Bounded {
        let thin = ty.dims.iter().map(|&extent| if self.one_in(2) { 1 } else { extent }).collect();
        self.load(ty.shaped(thin), bound)
    }

    /// Each lane's position along one axis of `shape`.
    fn positions(&mut self, shape: Dims) -> Option<Bounded> {
        let axis = self.random.choice(0..shape.len())?;
        let val = self.t.positions(Ty::I32.shaped(shape), axis);
        Some(Bounded { val, bound: shape[axis].into() })
    }

    /// A constant, a parameter or an index.
    fn any_scalar(&mut self, like: Ty) -> Bounded {
        let number = self.random.u32(0..3);
        let val = match self.random.u32(..3) {
            0 => Ty::I32.int(number.into()),
            1 if has_arithmetic(like) => self.parameter(like.shaped(Dims::NONE), number),
            _ => self.index(3).val,
        };
        Bounded { val, bound: 2 }
    }
}
