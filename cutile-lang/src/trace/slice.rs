//! Windows on a part of a tensor, whose bounds may be known only at run time.
//!
//! The part becomes a tensor of its own, with its own edges. So a tile that hangs over its end is
//! padded or clipped there, and nothing beyond it is touched:
//!
//! ```text
//!                               assert a <= b, b <= n
//! x.narrow(0, a..b)      =>     base = offset x.base, a * stride
//!                               make_tensor_view base, b - a, stride
//! ```

use super::{Binary, Tracer, Ty, Val, Window};
use cutile_ir::{Attrs, Opcode, Predicate, TensorType, Type, Value};
use std::sync::Arc;

/// Where the elements of a tensor, or of a part of one, lie. Its strides are the tensor's.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Slice {
    /// The pointer to its first element.
    pub(crate) base: Val,
    /// By the tensor's own axes, those that `select` has dropped included.
    pub(crate) extents: Vec<Val>,
    /// Its `tensor_view`, which has the axes that are left. One with no axes has none.
    pub(crate) view: Option<Value>,
}

impl Tracer {
    /// Emits a `tensor_view` if there is at least one axis. Its type knows no extent or stride.
    pub(crate) fn tensor_view(
        &mut self,
        base: Val,
        extents: &[Val],
        strides: &[Val],
    ) -> Option<Value> {
        let rank = extents.len();
        if rank == 0 {
            return None;
        }
        let operands = self.values(&[&[base], extents, strides].concat());
        let ty =
            TensorType { elem: base.ty.elem(), shape: vec![None; rank], strides: vec![None; rank] };
        let inst = self.inst(Opcode::MakeTensor, &operands, Attrs::default());
        let view = self.push(inst, [Type::Tensor(Arc::new(ty))])[0];
        (!self.halted()).then_some(view)
    }

    /// Cuts `window` down to the elements `start..end` along `axis`, which may be integers of any type.
    /// It stops the kernel with `message` unless the window has them all. Returns that range, as `usize`s.
    pub(crate) fn narrow(
        &mut self,
        window: &mut Window,
        axis: usize,
        [start, end]: [Val; 2],
        message: &str,
    ) -> [Val; 2] {
        // A negative bound becomes a huge one.
        let [start, end] = [start, end].map(|bound| self.cast(bound, Ty::USIZE));
        let extent = self.extent(window, axis);
        for (low, high) in [(start, end), (end, extent)] {
            let is_in_order = self.compare(Predicate::Le, low, high);
            self.check(is_in_order, message);
        }
        self.narrow_within(window, axis, [start, end])
    }

    /// As [`narrow`](Self::narrow), for `usize`s that are known to be a range of the window.
    pub(crate) fn narrow_within(
        &mut self,
        window: &mut Window,
        axis: usize,
        bounds: [Val; 2],
    ) -> [Val; 2] {
        let extent = self.extent(window, axis);
        let [start, end] = bounds.map(|bound| self.known_within(bound, extent));
        let length = self.binary(Binary::Sub, end.with_sign(true), start.with_sign(true));
        let length = self.by(Binary::Max, length, 0).with_sign(false);
        let mut slice = self.slice_from(window, axis, start);
        slice.extents[window.axes[axis] as usize] = length;
        self.look_at(window, slice);
        [start, end]
    }

    /// Drops `axis` from `window`, keeping the elements at `index` along it. It stops the kernel if there
    /// are none.
    pub(crate) fn select_along(&mut self, window: &mut Window, axis: usize, index: Val) {
        let index = self.cast(index, Ty::USIZE);
        self.check_index(window, "index", axis, index, self.extent(window, axis));
        let slice = self.slice_from(window, axis, index);
        let kept = window.axes.iter().enumerate().filter(|&(position, _)| position != axis);
        window.axes = kept.map(|(_, &kept)| kept).collect();
        self.look_at(window, slice);
    }

    /// `bound`, which is known to be in `0..=extent`. This changes no value, but tells the
    /// analyses its range, so that they can compute with it in 32 bits.
    fn known_within(&mut self, bound: Val, extent: Val) -> Val {
        if bound.as_int().is_some() {
            return bound;
        }
        let at_most = self.binary(Binary::Min, bound.with_sign(true), extent.with_sign(true));
        self.by(Binary::Max, at_most, 0).with_sign(false)
    }

    /// The window's slice, with its first element moved to `start` along `axis`.
    fn slice_from(&mut self, window: &Window, axis: usize, start: Val) -> Slice {
        let slice = self.slice(window).clone();
        let distance = self.binary(Binary::Mul, start, self.stride(window, axis));
        Slice { base: self.offset(slice.base, distance), ..slice }
    }

    /// Makes `slice`, with a new view, what `window` looks at.
    fn look_at(&mut self, window: &mut Window, slice: Slice) {
        let mut axes = window.axes;
        axes.sort_unstable();
        let of_each =
            |numbers: &[Val]| Vec::from_iter(axes.iter().map(|&axis| numbers[axis as usize]));
        let strides = of_each(&self.tensor(window).strides);
        let view = self.tensor_view(slice.base, &of_each(&slice.extents), &strides);
        window.part = Some(Slice { view, ..slice });
    }
}
