//! Ops that move lanes without changing them.

use super::{Dims, Handle, Tracer, Ty, Val};
use crate::LowerErrorKind;
use cutile_ir::{Attrs, Opcode, Payload, Shape};

impl Tracer {
    /// Refuses a change of shape unless `valid`.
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

    fn rearrange(&mut self, op: Opcode, a: Val, attrs: Attrs, dims: Dims) -> Val {
        let ty = a.ty.shaped(dims);
        if matches!(a.handle, Handle::Const(_)) {
            Val { ty, ..a }
        } else {
            self.op(op, &[a], attrs, ty)
        }
    }

    pub(crate) fn reshape(&mut self, a: Val, dims: Dims) -> Val {
        if a.ty.dims == dims {
            return a;
        }
        let same = a.ty.dims.elements() == dims.elements();
        self.require_shape(
            same,
            "reshape",
            a.ty.dims,
            dims,
            "the number of elements must stay the same",
        );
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

    /// The order of axes that the constants in `axes` give, or else the order as it is.
    pub(crate) fn axis_order(&mut self, axes: &[Val]) -> Dims {
        let rank = axes.len();
        let order: Dims = axes
            .iter()
            .filter_map(|&axis| self.constant_in(axis, "an axis", 0..rank as i128))
            .collect();
        if order.len() == rank && order.is_permutation() {
            return order;
        }
        let (value, expected) =
            (format!("{:?}", &*order), "a list that has each axis once".to_owned());
        self.fail(LowerErrorKind::OutOfRange { what: "the order of axes", value, expected });
        (0..rank as u32).collect()
    }

    /// Each lane's position along `axis`, in a tile of `ty`'s rank whose other axes are one.
    pub(crate) fn positions(&mut self, ty: Ty, axis: usize) -> Val {
        let extent = ty.dims[axis];
        let line = self.op(
            Opcode::Iota,
            &[],
            Attrs::default(),
            Ty::I32.shaped([extent].into_iter().collect()),
        );
        let line = self.cast(line, ty);
        self.reshape(line, Dims::NONE.padded(ty.dims.len()).with(axis, extent))
    }
}
