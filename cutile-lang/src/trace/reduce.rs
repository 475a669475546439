//! Reductions and scans along one axis.
//!
//! The op holds its *combiner*, the function of two elements, as a region. That is traced like any
//! other block, between [`open_combiner`](Tracer::open_combiner) and
//! [`close_combiner`](Tracer::close_combiner). Tile IR drops a reduced axis, where we keep it with an
//! extent of 1 so that the result broadcasts back. For a tile `x` of 4x8:
//!
//! ```text
//!                          r = reduce x, axis 1, identity 0 (so_far, next) {
//!                              s = addf so_far, next
//! x.sum::<1>()     =>          yield s
//!                          } : 4
//!                          reshape r : 4x1
//! ```

use super::{Binary, Dims, Handle, Tracer, Ty, Val, convert::carrier};
use crate::error::LowerErrorKind;
use cutile_ir::{Attrs, Block, Effect, Elem, Loc, Notes, Opcode, Payload, Predicate, Type, Value};

/// What is done along the axis.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reduction {
    /// All the elements become one.
    Reduce,
    /// A reduction that only picks a lane out, whether that is padding or not.
    Pick,
    /// Each element is combined with all before it.
    Scan,
    /// Each element is combined with all after it.
    ReverseScan,
}

/// A combiner that is being written.
pub(crate) struct OpenCombiner {
    /// For each operand: what has been combined so far, and the next element. The specification has
    /// them the other way round, but this is the order in which a GPU's scan gives them.
    pub(crate) args: Vec<(Val, Val)>,
    /// The start of the combiner around this one, if there is one.
    outer_start: Option<Value>,
    loc: Loc,
}

impl Tracer {
    /// Begins the function that combines two elements of each of `tiles`.
    pub(crate) fn open_combiner(&mut self, tiles: &[Val]) -> OpenCombiner {
        if tiles.iter().any(|tile| tile.ty.elem().bits() == 4) {
            // The closure would take them one at a time, and Tile IR has them only in pairs.
            self.fail(LowerErrorKind::Unsupported {
                what: "reducing or scanning 4-bit floats",
                remedy: "cast them to `f16` first",
            });
        }
        self.open();
        let next_value = Value(self.function.types.len() as u32);
        let outer_start = self.combiner_start.replace(next_value);
        let mut element_of = |tile: &Val| {
            let carried = self.argument(carrier(tile.ty).shaped(Dims::NONE));
            self.out_of_carrier(carried, tile.ty)
        };
        let args = tiles.iter().map(|tile| (element_of(tile), element_of(tile))).collect();
        OpenCombiner { args, outer_start, loc: self.loc }
    }

    /// Refuses an op that a combiner may not hold.
    pub(super) fn check_in_combiner(&mut self, op: Opcode) {
        let is_plain =
            matches!(op.info().effect, Effect::Pure | Effect::Partial | Effect::Terminator);
        if !is_plain && op != Opcode::If {
            self.fail(LowerErrorKind::Unsupported {
                what: "a loop, `return`, memory access, print or run-time check in the closure of a reduction or scan",
                remedy: "keep it to arithmetic and `if`; integer division and `clamp` are checked, unless by constants",
            });
        }
    }

    /// Ends a combiner whose results are `combined`, and applies it along `axis`. `inputs` pairs each
    /// tile with its identity. Returns a result for each.
    pub(crate) fn close_combiner(
        &mut self,
        open: OpenCombiner,
        combined: &[Val],
        reduction: Reduction,
        axis: usize,
        inputs: &[(Val, Val)],
    ) -> Vec<Val> {
        let body = self.finish_combiner(open, combined);
        let identities = self.identities(inputs);
        let tiles: Vec<Val> = inputs.iter().map(|&(tile, _)| self.in_carrier(tile)).collect();

        let dims = tiles[0].ty.dims;
        let (op, ir_dims, result_dims) = match reduction {
            Reduction::Reduce | Reduction::Pick => {
                let other_axes = (0..dims.len()).filter(|&other| other != axis);
                (Opcode::Reduce, other_axes.map(|other| dims[other]).collect(), dims.with(axis, 1))
            }
            Reduction::Scan | Reduction::ReverseScan => (Opcode::Scan, dims, dims),
        };
        let attrs = Attrs {
            axis: axis as u32,
            reverse: reduction == Reduction::ReverseScan,
            notes: Notes { moves_lanes: reduction == Reduction::Pick, ..Notes::default() },
            ..Payload::Identities(identities).into()
        };
        let operands = self.values(&tiles);
        let mut inst = self.inst(op, &operands, attrs);
        inst.regions.push(body);
        let results = self.push(inst, tiles.iter().map(|tile| Type::tile(tile.ty.lane, &ir_dims)));

        // Each result gets its reduced axis and its element type back.
        let restore = |(value, &(tile, _)): (Value, &(Val, Val))| {
            let result = self.wrap(value, carrier(tile.ty).shaped(ir_dims));
            let carried = self.reshape(result, result_dims);
            self.out_of_carrier(carried, tile.ty)
        };
        results.into_iter().zip(inputs).map(restore).collect()
    }

    /// Yields `combined`, and closes the combiner's block.
    fn finish_combiner(&mut self, open: OpenCombiner, combined: &[Val]) -> Block {
        self.loc = open.loc;
        let carried: Vec<Val> = combined.iter().map(|&val| self.in_carrier(val)).collect();
        let operands = self.values(&carried);
        self.push(self.inst(Opcode::Yield, &operands, Attrs::default()), []);
        self.combiner_start = open.outer_start;
        self.close()
    }

    /// The identities of `inputs` as the op's attribute holds them. They must be constants.
    fn identities(&mut self, inputs: &[(Val, Val)]) -> Vec<(Elem, u64)> {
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
        identities
    }

    /// A reduction or scan whose combiner is one operator.
    pub(crate) fn reduce_with(
        &mut self,
        reduction: Reduction,
        kind: Binary,
        tile: Val,
        axis: usize,
    ) -> Val {
        let identity = identity(kind, tile.ty);
        let open = self.open_combiner(&[tile]);
        let (so_far, next) = open.args[0];
        let combined = self.binary(kind, so_far, next);
        self.close_combiner(open, &[combined], reduction, axis, &[(tile, identity)])[0]
    }

    /// Whether every lane holds, as a scalar.
    pub(crate) fn all_lanes(&mut self, tile: Val) -> Val {
        if tile.ty.dims.is_empty() {
            return tile;
        }
        let line = self.reshape(tile, tile.ty.dims.flattened());
        let all = self.reduce_with(Reduction::Reduce, Binary::And, line, 0);
        self.reshape(all, Dims::NONE)
    }

    /// The position of the first least (`Binary::Min`) or greatest element. NaN loses to any number.
    ///
    /// The tile and its lanes' positions go through one reduction together.
    pub(crate) fn arg_extreme(&mut self, kind: Binary, tile: Val, axis: usize) -> Val {
        let positions = self.positions(Ty::I32.shaped(tile.ty.dims), axis);
        let positions = self.broadcast(positions, tile.ty.dims);
        let open = self.open_combiner(&[tile, positions]);
        let (a, b) = open.args[0];
        let (a_position, b_position) = open.args[1];

        let beats = if kind == Binary::Min { Predicate::Lt } else { Predicate::Gt };
        let mut a_is_better = self.compare(beats, a, b);
        let mut is_tie = self.compare(Predicate::Eq, a, b);
        if tile.ty.elem().is_float() {
            let a_is_nan = self.compare(Predicate::Ne, a, a);
            let b_is_nan = self.compare(Predicate::Ne, b, b);
            let a_is_number = self.not(a_is_nan);
            a_is_better = self.select(b_is_nan, a_is_number, a_is_better);
            is_tie = self.select(b_is_nan, a_is_nan, is_tie);
        }
        let a_is_earlier = self.compare(Predicate::Lt, a_position, b_position);
        let a_wins = self.select(is_tie, a_is_earlier, a_is_better);
        let combined = [self.select(a_wins, a, b), self.select(a_wins, a_position, b_position)];

        let inputs = [(tile, identity(kind, tile.ty)), (positions, Ty::I32.int(i32::MAX.into()))];
        let position = self.close_combiner(open, &combined, Reduction::Reduce, axis, &inputs)[1];
        self.held(position)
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
