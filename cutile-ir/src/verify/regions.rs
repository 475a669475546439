//! The rules of ops with regions, and of the terminators that leave those regions.

use super::site::{Site, is_tile};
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

pub(super) fn terminator(site: Site, exits: Exits) -> Check {
    use Opcode::*;
    let inst = site.inst;
    need!(inst.results.is_empty(), "has no results");
    let owner = if inst.op == Yield { exits.parent } else { exits.target };
    let wanted: Vec<Value>;
    let wanted = match (inst.op, owner.map(|owner| (owner.op, owner))) {
        (Return, None) => &[][..],
        (Yield, Some((If, owner))) | (Break, Some((Loop, owner))) => &owner.results,
        (Continue, Some((For, owner))) => &owner.results,
        (Continue, Some((Loop, owner))) => &owner.operands,
        (Yield, Some((Reduce | Scan, owner))) => {
            wanted = owner.regions[0].args.iter().copied().step_by(2).collect();
            &wanted
        }
        (_, Some((op, _))) => return Err(format!("cannot leave a `{}`", op.info().name)),
        (_, None) => return Err("cannot leave the kernel".into()),
    };
    let valid = site.same_types(&inst.operands, wanted);
    need!(valid, "must pass on {}", site.list(wanted.iter().copied()));
    Ok(())
}

pub(super) fn owner(site: Site) -> Check {
    let Inst { op, operands, results, regions, .. } = site.inst;
    let args = &regions[0].args;
    let mut crossing = results.iter().chain(args);
    need!(crossing.all(|&value| crosses_regions(site.ty(value))), "cannot carry or give a view");
    match op {
        Opcode::If => {
            need!(is_tile(site.operand(0)?, Elem::I1, &[]), "needs a scalar i1 as its condition");
            need!(args.is_empty() && regions[1].args.is_empty(), "has no region arguments");
        }
        Opcode::For => {
            let valid = operands.len() >= 3 && site.uniform_ints(&operands[..3]);
            need!(valid, "needs a start, an end and a step of one integer type");
            // The step stands in for the counter.
            let valid = site.same_types(args, &operands[2..]);
            need!(valid, "needs a region that takes the counter and the carried values");
            need!(site.same_types(results, &operands[3..]), "gives its carried values");
        }
        Opcode::Loop => {
            need!(site.same_types(args, operands), "needs a region that takes the carried values");
        }
        _ => aggregate(site)?,
    }
    Ok(())
}

fn aggregate(site: Site) -> Check {
    let Inst { op, operands, results, regions, attrs, .. } = site.inst;
    let (shape, axis) = (&site.tile(0)?.shape, attrs.axis as usize);
    need!(axis < shape.len(), "has no axis {axis}");
    let mut result_shape = shape.clone();
    if *op == Opcode::Reduce {
        result_shape.remove(axis);
    }
    let Payload::Identities(identities) = &attrs.payload else { return Ok(()) };
    let (count, args) = (operands.len(), &regions[0].args);
    let valid = results.len() == count && identities.len() == count && args.len() == 2 * count;
    need!(valid, "needs a result, an identity and two region arguments for each operand");
    for (index, &(elem, bits)) in identities.iter().enumerate() {
        let tile = site.tile(index)?;
        need!(tile.shape == *shape, "needs operands of one shape");
        need!(tile.lane == Lane::Num(elem), "needs identities of its operands' element types");
        types::lanes(elem, &[bits], 1)?;
        let valid = is_tile(site.ty(results[index]), elem, &result_shape);
        need!(valid, "gives its operands' element types in the shape {result_shape:?}");
        let valid = args[2 * index..][..2].iter().all(|&arg| is_tile(site.ty(arg), elem, &[]));
        need!(valid, "needs a region that takes two scalars of each operand");
    }
    Ok(())
}
