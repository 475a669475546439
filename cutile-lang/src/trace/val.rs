//! Values without their Rust types. The typed API is a thin layer over these, so that each
//! operation is compiled once and not once for each element type and shape.

use crate::Element;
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
    pub(crate) const NONE: Self = Self::of_extents(&[]);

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

    pub(crate) fn elements(&self) -> u64 {
        self.iter().fold(1, |count: u64, &extent| count.saturating_mul(extent.into()))
    }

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
        let (a, b) = (self.padded(other.len()), other.padded(self.len()));
        a.iter().zip(b.iter()).map(|(&a, &b)| a.max(b)).collect()
    }

    pub(crate) fn is_permutation(&self) -> bool {
        (0..self.len() as u32).all(|axis| self.contains(&axis))
    }
}

impl FromIterator<u32> for Dims {
    fn from_iter<I: IntoIterator<Item = u32>>(items: I) -> Self {
        let mut dims = Self::NONE;
        for (slot, item) in dims.items.iter_mut().zip(items) {
            *slot = item;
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
    pub(crate) lane: Lane,
    pub(crate) signed: bool,
    pub(crate) dims: Dims,
}

impl Ty {
    pub(crate) const BOOL: Self = Self::of::<bool>();
    pub(crate) const I32: Self = Self::of::<i32>();
    pub(crate) const I64: Self = Self::of::<i64>();
    pub(crate) const USIZE: Self = Self::of::<usize>();
    pub(crate) const F32: Self = Self::of::<f32>();

    pub(crate) const fn of<T: Element>() -> Self {
        Self { lane: Lane::Num(T::ELEM), signed: T::SIGNED, dims: Dims::NONE }
    }

    pub(crate) const fn shaped(self, dims: Dims) -> Self {
        Self { dims, ..self }
    }

    pub(crate) const fn pointer(self) -> Self {
        Self { lane: Lane::Ptr(self.elem()), ..self }
    }

    pub(crate) const fn pointee(self) -> Self {
        Self { lane: Lane::Num(self.elem()), ..self }
    }

    pub(crate) const fn elem(self) -> Elem {
        self.lane.elem()
    }

    /// The unsigned integer of the same width and shape, or `bool` for `bool`.
    pub(crate) fn unsigned(self) -> Self {
        match self.elem().bits() {
            1 => Self::BOOL,
            2..=8 => Self::of::<u8>(),
            9..=16 => Self::of::<u16>(),
            17..=32 => Self::of::<u32>(),
            _ => Self::of::<u64>(),
        }
        .shaped(self.dims)
    }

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
        self.bits(numeric::float_bits(elem, value, crate::small_float::default_rounding(elem)))
    }

    pub(crate) const fn bits(self, bits: u64) -> Val {
        Val { handle: Handle::Const(bits), ty: self }
    }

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
    /// Something that exists only while lowering, such as a view.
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
