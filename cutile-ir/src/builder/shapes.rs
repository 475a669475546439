//! Ops that number lanes, or move them without changing them.

use super::{Builder, Signedness};
use crate::{Attrs, Elem, Opcode, Payload, Shape, Type, Value};

impl Builder<'_> {
    /// `0, 1, 2, ...`, as a tile of one axis.
    pub fn iota(&mut self, elem: Elem, extent: u32) -> Value {
        self.op(Opcode::Iota, &[], Attrs::default(), Type::tile(elem, &[extent]))
    }

    /// A tile of `shape` in which each lane holds its own position along `axis`.
    pub fn positions(&mut self, elem: Elem, shape: &[u32], axis: usize) -> Value {
        let extent = shape.get(axis).copied().unwrap_or(0);
        let line: Shape = (0..shape.len()).map(|at| if at == axis { extent } else { 1 }).collect();
        let counted = self.iota(Elem::I32, extent);
        let mut positions = self.convert(counted, elem, Signedness::Signed);
        if line.len() > 1 {
            positions = self.reshape(positions, &line);
        }
        self.spread(positions, shape)
    }

    /// An op whose result has the lanes of its first operand, in `shape`.
    fn rearrange(&mut self, op: Opcode, operands: &[Value], attrs: Attrs, shape: &[u32]) -> Value {
        self.op(op, operands, attrs, Type::tile(self.lane(operands[0]), shape))
    }

    /// The same lanes, in row-major order, in another shape.
    pub fn reshape(&mut self, tile: Value, shape: &[u32]) -> Value {
        self.rearrange(Opcode::Reshape, &[tile], Attrs::default(), shape)
    }

    /// Repeats the lanes along each axis of extent 1. The rank stays.
    pub fn broadcast(&mut self, tile: Value, shape: &[u32]) -> Value {
        self.rearrange(Opcode::Broadcast, &[tile], Attrs::default(), shape)
    }

    /// As [`broadcast`](Self::broadcast), but it first adds the leading axes that a scalar or a tile
    /// lacks, and builds no op that would change nothing.
    pub fn spread(&mut self, mut tile: Value, shape: &[u32]) -> Value {
        let mut own = self.shape(tile);
        if own.len() < shape.len() {
            own.insert_many(0, std::iter::repeat_n(1, shape.len() - own.len()));
            tile = self.reshape(tile, &own);
        }
        if own[..] == *shape { tile } else { self.broadcast(tile, shape) }
    }

    /// Reorders the axes: axis `i` of the result is axis `axes[i]` of `tile`.
    pub fn permute(&mut self, tile: Value, axes: &[u32]) -> Value {
        let from = self.shape(tile);
        let to: Shape = axes.iter().filter_map(|&axis| from.get(axis as usize).copied()).collect();
        self.rearrange(Opcode::Permute, &[tile], Payload::Permutation(axes.into()).into(), &to)
    }

    /// `first`, then `second`, along `axis`. The two have one type.
    pub fn cat(&mut self, first: Value, second: Value, axis: usize) -> Value {
        let mut shape = self.shape(first);
        if let Some(extent) = shape.get_mut(axis) {
            *extent = extent.saturating_mul(2);
        }
        let attrs = Attrs { axis: axis as u32, ..Attrs::default() };
        self.rearrange(Opcode::Cat, &[first, second], attrs, &shape)
    }

    /// Cuts `whole` into parts of shape `part`, and gives one. `index` has an `i32` for each axis,
    /// which counts parts.
    pub fn extract(&mut self, whole: Value, part: &[u32], index: &[Value]) -> Value {
        self.rearrange(Opcode::Extract, &[&[whole], index].concat(), Attrs::default(), part)
    }

    /// `whole` with `part` in the place from which [`extract`](Self::extract) would take it.
    pub fn insert(&mut self, whole: Value, part: Value, index: &[Value]) -> Value {
        let operands = [&[part, whole], index].concat();
        self.op(Opcode::Insert, &operands, Attrs::default(), self.ty(whole).clone())
    }
}
