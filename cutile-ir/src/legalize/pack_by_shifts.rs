//! Takes the bytes of wide elements apart with shifts.
//!
//! `tileiras` loses the operand of a `pack` that is an `extract`. We cannot tell what its own rewrites
//! will bring together, so we leave it only the `pack`s of 4-bit types, which have no other form.
//!
//! ```text
//! pack [x, y] of i16    =>    trunci [x >> 0, x >> 8, y >> 0, y >> 8]
//! ```
//!
//! Bytecode has `pack` only from 13.3, so older releases need this whether or not they have the fault.

use super::{EVERY_ARCH, Refusal, Release, Target, Workaround, bits::to_bits};
use crate::{Builder, Elem, Function, Opcode, Signedness::Unsigned, Value};

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "pack-by-shifts",
    fault: "loses the operand of a `pack` that is an `extract`",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

fn apply(function: &mut Function, _: &Target) -> Result<(), Refusal> {
    function.rewrite_op(Opcode::Pack, |b, pack| match pack.unary() {
        Some(line) if b.elem(line).bits() > 8 => {
            let bytes = bytes_of(b, line);
            b.define(pack.result(), bytes);
        }
        _ => b.push(pack),
    });
    Ok(())
}

/// The bytes of each element of `line` in turn, lowest first.
fn bytes_of(b: &mut Builder<'_>, line: Value) -> Value {
    let bits = to_bits(b, line);
    let count = b.shape(bits)[0];
    let width = b.elem(bits).bytes() as u32;

    let column = b.reshape(bits, &[count, 1]);
    let places = b.positions(b.elem(bits), &[1, width], 1);
    let eight = b.number_like(8, places);
    let shifts = b.mul(places, eight);
    let copies = b.spread(column, &[count, width]);
    let shifts = b.spread(shifts, &[count, width]);
    let shifted = b.shr(copies, shifts, Unsigned);
    let rows = b.convert(shifted, Elem::I8, Unsigned);
    b.reshape(rows, &[count * width])
}
