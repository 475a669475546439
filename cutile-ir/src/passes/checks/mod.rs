//! Keeps checks out of hot loops, where they would defeat pipelining.

mod hoist;
mod implied;

pub(super) use hoist::hoist;
pub(super) use implied::remove_implied;

use super::Specialization;
use crate::{Function, Opcode};

/// Removes the checks that the launch's arguments and grid prove.
pub(super) fn remove_proven(function: &mut Function, launch: &Specialization<'_>) {
    let proven = launch.checks.numbers(launch.proven);
    function.rewrite_op(Opcode::Assert, |b, check| {
        if !check.attrs.notes.check.is_some_and(|number| proven.contains(&number)) {
            b.push(check);
        }
    });
}
