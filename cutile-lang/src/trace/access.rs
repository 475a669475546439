//! Whole-tile loads and stores, and the checks on their indices.
//!
//! Tile IR reaches a tile through a *view*, which cuts a tensor into tiles of one shape. An index
//! past the last tile is undefined behaviour there, so a safe access checks it first. For a tensor `x`
//! of `n` elements:
//!
//! ```text
//!                                         count = (n + 63) / 64
//! x.tiles::<S![64]>().load([i])    =>     assert i < count
//!                                         view = make_partition_view x, tiles of 64
//!                                         load_view view, i
//! ```

use super::{Binary, Dims, Grant, Place, Tracer, Ty, Val, Window};
use cutile_ir::{
    Attrs, Inst, Opcode, Padding, Predicate, Shape, Type, Value, Values, ViewKind, ViewType,
};
use std::sync::Arc;

impl Tracer {
    /// How many tiles of shape `tile` there are along `axis`. A partial one counts.
    pub(crate) fn tile_count(&mut self, window: &Window, tile: Dims, axis: usize) -> Val {
        self.check_shape(tile);
        let step = i128::from(window.step_along(tile, axis).max(1));
        // Extents are below 2^62, so this cannot wrap.
        let rounded_up = self.by(Binary::Add, self.extent(window, axis), step - 1);
        self.by(Binary::Div, rounded_up, step)
    }

    /// Stops the kernel unless `index` is below `count`. The message calls the index `what`.
    pub(super) fn check_index(
        &mut self,
        window: &Window,
        what: &str,
        axis: usize,
        index: Val,
        count: Val,
    ) {
        let inside = self.compare(Predicate::Lt, index, count);
        let name = self.tensor(window).name;
        self.check(inside, &format!("{what} out of bounds along axis {axis} of `{name}`"));
    }

    /// Stops the kernel unless the window has a tile number `index` along `axis`.
    pub(crate) fn check_tile_index(
        &mut self,
        window: &Window,
        tile: Dims,
        axis: usize,
        index: Val,
    ) {
        let count = self.tile_count(window, tile, axis);
        self.check_index(window, "tile index", axis, index, count);
    }

    /// Stops the kernel unless part of the tile lies inside the tensor.
    pub(crate) fn check_place(&mut self, place: &Place) {
        for (axis, &index) in place.index.iter().enumerate() {
            self.check_tile_index(&place.window, place.tile, axis, index);
        }
    }

    /// The tile of an output that this block owns, after making sure of its [`Grant`].
    pub(crate) fn owned_place(&mut self, window: Window, tile: Dims) -> Place {
        match window.grant {
            Grant::Grid => {}
            Grant::Band(axis) => self.check_tile_index(&window, tile, axis, window.index[axis]),
            // Outside its loop the counter is out of scope, and asking for it is a mistake.
            Grant::Dealt(counter) => _ = self.value(counter),
        }
        Place { index: window.index.clone(), window, tile }
    }

    /// Which lanes of the tile lie inside the tensor.
    pub(crate) fn lanes_inside(&mut self, place: &Place) -> Val {
        let Place { window, tile, index } = place;
        let mut inside = Ty::BOOL.shaped(*tile).int(1);
        for (axis, &index) in index.iter().enumerate() {
            let start = self.by(Binary::Mul, index, window.step_along(*tile, axis).into());
            let remaining = self.binary(Binary::Sub, self.extent(window, axis), start);
            // Held to the tile's extent it fits 32 bits, so the lanes can be compared in those.
            let filled = self.by(Binary::Min, remaining, tile[axis].into());
            let positions = self.positions(Ty::I32.shaped(*tile), axis);
            let filled = self.cast(filled, Ty::I32);
            let inside_along_axis = self.compare(Predicate::Lt, positions, filled);
            inside = self.binary(Binary::And, inside, inside_along_axis);
        }
        inside
    }

    /// The operands of an access to `place`: a new view, then the indices. `None` for a tensor of
    /// rank 0, which is reached by its pointer.
    fn view_operands(&mut self, place: &Place, padding: Option<Padding>) -> Option<Values> {
        let kind = match place.window.step {
            Some(step) => ViewKind::Strided(Shape::from_slice(&step)),
            None => ViewKind::Partition,
        };
        self.operands_through(kind, place, padding)
    }

    /// As [`view_operands`](Self::view_operands), for a view of any kind.
    pub(crate) fn operands_through(
        &mut self,
        kind: ViewKind,
        place: &Place,
        padding: Option<Padding>,
    ) -> Option<Values> {
        let Place { window, tile, index } = place;
        self.check_shape(*tile);
        let whole = self.slice(window).view?;
        let info = &mut self.memory.tensors[window.tensor];

        // A launch compares the tensor's extents with the greatest tile that it is accessed by.
        for (&axis, &extent) in window.axes.iter().zip(tile.iter()) {
            let greatest = &mut info.tile[axis as usize];
            *greatest = extent.max(*greatest);
        }

        // Each access gets its own view: before 13.3, a view must be made in the block that uses it.
        let Type::Tensor(tensor) = self.function.ty(whole).clone() else { return None };
        let op = match kind {
            ViewKind::Partition => Opcode::MakePartition,
            ViewKind::Strided(_) => Opcode::MakeStrided,
            ViewKind::GatherScatter(_) => Opcode::MakeGatherScatter,
        };
        let tile = Shape::from_slice(tile);
        // The tensor's view lacks the axes that `select` has dropped.
        let among_the_rest = |axis| window.axes.iter().filter(|&other| other < axis).count() as u32;
        let axes = window.axes.iter().map(among_the_rest).collect();
        let view = Type::View(Arc::new(ViewType { kind, tile, tensor, axes, padding }));
        let mut operands = self.push(self.inst(op, &[whole], Attrs::default()), [view]);
        operands.extend(self.values(index));
        Some(operands)
    }

    /// Appends an access that gives a tile of `ty` and a token, and returns the tile.
    pub(crate) fn read(&mut self, inst: Inst, ty: Ty) -> Val {
        let value = self.push(inst, [ty.ir(), Type::Token])[0];
        if self.halted() { ty.unset() } else { self.wrap(value, ty) }
    }

    fn base_pointer(&mut self, window: &Window) -> Value {
        self.value(self.slice(window).base)
    }

    /// Loads a tile that [`check_place`](Self::check_place), or the grid, has shown to exist.
    pub(crate) fn load(&mut self, place: Place) -> Val {
        let ty = self.element_ty(&place.window).shaped(place.tile);
        let (op, operands) = match self.view_operands(&place, place.window.padding) {
            Some(operands) => (Opcode::LoadView, operands),
            None => (Opcode::LoadPtr, Values::from_slice(&[self.base_pointer(&place.window)])),
        };
        self.read(self.inst(op, &operands, place.window.load_attrs()), ty)
    }

    /// Stores to a tile that [`check_place`](Self::check_place), or the grid, has shown to exist.
    pub(crate) fn store(&mut self, place: &Place, tile: Val) {
        self.note_store(&place.window, tile);
        let tile = self.value(tile);
        let (op, operands) = match self.view_operands(place, None) {
            Some(operands) => (Opcode::StoreView, [tile].into_iter().chain(operands).collect()),
            None => {
                (Opcode::StorePtr, Values::from_slice(&[self.base_pointer(&place.window), tile]))
            }
        };
        self.push(self.inst(op, &operands, place.window.attrs()), [Type::Token]);
    }

    /// Atomically combines `tile` into one that [`check_place`](Self::check_place) has shown to exist.
    pub(crate) fn update_tile(&mut self, place: &Place, tile: Val, attrs: Attrs) {
        let mut operands = self.view_operands(place, None).unwrap_or_default();
        operands.push(self.value(tile));
        self.push(self.inst(Opcode::AtomicView, &operands, attrs), [Type::Token]);
    }
}
