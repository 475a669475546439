//! Makes each partition view again in every block that uses it, as `tileiras` wanted before 13.3.
//!
//! ```text
//! view = make_partition_view tensor
//! for .. {                                  for .. {
//!     load view[i]                    =>        view = make_partition_view tensor
//! }                                             load view[i]
//!                                           }
//! ```

use super::{EVERY_ARCH, Refusal, Release, Target, Workaround};
use crate::{Builder, Function, Inst, Opcode, Value};
use rustc_hash::FxHashMap;

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "local-views",
    fault: "refuses a partition view that was made in another block",
    archs: EVERY_ARCH,
    seen_in: &[],
    absent_from: &[Release::new(13, 3, 0)..=Release::new(13, 5, 37)],
    apply,
};

/// The instruction that makes each partition view.
type Makers = FxHashMap<Value, Inst>;
/// For each view, the equal one that a block has made.
type LocalViews = FxHashMap<Value, Value>;

fn apply(function: &mut Function, _: &Target) -> Result<(), Refusal> {
    let mut makers = Makers::default();
    let mut local = LocalViews::default();
    function.rewrite_top_down(|b, inst| localize(b, inst, &mut makers, &mut local));
    Ok(())
}

fn localize(b: &mut Builder<'_>, mut inst: Inst, makers: &mut Makers, local: &mut LocalViews) {
    for view in inst.uses_mut() {
        if let Some(maker) = makers.get(view) {
            *view = *local.entry(*view).or_insert_with(|| b.copy(maker)[0]);
        }
    }
    for region in &mut inst.regions {
        let mut local = LocalViews::default();
        b.rewrite_list(&mut region.insts, |b, inner| localize(b, inner, makers, &mut local));
    }
    if inst.op == Opcode::MakePartition {
        local.insert(inst.result(), inst.result());
        makers.insert(inst.result(), inst.clone());
    }
    b.push(inst);
}
