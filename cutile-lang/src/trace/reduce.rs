//! Reductions and scans along one axis.

use super::{Binary, Dims, Handle, Tracer, Ty, Val, convert::carrier};
use crate::LowerErrorKind;
use cutile_ir::{Attrs, Loc, Notes, Opcode, Payload, Predicate, Type, Value};

/// What is done along the axis.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fold {
    Reduce,
    /// A reduction that only picks a lane out, whether that is padding or not.
    Pick,
    Scan,
    ReverseScan,
}

/// A combining function that is being written.
pub(crate) struct OpenFold {
    /// For each operand: what has been combined so far, and the next element. The specification has
    /// them the other way round, but this is the order in which a GPU's scan gives them.
    pub(crate) args: Vec<(Val, Val)>,
    outer: Option<Value>,
    loc: Loc,
}

impl Tracer {
    /// Begins the function that combines two elements of each of `tiles`.
    pub(crate) fn open_fold(&mut self, tiles: &[Val]) -> OpenFold {
        if tiles.iter().any(|tile| tile.ty.elem().bits() == 4) {
            // The closure would take them one at a time, and Tile IR has them only in pairs.
            let (what, remedy) = ("reducing or scanning 4-bit floats", "cast them to `f16` first");
            self.fail(LowerErrorKind::Unsupported { what, remedy });
        }
        self.open();
        let outer = self.combiner.replace(Value(self.function.types.len() as u32));
        let mut element = |tile: &Val| {
            let carried = self.argument(carrier(tile.ty).shaped(Dims::NONE));
            self.unwrap(carried, tile.ty)
        };
        let args = tiles.iter().map(|tile| (element(tile), element(tile))).collect();
        OpenFold { args, outer, loc: self.loc }
    }

    /// Ends that function with its results, and applies it. `inputs` pairs each tile with its
    /// identity. A reduced axis stays, as one.
    pub(crate) fn close_fold(
        &mut self,
        open: OpenFold,
        combined: &[Val],
        fold: Fold,
        axis: usize,
        inputs: &[(Val, Val)],
    ) -> Vec<Val> {
        self.loc = open.loc;
        let combined: Vec<Val> = combined.iter().map(|&val| self.in_carrier(val)).collect();
        let combined = self.values(&combined);
        self.push(self.inst(Opcode::Yield, &combined, Attrs::default()), []);
        let body = self.close();
        self.combiner = open.outer;

        let mut identities = Vec::new();
        for &(_, identity) in inputs {
            let identity = self.in_carrier(identity);
            match identity.handle {
                Handle::Const(bits) => identities.push((identity.ty.elem(), bits)),
                _ => self.fail(LowerErrorKind::NotConstant {
                    what: "the identity of a reduction or scan",
                }),
            }
        }
        let tiles: Vec<Val> = inputs.iter().map(|&(tile, _)| self.in_carrier(tile)).collect();
        let dims = tiles[0].ty.dims;
        let (op, bare, kept) = if matches!(fold, Fold::Reduce | Fold::Pick) {
            let bare =
                (0..dims.len()).filter(|&other| other != axis).map(|other| dims[other]).collect();
            (Opcode::Reduce, bare, dims.with(axis, 1))
        } else {
            (Opcode::Scan, dims, dims)
        };
        let attrs = Attrs {
            axis: axis as u32,
            reverse: fold == Fold::ReverseScan,
            notes: Notes { moves_lanes: fold == Fold::Pick, ..Notes::default() },
            ..Payload::Identities(identities).into()
        };
        let operands = self.values(&tiles);
        let mut inst = self.inst(op, &operands, attrs);
        inst.regions.push(body);
        let results = self.push(inst, tiles.iter().map(|tile| Type::tile(tile.ty.lane, &bare)));
        let result = |(value, &(tile, _)): (Value, &(Val, Val))| {
            let carried = self.reshape(self.wrap(value, carrier(tile.ty).shaped(bare)), kept);
            self.unwrap(carried, tile.ty)
        };
        results.into_iter().zip(inputs).map(result).collect()
    }

    /// Folds with one operator.
    pub(crate) fn fold(&mut self, fold: Fold, kind: Binary, tile: Val, axis: usize) -> Val {
        let identity = identity(kind, tile.ty);
        let open = self.open_fold(&[tile]);
        let (so_far, next) = open.args[0];
        let combined = self.binary(kind, so_far, next);
        self.close_fold(open, &[combined], fold, axis, &[(tile, identity)])[0]
    }

    /// Whether every lane holds, as a scalar.
    pub(crate) fn all_lanes(&mut self, tile: Val) -> Val {
        if tile.ty.dims.is_empty() {
            return tile;
        }
        let line = self.reshape(tile, [tile.ty.dims.elements() as u32].into_iter().collect());
        let all = self.fold(Fold::Reduce, Binary::And, line, 0);
        self.reshape(all, Dims::NONE)
    }

    /// The position of the first least (`Binary::Min`) or greatest element. NaN loses to any number.
    pub(crate) fn arg_extreme(&mut self, kind: Binary, tile: Val, axis: usize) -> Val {
        let positions = self.positions(Ty::I32.shaped(tile.ty.dims), axis);
        let positions = self.broadcast(positions, tile.ty.dims);
        let open = self.open_fold(&[tile, positions]);
        let ((a, b), (at_a, at_b)) = (open.args[0], open.args[1]);
        let mut better =
            self.compare(if kind == Binary::Min { Predicate::Lt } else { Predicate::Gt }, a, b);
        let mut tied = self.compare(Predicate::Eq, a, b);
        if tile.ty.elem().is_float() {
            let (a_nan, b_nan) =
                (self.compare(Predicate::Ne, a, a), self.compare(Predicate::Ne, b, b));
            let a_number = self.not(a_nan);
            better = self.select(b_nan, a_number, better);
            tied = self.select(b_nan, a_nan, tied);
        }
        let earlier = self.compare(Predicate::Lt, at_a, at_b);
        let keep = self.select(tied, earlier, better);
        let combined = [self.select(keep, a, b), self.select(keep, at_a, at_b)];
        let inputs = [(tile, identity(kind, tile.ty)), (positions, Ty::I32.int(i32::MAX.into()))];
        self.close_fold(open, &combined, Fold::Reduce, axis, &inputs)[1]
    }
}

/// The value that changes nothing under `kind`. For a float's minimum and maximum that is NaN.
fn identity(kind: Binary, ty: Ty) -> Val {
    match kind {
        Binary::Min | Binary::Max if ty.elem().is_float() => ty.float(f64::NAN),
        Binary::Min => ty.int(ty.int_range().1),
        Binary::Max => ty.int(ty.int_range().0),
        Binary::Mul => ty.int(1),
        Binary::And => ty.int(-1),
        _ => ty.int(0),
    }
}
