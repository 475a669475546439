//! Broadcasts a single `tf32` as an `f32`.
//!
//! When `tileiras` pipelines a loop, it gives each load a placeholder for the iterations that do not run. To
//! broadcast one `tf32` it casts its bits, and it takes such a placeholder for an integer constant. It then reads
//! past the end of that object, and often crashes. Every `tf32` is an `f32`, so converting both ways changes nothing.
//!
//! ```text
//! for .. {                                  for .. {
//!     x = load view[k] : 1xtf32       =>        x = load view[k] : 1xtf32
//!     broadcast x                               ftof (broadcast (ftof x : 1xf32))
//! }                                         }
//! ```

use super::{EVERY_ARCH, Refusal, Release, Target, Workaround, layouts::lanes};
use crate::{Elem, Function, Lane, Opcode, Signedness::Signed};

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "single-tf32",
    fault: "may crash on a loop that loads one `tf32` and broadcasts it",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

fn apply(function: &mut Function, _: &Target) -> Result<(), Refusal> {
    if !function.body.any(|inst| inst.as_loop().is_some()) {
        return Ok(());
    }
    function.rewrite_op(Opcode::Broadcast, |b, broadcast| match broadcast.unary() {
        Some(single) if b.lane(single) == Lane::Num(Elem::TF32) && lanes(&b.shape(single)) == 1 => {
            let wide = b.convert(single, Elem::F32, Signed);
            let copies = b.broadcast(wide, &b.shape(broadcast.result()));
            let narrow = b.convert(copies, Elem::TF32, Signed);
            b.define(broadcast.result(), narrow);
        }
        _ => b.push(broadcast),
    });
    Ok(())
}
