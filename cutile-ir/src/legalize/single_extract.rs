//! Takes one element out of a tile with masks and reductions.
//!
//! For some `extract`s of one element, `tileiras` reads the wrong lanes, at misaligned addresses.
//! Along each axis in turn, we clear all but the wanted position and combine the rest with `|`:
//!
//! ```text
//! extract [5, 6, 7, 8] at 2    =>    reduce(|) of [0, 0, 7, 0]
//! ```
//!
//! This works on bits, so a float keeps the sign of its zero and the payload of its NaN.

use super::{
    EVERY_ARCH, Refusal, Release, Target, Workaround,
    bits::{from_bits, to_bits},
};
use crate::{Builder, Elem, Function, Inst, Opcode, Predicate, Signedness::Signed, Slice, Value};

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "single-extract",
    fault: "reads the wrong lanes, at misaligned addresses, for an `extract` of one element",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

fn apply(function: &mut Function, _: &Target) -> Result<(), Refusal> {
    if !function.body.any(|inst| takes_one_element(function, inst)) {
        return Ok(());
    }
    refuse_in_reductions(function)?;
    function.rewrite(|b, inst| match inst.as_slice() {
        Some(Slice { whole, part, index }) if takes_one_element(b.function(), &inst) => {
            let mut bits = to_bits(b, whole);
            for (axis, &position) in index.iter().enumerate() {
                bits = pick(b, bits, axis, position);
            }
            let element = from_bits(b, bits, b.lane(whole));
            b.define(part, element);
        }
        _ => b.push(inst),
    });
    Ok(())
}

fn takes_one_element(function: &Function, inst: &Inst) -> bool {
    inst.op == Opcode::Extract
        && function.ty(inst.result()).as_tile().is_some_and(|part| part.elements() == 1)
}

/// The masks would put one reduction inside another, which `tileiras` is not known to get right.
fn refuse_in_reductions(function: &Function) -> Result<(), Refusal> {
    let mut found = None;
    function.body.walk(&mut |outer| {
        if matches!(outer.op, Opcode::Reduce | Opcode::Scan) {
            outer.regions[0].walk(&mut |inst| {
                found = found.or(takes_one_element(function, inst).then_some(inst.loc));
            });
        }
    });
    let Some(loc) = found else { return Ok(()) };
    let problem = "the closure of a reduction or scan cannot take one element of a tile";
    Err(Refusal::new(function, loc, problem.into(), "take the element before the closure"))
}

/// The lanes of `bits` at `position` along `axis`, whose extent becomes 1.
fn pick(b: &mut Builder<'_>, bits: Value, axis: usize, position: Value) -> Value {
    let mut shape = b.shape(bits);
    let extent = shape[axis];
    if extent == 1 {
        return bits;
    }
    let folded = [shape[..axis].iter().product(), extent, shape[axis + 1..].iter().product()];
    let line = [1, extent, 1];
    let lanes = b.reshape(bits, &folded);

    let positions = b.positions(Elem::I32, &line, 1);
    let position = b.spread(position, &line);
    let is_wanted = b.compare(Predicate::Eq, positions, position, Signed);
    let is_wanted = b.spread(is_wanted, &folded);
    let zero = b.number_like(0, lanes);
    let alone = b.select(is_wanted, lanes, zero);

    let picked = b.reduce(alone, 1, 0, |b, x, y| b.or(x, y));
    shape[axis] = 1;
    b.reshape(picked, &shape)
}
