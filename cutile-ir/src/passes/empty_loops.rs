//! Gives no pipelined `for` an end below its start. The loop is empty either way, but `tileiras`
//! 13.5 splits one that feeds tensor cores among warps, and a kernel with such bounds can hang.

use super::{rebuild, with_body};
use crate::{Attrs, Function, Opcode};

pub(super) fn clamp(function: &mut Function) {
    with_body(function, |function, body| {
        rebuild(body, &mut |mut inst, out| {
            let mut pipelined = false;
            if inst.op == Opcode::For {
                inst.regions[0].walk(&mut |inner| pipelined |= inner.op.is_mma());
            }
            if pipelined {
                let (attrs, ty) = (
                    Attrs::signed(!inst.attrs.unsigned_bounds),
                    function.ty(inst.operands[1]).clone(),
                );
                inst.operands[1] =
                    function.append(out, Opcode::MaxI, &inst.operands[..2], attrs, ty, inst.loc);
            }
            out.push(inst);
        });
    });
}
