//! The rules of ops with regions, and of the terminators that leave those regions.

use super::typed::{TypedInst, is_tile};
use super::{Check, crosses_regions, types};
use crate::{Effect, Elem, Inst, Lane, Opcode, Payload, Value};

/// Where the terminators of a block may go.
#[derive(Clone, Copy)]
pub(super) struct Exits<'a> {
    /// The op that owns the block.
    parent: Option<&'a Inst>,
    /// The innermost enclosing op that is no `if`. `None` is the kernel.
    target: Option<&'a Inst>,
    /// Whether the block lies within a reduction or a scan.
    pure: bool,
}

impl<'a> Exits<'a> {
    /// The exits of a function's body.
    pub const ENTRY: Self = Self { parent: None, target: None, pure: false };

    /// The exits of the regions of `inst`.
    pub fn inside(self, inst: &'a Inst) -> Self {
        Self {
            parent: Some(inst),
            target: if inst.op == Opcode::If { self.target } else { Some(inst) },
            pure: self.pure || matches!(inst.op, Opcode::Reduce | Opcode::Scan),
        }
    }

    /// Checks that `inst` has no effect that this block forbids.
    pub fn allows(self, inst: &Inst) -> Check {
        let impure = matches!(inst.op.info().effect, Effect::Read | Effect::Write | Effect::Pinned);
        // To `tileiras` these count as having effects too.
        let impure = impure || matches!(inst.op, Opcode::Assume | Opcode::For | Opcode::Loop);
        need!(!(self.pure && impure), "cannot be in a reduction or a scan");
        Ok(())
    }
}

/// Checks that a terminator may leave the op that it goes to, and passes the types that op expects.
pub(super) fn terminator(typed: TypedInst, exits: Exits) -> Check {
    use Opcode::*;
    let inst = typed.inst;
    need!(inst.results.is_empty(), "has no results");
    let owner = if inst.op == Yield { exits.parent } else { exits.target };
    let one_of_each_pair: Vec<Value>;
    let wanted = match (inst.op, owner.map(|owner| (owner.op, owner))) {
        (Return, None) => &[][..],
        (Yield, Some((If, owner))) | (Break, Some((Loop, owner))) => &owner.results,
        (Continue, Some((For, owner))) => &owner.results,
        (Continue, Some((Loop, owner))) => &owner.operands,
        (Yield, Some((Reduce | Scan, owner))) => {
            one_of_each_pair = owner.regions[0].args.iter().copied().step_by(2).collect();
            &one_of_each_pair
        }
        (_, Some((op, _))) => return Err(format!("cannot leave a `{}`", op.info().name)),
        (_, None) => return Err("cannot leave the kernel".into()),
    };
    let valid = typed.same_types(&inst.operands, wanted);
    need!(valid, "must pass on {}", typed.list(wanted.iter().copied()));
    Ok(())
}

/// Checks an op that has regions against their arguments.
pub(super) fn owner(typed: TypedInst) -> Check {
    let Inst { op, operands, results, regions, .. } = typed.inst;
    let args = &regions[0].args;
    let mut crossing = results.iter().chain(args);
    need!(crossing.all(|&value| crosses_regions(typed.ty(value))), "cannot carry or give a view");
    match op {
        Opcode::If => {
            need!(is_tile(typed.operand(0)?, Elem::I1, &[]), "needs a scalar i1 as its condition");
            need!(args.is_empty() && regions[1].args.is_empty(), "has no region arguments");
        }
        Opcode::For => {
            let valid = operands.len() >= 3 && typed.uniform_ints(&operands[..3]);
            need!(valid, "needs a start, an end and a step of one integer type");
            // The step stands in for the counter.
            let valid = typed.same_types(args, &operands[2..]);
            need!(valid, "needs a region that takes the counter and the carried values");
            need!(typed.same_types(results, &operands[3..]), "gives its carried values");
        }
        Opcode::Loop => {
            need!(typed.same_types(args, operands), "needs a region that takes the carried values");
        }
        _ => reduce_or_scan(typed)?,
    }
    Ok(())
}

fn reduce_or_scan(typed: TypedInst) -> Check {
    let Inst { op, operands, results, regions, attrs, .. } = typed.inst;
    let shape = &typed.operand_tile(0)?.shape;
    let axis = attrs.axis as usize;
    need!(axis < shape.len(), "has no axis {axis}");
    let mut result_shape = shape.clone();
    if *op == Opcode::Reduce {
        result_shape.remove(axis);
    }
    let Payload::Identities(identities) = &attrs.payload else { return Ok(()) };
    let count = operands.len();
    let args = &regions[0].args;
    let valid = results.len() == count && identities.len() == count && args.len() == 2 * count;
    need!(valid, "needs a result, an identity and two region arguments for each operand");
    for (index, &(elem, bits)) in identities.iter().enumerate() {
        let tile = typed.operand_tile(index)?;
        need!(tile.shape == *shape, "needs operands of one shape");
        need!(tile.lane == Lane::Num(elem), "needs identities of its operands' element types");
        types::lanes(elem, &[bits], 1)?;
        let valid = is_tile(typed.ty(results[index]), elem, &result_shape);
        need!(valid, "gives its operands' element types in the shape {result_shape:?}");
        let valid = args[2 * index..][..2].iter().all(|&arg| is_tile(typed.ty(arg), elem, &[]));
        need!(valid, "needs a region that takes two scalars of each operand");
    }
    Ok(())
}
