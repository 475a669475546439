//! Keeps TMA away from a tensor that a loop of products both loads and stores.
//!
//! `tileiras` can crash on pipelining such a loop. Every access to that tensor gets the hint
//! `allow_tma = false`, unless the user has said otherwise.
//!
//! ```text
//! for .. {                                        for .. {
//!     store c[i], mma(a, b, load c[i])    =>          store c[i] no TMA, mma(a, b, load c[i] no TMA)
//! }                                               }
//! ```

use super::{EVERY_ARCH, Refusal, Release, Target, Workaround};
use crate::{Block, Function, Inst, Opcode, passes};

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "tma-accumulator",
    fault: "crashes on a tensor that a loop with an `mma` loads and stores through TMA",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

/// A tensor, as its [space](crate::Notes::space). The accesses that have none count as one tensor.
type Space = Option<u32>;

fn apply(function: &mut Function, target: &Target) -> Result<(), Refusal> {
    let mut spaces = Vec::new();
    function.body.walk(&mut |inst| {
        if let Some(body) = innermost_loop_of_products(inst) {
            spaces.extend(loaded_and_stored(body));
        }
    });
    if !spaces.is_empty() {
        passes::avoid_tma(function, target.arch, |_, inst| {
            spaces.contains(&inst.attrs.notes.space)
        });
    }
    Ok(())
}

fn innermost_loop_of_products(inst: &Inst) -> Option<&Block> {
    let body = inst.as_loop()?.body;
    let is_innermost = !body.any(|inner| inner.as_loop().is_some());
    (is_innermost && body.any(|inner| inner.op.is_mma())).then_some(body)
}

fn loaded_and_stored(body: &Block) -> Vec<Space> {
    let mut loaded = Vec::new();
    let mut stored = Vec::new();
    body.walk(&mut |inst| match inst.op {
        Opcode::LoadView => loaded.push(inst.attrs.notes.space),
        Opcode::StoreView => stored.push(inst.attrs.notes.space),
        _ => {}
    });
    loaded.retain(|space| stored.contains(space));
    loaded
}
