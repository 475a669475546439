//! Takes the magnitude of an integer with a `select`.
//!
//! The least integer is its own magnitude, since its negation wraps. `tileiras` takes the result of
//! `absi` never to be negative, and so miscompiles what follows for that one value.
//!
//! ```text
//! absi x    =>    select(x < 0, 0 - x, x)
//! ```

use super::{EVERY_ARCH, Refusal, Release, Target, Workaround};
use crate::{Function, Opcode, Predicate, Signedness::Signed};

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "integer-abs",
    fault: "takes `absi` of the least integer not to be negative",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

fn apply(function: &mut Function, _: &Target) -> Result<(), Refusal> {
    function.rewrite_op(Opcode::AbsI, |b, abs| {
        let Some(x) = abs.unary() else { return b.push(abs) };
        let zero = b.number_like(0, x);
        let is_negative = b.compare(Predicate::Lt, x, zero, Signed);
        let negated = b.sub(zero, x);
        let magnitude = b.select(is_negative, negated, x);
        b.define(abs.result(), magnitude);
    });
    Ok(())
}
