//! Making tiles, and changing their shapes.

use super::parts::{extract, insert};
use crate::{
    Axis, Broadcast, Element, LowerErrorKind, Number, Scalar, Shape, Single, Tile, Transpose,
    Value,
    control::admit_method,
    trace::{Binary, Dims, Tracer, Ty, Val},
    value::{apply, vals},
};
use cutile_ir::{Attrs, Elem, Opcode};

impl<T: Element, S: Shape> Tile<T, S> {
    /// Zero, or `false`, in every lane.
    pub fn zeros() -> Self {
        Self::default()
    }

    /// `value` in every lane.
    #[track_caller]
    pub fn splat(value: Scalar<T>) -> Self {
        apply(|t| t.broadcast(value.val(), S::DIMS))
    }

    /// The extent of each axis, as constants.
    pub fn shape(self) -> S::Array<Scalar<usize>> {
        S::array(|axis| Scalar::constant(S::DIMS[axis] as usize))
    }

    /// The only element of a tile whose every axis is `1`, such as one that has been reduced along each.
    #[track_caller]
    pub fn item(self) -> Scalar<T>
    where
        S: Single,
    {
        apply(|t| t.reshape(self.val(), Dims::NONE))
    }

    /// The element at `index`. The kernel stops if there is none.
    #[track_caller]
    pub fn at(self, index: S::Array<Scalar<usize>>) -> Scalar<T> {
        apply(|t| {
            let lane = extract(t, self.val(), Dims::ones(S::DIMS.len()), &vals(index));
            t.reshape(lane, Dims::NONE)
        })
    }

    /// Repeats the lanes along new leading axes, and along axes of `1`.
    #[track_caller]
    pub fn broadcast<To: Shape + Broadcast<S, Output = To>>(self) -> Tile<T, To> {
        apply(|t| t.broadcast(self.val(), To::DIMS))
    }

    /// The same elements, in row-major order, in another shape of the same size.
    #[track_caller]
    pub fn reshape<To: Shape>(self) -> Tile<T, To> {
        apply(|t| t.reshape(self.val(), To::DIMS))
    }

    /// Swaps the last two axes.
    #[track_caller]
    pub fn transpose(self) -> Tile<T, <S as Transpose>::Output>
    where
        S: Transpose,
    {
        apply(|t| t.permute(self.val(), Dims::last_two_swapped(S::DIMS.len())))
    }

    /// Reorders the axes: axis `i` of the result is axis `axes[i]` of this. `axes` are constants.
    #[track_caller]
    pub fn permute<To: Shape>(self, axes: S::Array<Scalar<usize>>) -> Tile<T, To> {
        apply(|t| {
            let order = t.axis_order(&vals(axes));
            let result = t.permute(self.val(), order);
            let rule = "each axis keeps its extent as it moves";
            t.require_shape(result.ty.dims == To::DIMS, "permute", S::DIMS, To::DIMS, rule);
            result
        })
    }

    /// This tile, then `other`, along axis `A`. `To` is this shape with that axis doubled.
    #[track_caller]
    pub fn concat<const A: usize, To: Shape>(self, other: Self) -> Tile<T, To>
    where
        S: Axis<A>,
    {
        apply(|t| {
            let doubled = S::DIMS.with(A, S::DIMS[A].saturating_mul(2));
            let rule = "the joined axis doubles and the others stay";
            t.require_shape(doubled == To::DIMS, "concatenate", S::DIMS, To::DIMS, rule);
            let attrs = Attrs { axis: A as u32, ..Attrs::default() };
            t.op(Opcode::Cat, &[self.val(), other.val()], attrs, Tile::<T, To>::TY)
        })
    }

    /// Cuts this into parts of shape `Part`, and gives part number `index`. The index counts parts, not
    /// elements: of a tile of shape `S![8]`, `extract::<S![4]>([1])` is the second half.
    #[track_caller]
    pub fn extract<Part: Shape>(self, index: S::Array<Scalar<usize>>) -> Tile<T, Part> {
        apply(|t| extract(t, self.val(), Part::DIMS, &vals(index)))
    }

    /// This tile with part number `index` replaced by `part`.
    #[track_caller]
    #[must_use = "a tile is immutable: this gives a new one"]
    pub fn insert<Part: Shape>(self, index: S::Array<Scalar<usize>>, part: Tile<T, Part>) -> Self {
        apply(|t| insert(t, self.val(), part.val(), &vals(index)))
    }

    /// The bytes of the elements in row-major order, with the first of two 4-bit floats in the low half.
    #[track_caller]
    pub fn pack<To: Shape>(self) -> Tile<u8, To> {
        apply(|t| repack(t, Opcode::Pack, self.val(), Tile::<u8, To>::TY))
    }
}

impl<S: Shape> Tile<u8, S> {
    /// The elements whose bytes these are: the reverse of [`pack`](Self::pack).
    #[track_caller]
    pub fn unpack<U: Element, To: Shape>(self) -> Tile<U, To> {
        apply(|t| repack(t, Opcode::Unpack, self.val(), Tile::<U, To>::TY))
    }

    /// The two unsigned 4-bit integers of each byte, from 0 to 15, the low half first. `To` has
    /// twice the lanes.
    #[track_caller]
    pub fn unpack_u4<To: Shape>(&self) -> Tile<u8, To> {
        admit_method("unpack_u4");
        apply(|t| unpack_nibbles(t, self.val(), Tile::<u8, To>::TY))
    }

    /// As [`unpack_u4`](Self::unpack_u4), for integers in two's complement, from -8 to 7.
    #[track_caller]
    pub fn unpack_i4<To: Shape>(&self) -> Tile<i8, To> {
        admit_method("unpack_i4");
        apply(|t| unpack_nibbles(t, self.val(), Tile::<i8, To>::TY))
    }
}

impl<T: Number, S: Shape> Tile<T, S> {
    /// 0, 1, 2, … in row-major order. `S![N, 1]` gives row numbers, and `S![1, N]` column numbers.
    #[track_caller]
    pub fn iota() -> Self {
        apply(|t| {
            t.check_shape(S::DIMS);
            let line = t.positions(Self::TY.shaped(S::DIMS.flattened()), 0);
            t.reshape(line, S::DIMS)
        })
    }
}

/// The bits of `from` as a tile of type `to`, by `pack` or `unpack`. Those take tiles of one axis.
pub(crate) fn repack(t: &mut Tracer, op: Opcode, from: Val, to: Ty) -> Val {
    let size = |ty: Ty| ty.dims.elements().saturating_mul(ty.elem().bits().into());
    let rule = "the number of bits must stay the same";
    t.require_shape(size(from.ty) == size(to), op.info().name, from.ty.dims, to.dims, rule);
    if [from.ty, to].iter().any(|ty| ty.elem() == Elem::I1) {
        t.fail(LowerErrorKind::Unsupported {
            what: "packing `bool`s",
            remedy: "cast them to `u8`, which is how tensors hold them",
        });
    }

    // To Tile IR a `tf32` has 19 bits, so it is packed as the integer that has its 32.
    let packable = |ty: Ty| if ty.elem() == Elem::TF32 { Ty::I32 } else { ty };
    let line = t.reshape(from, from.ty.dims.flattened());
    let mut line = t.bitcast(line, packable(from.ty));
    if from.ty.elem().bits() != to.elem().bits() {
        line = t.op(op, &[line], Attrs::default(), packable(to).shaped(to.dims.flattened()));
    }
    let line = t.bitcast(line, to);
    t.reshape(line, to.dims)
}

/// Each half of each byte, as a byte of the type `to`. The byte `0xBA` becomes the `u16` `0x0B0A`,
/// whose own bytes are those two.
pub(crate) fn unpack_nibbles(t: &mut Tracer, bytes: Val, to: Ty) -> Val {
    let fits = bytes.ty.dims.elements().saturating_mul(2) == to.dims.elements();
    t.require_shape(fits, "unpack", bytes.ty.dims, to.dims, "each byte holds two 4-bit integers");
    let wide = t.cast(bytes, Ty::of::<u16>());
    let raised = t.by(Binary::Shl, wide, 4);
    let both = t.binary(Binary::Or, wide, raised);
    let spread = t.by(Binary::And, both, 0x0F0F);
    let nibbles = repack(t, Opcode::Pack, spread, to);
    if !to.signed {
        return nibbles;
    }
    let at_top = t.by(Binary::Shl, nibbles, 4);
    t.by(Binary::Shr, at_top, 4)
}
