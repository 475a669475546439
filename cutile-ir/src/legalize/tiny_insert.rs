//! Builds an `insert` from a `select`, if the part is a tiny share of the whole.
//!
//! `tileiras` gives the whole tile the layout of the part, repeated. Each thread then holds a lane of
//! every part, and copies them all through shared memory, each with an instruction of its own. With
//! a thousand parts that takes seconds to compile, and with a reduction after it the compile times out.
//!
//! ```text
//! y = insert part, whole, 7 : 4096    =>    copies = part, repeated to 4096
//!                                           y = select (iota / 4 == 7), copies, whole
//! ```

use super::{EVERY_ARCH, Refusal, Release, Target, Workaround, select_part::select_part};
use crate::{Builder, Function, Opcode, Slice, TileType};

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "tiny-insert",
    fault: "writes code for each part of the tile in an `insert`, and times out if they are many",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

/// A thread has registers to spare for this many lanes.
const MOST_PARTS: u64 = 64;

fn apply(function: &mut Function, _: &Target) -> Result<(), Refusal> {
    function.rewrite_op(Opcode::Insert, |b, insert| {
        match insert.as_slice().filter(|&slice| parts(b, slice) > MOST_PARTS) {
            Some(slice) => {
                let selected = select_part(b, slice);
                b.define(insert.result(), selected);
            }
            None => b.push(insert),
        }
    });
    Ok(())
}

fn parts(b: &Builder<'_>, slice: Slice<'_>) -> u64 {
    let lanes = |tile| b.ty(tile).as_tile().map_or(1, TileType::elements);
    lanes(slice.whole) / lanes(slice.part)
}
