//! Ops that move lanes without changing them.
//!
//! Tile IR never broadcasts by itself, and its `broadcast` keeps the rank. So an operand is first
//! given leading axes of one. A constant has the same bits in every lane, and takes any shape without
//! an op. For `a` of 4x8 and `b` of 8:
//!
//! ```text
//!                  row = reshape b : 1x8
//! a + b     =>     rows = broadcast row : 4x8
//!                  addf a, rows
//! ```

use super::{Dims, Handle, Tracer, Ty, Val};
use crate::error::LowerErrorKind;
use cutile_ir::{Attrs, Opcode, Payload, Shape};

impl Tracer {
    /// Refuses a change of shape unless it is `valid`. `rule` says what would make it so.
    pub(crate) fn require_shape(
        &mut self,
        valid: bool,
        operation: &'static str,
        from: Dims,
        to: Dims,
        rule: &'static str,
    ) {
        self.check_shape(from);
        self.check_shape(to);
        if !valid {
            self.fail(LowerErrorKind::Shape {
                operation,
                from: from.to_vec(),
                to: to.to_vec(),
                rule,
            });
        }
    }

    /// An op that moves the lanes of `a` into the shape `dims`.
    fn rearrange(&mut self, op: Opcode, a: Val, attrs: Attrs, dims: Dims) -> Val {
        let ty = a.ty.shaped(dims);
        if matches!(a.handle, Handle::Const(_)) {
            Val { ty, ..a }
        } else {
            self.op(op, &[a], attrs, ty)
        }
    }

    /// The same lanes, in row-major order, in the shape `dims`.
    pub(crate) fn reshape(&mut self, a: Val, dims: Dims) -> Val {
        if a.ty.dims == dims {
            return a;
        }
        let is_same_size = a.ty.dims.elements() == dims.elements();
        let rule = "the number of elements must stay the same";
        self.require_shape(is_same_size, "reshape", a.ty.dims, dims, rule);
        self.rearrange(Opcode::Reshape, a, Attrs::default(), dims)
    }

    /// Stretches to a shape that `a`'s broadcasts to.
    pub(crate) fn broadcast(&mut self, a: Val, dims: Dims) -> Val {
        let a = self.reshape(a, a.ty.dims.padded(dims.len()));
        if a.ty.dims == dims {
            a
        } else {
            self.rearrange(Opcode::Broadcast, a, Attrs::default(), dims)
        }
    }

    /// Result axis `i` is axis `order[i]` of `a`.
    pub(crate) fn permute(&mut self, a: Val, order: Dims) -> Val {
        if order.is_sorted() {
            return a;
        }
        let dims = order.iter().map(|&axis| a.ty.dims[axis as usize]).collect();
        let attrs = Payload::Permutation(Shape::from_slice(&order)).into();
        self.rearrange(Opcode::Permute, a, attrs, dims)
    }

    /// The order of axes that the constants in `axes` give. If they give none, that is a mistake, and
    /// the axes stay in order.
    pub(crate) fn axis_order(&mut self, axes: &[Val]) -> Dims {
        let rank = axes.len();
        let order: Dims = axes
            .iter()
            .filter_map(|&axis| self.constant_in(axis, "an axis", 0..rank as i128))
            .collect();
        if order.len() == rank && order.is_permutation() {
            return order;
        }
        self.fail(LowerErrorKind::OutOfRange {
            what: "the order of axes",
            value: format!("{:?}", &*order),
            expected: "a list that has each axis once".to_owned(),
        });
        Dims::in_order(rank)
    }

    /// Each lane's position along `axis`, in a tile of `ty`'s rank whose other axes are one.
    pub(crate) fn positions(&mut self, ty: Ty, axis: usize) -> Val {
        let extent = ty.dims[axis];
        let line =
            self.op(Opcode::Iota, &[], Attrs::default(), Ty::I32.shaped(Dims::of(&[extent])));
        let line = self.cast(line, ty);
        self.reshape(line, Dims::ones(ty.dims.len()).with(axis, extent))
    }
}
