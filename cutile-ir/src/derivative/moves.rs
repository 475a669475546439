//! The rules of the ops that move lanes. Each lane's adjoint goes back to where that lane came from,
//! and a lane that went nowhere is not live:
//!
//! ```text
//! y = extract x[1]        a b | c d   =>   c d         d_x = d_y | d_y, live in the second half
//! y = broadcast x         a           =>   a a a a     d_x = the sum of d_y
//! ```

use super::{adjoint::Adjoint, folds, sweep::Sweep};
use crate::{
    Builder, Elem, Inst, Opcode, Payload, Predicate, Shape, Signedness::Signed, Slice, Type, Value,
};

impl Sweep<'_> {
    pub(super) fn moved(&mut self, inst: &Inst, dy: Adjoint) {
        if let Some(slice) = inst.as_slice() {
            return self.slice(inst.op, slice, dy);
        }
        let source = inst.operands[0];
        let shape = self.b.shape(source);
        match (inst.op, &inst.attrs.payload) {
            (Opcode::Select, _) => self.select(inst, dy),
            (Opcode::Cat, _) => self.concatenation(inst, dy),
            (Opcode::Broadcast, _) => {
                let stretched = self.b.shape(inst.result());
                let axes = (0..shape.len()).rev().filter(|&axis| shape[axis] != stretched[axis]);
                let sum = axes.fold(dy, |dy, axis| folds::sum(&mut self.b, dy, axis));
                let dx = sum.moved(|tile| self.b.reshape(tile, &shape));
                self.add(source, dx);
            }
            (Opcode::Permute, Payload::Permutation(order)) => {
                let mut inverse: Shape = order.clone();
                (0..).zip(order).for_each(|(to, &from)| inverse[from as usize] = to);
                let dx = dy.moved(|tile| self.b.permute(tile, &inverse));
                self.add(source, dx);
            }
            _ => {
                let dx = dy.moved(|tile| self.b.reshape(tile, &shape));
                self.add(source, dx);
            }
        }
    }

    fn select(&mut self, inst: &Inst, dy: Adjoint) {
        let &[condition, then, otherwise] = &inst.operands[..] else { return };
        // Such a `select` is there only for its notes.
        if then == otherwise {
            return self.add(then, dy);
        }
        let condition = self.read(condition);
        let d_then = dy.within(&mut self.b, condition);
        let d_otherwise = dy.outside(&mut self.b, condition);
        self.add(then, d_then);
        self.add(otherwise, d_otherwise);
    }

    fn concatenation(&mut self, inst: &Inst, dy: Adjoint) {
        let shape = self.b.shape(inst.operands[0]);
        for (number, &half) in (0..).zip(&inst.operands) {
            let index = Vec::from_iter((0..shape.len()).map(|axis| {
                let along = if axis == inst.attrs.axis as usize { number } else { 0 };
                self.b.number(along, Type::scalar(Elem::I32))
            }));
            let d_half = dy.moved(|tile| self.b.extract(tile, &shape, &index));
            self.add(half, d_half);
        }
    }

    /// An `extract` or an `insert`. Neither rule uses `insert`, which older compilers lack.
    fn slice(&mut self, op: Opcode, slice: Slice<'_>, dy: Adjoint) {
        let whole = self.b.shape(slice.whole);
        let part = self.b.shape(slice.part);
        let index = Vec::from_iter(slice.index.iter().map(|&number| self.current(number)));
        let b = &mut self.b;
        let in_part = lanes_of_part(b, &whole, &part, &index);
        if op == Opcode::Extract {
            let d_whole = dy.moved(|tile| repeated(b, tile, &whole)).within(b, in_part);
            return self.add(slice.whole, d_whole);
        }
        let d_part = dy.moved(|tile| b.extract(tile, &part, &index));
        let d_whole = dy.outside(b, in_part);
        self.add(slice.part, d_part);
        self.add(slice.whole, d_whole);
    }
}

/// A mask of the shape `whole` that holds in its part number `index`.
fn lanes_of_part(b: &mut Builder<'_>, whole: &[u32], part: &[u32], index: &[Value]) -> Value {
    let mut mask = b.number(1, Type::tile(Elem::I1, whole));
    for axis in (0..whole.len()).filter(|&axis| whole[axis] != part[axis]) {
        let positions = b.positions(Elem::I32, whole, axis);
        let shift = b.number_like(part[axis].ilog2().into(), positions);
        let numbers = b.shr(positions, shift, Signed);
        let wanted = b.spread(index[axis], whole);
        let along = b.compare(Predicate::Eq, numbers, wanted, Signed);
        mask = b.and(mask, along);
    }
    mask
}

/// A tile of the shape `whole`, each of whose parts is `tile`.
fn repeated(b: &mut Builder<'_>, mut tile: Value, whole: &[u32]) -> Value {
    for axis in 0..whole.len() {
        let mut shape = b.shape(tile);
        let copies = whole[axis] / shape[axis];
        if copies > 1 {
            let outer = shape[..axis].iter().product();
            let inner = shape[axis..].iter().product();
            let single = b.reshape(tile, &[outer, 1, inner]);
            let many = b.broadcast(single, &[outer, copies, inner]);
            shape[axis] = whole[axis];
            tile = b.reshape(many, &shape);
        }
    }
    tile
}
