//! Loads booleans plainly.
//!
//! In a loop that it pipelines, `tileiras` loads them with asynchronous copies of 16 bytes. It counts
//! 128 booleans to a copy, as if each were a bit, though in memory each is a byte. So most of the tile
//! is never loaded. The hint `allow_tma = false` turns those copies off too.
//!
//! ```text
//! load view[k] of i1    =>    load view[k] of i1, no TMA
//! ```

use super::{EVERY_ARCH, Refusal, Release, Target, Workaround};
use crate::{Elem, Function, Opcode, passes};

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "boolean-async-copy",
    fault: "loads only a part of a tile of booleans in a pipelined loop",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

fn apply(function: &mut Function, target: &Target) -> Result<(), Refusal> {
    passes::forbid_tma(function, target.arch, |function, inst| {
        inst.op == Opcode::LoadView && function.ty(inst.result()).elem() == Some(Elem::I1)
    });
    Ok(())
}
