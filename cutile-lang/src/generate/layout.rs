//! Steps that move lanes, and so change which thread holds which.

use super::{
    Generator,
    control::Index,
    lanewise,
    values::{ANY, Bounded, MAX_ELEMENTS, MAX_EXTENT},
};
use crate::{
    f4e2m1,
    ops::{parts, rearrange},
    trace::{Binary, Dims, Ty, Val},
};
use cutile_ir::{Attrs, Elem, Opcode};

impl Generator<'_> {
    /// The shape of a part of `whole`, and the number of one such part.
    fn part_of(&mut self, whole: Dims) -> (Dims, Vec<Val>) {
        let single = self.one_in(8);
        let constant = !self.one_in(4);
        let mut part = whole;
        let mut index = Vec::new();
        for extent in part.iter_mut() {
            let halvings = self.weighted(&[(3, 0), (3, 1), (1, 2), (1, 8)]);
            let count = if single { *extent } else { (1 << halvings).min(*extent) };
            *extent /= count;
            index.push(match count {
                1 => Index::ZERO.val,
                _ if constant => Ty::USIZE.int(self.random.u32(..count).into()),
                _ => self.index(count).val,
            });
        }
        (part, index)
    }
}

pub(super) fn reshape(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    let shape = g.shape_of(tile.dims().elements());
    tile.moved(g.t.reshape(tile.val, shape))
}

pub(super) fn permute(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    if tile.dims().len() < 2 {
        return shuffle(g, tile);
    }
    let mut order = Dims::in_order(tile.dims().len());
    while order.is_sorted() {
        g.random.shuffle(&mut order);
    }
    tile.moved(g.t.permute(tile.val, order))
}

/// Reshapes, permutes and reshapes back, as interleaving does.
pub(super) fn shuffle(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    let rank = g.random.usize(2..=4);
    let shape = g.shape_of_rank(tile.dims().elements(), rank);
    let split = tile.moved(g.t.reshape(tile.val, shape));
    let permuted = permute(g, split);
    tile.moved(g.t.reshape(permuted.val, tile.dims()))
}

/// Stretches an axis of one, or a new one. Half the time that is no longer plain in the result.
pub(super) fn broadcast(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    let room = (MAX_ELEMENTS / 2 / tile.dims().elements()).min(MAX_EXTENT.into());
    let mut shape = tile.dims().to_vec();
    let thin =
        g.random.choice((0..shape.len()).filter(|&axis| shape[axis] == 1).collect::<Vec<_>>());
    if room < 2 || (thin.is_none() && shape.len() == 4) {
        return extract(g, tile);
    }
    let axis = thin.unwrap_or_else(|| {
        let axis = g.random.usize(..=shape.len());
        shape.insert(axis, 1);
        axis
    });
    let thin = g.t.reshape(tile.val, Dims::of(&shape));
    shape[axis] = 1 << g.random.u32(1..=room.ilog2());
    let stretched = tile.moved(g.t.broadcast(thin, Dims::of(&shape)));
    if g.one_in(2) { stretched } else { lanewise::choice(g, stretched) }
}

pub(super) fn extract(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    let (part, index) = g.part_of(tile.dims());
    tile.moved(parts::extract(g.t, tile.val, part, &index))
}

pub(super) fn insert(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    let (shape, index) = g.part_of(tile.dims());
    let part = g.operand(tile.ty().shaped(shape), ANY);
    Bounded {
        val: parts::insert(g.t, tile.val, part.val, &index),
        bound: tile.bound.max(part.bound),
    }
}

pub(super) fn concat(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    let axis = g.random.usize(..tile.dims().len());
    if 2 * tile.dims().elements() > MAX_ELEMENTS {
        return extract(g, tile);
    }
    let other = g.operand(tile.ty(), ANY);
    let mut halves = [tile.val, other.val];
    g.random.shuffle(&mut halves);
    let joined = tile.ty().shaped(tile.dims().with(axis, 2 * tile.dims()[axis]));
    let attrs = Attrs { axis: axis as u32, ..Attrs::default() };
    Bounded { val: g.t.op(Opcode::Cat, &halves, attrs, joined), bound: tile.bound.max(other.bound) }
}

/// `pack`, and perhaps `unpack` as integers of another width or as 4-bit floats.
pub(super) fn repack(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    let tile = g.as_number(tile, |_| true);
    let bits = tile.dims().elements() * u64::from(tile.ty().elem().bits());
    if bits / 8 > MAX_ELEMENTS {
        return extract(g, tile);
    }
    let plain = g.with_plain_bits(tile.val);
    let bytes = g.repacked(Opcode::Pack, plain, Ty::U8);
    let to = g.number_type(Elem::is_int);
    if g.one_in(10) {
        let small = g.repacked(Opcode::Unpack, bytes, Ty::of::<f4e2m1>());
        let wide = g.t.cast(small, Ty::F32);
        let negated = g.t.by(Binary::Mul, wide, -1);
        let negated = g.t.cast(negated, small.ty);
        let negated = g.with_plain_bits(negated);
        Bounded::any(g.repacked(Opcode::Pack, negated, Ty::U8))
    } else if g.one_in(3) || bits < to.elem().bits().into() {
        Bounded::any(bytes)
    } else {
        Bounded::any(g.repacked(Opcode::Unpack, bytes, to))
    }
}

/// `unpack_u4` or `unpack_i4`.
pub(super) fn nibbles(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    let tile = g.at_most(tile, MAX_ELEMENTS / 2);
    let bytes = g.convert(tile, Ty::U8).val;
    let shape = g.shape_of(2 * tile.dims().elements());
    let to = g.pick(&[Ty::U8, Ty::of::<i8>()]).shaped(shape);
    Bounded { val: rearrange::unpack_nibbles(g.t, bytes, to), bound: 15 }
}

impl Generator<'_> {
    /// The bits of `from` as elements of type `to`, in any shape.
    fn repacked(&mut self, op: Opcode, from: Val, to: Ty) -> Val {
        let bits = from.ty.dims.elements() * u64::from(from.ty.elem().bits());
        let shape = self.shape_of(bits / u64::from(to.elem().bits()));
        rearrange::repack(self.t, op, from, to.shaped(shape))
    }
}
