//! Puts wide elements together from their bytes with shifts.
//!
//! The code that `tileiras` writes for an `unpack` joins bytes that follow one another in a thread's
//! registers. After a `reshape`, a `permute` or a reduction, those need not be neighbours in the tile.
//! So each byte is taken with an `extract`. A reduction would not do: it gets the bytes of a `pack` wrong.
//!
//! ```text
//! unpack [a, b, c, d] to i16    =>    [a | b << 8, c | d << 8]
//! ```

use super::{EVERY_ARCH, Refusal, Release, Target, Workaround, bits};
use crate::{Builder, Elem, Function, Lane, Opcode, Signedness::Unsigned, Type, Value};

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "unpack-by-shifts",
    fault: "joins the wrong bytes in an `unpack` of a tile whose layout is not plain",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

fn apply(function: &mut Function, _: &Target) -> Result<(), Refusal> {
    function.rewrite_op(Opcode::Unpack, |b, unpack| match unpack.unary() {
        Some(bytes) if b.elem(unpack.result()).bits() > 8 => {
            let line = join(b, bytes, b.lane(unpack.result()));
            b.define(unpack.result(), line);
        }
        _ => b.push(unpack),
    });
    Ok(())
}

/// The elements of type `lane` that have these bytes, each with its lowest first.
fn join(b: &mut Builder<'_>, bytes: Value, lane: Lane) -> Value {
    let integer = bits::integer_for(lane);
    let width = integer.bytes() as u32;
    let count = b.shape(bytes)[0] / width;

    let rows = b.reshape(bytes, &[count, width]);
    let mut joined = b.number(0, Type::tile(integer, &[count, 1]));
    for place in 0..i64::from(width) {
        let index = [0, place].map(|number| b.number(number, Type::scalar(Elem::I32)));
        let column = b.extract(rows, &[count, 1], &index);
        let wide = b.convert(column, integer, Unsigned);
        let shift = b.number_like(8 * place, wide);
        let shifted = b.shl(wide, shift);
        joined = b.or(joined, shifted);
    }
    let line = b.reshape(joined, &[count]);
    bits::from_bits(b, line, lane)
}
