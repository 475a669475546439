//! Gives every `for` signed, ordered bounds that lie far from the ends of their type.
//!
//! `tileiras` 13.5 pipelines a loop by moving its bounds by a few steps, and does not mind if they
//! wrap. So an unsigned loop of fewer iterations than stages runs on, and hangs or reads out of bounds.

use super::{rebuild, with_body};
use crate::{
    Attrs, Elem, Function, Inst, Loc, Opcode, Type, Value,
    analysis::{Interval, Ranges},
};

/// More steps than a pipeline has stages.
const MARGIN: i128 = 64;
/// No loop lives to see more iterations.
const MOST_ITERATIONS: u64 = 1 << 62;

pub(super) fn make_safe(function: &mut Function) {
    let ranges = Ranges::of(function);
    with_body(function, |function, body| {
        rebuild(body, &mut |mut inst, out| {
            if inst.op == Opcode::For {
                let elem = function.ty(inst.operands[0]).as_int_scalar().unwrap_or(Elem::I64);
                let range =
                    |at: usize| ranges.get(inst.operands[at]).unwrap_or(Interval::any(elem));
                let [start, end, step] = [0, 1, 2].map(range);
                let unsigned = inst.attrs.unsigned_bounds;
                if end.min < start.max || unsigned && start.min < 0 {
                    let (attrs, ty) = (Attrs::signed(!unsigned), Type::scalar(elem));
                    let bounds = &inst.operands[..2];
                    inst.operands[1] =
                        function.append(out, Opcode::MaxI, bounds, attrs, ty, inst.loc);
                }
                if !has_room(elem, [start, end, step], unsigned) {
                    count_from_zero(function, &mut inst, elem, out);
                }
                inst.attrs.unsigned_bounds = false;
            }
            out.push(inst);
        });
    });
}

/// Whether the bounds mean the same when signed, and neither they nor their distance can wrap.
fn has_room(elem: Elem, [start, end, step]: [Interval; 3], unsigned: bool) -> bool {
    let (greatest, wide) = ((1 << (elem.bits() - 1)) - 1, i128::from);
    let margin = MARGIN * wide(step.max);
    step.min > 0
        && !(unsigned && start.min.min(end.min) < 0)
        && wide(start.min) - margin >= -greatest
        && wide(start.max) + margin <= greatest
        && wide(end.max) + wide(step.max) - 1 - wide(start.min.min(0)) <= greatest
}

/// Makes the loop count its iterations in 64 bits, and the body work out its own counter from that.
fn count_from_zero(function: &mut Function, inst: &mut Inst, elem: Elem, out: &mut Vec<Inst>) {
    let (loc, signed) = (inst.loc, !inst.attrs.unsigned_bounds);
    let mut before = Wide { function, out, loc };
    let [start, end, step] = [0, 1, 2].map(|at| match (elem, inst.operands[at]) {
        (Elem::I64, bound) => bound,
        (_, bound) => before.emit(Opcode::ExtI, &[bound], Attrs::signed(signed)),
    });
    let [zero, one, most] = [0, 1, MOST_ITERATIONS].map(|bits| before.constant(bits));
    let span = before.binary(Opcode::SubI, end, start);
    let (whole, rest) =
        (before.binary(Opcode::DivI, span, step), before.binary(Opcode::RemI, span, step));
    let partial = before.binary(Opcode::MinI, rest, one);
    let count = before.binary(Opcode::AddI, whole, partial);
    let count = before.binary(Opcode::MinI, count, most);
    inst.operands[..3].copy_from_slice(&[zero, count, one]);

    let (body, mut prologue) = (&mut inst.regions[0], Vec::new());
    let iteration = function.new_value(Type::scalar(Elem::I64));
    let counter = std::mem::replace(&mut body.args[0], iteration);
    let mut inside = Wide { function, out: &mut prologue, loc };
    let distance = inside.binary(Opcode::MulI, iteration, step);
    let last = if elem == Elem::I64 {
        Inst { attrs: Attrs::wrapping(), ..Inst::new(Opcode::AddI, &[start, distance], loc) }
    } else {
        Inst::new(Opcode::TruncI, &[inside.binary(Opcode::AddI, start, distance)], loc)
    };
    prologue.push(Inst { results: [counter][..].into(), ..last });
    body.insts.splice(..0, prologue);
}

/// Appends unsigned 64-bit arithmetic.
struct Wide<'a> {
    function: &'a mut Function,
    out: &'a mut Vec<Inst>,
    loc: Loc,
}

impl Wide<'_> {
    fn emit(&mut self, op: Opcode, operands: &[Value], attrs: Attrs) -> Value {
        self.function.append(self.out, op, operands, attrs, Type::scalar(Elem::I64), self.loc)
    }

    fn binary(&mut self, op: Opcode, a: Value, b: Value) -> Value {
        self.emit(op, &[a, b], Attrs::wrapping())
    }

    fn constant(&mut self, bits: u64) -> Value {
        self.function.append_splat(self.out, bits, Type::scalar(Elem::I64), self.loc)
    }
}
