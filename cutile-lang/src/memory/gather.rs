//! Lane-by-lane access through tiles of pointers.

use super::{Window, padding::Origin};
use crate::trace::{Binary, Tracer, Ty, Val};
use cutile_ir::{Attrs, Inst, Opcode, Payload, Predicate, Type};

impl Tracer {
    /// `pointers` moved by `distance` elements, of any integer type.
    pub(super) fn offset(&mut self, pointers: Val, distance: Val) -> Val {
        let distance = if distance.ty.signed { distance } else { self.cast(distance, Ty::I64) };
        self.map(Opcode::Offset, [pointers, distance], Attrs::default())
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
            // A negative index becomes a huge one, and is masked with those past the end.
            let index = self.cast(index, Ty::USIZE);
            let inside = self.compare(Predicate::Lt, index, self.extent(window, axis));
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
        let tile = self.read(inst, pointers.ty.pointee());
        self.memory.padding.follow_load(mask, otherwise, tile);
        tile
    }

    /// As [`load_lanes`](Self::load_lanes), where the user gave nothing for the other lanes: they
    /// are padded with zeros.
    pub(super) fn load_padded_lanes(&mut self, pointers: Val, mask: Val, attrs: Attrs) -> Val {
        let zero = pointers.ty.pointee().bits(0);
        let tile = self.load_lanes(pointers, mask, zero, attrs);
        self.memory.padding.begin(tile, Origin::Mask(mask));
        tile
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
