//! Values without their Rust types.
//!
//! A `Tile<f32, S![4, 8]>` holds only a [`Handle`], and its Rust type has the rest. Its methods turn
//! that type into data, a [`Ty`], and hand both to the tracer as a [`Val`]. So each operation is
//! compiled once, and not once for each element type and shape.

use crate::small_float::default_rounding;
use cutile_ir::{Elem, Lane, Type, Value, numeric};
use std::ops::{Deref, DerefMut};

/// The most axes that a tile or tensor may have.
pub const MAX_RANK: usize = 6;

/// A short list of extents or axis numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Dims {
    rank: u8,
    items: [u32; MAX_RANK],
}

impl Dims {
    /// The shape of a scalar.
    pub(crate) const NONE: Self = Self::of_extents(&[]);

    pub(crate) fn of(items: &[u32]) -> Self {
        items.iter().copied().collect()
    }

    /// The shape with `rank` axes of one element each.
    pub(crate) fn ones(rank: usize) -> Self {
        Self::NONE.padded(rank)
    }

    /// The order of `rank` axes that leaves each where it is.
    pub(crate) fn in_order(rank: usize) -> Self {
        (0..rank as u32).collect()
    }

    /// The order of `rank` axes that swaps the last two.
    pub(crate) fn last_two_swapped(rank: usize) -> Self {
        let mut order = Self::in_order(rank);
        order.swap(rank - 2, rank - 1);
        order
    }

    /// An extent past `u32` saturates, and is then refused as no power of two.
    pub(crate) const fn of_extents(extents: &[usize]) -> Self {
        let mut dims = Self { rank: extents.len() as u8, items: [0; MAX_RANK] };
        let mut axis = 0;
        while axis < extents.len() {
            dims.items[axis] =
                if extents[axis] > u32::MAX as usize { u32::MAX } else { extents[axis] as u32 };
            axis += 1;
        }
        dims
    }

    /// The number of elements in this shape.
    pub(crate) const fn elements(&self) -> u64 {
        let mut count = 1u64;
        let mut axis = 0;
        while axis < self.rank as usize {
            count = count.saturating_mul(self.items[axis] as u64);
            axis += 1;
        }
        count
    }

    /// The shape with as many elements along one axis.
    pub(crate) fn flattened(&self) -> Self {
        Self::of_extents(&[self.elements() as usize])
    }

    /// This shape with another extent along `axis`.
    pub(crate) fn with(mut self, axis: usize, extent: u32) -> Self {
        self[axis] = extent;
        self
    }

    /// These extents with ones in front, up to `rank`.
    pub(crate) fn padded(&self, rank: usize) -> Self {
        std::iter::repeat_n(1, rank.saturating_sub(self.len()))
            .chain(self.iter().copied())
            .collect()
    }

    /// The shape that both broadcast to.
    pub(crate) fn common(&self, other: &Self) -> Self {
        let own = self.padded(other.len());
        let other = other.padded(self.len());
        own.iter().zip(other.iter()).map(|(&own, &other)| own.max(other)).collect()
    }

    /// Whether this shape stretches to `to`: from the last axis on, each extent is the same or one.
    pub(crate) fn broadcasts_to(&self, to: &Self) -> bool {
        let mut pairs = self.iter().rev().zip(to.iter().rev());
        self.len() <= to.len() && pairs.all(|(own, to)| own == to || *own == 1)
    }

    /// Whether this list has each axis once.
    pub(crate) fn is_permutation(&self) -> bool {
        (0..self.len() as u32).all(|axis| self.contains(&axis))
    }
}

impl FromIterator<u32> for Dims {
    fn from_iter<I: IntoIterator<Item = u32>>(items: I) -> Self {
        let mut dims = Self::NONE;
        for (place, item) in dims.items.iter_mut().zip(items) {
            *place = item;
            dims.rank += 1;
        }
        dims
    }
}

impl Deref for Dims {
    type Target = [u32];
    fn deref(&self) -> &[u32] {
        &self.items[..self.rank.into()]
    }
}

impl DerefMut for Dims {
    fn deref_mut(&mut self) -> &mut [u32] {
        &mut self.items[..self.rank.into()]
    }
}

/// A tile type that, unlike Tile IR's, knows its signedness.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ty {
    /// What each lane holds: a number, or a pointer to one.
    pub(crate) lane: Lane,
    pub(crate) signed: bool,
    /// The shape, which is empty for a scalar.
    pub(crate) dims: Dims,
}

impl Ty {
    pub(crate) const BOOL: Self = Self::scalar(Elem::I1, false);
    pub(crate) const U8: Self = Self::scalar(Elem::I8, false);
    pub(crate) const U32: Self = Self::scalar(Elem::I32, false);
    pub(crate) const I32: Self = Self::scalar(Elem::I32, true);
    pub(crate) const I64: Self = Self::scalar(Elem::I64, true);
    pub(crate) const USIZE: Self = Self::scalar(Elem::I64, false);
    pub(crate) const F32: Self = Self::scalar(Elem::F32, true);

    pub(crate) const fn scalar(elem: Elem, signed: bool) -> Self {
        Self { lane: Lane::Num(elem), signed, dims: Dims::NONE }
    }

    /// The same lanes in the shape `dims`.
    pub(crate) const fn shaped(self, dims: Dims) -> Self {
        Self { dims, ..self }
    }

    /// Pointers to these elements, in the same shape.
    pub(crate) const fn pointer(self) -> Self {
        Self { lane: Lane::Ptr(self.elem()), ..self }
    }

    /// What these pointers point to, in the same shape.
    pub(crate) const fn pointee(self) -> Self {
        Self { lane: Lane::Num(self.elem()), ..self }
    }

    pub(crate) const fn elem(self) -> Elem {
        self.lane.elem()
    }

    /// The unsigned integer of the same width and shape, or `bool` for `bool`.
    pub(crate) fn unsigned(self) -> Self {
        let elem = match self.elem().bits() {
            1 => Elem::I1,
            2..=8 => Elem::I8,
            9..=16 => Elem::I16,
            17..=32 => Elem::I32,
            _ => Elem::I64,
        };
        Self::scalar(elem, false).shaped(self.dims)
    }

    /// The type as Tile IR has it.
    pub(crate) fn ir(self) -> Type {
        Type::tile(self.lane, &self.dims)
    }

    /// The least and greatest value of an integer type.
    pub(crate) fn int_range(self) -> (i128, i128) {
        numeric::int_range(self.elem(), self.signed)
    }

    /// This integer in every lane, wrapped or rounded to the type.
    pub(crate) fn int(self, value: i128) -> Val {
        if self.elem().is_float() {
            return self.float(value as f64);
        }
        self.bits(numeric::truncate(self.elem(), value as u64))
    }

    /// This float in every lane, rounded to the type.
    pub(crate) fn float(self, value: f64) -> Val {
        let elem = self.elem();
        self.bits(numeric::float_bits(elem, value, default_rounding(elem)))
    }

    /// These bits in every lane.
    pub(crate) const fn bits(self, bits: u64) -> Val {
        Val { handle: Handle::Const(bits), ty: self }
    }

    /// A variable of this type that holds nothing.
    pub(crate) const fn unset(self) -> Val {
        Val { handle: Handle::Unset, ty: self }
    }
}

/// What a kernel's variable holds while the kernel is lowered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Handle {
    /// Nothing: it is not yet assigned, or lies in code that never runs.
    Unset,
    /// These bits in every lane. No op exists for it until one is needed.
    Const(u64),
    /// A run-time value.
    Ssa {
        /// The lowering that made it, so that a handle kept past its kernel is caught.
        trace: u32,
        /// The value.
        value: Value,
    },
    /// Something that exists only while lowering, such as a window on a tensor.
    Object {
        /// The lowering that made it.
        trace: u32,
        /// Its place among that lowering's objects.
        index: u32,
    },
    /// Host state, such as an address or a variant, that all paths must agree on.
    Tag(usize),
    /// As `Tag`, for the address of a `&mut`.
    MutableTag(usize),
}

/// A handle and its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Val {
    pub(crate) handle: Handle,
    pub(crate) ty: Ty,
}

impl Val {
    /// Wraps a handle that has no type.
    pub(crate) const fn opaque(handle: Handle) -> Self {
        Self { handle, ty: Ty::BOOL }
    }

    /// Whether run-time control flow can choose between this and another.
    pub(crate) fn is_data(self) -> bool {
        matches!(self.handle, Handle::Const(_) | Handle::Ssa { .. })
    }

    /// The value of an integer or `bool` constant.
    pub(crate) fn as_int(self) -> Option<i128> {
        match self.handle {
            Handle::Const(bits) if self.ty.elem().is_int() => {
                Some(numeric::int_value(self.ty.elem(), bits, self.ty.signed))
            }
            _ => None,
        }
    }

    /// The same bits, read with another signedness.
    pub(crate) fn with_sign(self, signed: bool) -> Self {
        Self { ty: Ty { signed, ..self.ty }, ..self }
    }
}
