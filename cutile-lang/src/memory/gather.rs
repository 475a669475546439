//! Lane-by-lane access through tiles of pointers.

use super::Window;
use crate::trace::{Binary, Dims, Tracer, Ty, Val};
use cutile_ir::{Attrs, Inst, Opcode, Payload, Predicate, Type};

impl Tracer {
    /// `pointers` moved by `distance` elements, of any integer type.
    pub(super) fn offset(&mut self, pointers: Val, distance: Val) -> Val {
        let distance = if distance.ty.signed { distance } else { self.cast(distance, Ty::I64) };
        self.map(Opcode::Offset, [pointers, distance], Attrs::default())
    }

    /// Whether the tensor has the positions `index` along `axis`.
    pub(super) fn is_inside(&mut self, window: &Window, axis: usize, index: Val) -> Val {
        // A negative index becomes a huge one.
        let index = self.cast(index, Ty::USIZE);
        self.compare(Predicate::Lt, index, self.extent(window, axis))
    }

    /// Stops the kernel unless each lane of `inside` holds or is padding.
    pub(super) fn check_positions(
        &mut self,
        window: &Window,
        axis: usize,
        inside: Val,
        remedy: &str,
    ) {
        let name = self.memory.tensors[window.tensor].name;
        let message = format!("index out of bounds along axis {axis} of `{name}`: {remedy}");
        self.check_data(inside, &message);
    }

    /// Loads a tile of `dims`, and stops the kernel if the tensor lacks an element that `index` names.
    pub(super) fn gather(&mut self, window: &Window, index: &[Val], dims: Dims) -> Val {
        let inside: Vec<Val> =
            (0..index.len()).map(|axis| self.is_inside(window, axis, index[axis])).collect();
        for (axis, &inside) in inside.iter().enumerate() {
            self.check_positions(window, axis, inside, "`gather_or` gives a value for such lanes");
        }
        let (pointers, mask) = self.addresses(window, index, Ty::BOOL.shaped(dims).int(1));
        let found = self.load_lanes_or_zero(pointers, mask, window.attrs());
        inside.into_iter().fold(found, |found, inside| self.checked_by(inside, found, found))
    }

    /// The addresses of the elements that `index` names, and which of them the tensor has.
    pub(crate) fn addresses(
        &mut self,
        window: &Window,
        index: &[Val],
        mut mask: Val,
    ) -> (Val, Val) {
        let mut distance = Ty::USIZE.int(0);
        for (axis, &index) in index.iter().enumerate() {
            let index = self.cast(index, Ty::USIZE);
            let inside = self.is_inside(window, axis, index);
            mask = self.binary(Binary::And, mask, inside);
            let stride = self.memory.tensors[window.tensor].strides[window.axes[axis] as usize];
            let along = self.binary(Binary::Mul, index, stride);
            distance = self.binary(Binary::Add, distance, along);
        }
        let distance = self.broadcast(distance, mask.ty.dims);
        (self.offset(self.memory.tensors[window.tensor].base, distance), mask)
    }

    /// An access to the lanes of `mask`. The first operand is the pointers, which give the shape.
    pub(crate) fn masked(
        &mut self,
        op: Opcode,
        operands: &[Val],
        mask: Val,
        mut attrs: Attrs,
    ) -> Inst {
        // Only a view can go through the tensor memory accelerator.
        if let Payload::Hints(hints) = &mut attrs.payload {
            hints.iter_mut().for_each(|hints| hints.allow_tma = None);
        }
        let dims = operands[0].ty.dims;
        let stretch = |t: &mut Self, val| {
            let val = t.broadcast(val, dims);
            t.value(val)
        };
        let operands: Vec<_> = operands.iter().map(|&val| stretch(self, val)).collect();
        let mask = (mask.as_int() != Some(1)).then(|| stretch(self, mask));
        Inst { mask, ..self.inst(op, &operands, attrs) }
    }

    pub(crate) fn load_lanes(
        &mut self,
        pointers: Val,
        mask: Val,
        otherwise: Val,
        attrs: Attrs,
    ) -> Val {
        let mut inst = self.masked(Opcode::LoadPtr, &[pointers], mask, attrs);
        if inst.mask.is_some() {
            let otherwise = self.broadcast(otherwise, pointers.ty.dims);
            inst.padding = Some(self.value(otherwise));
        }
        self.read(inst, pointers.ty.pointee())
    }

    /// As [`load_lanes`](Self::load_lanes), with zeros in the other lanes.
    pub(super) fn load_lanes_or_zero(&mut self, pointers: Val, mask: Val, attrs: Attrs) -> Val {
        self.load_lanes(pointers, mask, pointers.ty.pointee().bits(0), attrs)
    }

    pub(crate) fn store_lanes(&mut self, pointers: Val, tile: Val, mask: Val, attrs: Attrs) {
        let inst = self.masked(Opcode::StorePtr, &[pointers, tile], mask, attrs);
        self.push(inst, [Type::Token]);
    }

    /// Loads one element, and stops the kernel if the tensor has none at `index`.
    pub(crate) fn load_element(&mut self, window: &Window, index: &[Val]) -> Val {
        for (axis, &index) in index.iter().enumerate() {
            self.check_index(window, "index", axis, index, self.extent(window, axis));
        }
        let all = Ty::BOOL.int(1);
        let (pointer, _) = self.addresses(window, index, all);
        self.load_lanes(pointer, all, self.element_ty(window).unset(), window.attrs())
    }
}
