//! Keeps checks out of hot loops, where they would defeat pipelining.
//!
//! A check goes if it holds in every launch ([`implied`]), or in this one ([`remove_proven`]). One
//! that is left moves in front of its loop if it can ([`mod@hoist`]), or behind it ([`mod@defer`]).

mod defer;
mod hoist;
mod implied;

pub(super) use defer::defer;
pub(super) use hoist::hoist;
pub(super) use implied::remove_implied;

use super::Specialization;
use crate::{Function, Opcode};

/// Removes the checks that the launch's arguments and grid prove.
pub(super) fn remove_proven(function: &mut Function, launch: &Specialization<'_>) {
    let proven = launch.checks.numbers(launch.proven);
    function.rewrite_op(Opcode::Assert, |b, check| {
        let is_proven = check.attrs.notes.check.is_some_and(|number| proven.contains(&number));
        if !is_proven {
            b.push(check);
        }
    });
}
