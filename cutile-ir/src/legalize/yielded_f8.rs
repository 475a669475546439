//! Puts an op after a conversion to 8-bit floats, if a branch or a loop may hand its result on.
//!
//! One instruction converts two lanes, and `ptxas`, which `tileiras` runs last, merges two of those to fill a
//! register. It takes the lanes back out of that register for any op that needs them alone. But if the register
//! is also a result of a branch, and so is written in two places, it takes them from a register that it never set.
//!
//! An `xor` with zeros that it cannot foresee gives the branch a register of its own.
//!
//! ```text
//! y = ftof x : f8E4M3FN                y = bitcast (xori (bitcast (ftof x)), zeros)
//! reduce y                       =>    reduce y
//! if .. { yield y } else ..            if .. { yield y } else ..
//! ```

use super::{EVERY_ARCH, Refusal, Release, Target, Workaround, layouts::lanes, opaque};
use crate::{
    Function, Inst, Opcode,
    analysis::{Definitions, for_each_transfer},
};

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "yielded-f8",
    fault: "loses lanes that it converts to 8-bit floats, if a branch or a loop hands them on too",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

const LANES_IN_A_REGISTER: u64 = 4;

fn apply(function: &mut Function, _: &Target) -> Result<(), Refusal> {
    if !function.body.any(|inst| makes_8_bit_floats(function, inst)) {
        return Ok(());
    }
    // A masked load is a branch too, which gives either the element or its padding.
    let mut transferred = Vec::new();
    for_each_transfer(&function.body, |source, _| transferred.push(source));
    function.body.walk(&mut |inst| transferred.extend(inst.padding));
    let handed_on = Definitions::of(function).sources(transferred);

    function.rewrite(|b, inst| {
        if !(makes_8_bit_floats(b.function(), &inst) && handed_on.contains(&inst.result())) {
            return b.push(inst);
        }
        let floats = b.copy(&inst)[0];
        let same_floats = opaque::same_bits(b, floats);
        b.define(inst.result(), same_floats);
    });
    Ok(())
}

fn makes_8_bit_floats(function: &Function, inst: &Inst) -> bool {
    matches!(inst.op, Opcode::FToF | Opcode::IToF)
        && function.ty(inst.result()).elem().is_some_and(|elem| elem.bits() == 8)
        && lanes(function.shape(inst.result())) >= LANES_IN_A_REGISTER
}
