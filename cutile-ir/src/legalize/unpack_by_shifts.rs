//! Puts wide elements together from their bytes with shifts.
//!
//! The code that `tileiras` writes for an `unpack` joins bytes that follow one another in a thread's
//! registers. After a `reshape`, a `permute` or a reduction, those need not be neighbours in the tile.
//! A reduction is right in any layout, and where the bytes do lie together it stays in one thread.
//!
//! ```text
//! unpack [a, b, c, d] to i16    =>    [a | b << 8, c | d << 8]
//! ```

use super::{EVERY_ARCH, Refusal, Release, Target, Workaround, bits};
use crate::{Builder, Function, Lane, Opcode, Signedness::Unsigned, Value};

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
    let shape = [b.shape(bytes)[0] / width, width];

    let rows = b.reshape(bytes, &shape);
    let wide = b.convert(rows, integer, Unsigned);
    let places = b.positions(integer, &shape, 1);
    let eight = b.number_like(8, places);
    let shifts = b.mul(places, eight);
    let shifted = b.shl(wide, shifts);
    let joined = b.reduce(shifted, 1, 0, |b, x, y| b.or(x, y));
    bits::from_bits(b, joined, lane)
}
