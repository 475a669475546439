//! Moves a kernel's largest loads in front of its smaller ones.
//!
//! The first load of a tensor that a predecessor writes has to wait, and holds up all that follow. That is
//! nearly always a small one: the vector, and not the matrix.
//!
//! ```text
//! x = load vector[0]               i = block_id
//! i = block_id              =>     w = load matrix[i]
//! w = load matrix[i]               x = load vector[0]
//! ```
//!
//! A load takes along whatever computes its address. It stays where it is if that needs another load, and
//! it passes no write and no check.

use super::{is_exit, is_mixed_loop, lanes, plain_loads, walk};
use crate::{Function, Inst, Value, analysis::Ranges};
use rustc_hash::FxHashSet;
use std::mem;

/// The most bytes to move. They are in registers all at once, and these are half of a block's.
const MOST_BYTES: u64 = 64 * 1024;
/// The most instructions to try, since each try reads all that come before it.
const MOST_TRIES: usize = 16;

pub(super) fn largest_loads(function: &mut Function, ranges: &Ranges) {
    let mut insts = mem::take(&mut function.body.insts);
    hoist_in_block(function, ranges, &mut insts);
    function.body.insts = insts;
}

/// Rearranges each run of plain instructions, up to the first that is neither plain nor an exit.
fn hoist_in_block(function: &Function, ranges: &Ranges, insts: &mut [Inst]) {
    let end = insts.iter().position(|inst| plain_loads(inst).is_none() && !is_exit(inst));
    let end = end.unwrap_or(insts.len());
    for run in insts[..end].split_mut(is_exit) {
        hoist_in_run(function, ranges, run);
    }
}

fn hoist_in_run(function: &Function, ranges: &Ranges, run: &mut [Inst]) {
    let sizes = Vec::from_iter(run.iter().map(|inst| largest_load(function, inst)));
    let Some(largest) = sizes.iter().flatten().map(|size| size.lanes).max() else { return };
    let has_smaller = sizes.iter().flatten().any(|size| size.lanes < largest);

    // The instructions before `front` have been moved, or needed no moving.
    let mut front = 0;
    let mut bytes = 0;
    let wanted = sizes.iter().enumerate().filter_map(|(position, size)| {
        size.filter(|size| size.lanes == largest).map(|size| (position, size.bytes))
    });
    for (position, more_bytes) in wanted.take(MOST_TRIES) {
        let is_loop = run[position].as_loop().is_some();
        if is_mixed_loop(function, ranges, &run[position]) {
            hoist_in_block(function, ranges, &mut run[position].regions[0].insts);
            // After a load, the kernel would wait before it came to the loop.
            if front == 0 {
                move_to_front(&mut run[..=position], 0);
            }
        }
        bytes += more_bytes;
        if is_loop || !has_smaller || bytes > MOST_BYTES {
            break;
        }
        front = move_to_front(&mut run[..=position], front);
    }

    // The kernel waits in front of the next load, unless that comes after a use of these.
    let next = run[front..].iter().position(|inst| largest_load(function, inst).is_some());
    if let Some(next) = next.filter(|_| front > 0) {
        move_to_front(&mut run[..=front + next], front);
    }
}

#[derive(Clone, Copy)]
struct Size {
    lanes: u64,
    bytes: u64,
}

/// The size of the largest tile that `inst` loads, if it loads any.
fn largest_load(function: &Function, inst: &Inst) -> Option<Size> {
    let load = plain_loads(inst)?.into_iter().max_by_key(|load| lanes(function, load))?;
    let lanes = lanes(function, load);
    let bytes = lanes * function.ty(load.result()).elem()?.bytes() as u64;
    Some(Size { lanes, bytes })
}

/// Moves the last of `insts`, and those that it needs, up to the first `front`, unless it needs a load.
/// Returns how many are now in front.
fn move_to_front(insts: &mut [Inst], mut front: usize) -> usize {
    let last = insts.len() - 1;
    let mut needed = FxHashSet::<Value>::default();
    let mut moves = vec![false; insts.len()];
    for (position, inst) in insts.iter().enumerate().rev() {
        if position < last && !inst.results.iter().any(|result| needed.contains(result)) {
            continue;
        }
        if position < last && plain_loads(inst).is_none_or(|loads| !loads.is_empty()) {
            return front;
        }
        walk(inst, &mut |inner| needed.extend(inner.uses()));
        moves[position] = true;
    }

    for position in (front..insts.len()).filter(|&position| moves[position]) {
        insts[front..=position].rotate_right(1);
        front += 1;
    }
    front
}
