//! Keeps checks out of hot loops, where they would defeat pipelining.

mod hoist;
mod implied;

pub(super) use hoist::hoist;
pub(super) use implied::remove_implied;

use super::rebuild;
use crate::Function;

/// Removes the checks with these numbers.
pub(super) fn remove(function: &mut Function, numbers: &[u32]) {
    rebuild(&mut function.body, &mut |inst, out| {
        if !inst.attrs.notes.check.is_some_and(|number| numbers.contains(&number)) {
            out.push(inst);
        }
    });
}
