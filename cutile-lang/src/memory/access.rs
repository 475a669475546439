//! Whole-tile loads and stores through views, and the checks on their indices.

use super::{Place, Window};
use crate::trace::{Binary, Dims, Tracer, Ty, Val};
use cutile_ir::{
    AccessHints, Attrs, Inst, Notes, Opcode, Padding, Payload, Predicate, Shape, Type, Value,
    Values, ViewKind, ViewType,
};
use std::sync::Arc;

impl Window {
    /// The attributes of a plain access through this window.
    pub(crate) fn attrs(&self) -> Attrs {
        let hinted = self.hints != AccessHints::default();
        let payload = if hinted { Payload::Hints(vec![self.hints]) } else { Payload::None };
        let notes = Notes { space: Some(self.space), ..Notes::default() };
        Attrs { notes, payload, ..Attrs::default() }
    }

    /// The attributes of a load of a tile.
    pub(super) fn load_attrs(&self) -> Attrs {
        let mut attrs = self.attrs();
        attrs.notes.unasked_padding = !self.is_padding_meant;
        attrs
    }
}

impl Tracer {
    pub(super) fn element_ty(&self, window: &Window) -> Ty {
        self.memory.tensors[window.tensor].base.ty.pointee()
    }

    pub(super) fn extent(&self, window: &Window, axis: usize) -> Val {
        self.memory.tensors[window.tensor].extents[window.axes[axis] as usize]
    }

    /// How many tiles of shape `tile` there are along `axis`.
    pub(crate) fn tile_count(&mut self, window: &Window, tile: Dims, axis: usize) -> Val {
        self.check_shape(tile);
        let step = i128::from(window.step.unwrap_or(tile)[axis].max(1));
        // Extents are below 2^62, so this cannot wrap.
        let raised = self.by(Binary::Add, self.extent(window, axis), step - 1);
        self.by(Binary::Div, raised, step)
    }

    /// Stops the kernel unless `index` is below `count`.
    pub(super) fn check_index(
        &mut self,
        window: &Window,
        what: &str,
        axis: usize,
        index: Val,
        count: Val,
    ) {
        let inside = self.compare(Predicate::Lt, index, count);
        let name = self.memory.tensors[window.tensor].name;
        self.check(inside, &format!("{what} out of bounds along axis {axis} of `{name}`"));
    }

    /// Stops the kernel unless part of the tile lies inside the tensor.
    pub(crate) fn check_place(&mut self, place: &Place) {
        for (axis, &index) in place.index.iter().enumerate() {
            let count = self.tile_count(&place.window, place.tile, axis);
            self.check_index(&place.window, "tile index", axis, index, count);
        }
    }

    /// Which lanes of the tile lie inside the tensor.
    pub(crate) fn lanes_inside(&mut self, place: &Place) -> Val {
        let Place { window, tile, index } = place;
        let mut inside = Ty::BOOL.shaped(*tile).int(1);
        for (axis, &index) in index.iter().enumerate() {
            let start = self.by(Binary::Mul, index, window.step.unwrap_or(*tile)[axis].into());
            let left = self.binary(Binary::Sub, self.extent(window, axis), start);
            let left = self.by(Binary::Min, left, tile[axis].into());
            let (positions, left) =
                (self.positions(Ty::I32.shaped(*tile), axis), self.cast(left, Ty::I32));
            let along = self.compare(Predicate::Lt, positions, left);
            inside = self.binary(Binary::And, inside, along);
        }
        inside
    }

    /// The view, then the indices. `None` for a tensor of rank 0, which is reached by its pointer.
    pub(crate) fn view_operands(
        &mut self,
        place: &Place,
        padding: Option<Padding>,
    ) -> Option<Values> {
        let view = match place.window.step {
            Some(step) => (Opcode::MakeStrided, ViewKind::Strided(Shape::from_slice(&step))),
            None => (Opcode::MakePartition, ViewKind::Partition),
        };
        self.operands_through(view, place, padding)
    }

    /// As [`view_operands`](Self::view_operands), for a view of any kind and the op that makes it.
    pub(super) fn operands_through(
        &mut self,
        (op, kind): (Opcode, ViewKind),
        place: &Place,
        padding: Option<Padding>,
    ) -> Option<Values> {
        let Place { window, tile, index } = place;
        self.check_shape(*tile);
        let info = &mut self.memory.tensors[window.tensor];
        let whole = info.view?;
        for (&axis, &extent) in window.axes.iter().zip(tile.iter()) {
            info.tile[axis as usize] = info.tile[axis as usize].max(extent);
        }
        let Type::Tensor(tensor) = self.function.ty(whole).clone() else { return None };
        let (tile, axes) = (Shape::from_slice(tile), Shape::from_slice(&window.axes));
        // Each access gets its own view: before 13.3, a view must be made in the block that uses it.
        let view = Type::View(Arc::new(ViewType { kind, tile, tensor, axes, padding }));
        let mut operands = self.push(self.inst(op, &[whole], Attrs::default()), [view]);
        operands.extend(self.values(index));
        Some(operands)
    }

    /// Appends an access that gives a tile of `ty` and a token.
    pub(crate) fn read(&mut self, inst: Inst, ty: Ty) -> Val {
        let value = self.push(inst, [ty.ir(), Type::Token])[0];
        if self.halted() { ty.unset() } else { self.wrap(value, ty) }
    }

    pub(super) fn base(&mut self, window: &Window) -> Value {
        self.value(self.memory.tensors[window.tensor].base)
    }

    /// Loads a tile that [`check_place`](Self::check_place), or the grid, has shown to exist.
    pub(crate) fn load(&mut self, place: Place) -> Val {
        let ty = self.element_ty(&place.window).shaped(place.tile);
        let (op, operands) = match self.view_operands(&place, place.window.padding) {
            Some(operands) => (Opcode::LoadView, operands),
            None => (Opcode::LoadPtr, Values::from_slice(&[self.base(&place.window)])),
        };
        self.read(self.inst(op, &operands, place.window.load_attrs()), ty)
    }

    /// Stores to a tile that [`check_place`](Self::check_place), or the grid, has shown to exist.
    pub(crate) fn store(&mut self, place: &Place, tile: Val) {
        let tile = self.value(tile);
        let (op, operands) = match self.view_operands(place, None) {
            Some(operands) => (Opcode::StoreView, [tile].into_iter().chain(operands).collect()),
            None => (Opcode::StorePtr, Values::from_slice(&[self.base(&place.window), tile])),
        };
        self.push(self.inst(op, &operands, place.window.attrs()), [Type::Token]);
    }
}
