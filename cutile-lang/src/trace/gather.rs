//! Lane-by-lane access through tiles of pointers.
//!
//! Each lane names an element by its position along each axis. The positions times the strides give
//! its address, and a mask keeps the lanes that lie outside the tensor from touching memory. For a
//! tensor `x` of `n` elements, and a tile `i` of `usize`:
//!
//! ```text
//!                                        inside = cmpi i < n
//! x.gather_or([i], true, zero)    =>     pointers = offset x.base, i * stride
//!                                        load_ptr pointers, mask inside, otherwise zero
//! ```

use super::{Binary, Dims, Tracer, Ty, Val, Window};
use cutile_ir::{Attrs, Inst, Opcode, Payload, Predicate, Type};

impl Tracer {
    /// `pointers` moved by `distance` elements, of any integer type.
    pub(crate) fn offset(&mut self, pointers: Val, distance: Val) -> Val {
        // The op reads its distance as signed, so an unsigned one is widened first.
        let distance = if distance.ty.signed { distance } else { self.cast(distance, Ty::I64) };
        self.map(Opcode::Offset, [pointers, distance], Attrs::default())
    }

    /// Whether the tensor has the positions `index` along `axis`.
    pub(crate) fn is_inside(&mut self, window: &Window, axis: usize, index: Val) -> Val {
        // A negative index becomes a huge one.
        let index = self.cast(index, Ty::USIZE);
        self.compare(Predicate::Lt, index, self.extent(window, axis))
    }

    /// The message of a failed check of positions.
    pub(crate) fn out_of_bounds(&self, window: &Window, axis: usize, remedy: &str) -> String {
        let name = self.tensor(window).name;
        format!("index out of bounds along axis {axis} of `{name}`: {remedy}")
    }

    /// Loads a tile of `dims`, and stops the kernel if the tensor lacks an element that `index` names.
    pub(crate) fn gather(&mut self, window: &Window, index: &[Val], dims: Dims) -> Val {
        let inside_by_axis: Vec<Val> =
            (0..index.len()).map(|axis| self.is_inside(window, axis, index[axis])).collect();
        for (axis, &inside) in inside_by_axis.iter().enumerate() {
            let message =
                self.out_of_bounds(window, axis, "`gather_or` gives a value for such lanes");
            self.check_masked_load(inside, &message);
        }

        // Lanes of padding pass the checks, so the load still needs its mask.
        let all_lanes = Ty::BOOL.shaped(dims).int(1);
        let (pointers, mask) = self.addresses(window, index, all_lanes);
        let mut found = self.load_lanes_or_zero(pointers, mask, window.attrs());
        for inside in inside_by_axis {
            found = self.checked_by(inside, found, found);
        }
        found
    }

    /// The pointers to the elements that `index` names, and `mask` without the lanes that name none.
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
            let along_axis = self.binary(Binary::Mul, index, self.stride(window, axis));
            distance = self.binary(Binary::Add, distance, along_axis);
        }
        let distance = self.broadcast(distance, mask.ty.dims);
        let pointers = self.offset(self.slice(window).base, distance);
        (pointers, mask)
    }

    /// An access to the lanes of `mask`, not yet appended. The first operand is the pointers, and the
    /// others are broadcast to its shape.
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
        let broadcast = |t: &mut Self, val| {
            let val = t.broadcast(val, dims);
            t.value(val)
        };
        let operands: Vec<_> = operands.iter().map(|&val| broadcast(self, val)).collect();
        let needs_mask = mask.as_int() != Some(1);
        let mask = needs_mask.then(|| broadcast(self, mask));
        Inst { mask, ..self.inst(op, &operands, attrs) }
    }

    /// Loads the lanes of `mask`, and gives `otherwise` in the rest.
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
    pub(crate) fn load_lanes_or_zero(&mut self, pointers: Val, mask: Val, attrs: Attrs) -> Val {
        self.load_lanes(pointers, mask, pointers.ty.pointee().bits(0), attrs)
    }

    /// Stores the lanes of `mask`.
    pub(crate) fn store_lanes(&mut self, pointers: Val, tile: Val, mask: Val, attrs: Attrs) {
        let inst = self.masked(Opcode::StorePtr, &[pointers, tile], mask, attrs);
        self.push(inst, [Type::Token]);
    }

    /// Loads one element, and stops the kernel if the tensor has none at `index`.
    pub(crate) fn load_element(&mut self, window: &Window, index: &[Val]) -> Val {
        for (axis, &index) in index.iter().enumerate() {
            self.check_index(window, "index", axis, index, self.extent(window, axis));
        }
        self.load_element_unchecked(window, index)
    }

    /// Loads an element that the tensor is known to have.
    pub(crate) fn load_element_unchecked(&mut self, window: &Window, index: &[Val]) -> Val {
        // A scalar is never padding, so it needs no mask.
        let unmasked = Ty::BOOL.int(1);
        let (pointer, _) = self.addresses(window, index, unmasked);
        self.load_lanes(pointer, unmasked, self.element_ty(window).unset(), window.attrs())
    }
}
