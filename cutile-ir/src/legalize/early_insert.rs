//! Builds an `insert` from a `select`, if its tile may be loaded asynchronously.
//!
//! `tileiras` inserts a part by writing it over the whole tile in shared memory. If TMA brings the whole
//! there, it uses that very buffer, and writes the part before it waits for the load. Whichever comes
//! last stays, so the part is lost now and then.
//!
//! ```text
//! whole = load_view_tko view, i : 64          whole = load_view_tko view, i : 64
//! y = insert part, whole, 1 : 64        =>    copies = part, repeated to 64
//!                                             y = select (iota / 16 == 1), copies, whole
//! ```
//!
//! Other ops may leave a tile in its buffer, so any load in the tile's [web](crate::analysis::Webs) counts.

use super::{EVERY_ARCH, Refusal, Release, Target, Workaround, select_part::select_part};
use crate::{Function, Inst, Opcode, Payload, analysis::Webs};

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "early-insert",
    fault: "writes the part of an `insert` before TMA has loaded the tile that it goes into",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

fn apply(function: &mut Function, _: &Target) -> Result<(), Refusal> {
    if !function.body.any(|inst| inst.op == Opcode::Insert) {
        return Ok(());
    }
    let webs = Webs::of(function);
    let asynchronous = webs.with_op(function, may_load_asynchronously);
    function.rewrite_op(Opcode::Insert, |b, insert| {
        let is_exposed = webs.get(insert.result()).is_some_and(|web| asynchronous.contains(&web));
        match insert.as_slice().filter(|_| is_exposed) {
            Some(slice) => {
                let selected = select_part(b, slice);
                b.define(insert.result(), selected);
            }
            None => b.push(insert),
        }
    });
    Ok(())
}

fn may_load_asynchronously(inst: &Inst) -> bool {
    let forbids_tma = match &inst.attrs.payload {
        Payload::Hints(hints) => hints.iter().all(|hints| hints.allow_tma == Some(false)),
        _ => false,
    };
    inst.op == Opcode::LoadView && !forbids_tma
}
