//! Limits the hint `latency` in a kernel with a product that tensor cores do not compute.
//!
//! `tileiras` writes such a product out as one instruction for each term, often thousands in a thread.
//! To fetch ahead in a loop, it then copies the loop's body about twice for each step of `latency`. At
//! the greatest latencies the compilation can take over 30 s. The arithmetic of such a loop is slow
//! enough to hide its loads with fewer steps.
//!
//! ```text
//! b = load_view_tko .. latency = 9           b = load_view_tko .. latency = 4
//! mmai a: 64x8 i8, b, sum              =>    mmai a: 64x8 i8, b, sum
//! ```

use super::{EVERY_ARCH, Refusal, Release, Target, Workaround};
use crate::{Elem, Function, Mma, Payload};

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "deep-pipeline",
    fault: "may time out on a high `latency`, beside a product that tensor cores do not compute",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

const MOST_LATENCY: u32 = 4;

fn apply(function: &mut Function, _: &Target) -> Result<(), Refusal> {
    if !function.body.any(|inst| inst.as_mma().is_some_and(|mma| is_written_out(function, &mma))) {
        return Ok(());
    }
    function.body.walk_mut(&mut |inst| {
        if let Payload::Hints(sets) = &mut inst.attrs.payload {
            for latency in sets.iter_mut().filter_map(|hints| hints.latency.as_mut()) {
                *latency = MOST_LATENCY.min(*latency);
            }
        }
    });
    Ok(())
}

/// Whether tensor cores lack the type of the operands, or may need a greater inner extent.
fn is_written_out(function: &Function, mma: &Mma) -> bool {
    let Some(elem) = function.ty(mma.left).elem() else { return false };
    let least_depth = if elem.bits() <= 8 { 16 } else { 8 };
    elem == Elem::F32 || function.shape(mma.left).last().is_some_and(|&depth| depth < least_depth)
}
