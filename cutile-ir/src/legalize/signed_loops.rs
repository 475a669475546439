//! Gives every `for` signed, ordered bounds that lie far from the ends of their type.
//!
//! `tileiras` pipelines a loop by moving its bounds by a few steps, and does not mind if they wrap.
//! So an unsigned loop of fewer iterations than stages runs on, and hangs or reads out of bounds.
//!
//! A loop whose bounds are known to be small only becomes signed. Any other counts its iterations:
//!
//! ```text
//! for i in start..end, by step {          for n in 0..(max(start, end) - start).div_ceil(step) {
//!     body(i)                       =>        body(start + n * step)
//! }                                       }
//! ```

use super::{EVERY_ARCH, Refusal, Release, Target, Workaround};
use crate::{
    Bounds, Builder, Elem, ForLoop, Function, Inst, Opcode,
    Signedness::{self, Signed, Unsigned},
    Type, Value,
    analysis::{Interval, Ranges},
};

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "signed-loops",
    fault: "hangs, or reads out of bounds, in an unsigned `for` of fewer iterations than stages",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

/// More steps than a pipeline has stages.
const MARGIN: i128 = 64;
/// No loop lives to see more iterations.
const MOST_ITERATIONS: i64 = 1 << 62;

fn apply(function: &mut Function, _: &Target) -> Result<(), Refusal> {
    if function.body.any(|inst| inst.op == Opcode::For) {
        let ranges = Ranges::of(function);
        function.rewrite_op(Opcode::For, |b, mut inst| {
            make_signed(b, &mut inst, &ranges);
            b.push(inst);
        });
    }
    Ok(())
}

fn make_signed(b: &mut Builder<'_>, inst: &mut Inst, ranges: &Ranges) {
    let Some(ForLoop { mut bounds, sign, counter, .. }) = inst.as_for() else { return };
    let elem = b.elem(counter);
    let range = |bound| ranges.get(bound).unwrap_or(Interval::any(elem));
    let [start, end, step] = bounds.to_array().map(range);

    let may_run_backward = end.min < start.max || (sign == Unsigned && start.min < 0);
    if may_run_backward {
        bounds.end = b.max(bounds.start, bounds.end, sign);
    }
    if has_room(elem, [start, end, step], sign) {
        inst.set_counting(bounds, Signed, counter);
    } else {
        count_iterations(b, inst, bounds, sign, counter);
    }
}

/// Whether the bounds mean the same when signed, and neither they nor their distance can wrap.
fn has_room(elem: Elem, [start, end, step]: [Interval; 3], sign: Signedness) -> bool {
    let wide = i128::from;
    let greatest = (1 << (elem.bits() - 1)) - 1;
    let margin = MARGIN * wide(step.max);
    let same_when_signed = sign == Signed || start.min.min(end.min) >= 0;
    let longest_span = wide(end.max) + wide(step.max) - 1 - wide(start.min.min(0));
    step.min > 0
        && same_when_signed
        && wide(start.min) - margin >= -greatest
        && wide(start.max) + margin <= greatest
        && longest_span <= greatest
}

/// Makes the loop count its iterations in 64 bits, and the body work out `counter` from that. The
/// end of `bounds` is not below their start.
fn count_iterations(
    b: &mut Builder<'_>,
    inst: &mut Inst,
    bounds: Bounds,
    sign: Signedness,
    counter: Value,
) {
    let [start, end, step] = bounds.to_array().map(|bound| b.convert(bound, Elem::I64, sign));
    let zero = b.number_like(0, start);
    let one = b.number_like(1, start);
    let most = b.number_like(MOST_ITERATIONS, start);
    let span = b.sub(end, start);
    let whole_steps = b.div(span, step, Unsigned);
    let rest = b.rem(span, step, Unsigned);
    let partial_step = b.min(rest, one, Unsigned);
    let count = b.add(whole_steps, partial_step);
    let count = b.min(count, most, Unsigned);

    let iteration = b.function_mut().new_value(Type::scalar(Elem::I64));
    inst.set_counting(Bounds { start: zero, end: count, step: one }, Signed, iteration);
    let prologue = b.collect(|b| {
        let distance = b.mul(iteration, step);
        let position = b.add(start, distance);
        let position = b.convert(position, b.elem(counter), sign);
        b.define(counter, position);
    });
    inst.regions[0].insts.splice(..0, prologue);
}
