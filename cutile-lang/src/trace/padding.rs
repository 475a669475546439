//! What an operation that counts or reorders lanes must know of their padding.
//!
//! Which lanes are padding depends on the launch, so the ops here only carry notes, on which
//! `passes/padding/moves.rs` in `cutile-ir` acts. A *line* is the lanes that differ only along one
//! axis. For a line of 4 lanes, loaded from a tensor of 3 elements:
//!
//! ```text
//! present      1 1 1 0
//! count        3
//! is_full      0
//! ```

use super::{Binary, Handle, Reduction, Tracer, Ty, Val};
use cutile_ir::{Attrs, Notes, Opcode, Predicate};

/// The padding of one tile along one axis. Where a launch has none, each of these is a constant.
#[derive(Clone, Copy)]
pub(crate) struct Presence {
    axis: usize,
    /// Holds in every lane, and has the tile's padding.
    model: Val,
    /// Holds in the lanes that are not padding.
    pub(crate) present: Val,
    /// How many of those each line has, as an `i32`.
    pub(crate) count: Val,
    /// Whether that is all of the line.
    pub(crate) is_full: Val,
}

impl Tracer {
    /// A tile of `true` that has the padding of `tile`.
    fn model_of(&mut self, tile: Val) -> Val {
        let bits = self.unsigned_bits(tile);
        self.compare(Predicate::Eq, bits, bits)
    }

    /// Finds the padding that nobody asked for along `axis` of `tile`.
    pub(crate) fn presence(&mut self, tile: Val, axis: usize) -> Presence {
        let dims = tile.ty.dims;
        let all = Ty::BOOL.shaped(dims).int(1);
        if matches!(tile.handle, Handle::Const(_)) {
            let count = Ty::I32.shaped(dims.with(axis, 1)).int(dims[axis].into());
            let is_full = Ty::BOOL.shaped(count.ty.dims).int(1);
            return Presence { axis, model: all, present: all, count, is_full };
        }
        let model = self.model_of(tile);
        let notes = Notes { finds_padding: Some(axis as u32), ..Notes::default() };
        let present = self.op(Opcode::AndI, &[model, all], notes.into(), all.ty);
        let ones = self.cast(present, Ty::I32);
        let count = self.reduce_with(Reduction::Reduce, Binary::Add, ones, axis);
        let is_full = self.compare_to(Predicate::Eq, count, dims[axis].into());
        Presence { axis, model, present, count, is_full }
    }

    /// `moved`, whose lines are the first lanes of the tile's lines after their padding has been
    /// moved to the end. Its own padding holds `fill`.
    pub(crate) fn with_padding_last(&mut self, of: Presence, moved: Val, fill: Val) -> Val {
        let dims = moved.ty.dims;
        let model = if dims == of.model.ty.dims {
            of.model
        } else {
            let mut operands = vec![Ty::I32.int(0); 1 + dims.len()];
            operands[0] = self.model_with_padding_last(of);
            self.op(Opcode::Extract, &operands, Attrs::default(), Ty::BOOL.shaped(dims))
        };
        let positions = self.positions(Ty::I32.shaped(dims), of.axis);
        let is_counted = self.compare(Predicate::Lt, positions, of.count);
        let is_data = self.binary(Binary::Or, of.is_full, is_counted);
        let kept = self.binary(Binary::And, is_data, model);
        self.place_padding(kept, of.axis, moved, fill)
    }

    /// A tile of `true` whose lines have as much data as the tile's, and have it first.
    fn model_with_padding_last(&mut self, of: Presence) -> Val {
        let all = of.model.ty.int(1);
        self.with_padding_last(of, all, all)
    }

    /// `picked`, whose lines hold only data of the tile's lines, wherever those have any.
    pub(crate) fn with_padded_lines(&mut self, of: Presence, picked: Val) -> Val {
        let model = self.model_with_padding_last(of);
        let has_data = self.reduce_with(Reduction::Reduce, Binary::Or, model, of.axis);
        self.place_padding(has_data, of.axis, picked, picked)
    }

    fn place_padding(&mut self, kept: Val, axis: usize, moved: Val, fill: Val) -> Val {
        let notes = Notes { places_padding: Some(axis as u32), ..Notes::default() };
        self.forced_select(kept, moved, fill, notes)
    }

    /// `val`, which is also padding where `other` is.
    pub(crate) fn with_padding_of(&mut self, other: Val, val: Val) -> Val {
        let model = self.model_of(other);
        self.forced_select(model, val, val, Notes::default())
    }

    /// A `select` that is emitted even if its sides are the same.
    fn forced_select(&mut self, condition: Val, then: Val, otherwise: Val, notes: Notes) -> Val {
        if condition.as_int() == Some(1) {
            return then;
        }
        let operands = self.align([condition, then, otherwise]);
        self.op(Opcode::Select, &operands, notes.into(), operands[1].ty)
    }
}
